"""Seeded random mixes of data and parameters, each of which must agree with itself by every other route."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost
from gpuboost.data.rows import Rows
from gpuboost.learning import fit
from gpuboost.params import Params

OPTIONS = {
    "objective": ["reg:squarederror", "binary:logistic", "multi:softprob", "reg:quantileerror"],
    "quantile_alpha": [0.3, [0.2, 0.7]],
    "max_depth": [1, 3, 9],
    "max_leaves": [0, 0, 1, 7],
    "grow_policy": ["depthwise", "lossguide"],
    "max_bin": [2, 16, 255, 700],
    "subsample": [1, 0.5, 0.01],
    "colsample_bytree": [1, 0.5],
    "colsample_bynode": [1, 0.5],
    "reg_lambda": [0, 1],
    "min_child_weight": [0, 1],
    "categorical_split": ["one_hot", "subset"],
    "cat_penalty": [0, 5],
    "missing": [np.nan, 0],
}


def mix(seed):
    random = np.random.default_rng(seed)
    params = {name: options[random.integers(len(options))] for name, options in OPTIONS.items()}
    rows, levels, nulls = (random.choice(options) for options in ([3, 70, 2000], [1, 9, 255, 256, 900], [0, 0.2, 0.9]))
    size, code = random.normal(size=rows), random.integers(0, levels, rows)
    X = pd.DataFrame(
        {"size": size, "code": code.astype(str), "rare": size * (random.random(rows) < 0.05), "no": np.nan}
    )
    y = size + code % 3 + random.normal(size=rows)
    if classes := {"binary:logistic": 2, "multi:softprob": 4}.get(params["objective"]):
        y = y.argsort().argsort() * classes // rows
    return X.mask(random.random(X.shape) < nulls), y, random.lognormal(size=rows) * (np.arange(rows) % 4 != 1), params


@pytest.mark.parametrize("seed", range(24))
def test_every_route_gives_one_model(seed, device):
    X, y, weight, params = mix(seed)

    def train(X=X, n_estimators=4, device=device, **more):
        return gpuboost.train(X, y, weight, n_estimators=n_estimators, device=device, **params, **more)

    model = train(valid=(X, y, weight), device="cpu")
    assert model.evaluate(X, y, weight)[model.default_metric] == model.history[model.default_metric][-1]
    assert np.isfinite(model.forest.value).all()
    assert train(valid=(X, y, weight)).history == model.history
    assert train(n_estimators=2, init_model=train(n_estimators=2)).fingerprint() == model.fingerprint()
    parts = np.split(np.arange(len(y)), [0, 1, len(y) // 2])
    loaders = {number: lambda at=at: Rows(X.iloc[at], y[at], weight[at]) for number, at in enumerate(parts)}
    assert fit(loaders, {}, Params.of(n_estimators=4, device=device, **params)).fingerprint() == model.fingerprint()
    dense = X.astype(float).to_numpy()
    assert train(scipy.sparse.csr_array(dense)).fingerprint() == train(dense, device="cpu").fingerprint()
