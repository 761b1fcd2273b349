"""Both servers, as real processes on loopback."""

import json
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import psutil
import pytest
import requests
from churn import customers
from stores import GPUBOOST, MLFLOW, server, store_uri, using_store, wait_until

import gpuboost
import gpuboost.registry as gr

NAME = "served"
COLUMNS = ["joined", "spend", "visits", "plan", "member"]
ROWS = [
    ["2024-01-05T00:00:00Z", 41.5, 3, "007", True],
    ["2024-06-01", 41.5, 3, "7", False],
    ["2024-03-01T10:30:00+02:00", None, None, "NA", None],
    [None, 70.25, 12, None, True],
    ["2024-02-01T00:00:00Z", 55.0, 8, "never seen", False],
]


def fit(rounds):
    table = customers().assign(member=lambda table: table["visits"] % 3 == 0)
    table.loc[:300, "left"] = "yes"
    return gpuboost.train(table[COLUMNS], table["left"], n_estimators=rounds, device="cpu")


def typed(rows):
    frame = pd.DataFrame(rows, columns=COLUMNS)
    joined = pd.to_datetime(frame["joined"], utc=True, format="ISO8601").dt.tz_localize(None)
    return frame.assign(joined=joined).astype({"spend": float, "visits": float, "plan": "str", "member": "boolean"})


def bodies(rows):
    records = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
    by_column = {name: [record[name] for record in records] for name in COLUMNS}
    as_json = [
        {"dataframe_records": records},
        {"dataframe_split": {"columns": ["extra", *COLUMNS[::-1]], "data": [[0, *row[::-1]] for row in rows]}},
        {"instances": records},
        {"inputs": records},
        {"inputs": by_column},
        {"inputs": rows},
        *([{"inputs": records[0]}] if len(rows) == 1 else []),
    ]
    yield from (("application/json", json.dumps(body)) for body in as_json)
    yield "text/csv", pd.DataFrame(rows, columns=COLUMNS).to_csv(index=False)
    yield (
        "text/csv; charset=UTF-8",
        pd.DataFrame(rows, columns=COLUMNS).to_csv(lineterminator="\r\n").encode("utf-8-sig"),
    )
    yield "application/vnd.apache.parquet", typed(rows).to_parquet()


def post(process, body, content_type="application/json"):
    data = json.dumps(body) if isinstance(body, dict) else body
    return requests.post(f"{process.url}/invocations", data=data, headers={"Content-Type": content_type}, timeout=60)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with using_store(store_uri(tmp_path_factory), tmp_path_factory.mktemp("serving")):
        with mlflow.start_run(experiment_id=mlflow.create_experiment(NAME)):
            gr.log_model(first := fit(20), registered_model_name=NAME)
        gr.promote(NAME, 1)
        yield first


@pytest.fixture(scope="module")
def stock(model):
    """`mlflow models serve`, on a host where Dask and the GPU libraries cannot be imported."""
    Path("absent").mkdir()
    for package in ("dask", "distributed", "cupy", "cudf"):
        Path("absent", f"{package}.py").write_text(f"raise ModuleNotFoundError('{package}')")
    command = [*MLFLOW, "models", "serve", "-m", f"models:/{NAME}/1", "--env-manager", "local"]
    path = ":".join([str(Path("absent").absolute()), *filter(None, sys.path)])
    with server(command, "stock.log", PYTHONPATH=path) as process:
        yield process


@pytest.fixture(scope="module")
def own(model):
    with server([*GPUBOOST, "serve", f"models:/{NAME}@champion", "--poll", 0.1, "--max-body", 1], "own.log") as process:
        yield process


@pytest.fixture(params=["stock", "own"])
def either(request):
    return request.getfixturevalue(request.param)


def test_every_format_gives_the_score_of_the_model_in_process(either, model):
    for rows in [ROWS, *([row] for row in ROWS), [[None] * 5]]:
        expected = model.predict_frame(typed(rows)).to_dict("records")
        assert list(expected[0]) == ["prediction", "probability_no", "probability_yes"]
        for content_type, body in bodies(rows):
            assert post(either, body, content_type).json().get("predictions") == expected, body
    # The rows above would show a category that was mistaken for another, or for null.
    plans = typed([[*ROWS[1][:3], plan, True] for plan in ("007", "7", "NA", None)])
    assert model.predict_frame(plans)["probability_yes"].nunique() == 4


def test_no_rows_give_no_predictions(either):
    assert post(either, {"dataframe_records": []}).json()["predictions"] == []


def test_a_parameter_asks_for_shap_values(either, model):
    reply = pd.DataFrame(post(either, {"inputs": ROWS, "params": {"explain": True}}).json()["predictions"])
    shap = reply[[f"shap_{name}" for name in [*COLUMNS, "bias"]]]
    np.testing.assert_allclose(shap.sum(axis=1), model.predict_margin(typed(ROWS)), atol=1e-6)


RECORD = dict(zip(COLUMNS, ROWS[0], strict=True))
MISTAKES = [
    ({"inputs": [{**RECORD, "spend": "plenty"}]}, "spend"),
    ({"inputs": [{**RECORD, "joined": "soon"}]}, "joined"),
    ({"inputs": [{**RECORD, "visits": [1, 2]}]}, "visits"),
    ({"inputs": [{**RECORD, "plan": {"a": 1}}]}, "plan"),
    ({"inputs": [RECORD, {"Spend" if key == "spend" else key: value for key, value in RECORD.items()}]}, "spend"),
    ({"inputs": {**{key: [value] for key, value in RECORD.items()}, "visits": [1, 2]}}, "length"),
    ({"dataframe_split": {"columns": [*COLUMNS, "plan"], "data": [[*ROWS[0], "7"]]}}, "plan"),
    ({"dataframe_split": {"columns": COLUMNS, "data": [ROWS[0], ROWS[0][:3]]}}, "row 2"),
    ({"inputs": [RECORD], "params": {"explian": True}}, "explain"),
    ({"rows": [RECORD]}, "dataframe_records"),
    ({"inputs": 3}, "list"),
    ("{not json", "application/json"),
    ("[" * 100_000, "application/json"),
]


def test_a_bad_request_gets_400_and_the_cause(either):
    for body, cause in MISTAKES:
        reply = post(either, body)
        assert (reply.status_code, cause in reply.json()["message"]) == (400, True), (body, reply.text)
    reply = post(either, f"{','.join(COLUMNS)}\n2024-01-01,plenty,1,7,true\n", "text/csv")
    assert (reply.status_code, "spend" in reply.text) == (400, True)
    assert post(either, b"PAR1", "application/vnd.apache.parquet").status_code == 400
    assert post(either, "<rows/>", "text/xml").status_code == 415


def test_a_body_past_the_limit_is_refused(own):
    for body in (b" " * (2**20 + 1), iter([b" " * 2**19] * 3)):
        reply = post(own, body)
        assert (reply.status_code, "1,048,576" in reply.text) == (413, True)


def test_both_listen_on_loopback_only(either):
    family = [process := psutil.Process(either.pid), *process.children(recursive=True)]
    sockets = [socket for member in family for socket in member.net_connections() if socket.status == "LISTEN"]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


def test_the_alias_moves_under_load(own, model):
    models, replies, stop = {"1": model, "2": fit(2)}, [], threading.Event()
    for _ in range(2):
        with mlflow.start_run(experiment_id=mlflow.get_experiment_by_name(NAME).experiment_id):
            logged = gr.log_model(models["2"], registered_model_name=NAME)
    Path(logged.artifact_path, "model.gpuboost").write_bytes(b"broken")

    def load():
        while not stop.is_set() and len(replies) < 50_000:
            replies.append(post(own, {"inputs": ROWS}))

    def serving():
        return post(own, {"inputs": ROWS}).json()["model_version"]

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(load) for _ in range(3)]
        try:
            wait_until(lambda: len(replies) > 10)
            gr.promote(NAME, 2)
            wait_until(lambda: serving() == "2")
            with pytest.raises(gpuboost.errors.ModelFileError):
                gr.promote(NAME, 3)
            mlflow.MlflowClient().set_registered_model_alias(NAME, "champion", 3)
            wait_until(lambda: "still serving version 2" in Path("own.log").read_text())
            assert serving() == "2"
            gr.promote(NAME, 1)
            wait_until(lambda: serving() == "1")
        finally:
            stop.set()
    assert [client.exception() for client in clients] == [None] * 3

    expected = {version: one.predict_frame(typed(ROWS)).to_dict("records") for version, one in models.items()}
    assert {reply.headers["X-Model-Version"] for reply in replies} == {"1", "2"}
    for reply in replies:
        version = reply.headers["X-Model-Version"]
        assert reply.json() == {"predictions": expected[version], "model_version": version}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv and a package index")
def test_a_freshly_built_environment_serves(model, tmp_path):
    command = [*MLFLOW, "models", "serve", "-m", f"models:/{NAME}/1", "--env-manager", "uv"]
    this_python = {"UV_PYTHON_DOWNLOADS": "never", "PATH": f"{sys.base_prefix}/bin:{os.environ['PATH']}"}
    with server(command, tmp_path / "log", 600, MLFLOW_ENV_ROOT=str(tmp_path / "envs"), **this_python) as process:
        for content_type, body in bodies(ROWS):
            reply = post(process, body, content_type)
            assert reply.json()["predictions"] == model.predict_frame(typed(ROWS)).to_dict("records")
        uvicorn = " ".join(psutil.Process(process.pid).children(recursive=True)[-1].cmdline())
    assert str(tmp_path / "envs") in uvicorn
    (packages,) = tmp_path.glob("envs/**/lib/python*/site-packages")
    assert not [path for path in packages.iterdir() if path.name.startswith(("dask", "gpuboost", "cupy"))]
