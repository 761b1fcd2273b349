"""Trees equal those of the naive grower, on seeded random problems."""

import numpy as np
import pandas as pd
import pytest
from naive import Naive, assert_same_trees

import gpuboost

OBJECTIVES = ["reg:squarederror", "binary:logistic", "multi:softprob"]
CONTROLS = {
    "defaults": {},
    "penalties": {"reg_lambda": 3.0, "reg_alpha": 0.4, "gamma": 0.3, "min_child_weight": 2.3},
    "no penalties": {"reg_lambda": 0.0, "min_child_weight": 0.0, "gamma": 1e-6, "max_depth": 3},
    "max_delta_step": {"max_delta_step": 0.9},
    "max_leaves": {"max_leaves": 6},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
    "lossguide with a depth": {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 3},
    "monotone": {"monotone_constraints": {"gaps": 1, "signed": -1}},
    "interactions": {"interaction_constraints": [["few", "gaps"], ["gaps", "signed", "colour"]]},
}


def problem(seed, objective, rows=150):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "few": random.integers(0, 4, rows),
            "gaps": np.where(random.random(rows) < 0.25, np.nan, random.integers(0, 9, rows) / 4),
            "signed": random.integers(-5, 6, rows) * 0.3,
            "flag": np.where(random.random(rows) < 0.5, np.nan, 1.0),
            "colour": random.choice(["red", "green", "blue", "grey", None], rows),
        }
    )
    signal = X["few"] % 2 * X["gaps"].fillna(1.5) - X["signed"] / 2 + X["flag"].isna() + (X["colour"] == "red")
    y = signal.to_numpy(float) + random.normal(size=rows)
    if objective != "reg:squarederror":
        y = np.digitize(y, [1.3] if objective == "binary:logistic" else [0.7, 2.0])
    return X, y, random.lognormal(0, 0.7, rows) * (random.random(rows) > 0.05)


def check(seed, objective, control, device):
    X, y, weight = problem(seed, objective)
    params = {"objective": objective, "n_estimators": 2, "max_depth": 4, **CONTROLS[control]}
    model, naive = gpuboost.train(X, y, weight, device=device, **params), Naive(**params).fit(X, y, weight)
    assert_same_trees(model, naive)
    np.testing.assert_allclose(model.predict_margin(X), naive.margins.squeeze(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_trees_equal_the_naive_growers(objective, control, device):
    check(list(CONTROLS).index(control), objective, control, device)


@pytest.mark.slow
@pytest.mark.parametrize("control", CONTROLS)
def test_trees_equal_the_naive_growers_for_many_seeds(control):
    for seed in range(100, 130):
        check(seed, OBJECTIVES[seed % 3], control, "cpu")
