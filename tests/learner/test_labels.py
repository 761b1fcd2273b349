"""Labels and weights: what they imply, their extremes, and their faults."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from scipy.special import expit

import gpuboost
from gpuboost import DataError, ParameterError


def draw(seed, rows=3000):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4)).round(1).astype(np.float32)
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + random.normal(0, 0.5, rows)


X, Y = draw(0, 200)
SIDE, THIRD = (Y > 0) * 1, np.digitize(Y, [-0.5, 0.5])


@pytest.mark.parametrize("pair", [(-1, 1), (1, 2), (False, True), ("no", "yes"), (0.25, 0.5), (9, 10)])
def test_any_two_labels_give_a_classifier_that_answers_in_them(pair, device):
    model, plain = (gpuboost.train(X, y, n_estimators=5, device=device) for y in (np.array(pair)[SIDE], SIDE))
    assert repr(model.classes.tolist()) == repr(list(pair))
    np.testing.assert_array_equal(model.predict(X), np.array(pair)[plain.predict(X)])
    np.testing.assert_array_equal(model.predict_proba(X), plain.predict_proba(X))


def test_the_labels_container_changes_nothing():
    forms = [SIDE, SIDE * 1.0, SIDE.tolist(), SIDE[:, None], pd.DataFrame(SIDE), pa.array(SIDE), pa.table({"y": SIDE})]
    forms += [pd.Series(SIDE, dtype="Int8"), pd.Categorical(SIDE, [2, 1, 0])]
    assert len({gpuboost.train(X, y, n_estimators=2).fingerprint() for y in forms}) == 1


def test_the_objective_that_labels_imply():
    def implied(y, **given):
        return gpuboost.train(X, y, n_estimators=0, **given).objective

    assert implied(Y) == implied(THIRD / 2) == implied(np.arange(200) % 33) == "reg:squarederror"
    assert implied(THIRD.astype(str)) == implied(pd.Categorical(THIRD)) == "multi:softprob"
    assert implied(THIRD, group=SIDE) == "rank:ndcg"
    with pytest.raises(ParameterError, match="3 distinct integers"):
        implied(THIRD)


def spoilt(values, value):
    return np.where(np.arange(len(values)) == 7, value, values)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": pd.Series(spoilt(Y, np.nan), name="price")}, "'price' has null"),
        ({"y": spoilt(SIDE.astype(str).astype(object), None)}, "has null"),
        ({"y": spoilt(Y.astype(str), "NA"), "objective": "reg:squarederror"}, "has null"),
        ({"y": spoilt(Y, -np.inf)}, "infinite"),
        ({"y": np.ones(200)}, "only one class"),
        ({"y": Y[:50]}, "has 50 rows, but X has 200"),
        ({"y": X}, "must be one column"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X[:, :0]}, "0 feature columns"),
        ({"weight": spoilt(np.ones(200), -1)}, "negative value, -1"),
        ({"weight": spoilt(np.ones(200), np.nan)}, "has a null"),
        ({"weight": spoilt(np.ones(200), np.inf)}, "infinite"),
        ({"weight": np.zeros(200)}, "every weight is zero"),
        ({"objective": "count:poisson"}, "needs labels from 0"),
        ({"y": SIDE, "objective": "reg:gamma"}, "needs labels above 0"),
        ({"y": THIRD, "objective": "binary:logistic"}, "needs two classes"),
        ({"y": THIRD, "objective": "multi:softmax", "num_class": 4}, "num_class is 4"),
        ({"y": SIDE, "valid": (X, THIRD)}, "'2', which is not among the training classes"),
        ({"y": THIRD, "group": [120, 80]}, "a query id for each row"),
    ],
)
def test_bad_labels_and_weights_are_named(given, message, device):
    with pytest.raises(DataError, match=message):
        gpuboost.train(**{"X": X, "y": Y, **given}, device=device)


@pytest.mark.parametrize("scale", [1e-7, 1e7])
@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
def test_the_labels_unit_does_not_matter(objective, scale, device):
    (X, y), (held, truth) = draw(1), draw(2)
    models = [gpuboost.train(X, y * unit, objective=objective, n_estimators=20, device=device) for unit in (1, scale)]
    plain, scaled = (model.evaluate(held, truth * unit)["rmse"] for model, unit in zip(models, (1, scale), strict=True))
    assert scaled / scale == pytest.approx(plain, rel=0.01)


def squared(y, margins):
    return np.mean((y - margins) ** 2)


def typical(y, margins):
    """Held-out rows that share the outlier's leaf are not ordinary."""
    return np.median(np.abs(y - margins))


def logistic(y, margins):
    return np.mean(np.logaddexp(0, np.where(y, -margins, margins)))


def wide_weights(rows):
    return 10 ** np.random.default_rng(0).uniform(-8, 8, rows)


def few_extreme_weights(rows):
    return np.concatenate([np.full(5, 1e8), np.full(300, 1e-8), np.ones(rows - 305)])


EXTREMES = {  # how labels are made, the weights, the loss, and parameters
    "weights from 1e-8 to 1e8": (lambda X, y: y, wide_weights, squared, {}),
    "the same, classifying": (lambda X, y: y > 0, wide_weights, logistic, {}),
    "a few extreme weights": (lambda X, y: y, few_extreme_weights, squared, {}),
    "one label of 1e9": (lambda X, y: spoilt(y, 1e9), np.ones, typical, {"n_estimators": 80}),
    "0.1% positives": (lambda X, y: y >= np.quantile(y, 0.999), np.ones, logistic, {"min_child_weight": 0.01}),
    "saturated rows": (lambda X, y: (X[:, 3] > -1) | (y > 0), np.ones, logistic, {"learning_rate": 1.0}),
}


@pytest.mark.parametrize("case", EXTREMES)
def test_extremes_cost_no_more_than_they_cost_xgboost(case, device):
    """Paired over four draws: no worse by 1% plus two standard errors."""
    labelled, weights, loss, more = EXTREMES[case]
    objective = "binary:logistic" if loss is logistic else "reg:squarederror"
    params, losses = {"objective": objective, "n_estimators": 30, "max_depth": 4, **more}, []
    for seed in range(4):
        (X, y), (held, truth) = draw(seed), draw(seed + 100)
        y, truth, weight = labelled(X, y), labelled(held, truth), weights(len(y))
        ours = gpuboost.train(X, y, weight, device=device, **params)
        theirs = xgboost.XGBRegressor(n_jobs=1, **params).fit(X, y, sample_weight=weight)
        assert np.isfinite(ours.forest.value).all()
        losses.append([loss(truth, ours.predict_margin(held)), loss(truth, theirs.predict(held, output_margin=True))])
    gaps = -np.diff(losses).ravel()
    assert gaps.mean() <= 0.01 * np.mean(losses, axis=0)[1] + 2 * gaps.std(ddof=1) / np.sqrt(len(gaps))


def test_rows_saturated_from_the_start_leave_the_others_their_precision(device):
    X, y = draw(3)
    is_ordinary, weight = np.arange(len(y)) % 10 == 0, np.random.default_rng(0).lognormal(size=len(y))
    given = X, y > 0, weight, None, None, np.where(is_ordinary, 0, np.where(y > 0, 60.0, -60.0))
    alone = [None if values is None else values[is_ordinary] for values in given]
    models = [gpuboost.train(*rows, n_estimators=5, max_depth=3, device=device) for rows in (given, alone)]
    np.testing.assert_allclose(*(expit(model.predict_margin(alone[0])) for model in models), atol=1e-4)
