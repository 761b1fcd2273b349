import json
import re
import shutil
import sqlite3
from contextlib import closing

import mlflow
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from churn import customers
from distributed import Client
from mlflow import MlflowClient
from stores import MLFLOW, server

import gpuboost
import gpuboost.pipeline as gp
import gpuboost.registry as gr
from gpuboost.data.rows import Rows
from gpuboost.errors import DataError
from gpuboost.registry import plots, provenance

FEATURES = ["spend", "visits", "plan"]


@pytest.fixture(autouse=True)
def stop_autolog():
    yield
    gr.autolog(disable=True)


def fit(**params):
    train, valid = customers(0, 1500), customers(1500, 2000)
    return gpuboost.train(train[FEATURES], train["left"], valid=(valid[FEATURES], valid["left"]), **params)


def runs(name):
    return mlflow.search_runs(experiment_names=[name], output_format="list")


def check_a_whole_run(name):
    gr.autolog()
    model = fit(n_estimators=7, max_depth=3, eval_metric=["logloss", "auc"])

    (run,) = runs(name)
    client, run_id = MlflowClient(), run.info.run_id
    assert run.info.status == "FINISHED"
    assert run.data.params.items() >= {"max_depth": "3", "objective": "binary:logistic"}.items()
    logged = sorted((metric.step, metric.value) for metric in client.get_metric_history(run_id, "valid_auc"))
    assert logged == list(enumerate(model.history["auc"], 1))
    assert {"version.gpuboost", "version.numpy", "hardware.cpu_count"} <= run.data.tags.keys()
    (data,) = run.inputs.dataset_inputs
    assert [column["name"] for column in json.loads(data.dataset.schema)["mlflow_colspec"]] == FEATURES
    pictures = {file.path[6:-4] for file in client.list_artifacts(run_id, "plots")}
    assert pictures == {"learning_curves", "importance", "shap_summary", "roc", "calibration", "confusion"}
    (output,) = client.get_run(run_id).outputs.model_outputs
    assert gr.load_model(f"models:/{output.model_id}").fingerprint() == model.fingerprint()


def test_autolog_on_sqlite(name):
    check_a_whole_run(name)


def test_each_fit_has_a_run_of_its_own_and_a_failure_is_recorded(name):
    gr.autolog(plots=False, log_models=False)
    with mlflow.start_run() as mine:
        mlflow.log_param("max_depth", "my own note")
        fit(n_estimators=1)
        fit(n_estimators=2)
        with pytest.raises(DataError):
            gpuboost.train(np.ones((3, 1)), np.array([1.0, np.nan, 2.5]))
        assert mlflow.active_run().info.run_id == mine.info.run_id
    gr.autolog(disable=True)
    fit(n_estimators=3)

    failed, second, first = runs(name)
    assert (first.data.params["n_estimators"], second.data.params["n_estimators"]) == ("1", "2")
    assert second.data.tags["mlflow.parentRunId"] == mine.info.run_id
    assert failed.info.status == "FAILED"
    assert "label" in failed.data.tags["gpuboost.error"]


def test_a_fit_on_three_workers_is_one_run(name, tmp_path):
    customers().to_csv("customers.csv", index=False)
    gr.autolog(plots=False, log_models=False)
    with Client(n_workers=3, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        train, valid = gp.read("customers.csv", blocksize=10_000, device="cpu").gpuboost.split(0.2)
        train.gpuboost.fit("left", features=FEATURES, valid=valid, n_estimators=4, device="cpu")

    (run,) = runs(name)
    assert len(MlflowClient().get_metric_history(run.info.run_id, "valid_logloss")) == 4
    assert json.loads(run.inputs.dataset_inputs[0].dataset.source)["uri"] == str(tmp_path / "customers.csv")


def check_the_model_outlives(break_the_store):
    gr.autolog(plots=False)
    with pytest.warns(UserWarning, match="kept in") as caught:
        model = fit(n_estimators=4, callbacks=[lambda progress: progress.rounds == 2 and break_the_store()])
    path = re.search(r"kept in (.*)", "\n".join(str(warning.message) for warning in caught))[1]
    assert model.n_rounds == 4
    assert gpuboost.load(path).fingerprint() == model.fingerprint()
    assert mlflow.active_run() is None


def test_the_model_is_kept_when_sqlite_fails_mid_fit(name, monkeypatch, tmp_path):
    MlflowClient().create_experiment(name)
    shutil.copy(mlflow.get_tracking_uri().removeprefix("sqlite:///"), "doomed.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/doomed.db")

    def drop_a_table():
        with closing(sqlite3.connect("doomed.db")) as database:
            database.execute("drop table metrics")

    check_the_model_outlives(drop_a_table)


@pytest.mark.slow
def test_autolog_with_a_real_server_that_then_dies(name, monkeypatch):
    import psutil

    command = [*MLFLOW, "server", "--backend-store-uri", "sqlite:///server.db", "--workers", "1"]
    with server(command, "server.log", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as process:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", process.url)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        check_a_whole_run(name)

        def kill():
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()

        check_the_model_outlives(kill)


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_plots_take_any_text_and_sparse_rows(task, tmp_path):
    rng = np.random.default_rng(0)
    if task == "regression":
        X, y, expected = scipy.sparse.random(300, 40, 0.2, "csr", random_state=0), rng.normal(size=300), {"residuals"}
    else:
        X = pd.DataFrame({r"$\frac{$": rng.normal(size=300), "<b>\n" * 40: rng.choice(["a", "b"], 300)})
        y, expected = rng.choice([r"$\x$", "_b", "=c"], 300), {"roc", "calibration", "confusion"}
    figures = dict(plots.draw(gpuboost.train(X, y, n_estimators=2), Rows(X, y)))
    assert figures.keys() == {"importance", "shap_summary", *expected}
    for figure in figures.values():
        figure.draw_without_rendering()


def test_the_digest_follows_the_data():
    def digest(X, y):
        return provenance.digest_of(gpuboost.train(X, y, n_estimators=1), X)

    X, y = customers()[FEATURES], customers()["left"]
    numbers = X[["spend", "visits"]].to_numpy()
    changed = [(X.assign(spend=X["spend"] + 1), y), (X.replace("gold", "golden"), y), (X[:-1], y[:-1])]
    changed += [(X, y.mask(y.index < 50, "no")), (numbers, y), (scipy.sparse.coo_array(numbers), y)]
    assert digest(X, y) == digest(X.to_dict("list"), y)
    assert len({digest(*data) for data in [(X, y), *changed]}) == len(changed) + 1
