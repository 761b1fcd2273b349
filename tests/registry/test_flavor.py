import sys

import mlflow
import numpy as np
import pandas as pd
import pytest
from churn import customers
from mlflow.exceptions import MlflowException

import gpuboost
import gpuboost.registry as gr
from gpuboost.errors import ModelFileError
from gpuboost.registry import versions


def fit(rounds=5):
    table = customers()
    return gpuboost.train(table[["spend", "visits", "plan"]], table["left"], n_estimators=rounds)


def test_a_saved_model_documents_itself_and_loads_both_ways(tmp_path):
    model, path = fit(), list(sys.path)
    gr.save_model(model, tmp_path / "model")

    assert gr.load_model(tmp_path / "model").fingerprint() == model.fingerprint()
    generic = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert generic.metadata.metadata["input_columns"] == {"spend": "number", "visits": "number", "plan": "category"}
    assert list(generic.predict(generic.input_example)) == generic.metadata.get_output_schema().input_names()
    assert sys.path == path
    requirements = (tmp_path / "model" / "requirements.txt").read_text()
    assert not any(word in requirements for word in ("dask", "gpuboost", "cupy"))

    rows = customers(0, 6).astype({"plan": "category", "visits": "Int64"}).set_axis([5, 5, 3, 9, 1, 0])
    rows.loc[3, "visits"] = None
    pd.testing.assert_frame_equal(generic.predict(rows), model.predict_frame(rows), check_dtype=False)
    with pytest.raises(MlflowException, match="spend"):
        generic.predict(rows.drop(columns="spend"))


def test_a_matrix_model_takes_lists_and_sparse_records(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = gpuboost.train(X, X[:, 0] * 2, n_estimators=3)
    gr.save_model(model, tmp_path / "model")
    generic = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    X[:4, 1] = 0
    for rows in (X[:4], X[:4].tolist(), [{"indices": [2, 0], "values": [row[2], row[0]]} for row in X[:4]]):
        np.testing.assert_array_equal(generic.predict(rows)["prediction"], model.predict(X[:4]))
    with pytest.raises(MlflowException, match="indices"):
        generic.predict([{"indices": ["a"], "values": [1]}])


def test_saving_never_overwrites_and_loading_names_a_foreign_folder(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ModelFileError, match="not empty"):
        gr.save_model(fit(), tmp_path)
    with pytest.raises(ModelFileError, match="not a gpuboost model"):
        gr.load_model(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_rollback_walks_back_through_the_champions(name):
    models = [fit(rounds) for rounds in (1, 2, 3)]
    with pytest.raises(gr.RegistryError, match="no champion"):
        gr.rollback(name)
    for model in models:
        with mlflow.start_run() as run:
            logged = gr.log_model(model, registered_model_name=name)
    for uri in (logged.model_uri, f"runs:/{run.info.run_id}/model", f"models:/{name}/latest"):
        assert gr.load_model(uri).fingerprint() == models[2].fingerprint()
    for version in (2, 1, 3, 3):
        gr.promote(name, version)
    with pytest.raises(MlflowException):
        gr.promote(name, 4)

    assert gr.load_model(f"models:/{name}@champion").fingerprint() == models[2].fingerprint()
    assert [gr.rollback(name), gr.rollback(name)] == [1, 2]
    with pytest.raises(gr.RegistryError, match="replaced no other"):
        gr.rollback(name)
    assert versions.pin(f"models:/{name}@champion")[1] == "2"
    assert versions.pin(f"models:/{name}/latest")[1] == "3"
