"""An MLflow store on SQLite, and real servers, for the tests of the registry and of workflows."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests

GPUBOOST = [sys.executable, "-P", "-m", "gpuboost.workflows"]
MLFLOW = [sys.executable, "-P", "-m", "mlflow"]


def store_uri(tmp_path_factory):
    """One store a test process, since making its tables takes seconds."""
    return f"sqlite:///{tmp_path_factory.getbasetemp() / 'mlflow.db'}"


@contextmanager
def using_store(uri, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        patch.chdir(folder)
        yield patch


@pytest.fixture
def name(request, tmp_path, tmp_path_factory):
    """A name of this test's own in the shared store. The test runs in its temporary folder."""
    unique = re.sub(r"\W+", "_", request.node.name)[:80].strip("_")
    with using_store(store_uri(tmp_path_factory), tmp_path) as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", unique)
        yield unique


def wait_until(condition, seconds=60, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


@contextmanager
def server(command, log, seconds=180, **environment):
    """Run `command --port N` until the block ends. Yields the process, with `url` set, once /health answers."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with open(log, "w") as output:
        process = subprocess.Popen(
            [*map(str, command), "--port", str(port)],
            env={**os.environ, "PATH": path, **environment},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    process.url = f"http://127.0.0.1:{port}"

    def answers():
        assert process.poll() is None, Path(log).read_text()[-3000:]
        with suppress(requests.RequestException):
            return requests.get(f"{process.url}/health", timeout=5).ok

    try:
        wait_until(answers, seconds)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
