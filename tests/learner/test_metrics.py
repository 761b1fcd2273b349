"""Metrics against scikit-learn. Margins are handed to a model with no trees, so any scores can be tried."""

from functools import partial

import numpy as np
import pytest
import scipy.special
from sklearn import metrics as sk

import gpuboost
from gpuboost import ParameterError
from gpuboost.data.rows import Rows

random, ROWS = np.random.default_rng(1), 600
X = random.normal(size=(ROWS, 2))
AMOUNT, CLASS = random.gamma(2, size=ROWS), random.integers(0, 3, ROWS)
MARGINS = (random.normal(size=(ROWS, 3)) + np.eye(3)[CLASS]).round(1)  # with ties
WEIGHT, QUERY = random.lognormal(size=ROWS) * (random.random(ROWS) > 0.1), random.integers(0, 30, ROWS)
P, SOFTMAX = scipy.special.expit(MARGINS[:, 1]), scipy.special.softmax(MARGINS, axis=1)
PROBLEMS = {  # labels, margins and the predictions that they mean
    "reg:gamma": (AMOUNT, MARGINS[:, 0], np.exp(MARGINS[:, 0])),
    "binary:logistic": ((CLASS == 1) * 1, MARGINS[:, 1], P),
    "multi:softprob": (CLASS, MARGINS, SOFTMAX),
}
ORACLES = [
    ("reg:gamma", "rmse", sk.root_mean_squared_error),
    ("reg:gamma", "rmsle", sk.root_mean_squared_log_error),
    ("reg:gamma", "mae", sk.mean_absolute_error),
    ("reg:gamma", "mape", sk.mean_absolute_percentage_error),
    ("reg:gamma", "quantile@0.2", partial(sk.mean_pinball_loss, alpha=0.2)),
    ("reg:gamma", "gamma-deviance", sk.mean_gamma_deviance),
    ("binary:logistic", "logloss", sk.log_loss),
    ("binary:logistic", "auc", sk.roc_auc_score),
    ("binary:logistic", "error", lambda y, p, **weights: sk.zero_one_loss(y, p > 0.5, **weights)),
    ("binary:logistic", "error@0.8", lambda y, p, **weights: sk.zero_one_loss(y, p > 0.8, **weights)),
    ("multi:softprob", "mlogloss", sk.log_loss),
    ("multi:softprob", "merror", lambda y, p, **weights: sk.zero_one_loss(y, p.argmax(axis=1), **weights)),
]


def constant(objective):
    return gpuboost.train(X, PROBLEMS[objective][0], objective=objective, n_estimators=0, device="cpu")


def on(device, array):
    return pytest.importorskip("cupy").asarray(array) if device == "cuda" else array


@pytest.mark.parametrize(("objective", "metric", "oracle"), ORACLES, ids=[metric for _, metric, _ in ORACLES])
def test_metrics_equal_scikit_learns(objective, metric, oracle, device):
    y, margins, predicted = PROBLEMS[objective]
    for weight in (None, WEIGHT):
        found = constant(objective).evaluate(on(device, X), y, weight, metrics=metric, base_margin=margins)
        assert found == {metric: pytest.approx(oracle(y, predicted, sample_weight=weight), rel=1e-10)}


def test_auc_of_several_classes_weighs_each_against_the_rest(device):
    margins = MARGINS + np.random.default_rng(0).normal(0, 0.01, MARGINS.shape)
    found = constant("multi:softprob").evaluate(on(device, X), CLASS, metrics="auc", base_margin=margins)
    p = scipy.special.softmax(margins, axis=1)
    assert found["auc"] == pytest.approx(sk.roc_auc_score(CLASS, p, multi_class="ovr", average="weighted"), rel=1e-10)


@pytest.mark.parametrize("objective", PROBLEMS)
def test_any_partitioning_gives_the_same_bits(objective):
    (y, margins, _), model = PROBLEMS[objective], constant(objective)
    names = [metric for owner, metric, _ in ORACLES if owner == objective] + ["aucpr"] * (objective != "reg:gamma")
    parts = np.split(np.argsort(y), [0, 1, 250])  # one is empty, and some have one class
    summaries = [model.summarise(Rows(X[at], y[at], WEIGHT[at], base_margin=margins[at]), names) for at in parts]
    assert model.report(summaries) == model.evaluate(X, y, WEIGHT, metrics=names, base_margin=margins)


def test_auc_of_one_class_is_nan():
    assert np.isnan(constant("binary:logistic").evaluate(X, np.ones(ROWS))["auc"])


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
def test_a_function_gets_labels_predictions_and_weights(objective, device):
    y, metrics = PROBLEMS[objective][0], [sk.log_loss, "mlogloss" if "multi" in objective else "logloss"]
    params = {"objective": objective, "n_estimators": 3, "eval_metric": metrics, "device": device}
    own, built_in = gpuboost.train(X, y, valid=(X, y, WEIGHT), **params).history.values()
    assert own == pytest.approx(built_in, rel=1e-10)


def test_a_function_that_would_ignore_weights_is_refused():
    with pytest.raises(ParameterError, match="must take sample_weight"):
        constant("reg:gamma").evaluate(X, AMOUNT, WEIGHT, metrics=lambda y, predicted: 0.0)


def test_ndcg_and_a_function_score_unsorted_queries_one_by_one(device):
    def ndcg(y, scores):
        return sk.ndcg_score([2**y - 1], [scores], k=5)

    model = gpuboost.train(X, CLASS, group=QUERY, n_estimators=0, device="cpu")
    expected = np.mean([ndcg(CLASS[q == QUERY], X[q == QUERY, 0]) for q in range(30)])
    found = model.evaluate(on(device, X), CLASS, group=QUERY, metrics=["ndcg@5", ndcg], base_margin=X[:, 0])
    assert found == pytest.approx({"ndcg@5": expected, "ndcg": expected}, rel=1e-10)
