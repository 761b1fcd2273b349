"""Serving and tracking on the flights data: python benchmarks/serving.py [latency] [load] [tracking]

latency   one row and 1,000 rows through `mlflow models serve`, beside XGBoost behind a pandas wrapper
load      a minute of concurrent requests to each of our two servers: failures and memory
tracking  what autolog adds to a fit
"""

import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mlflow
import pandas as pd
import psutil

import gpuboost
import gpuboost.registry as gr
from gpuboost.registry import tracking as run_logging
from gpuboost.registry.tracking import RunLog
from gpuboost.workflows.example import prepare

FEATURES = ["weekday", "sched_dep_time", "sched_arr_time", "carrier", "tailnum", "origin", "dest", "distance"]
PARAMS: dict[str, Any] = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1, "device": "cpu"}
STOCK = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager", "local", "-m"]
OWN = [sys.executable, "-m", "gpuboost.workflows", "serve"]
CLIENTS, LOAD_SECONDS = 8, 60


class PandasWrapper(mlflow.pyfunc.PythonModel):
    """The glue that XGBoost needs to take raw rows. It has no signature, which would slow it further."""

    def __init__(self, model: Any, dtypes: dict[str, Any]) -> None:
        self.model, self.dtypes = model, dtypes

    def predict(self, context, model_input, params=None):  # unannotated, or MLflow would enforce the annotations
        if self.model is None:
            return [0]
        late = self.model.predict_proba(model_input[FEATURES].astype(self.dtypes))[:, 1]
        return pd.DataFrame({"prediction": late > 0.5, "probability_no": 1 - late, "probability_yes": late})


class Connection:
    def __init__(self, port: int) -> None:
        self.http = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def milliseconds(self, body: bytes) -> float:
        start = time.perf_counter()
        self.http.request("POST", "/invocations", body, {"Content-Type": "application/json"})
        reply = self.http.getresponse()
        text = reply.read()
        if reply.status != 200:
            raise http.client.HTTPException(text[:300])
        return 1000 * (time.perf_counter() - start)


@contextmanager
def serving(command: list[str]) -> Iterator[tuple[int, list[psutil.Process]]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = psutil.Popen([*command, "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        for _ in range(1000):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        yield port, [process, *process.children(recursive=True)]
    finally:
        for member in [*process.children(recursive=True), process]:
            member.kill()
        process.wait()


def request(rows: pd.DataFrame, **more: Any) -> bytes:
    return json.dumps({"dataframe_records": json.loads(rows[FEATURES].to_json(orient="records")), **more}).encode()


def latency(flights: pd.DataFrame) -> None:
    import xgboost

    X = flights[FEATURES].astype({name: "category" for name in FEATURES if flights[name].dtype == "str"})
    peer = xgboost.XGBClassifier(**PARAMS, enable_categorical=True, max_cat_to_onehot=10_000)
    peer.fit(X, flights["late"] == "yes")
    for folder, model in [("peer", peer), ("empty", None)]:
        dtypes = X.select_dtypes("category").dtypes.to_dict()
        mlflow.pyfunc.save_model(folder, python_model=PandasWrapper(model, dtypes), pip_requirements=[])
    commands = {
        f"XGBoost {xgboost.__version__}, mlflow models serve": [*STOCK, "peer"],
        "gpuboost, mlflow models serve": [*STOCK, "ours"],
        "gpuboost serve": [*OWN, "ours"],
        "a model that does nothing": [*STOCK, "empty"],
    }
    with ExitStack() as stack:
        ports = {name: stack.enter_context(serving(command))[0] for name, command in commands.items()}
        one, thousand = request(flights[:1]), request(flights.sample(1000, random_state=0))
        table = {"first request": {name: Connection(port).milliseconds(one) for name, port in ports.items()}}
        connections = {name: Connection(port) for name, port in ports.items()}
        for label, body, repeats in [("1 row", one, 100), ("1,000 rows", thousand, 10)]:
            times: dict[str, list[float]] = {name: [] for name in ports}
            for _ in range(5):  # in turns, so that a busy spell hits all alike
                for name, connection in connections.items():
                    connection.http.close()
                    times[name] += [connection.milliseconds(body) for _ in range(repeats)]
            table[label] = {name: statistics.median(values) for name, values in times.items()}
    print(f"Milliseconds a request, median\n{pd.DataFrame(table).round(2)}\n")


def load(flights: pd.DataFrame) -> None:
    bodies = [request(flights[start : start + size]) for start in range(0, 5000, 100) for size in (1, 1, 1, 50)]
    bodies.append(request(flights[:1], params={"explain": True}))

    def client(port: int, seconds: float) -> list[bool]:
        connection, results, end = Connection(port), [], time.monotonic() + seconds
        while time.monotonic() < end:
            try:
                results.append(connection.milliseconds(bodies[len(results) % len(bodies)]) > 0)
            except (OSError, http.client.HTTPException):
                connection.http.close()
                results.append(False)
        return results

    for name, command in [("mlflow models serve", STOCK), ("gpuboost serve", OWN)]:
        with serving([*command, "ours"]) as (port, family), ThreadPoolExecutor(CLIENTS) as pool:
            results, memory = [], []
            for _ in range(6):
                for part in pool.map(client, [port] * CLIENTS, [LOAD_SECONDS / 6] * CLIENTS):
                    results += part
                memory.append(f"{family[-1].memory_info().rss / 2**20:.1f}")
        print(f"{name}: {len(results):,} requests, {results.count(False)} failed; MiB each 10 s: {' '.join(memory)}")


def tracking(flights: pd.DataFrame) -> None:
    """Each part's own processor time: a fit varies by more than that, so fits with and without it would not show it."""
    train, valid = flights[:-50_000], flights[-50_000:]
    params = {**PARAMS, "n_estimators": 1000, "eval_metric": ["logloss", "error"]}
    parts = [(RunLog, "round"), (RunLog, "_send"), (run_logging, "log_model"), (RunLog, "log_plots")]
    spent: Counter[str] = Counter()

    def timed(work: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.thread_time()
            result = work(*arguments, **options)
            spent[work.__name__] += time.thread_time() - start
            return result

        return call

    def fit() -> float:
        start = time.perf_counter()
        gpuboost.train(train[FEATURES], train["late"], valid=(valid[FEATURES], valid["late"]), **params)
        return time.perf_counter() - start

    plain = min(fit() for _ in range(3))
    print(f"1,000 rounds take {plain:.2f} s without autolog")
    gr.autolog()
    with ExitStack() as stack:
        for owner, name in parts:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        for which in ("first", "second"):
            spent.clear()
            fit()
            rounds = spent["round"] + spent["_send"]
            print(f"{which} fit: metrics by round {rounds:.3f} s ({rounds / plain:.1%}),", end=" ")
            print(f"the model {spent['log_model']:.2f} s, the plots {spent['log_plots']:.2f} s")
    gr.autolog(disable=True)


def main() -> None:
    parts = [{"latency": latency, "load": load, "tracking": tracking}[name] for name in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(MLFLOW_TRACKING_URI=f"sqlite:///{folder}/mlflow.db", MLFLOW_DISABLE_TELEMETRY="true")
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        prepare(Path())
        flights = pd.concat(map(pd.read_csv, sorted(Path("flights").iterdir())), ignore_index=True)
        gr.save_model(gpuboost.train(flights[FEATURES], flights["late"], **PARAMS), "ours")
        for part in parts or [latency, load, tracking]:
            part(flights)


if __name__ == "__main__":
    main()
