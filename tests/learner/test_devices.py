"""The CPU is the oracle for the kernels: each job must give the same bits on the GPU."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost
from gpuboost.data.tables import read_column
from gpuboost.device import move, to_host
from gpuboost.learning import memory

pytestmark = pytest.mark.gpu
ROWS = 9000


def dense(columns=20, rows=ROWS, dtype=np.float32):
    random = np.random.default_rng(columns)
    X = random.normal(size=(rows, columns)).astype(dtype)
    X[:, 1] = np.round(X[:, 1] * 2)
    y = X[:, 0] * X[:, 1] + np.sin(3 * X[:, -1]) + random.normal(size=rows)
    X[:, ::2][random.random(X[:, ::2].shape) < 0.2] = np.nan
    return X, y


def flags():
    X, y = dense(300, 3000)
    X[:, 3:] = np.round(X[:, 3:])
    return X, y


def crowded(columns):
    """So many rows in one bin that its 32-bit counters would overflow."""
    X, y = dense(columns, 2_500_000)
    X[np.abs(X) < 2.5] = 0
    return X, y > 0


def table():
    random = np.random.default_rng(1)
    shop, colour = random.zipf(1.2, ROWS) % 900, random.integers(0, 9, ROWS)
    X = pd.DataFrame({"size": random.normal(size=ROWS), "shop": shop.astype(str), "colour": colour.astype(str)})
    return X.mask(random.random(X.shape) < 0.05), X["size"] + shop % 5 + (colour == 3) + random.normal(size=ROWS)


def sparse():
    X = scipy.sparse.hstack(
        [scipy.sparse.random(ROWS, count, share, rng=count, format="csr") for count, share in [(300, 0.01), (3, 0.5)]]
    ).tocsr()
    X.data = np.round(X.data * 300 - 100)
    return X, X @ np.random.default_rng(0).normal(size=X.shape[1])


def labelled(make, relabel):
    X, y = make()
    return X, relabel(y)


GROUPS = np.random.default_rng(2).zipf(1.3, ROWS) % 400
WEIGHTS = 10.0 ** np.random.default_rng(3).uniform(-8, 8, ROWS)
JOBS = {
    "squared": (dense, {}),
    "float64, 3 columns": (lambda: dense(3, dtype=np.float64), {}),
    "33 columns": (lambda: dense(33), {"max_depth": 3}),
    "170 columns": (lambda: dense(170, 3000), {"max_depth": 3}),
    "140 columns, an outlier": (lambda: labelled(lambda: dense(140), lambda y: y + 1e9 * (y == y[5])), {}),
    "150 columns, by column": (lambda: (np.asfortranarray(dense(150)[0]), dense(150)[1]), {"max_depth": 3}),
    "many short columns": (flags, {"colsample_bynode": 0.7}),
    "wide levels": (
        lambda: labelled(lambda: dense(3, 20_000), lambda y: np.digitize(y, np.linspace(-2, 2, 24)).astype(str)),
        {"max_depth": 10, "n_estimators": 2, "max_bin": 16, "min_child_weight": 0},
    ),
    "crowded bins": (lambda: crowded(20), {"max_depth": 2, "n_estimators": 2}),
    "crowded bins, 40 columns": (lambda: crowded(40), {"max_depth": 2, "n_estimators": 2}),
    "crowded cells": (lambda: crowded(3), {"max_depth": 2, "n_estimators": 2, "max_bin": 5000}),
    "sampled edges": (lambda: dense(4, 150_000), {"max_depth": 2}),
    "one level": (dense, {"max_depth": 1}),
    "deep": (lambda: dense(3, 3000), {"max_depth": 20, "min_child_weight": 0, "reg_lambda": 0, "n_estimators": 2}),
    "logistic": (lambda: labelled(dense, lambda y: y > 1), {"eval_metric": ["auc", "aucpr", "logloss"]}),
    "softmax": (lambda: labelled(dense, lambda y: np.digitize(y, [-1, 0, 1]).astype(str)), {"max_depth": 4}),
    "weights": (dense, {"weight": WEIGHTS}),
    "outlier": (lambda: labelled(dense, lambda y: np.where(np.arange(ROWS) == 5, 1e9, y)), {}),
    "sampling": (dense, {"subsample": 0.5, "colsample_bytree": 0.7, "colsample_bylevel": 0.8, "colsample_bynode": 0.8}),
    "constraints": (
        dense,
        {"monotone_constraints": {"f0": 1, "f19": -1}, "interaction_constraints": [[0, 1], [2, 19]], "reg_alpha": 2},
    ),
    "lossguide": (dense, {"grow_policy": "lossguide", "max_leaves": 25, "max_depth": 0}),
    "many bins": (lambda: dense(4), {"max_bin": 700}),
    "one-hot": (table, {}),
    "few levels": (lambda: (table()[0].drop(columns="shop"), table()[1]), {}),
    "subsets": (table, {"categorical_split": "subset"}),
    "sparse": (sparse, {"max_depth": 4}),
    "sparse, zeros missing": (sparse, {"missing": 0, "max_depth": 4}),
    "quantiles": (dense, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9], "max_depth": 3}),
    "tweedie": (lambda: labelled(dense, np.abs), {"objective": "reg:tweedie"}),
    "ndcg": (lambda: labelled(dense, lambda y: np.digitize(y, [0, 1, 2])), {"group": GROUPS}),
    "map": (lambda: labelled(dense, lambda y: y > 1), {"group": GROUPS, "objective": "rank:map"}),
    "own loss": (dense, {"objective": lambda y, margin: (margin - y, np.ones_like(y))}),
}


def both(name, **on_gpu):
    make, params = JOBS[name]
    X, y = make()
    valid = (X, y, params["group"]) if "group" in params else (X, y)
    params = {"n_estimators": 4, "max_depth": 5, "valid": valid} | params
    return X, gpuboost.train(X, y, device="cpu", **params), gpuboost.train(X, y, device="cuda", **params, **on_gpu)


def gpu_margins(model, X):
    from gpuboost.device import open_device

    matrix = model.encoding.encode(X).on("cuda")
    margins = move(np.repeat(model.base_margin[:, None], matrix.rows, axis=1), "cuda")
    open_device("cuda").add_trees(model.forest, matrix, margins)
    return to_host(margins).T.squeeze()


@pytest.mark.parametrize("name", JOBS)
def test_same_model_and_predictions(name):
    X, expected, model = both(name)
    assert model.fingerprint() == expected.fingerprint()
    assert model.history == expected.history
    np.testing.assert_array_equal(gpu_margins(model, X), expected.predict_margin(X))


@pytest.mark.parametrize("name", ["squared", "float64, 3 columns", "33 columns", "softmax", "few levels", "one-hot"])
def test_many_rows_are_scored_by_rank(name):
    make, params = JOBS[name]
    X, y = make()
    model = gpuboost.train(X, y, **{"n_estimators": 200, "max_depth": 4} | params | {"max_bin": 64})
    rows = np.random.default_rng(0).integers(0, ROWS, 300_001)
    X = X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]
    if isinstance(X, np.ndarray):  # values on and just beside the thresholds, and past them all
        splits = np.flatnonzero(model.forest.feature >= 0)
        on = model.forest.threshold[splits].astype(X.dtype)
        for first, values in enumerate([on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf)]):
            X[3 * np.arange(len(on)) + first, model.forest.feature[splits]] = values
        X[-3:] = np.array([[np.inf], [-np.inf], [np.nan]])
    np.testing.assert_array_equal(gpu_margins(model, X), model.predict_margin(X))
    is_ranked = any(type(form).__name__ == "Heaps" for form in model.forest.packed.values())
    assert is_ranked == (name != "one-hot")  # which uses more levels than a byte holds


@pytest.mark.parametrize("name", ["squared", "softmax", "subsets", "many short columns"])
@pytest.mark.parametrize("slots", [1, 3])
def test_levels_in_batches(name, slots, monkeypatch):
    plan = memory.plan
    monkeypatch.setattr(
        memory, "plan", lambda *given: plan(*given[:-1], slots if given[0].name == "cuda" else given[-1])
    )
    _, expected, model = both(name)
    assert model.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize("name", ["squared", "170 columns"])
def test_a_card_with_64_kb_of_shared_memory(name, monkeypatch):
    monkeypatch.setenv("GPUBOOST_SHARED_BYTES", str(1 << 16))
    X, expected, model = both(name)
    assert model.fingerprint() == expected.fingerprint()
    np.testing.assert_array_equal(gpu_margins(model, X), expected.predict_margin(X))


@pytest.mark.parametrize("on_device", [False, True])
def test_streaming(on_device):
    X, y = dense(70, 30_000)
    params = {"n_estimators": 3, "max_depth": 4, "max_bin": 31, "subsample": 0.8}
    expected = gpuboost.train(X, y, device="cpu", **params)
    model = gpuboost.train(move(X, "cuda") if on_device else X, y, device="cuda", memory_budget=2_800_000, **params)
    assert model.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize("budget", [4_600_000, 6_200_000, 8_000_000])
def test_many_classes_within_a_budget_too_small_for_all_their_trees(budget):
    X, y = dense(70, 30_000)
    y = np.digitize(y, np.linspace(-2, 2, 9))
    params = {"objective": "multi:softprob", "n_estimators": 3, "max_depth": 3, "max_bin": 31}
    model = gpuboost.train(X, y, device="cuda", memory_budget=budget, **params)
    assert model.fingerprint() == gpuboost.train(X, y, device="cpu", **params).fingerprint()


def test_a_budget_that_cannot_do_says_what_is_needed():
    with pytest.raises(gpuboost.ParameterError, match=r"needs at least [\d,]+ bytes .* memory_budget is 100,000"):
        gpuboost.train(*dense(), device="cuda", memory_budget=100_000)


def test_device_input_gives_device_output():
    X, y = dense()
    model = gpuboost.train(move(X, "cuda"), move(y > 0, "cuda"), n_estimators=3)
    assert model.fingerprint() == gpuboost.train(X, y > 0, n_estimators=3, device="cpu").fingerprint()
    np.testing.assert_array_equal(model.predict_proba(move(X, "cuda")).get(), model.predict_proba(X))
    np.testing.assert_array_equal(model.predict(move(X, "cuda")).get(), model.predict(X))


@pytest.mark.parametrize("levels", [1, 700, 400_000])
def test_cudf_text_gets_the_codes_that_pandas_gives(levels):
    cudf = pytest.importorskip("cudf")
    numbers = np.random.default_rng(0).integers(0, levels, 500_000)
    text = pd.Series(numbers).astype(str).replace({"1": "", "2": "é" * 300}).mask(numbers == 3)
    raw = read_column(cudf.Series(text).iloc[37:])
    assert len(raw.levels) == text.iloc[37:].nunique()
    assert np.array([*raw.levels, "null"], object)[raw.values.get()].tolist() == text.iloc[37:].fillna("null").tolist()
