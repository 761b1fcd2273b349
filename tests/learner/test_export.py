"""XGBoost and Treelite score an exported model as we do."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from mixed import mixed_table

import gpuboost
from gpuboost.formulas.losses import OBJECTIVES

xgboost = pytest.importorskip("xgboost")
TABLE, SIGNAL = mixed_table()
NUMBERS = TABLE[["size", "visits", "member"]].to_numpy(np.float32)
CLOSE = {"rtol": 1e-5, "atol": 1e-5}


def train(X, y, **params):
    return gpuboost.train(X, y, **{"n_estimators": 6, "device": "cpu"} | params)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def exported(model, path, **options):
    model.to_xgboost(path, **options)
    return xgboost.Booster({"nthread": 1}, model_file=path)


def matrix_for(booster, rows):
    return xgboost.DMatrix(rows, feature_names=booster.feature_names, feature_types=booster.feature_types, nthread=1)


def by_treelite(path, rows):
    treelite = pytest.importorskip("treelite")
    forest = treelite.frontend.load_xgboost_model(path)
    return treelite.gtil.predict(forest, rows, pred_margin=True, nthread=1).squeeze()


def fitted_for(objective):
    task, grades = OBJECTIVES[objective].task, np.digitize(SIGNAL, [0.5, 2])
    if task == "ranking":
        return train(NUMBERS, grades // 2, group=np.arange(len(grades)) // 20, objective=objective)
    y = grades if task == "multiclass" else grades // 2 if "logistic" in objective else np.exp(SIGNAL / 3)
    return train(NUMBERS, y, objective=objective, quantile_alpha=[0.2, 0.9] if "quantile" in objective else None)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective(objective, path):
    model = fitted_for(objective)
    booster, rows = exported(model, path), xgboost.DMatrix(NUMBERS)
    expected = model.predict(NUMBERS)
    if objective in ("binary:logistic", "multi:softprob"):
        expected = model.predict_proba(NUMBERS)[:, 1 if model.task == "binary" else slice(None)]
    np.testing.assert_allclose(booster.predict(rows), expected, **CLOSE)
    np.testing.assert_allclose(booster.predict(rows, pred_contribs=True), model.explain(NUMBERS), **CLOSE)
    np.testing.assert_array_equal(booster.predict(rows, pred_leaf=True), model.apply(NUMBERS))
    np.testing.assert_allclose(by_treelite(path, NUMBERS), model.predict_margin(NUMBERS), **CLOSE)


@pytest.mark.parametrize("split", ["one_hot", "subset"])
def test_tables(split, path):
    model, rows = train(TABLE, SIGNAL, categorical_split=split), TABLE.replace({"Kyiv": "unseen"})
    booster, features = exported(model, path), model.xgboost_features(rows)
    np.testing.assert_allclose(booster.inplace_predict(features), model.predict(rows), **CLOSE)
    np.testing.assert_allclose(by_treelite(path, features), model.predict(rows), **CLOSE)
    sources = [name.partition("=")[0] for name in booster.feature_names] + ["bias"]
    theirs = pd.DataFrame(booster.predict(matrix_for(booster, features), pred_contribs=True).T, index=sources)
    np.testing.assert_allclose(theirs.groupby(level=0, sort=False).sum().T, model.explain(rows), **CLOSE)


def test_one_hot_columns_are_laid_out_as_pandas_would(path):
    table = TABLE[["city", "size"]].replace({"<1k [rural]": "Quito"})
    model = train(table, SIGNAL)
    dummies = pd.concat([pd.get_dummies(table[["city"]], prefix_sep="="), table["size"]], axis=1)
    np.testing.assert_allclose(exported(model, path).predict(xgboost.DMatrix(dummies)), model.predict(table), **CLOSE)


def test_importance_is_xgboosts(path):
    model = train(NUMBERS, SIGNAL)
    booster = exported(model, path)
    for ours, theirs in {"gain": "total_gain", "cover": "total_cover", "count": "weight"}.items():
        assert model.feature_importance(ours) == pytest.approx(booster.get_score(importance_type=theirs), rel=1e-5)


def test_classes_and_an_empty_model(path):
    model = train(NUMBERS, np.where(SIGNAL > 1, "größer", "less")).constant()
    booster = exported(model, path)
    assert json.loads(booster.attr("classes")) == ["größer", "less"]
    np.testing.assert_allclose(booster.inplace_predict(NUMBERS), model.predict_proba(NUMBERS)[:, 1], **CLOSE)


def test_xgboost_can_go_on_training(path):
    model, rows = train(NUMBERS, SIGNAL), xgboost.DMatrix(NUMBERS, SIGNAL)
    booster = xgboost.train({"nthread": 1}, rows, 2, xgb_model=exported(model, path))
    np.testing.assert_allclose(booster.predict(rows, iteration_range=(0, 6)), model.predict(NUMBERS), **CLOSE)
    assert np.std(booster.predict(rows) - SIGNAL) < np.std(model.predict(NUMBERS) - SIGNAL)


@pytest.mark.parametrize("missing", [np.nan, 0])
def test_a_model_of_sparse_rows_scores_them_as_they_are(missing, path):
    X = scipy.sparse.random_array((400, 20), density=0.3, format="csr", rng=0, dtype=np.float32)
    X.data -= 0.5
    model = gpuboost.Model.from_bytes(train(X, X.sum(axis=1), missing=missing).to_bytes())
    booster, rows = exported(model, path), xgboost.DMatrix(X)
    np.testing.assert_allclose(booster.predict(rows), model.predict(X), **CLOSE)
    np.testing.assert_allclose(booster.predict(rows, pred_contribs=True), model.explain(X), **CLOSE)


def test_sparse_rows_with_both_zeros_and_missing_values(path):
    X = scipy.sparse.csr_array(NUMBERS)
    model = train(X, SIGNAL)
    with pytest.raises(gpuboost.ModelFileError, match="'f0' tells zeros from missing"):
        model.to_xgboost(path)
    found = exported(model, path, sparse=False).inplace_predict(model.xgboost_features(X))
    np.testing.assert_allclose(found, model.predict(X), **CLOSE)


@pytest.mark.parametrize("start", [-1, 0, 1, 1e30])
def test_neighbouring_float32_values_stay_apart(start, path):
    values = [np.float32(start)]
    for _ in range(5):
        values.append(np.nextafter(values[-1], np.float32(np.inf)))
    X, y = np.tile(values, 5)[:, None], np.tile([0.5, 3, 1, 4, 2, 7], 5)
    model = train(X, y)
    np.testing.assert_allclose(exported(model, path).inplace_predict(X), model.predict(X), **CLOSE)


@pytest.mark.parametrize(
    "values", [2**40 + np.arange(2), 2**40 + np.arange(1000), 1 + 1e-10 * np.arange(9), np.array([1e100, 2e100])]
)
def test_thresholds_that_collide_in_float32_are_refused(values, path):
    table = pd.DataFrame({"id": np.tile(values, 5)})
    model = gpuboost.Model.from_bytes(train(table, (table["id"] > values[len(values) // 2 - 1]) * 1).to_bytes())
    path.write_text("before")
    with pytest.raises(gpuboost.ModelFileError, match=r"'id'.*collide in float32"):
        model.to_xgboost(path)
    assert path.read_text() == "before"


def test_ordinary_float64_values_are_accepted(path):
    X = np.random.default_rng(0).normal(size=(3000, 4))
    model = train(X, X[:, 0] * X[:, 1])
    np.testing.assert_allclose(exported(model, path).inplace_predict(X), model.predict(X), **CLOSE)
