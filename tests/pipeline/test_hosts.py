"""A cluster of three hosts, each a network namespace joined to a fourth that holds the scheduler and the client."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from dask_clusters import PARAMS, in_memory, table

pytestmark = pytest.mark.slow

SCHEDULER = "tcp://10.77.0.1:8786"

# Prints how each fit ended. The callback runs on the worker, and takes down that host's own link.
CLIENT = f"""
import json, subprocess, sys, time
from dask_clusters import *
from gpuboost.pipeline import ClusterError

def cut():
    subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)

def fit(*callbacks, **options):
    start = time.monotonic()
    try:
        end = spread(table(), 9).gpuboost.fit("label", callbacks=list(callbacks), **PARAMS | options).fingerprint()
    except ClusterError as error:
        end = str(error)
    print(json.dumps([end, time.monotonic() - start]), flush=True)

with Client("{SCHEDULER}") as client:
    client.wait_for_workers(3, timeout=120)
    fit(lambda _: setattr(get_worker(), "took_part", True))
    assert all(client.run(lambda dask_worker: dask_worker.took_part).values())
    fit(in_round(5, sorted(client.nthreads())[int(sys.argv[1])], cut), timeout=float(sys.argv[2]))
"""


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@pytest.fixture
def on_hub():
    """Starts the cluster, and gives the prefix that runs Python beside its scheduler."""
    hub, *hosts = (f"gpuboost-{os.getpid()}-{number}" for number in range(4))
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", hub]).returncode:
        pytest.skip("needs iproute2 and the right to make network namespaces")

    def python(namespace):
        settings = [f"PYTHONPATH={os.pathsep.join(sys.path)}", "DASK_LOGGING__DISTRIBUTED=error"]
        return ["ip", "netns", "exec", namespace, "env", *settings, sys.executable]

    def start(namespace, *arguments):
        process = stack.enter_context(subprocess.Popen([*python(namespace), "-m", "dask", *arguments]))
        stack.callback(process.kill)

    with ExitStack() as stack:
        stack.callback(ip, "netns", "delete", hub)
        ip("-n", hub, "link", "add", "switch", "type", "bridge")
        ip("-n", hub, "address", "add", "10.77.0.1/24", "dev", "switch")
        for device in ("lo", "switch"):
            ip("-n", hub, "link", "set", device, "up")
        start(hub, "scheduler", "--host", "10.77.0.1", "--no-dashboard")
        for number, host in enumerate(hosts, 2):
            ip("netns", "add", host)
            stack.callback(ip, "netns", "delete", host)
            ip("-n", hub, "link", "add", f"port{number}", "type", "veth", "peer", "name", "eth0", "netns", host)
            ip("-n", hub, "link", "set", f"port{number}", "master", "switch", "up")
            ip("-n", host, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", host, "link", "set", device, "up")
            start(host, "worker", SCHEDULER, "--host", f"10.77.0.{number}", "--nthreads=1", "--no-nanny")
        yield python(hub)


def both_fits(on_hub, victim, timeout):
    run = subprocess.run([*on_hub, "-c", CLIENT, str(victim), str(timeout)], stdout=subprocess.PIPE, timeout=300)
    assert run.returncode == 0
    print(run.stdout.decode())
    return [json.loads(line) for line in run.stdout.splitlines()]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_cut_link_ends_in_recovery_once_dask_gives_up_on_the_host(on_hub, victim):
    (whole, _), (cut, seconds) = both_fits(on_hub, victim, timeout=120)
    assert whole == cut == in_memory(table(), **PARAMS).fingerprint()
    assert seconds < 120


def test_a_cut_link_is_named_when_the_timeout_comes_first(on_hub):
    _, (error, seconds) = both_fits(on_hub, victim=2, timeout=5)
    assert error.startswith("worker tcp://10.77.0.4:") and "did not answer within 5 s" in error
    assert seconds < 30  # Dask itself takes that long
