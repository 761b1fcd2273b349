"""Ten rounds predict as XGBoost's do, on data with few distinct values.

Rows have random weights: without them a first round has so few distinct gradients that different splits tie exactly,
and XGBoost's own two devices break such ties differently.
"""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost

import gpuboost

IS_NEW = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5)
SOFTMAX = {"softmax_hessian": "absolute" if IS_NEW else "variance"}
random, ROWS = np.random.default_rng(0), 2000
X = np.where(random.random((ROWS, 5)) < 0.1, np.nan, random.integers(0, 12, (ROWS, 5))).astype(np.float32)
FILLED = np.nan_to_num(X, nan=3).astype(float)
SIGNAL = FILLED[:, 0] * FILLED[:, 1] / 50 + np.sin(FILLED[:, 2]) + random.normal(size=ROWS)
WEIGHT = random.lognormal(0, 0.3, ROWS).astype(np.float32).astype(float)
AMOUNT, GRADE, QUERY = np.exp(SIGNAL / 2), np.digitize(SIGNAL, [0, 1.5]), np.sort(random.integers(0, 50, ROWS))
LABELS = {
    "reg:squarederror": SIGNAL,
    "reg:squaredlogerror": AMOUNT,
    "reg:pseudohubererror": SIGNAL,
    "count:poisson": random.poisson(AMOUNT),
    "reg:gamma": AMOUNT,
    "reg:tweedie": AMOUNT * (SIGNAL > 0),
    "reg:logistic": AMOUNT / (1 + AMOUNT),
    "binary:logistic": (SIGNAL > 1) * 1,
    "multi:softprob": GRADE,
}


def need_the_same_hessian(objective):
    changed = ("reg:pseudohubererror", "count:poisson", "reg:gamma", "reg:tweedie")
    if objective in changed and IS_NEW:
        pytest.skip(f"XGBoost 3.5 changed the hessian of {objective}")


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 * np.abs(theirs).max())


def both(objective, device, X=X, **params):
    y, params = LABELS[objective], {"objective": objective, "max_depth": 4, **params}
    params |= {"num_class": 3} if objective == "multi:softprob" else {}
    ours = gpuboost.train(X, y, WEIGHT, None, (X, y, WEIGHT), n_estimators=10, device=device, **SOFTMAX, **params)
    rows, history = xgboost.DMatrix(X, y, weight=WEIGHT), {}
    params["nthread"] = 1
    theirs = xgboost.train(params, rows, 10, evals=[(rows, "valid")], evals_result=history, verbose_eval=False)
    assert_close(ours.predict_margin(X), theirs.predict(rows, output_margin=True))
    return ours, theirs, history["valid"]


@pytest.mark.parametrize(
    ("objective", "params"),
    [
        ("reg:squarederror", {}),
        ("reg:squaredlogerror", {"base_score": 1.0}),  # these two start from the median, and XGBoost does not
        ("reg:pseudohubererror", {"base_score": 0.5, "huber_slope": 2.0}),
        ("count:poisson", {}),
        ("reg:gamma", {"eval_metric": ["gamma-nloglik", "gamma-deviance"]}),
        ("reg:tweedie", {"tweedie_variance_power": 1.3}),
        ("reg:logistic", {}),
        ("binary:logistic", {"eval_metric": ["logloss", "error", "error@0.7", "auc", "aucpr"]}),
        ("multi:softprob", {"eval_metric": ["mlogloss", "merror", "auc"]}),
    ],
)
def test_objectives_and_their_metrics(objective, params, device):
    need_the_same_hessian(objective)
    ours, theirs, history = both(objective, device, **params)
    values = ours.predict(X) if ours.classes is None else ours.predict_proba(X)
    assert_close(values[:, 1] if objective == "binary:logistic" else values, theirs.predict(xgboost.DMatrix(X)))
    np.testing.assert_allclose(list(ours.history.values()), list(history.values()), rtol=1e-4)


@pytest.mark.parametrize(
    "params",
    [
        {"eta": 0.1, "lambda": 5.0, "alpha": 0.7, "min_split_loss": 2.0, "min_child_weight": 8},
        {"max_delta_step": 0.4},
        {"scale_pos_weight": 3.0, "base_score": 0.3},
        {"max_leaves": 7},
        {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0},
        {"interaction_constraints": "[[0, 1], [2, 3, 4]]"},
        {"booster": "gbtree", "tree_method": "hist", "max_bin": 256, "seed": 3},
    ],
    ids=lambda params: next(iter(params)),
)
def test_controls(params, device):
    both("binary:logistic", device, **params)


def test_monotone_constraints(device):
    """With no missing values in the constrained columns, where XGBoost has one candidate more."""
    both(
        "binary:logistic",
        device,
        np.hstack([FILLED[:, :3], X[:, 3:]]).astype(np.float32),
        monotone_constraints="(1, 0, -1, 0, 0)",
    )


def test_a_base_margin(device):
    need_the_same_hessian("count:poisson")
    y, exposure = LABELS["count:poisson"], FILLED[:, 3] / 16
    params = {"objective": "count:poisson", "n_estimators": 10, "max_depth": 4}
    ours = gpuboost.train(X, y, WEIGHT, base_margin=exposure, device=device, **params)
    theirs = xgboost.XGBRegressor(n_jobs=1, **params).fit(X, y, sample_weight=WEIGHT, base_margin=exposure)
    assert_close(ours.predict(X, base_margin=exposure), theirs.predict(X, base_margin=exposure))


def test_categories_are_one_hot_columns(device):
    frame = pd.DataFrame({"size": X[:, 0], "shop": [f"shop{n:.0f}" for n in FILLED[:, 2]]})
    dummies, params = pd.get_dummies(frame, dtype=float), {"n_estimators": 10, "max_depth": 4}
    theirs = xgboost.XGBRegressor(n_jobs=1, **params).fit(dummies, SIGNAL, sample_weight=WEIGHT)
    assert_close(gpuboost.train(frame, SIGNAL, WEIGHT, device=device, **params).predict(frame), theirs.predict(dummies))


def test_missing_zero_reads_sparse_rows_as_xgboost_does(device):
    rows, params = scipy.sparse.csr_matrix(np.where(FILLED > 6, FILLED, 0)), {"n_estimators": 10, "max_depth": 4}
    ours = gpuboost.train(rows, SIGNAL, WEIGHT, missing=0, device=device, **params)
    theirs = xgboost.XGBRegressor(n_jobs=1, **params).fit(rows, SIGNAL, sample_weight=WEIGHT)
    assert_close(ours.predict(rows), theirs.predict(rows))


@pytest.mark.parametrize(
    ("objective", "more"),
    [
        ("rank:ndcg", {}),
        ("rank:ndcg", {"ndcg_exp_gain": False, "lambdarank_num_pair_per_sample": 5}),
        ("rank:pairwise", {}),
        ("rank:map", {}),
    ],
)
def test_ranking_and_its_metrics(objective, more, device):
    y, by_query = (GRADE // 2 if objective == "rank:map" else GRADE) * (QUERY > 2), WEIGHT[:50]
    metrics = ["map@999", "map@5", "map@5-"] if objective == "rank:map" else ["ndcg@999", "ndcg@5", "ndcg@5-"]
    params = {"objective": objective, "n_estimators": 10, "max_depth": 4, "eval_metric": metrics, **more}
    ours = gpuboost.train(X, y, by_query[QUERY], QUERY, (X, y, QUERY), device=device, **params)
    theirs = xgboost.XGBRanker(n_jobs=1, **params)
    theirs.fit(X, y, qid=QUERY, sample_weight=by_query, eval_set=[(X, y)], eval_qid=[QUERY], verbose=False)
    assert_close(ours.predict(X), theirs.predict(X))
    history = theirs.evals_result()["validation_0"]
    np.testing.assert_allclose(list(ours.history.values()), list(history.values()), rtol=1e-4)


def test_the_defaults_are_xgboosts():
    config = json.loads(xgboost.train({}, xgboost.DMatrix(X, SIGNAL), 1).save_config())
    theirs = config["learner"]["gradient_booster"]["tree_train_param"]
    ours = gpuboost.train(X, SIGNAL, n_estimators=0).params
    shared = {name for name in ours.keys() & theirs.keys() if isinstance(ours[name], int | float)} - {"max_bin"}
    assert len(shared) >= 12
    assert {name: ours[name] for name in shared} == pytest.approx({name: float(theirs[name]) for name in shared})
