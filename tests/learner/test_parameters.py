"""Parameters: what is understood, and what each refusal says."""

import json
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import xgboost

import gpuboost
from gpuboost import ParameterError
from gpuboost.formulas.losses import OBJECTIVES
from gpuboost.learning.metrics import NAMES
from gpuboost.params import Params

X = np.random.default_rng(0).normal(size=(60, 2))
Y = X[:, 0] > 0


def test_an_xgboost_estimators_parameters_are_taken_whole():
    given = xgboost.XGBClassifier(max_depth=3, booster="gbtree", enable_categorical=True, max_bin=256).get_params()
    assert Params.of(**given).to_dict() == Params.of(objective="binary:logistic", max_depth=3).to_dict()


def test_native_names_and_other_spellings():
    native = Params.of(**{"eta": 0.1, "lambda": 2, "num_boost_round": 7.0, "seed": np.int64(4), "device": "cuda:0"})
    assert native == Params.of(learning_rate=0.1, reg_lambda=2.0, n_estimators=7, random_state=4, device="cuda")


def test_a_generator_gives_a_seed():
    seeds = [Params.of(random_state=np.random.RandomState(seed)).random_state for seed in (1, 1, 2)]
    assert seeds[0] == seeds[1] != seeds[2]


def test_parameters_become_json():
    params = Params.of(objective=np.hypot, categorical={"b", "a"}, quantile_alpha=np.array([0.1]), missing=-np.inf)
    plain = json.loads(json.dumps(params.to_dict(), allow_nan=False))
    assert [plain[name] for name in ("objective", "categorical", "quantile_alpha")] == ["hypot", ["a", "b"], [0.1]]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_dept": 3}, "'max_dept'; did you mean 'max_depth'"),
        ({"max_dept": None}, "did you mean 'max_depth'"),
        ({"eval_set": [(X, Y)]}, "write valid="),
        ({"sample_weight": Y}, "write weight="),
        ({"eta": 0.1, "learning_rate": 0.2}, "learning_rate is given twice"),
        ({"booster": "dart"}, "only 'gbtree'"),
        ({"objective": "binary:logitraw"}, "predict_margin"),
        ({"objective": "reg:squared_error"}, "did you mean 'reg:squarederror'"),
        ({"objective": "rank:ndcg"}, "needs a group"),
        ({"tree_method": "gpu_hist"}, 'device="cuda"'),
        ({"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ({"subsample": 0}, "subsample must be a number above 0 up to 1, not 0"),
        ({"max_depth": 2.5}, "max_depth must be an integer"),
        ({"max_depth": "6"}, "max_depth must be an integer"),
        ({"learning_rate": np.nan}, "learning_rate must be a number"),
        ({"ndcg_exp_gain": "no"}, "True, False"),
        ({"max_depth": 0}, "max_leaves must be set"),
        ({"quantile_alpha": [0.5, 1]}, "between 0 and 1"),
        ({"base_score": 1.5}, "between 0 and 1"),
        ({"eval_metric": "AUC"}, "did you mean 'auc'"),
        ({"eval_metric": "pre@5"}, "there are rmse"),
        ({"eval_metric": "auc@5"}, "takes nothing after @"),
        ({"eval_metric": "ndcg@0"}, "a count of top rows"),
        ({"eval_metric": "mlogloss"}, "does not apply to binary:logistic; did you mean 'logloss'"),
        ({"eval_metric": [lambda y, p: 0, lambda y, p: 1]}, "two metrics are named"),
        ({"early_stopping_rounds": 3}, "needs validation rows"),
        ({"valid": [(X, Y), (X, Y)]}, "takes one"),
        ({"valid": X}, r"must be \(X, y\)"),
        ({"callbacks": [xgboost.callback.EarlyStopping(rounds=2)]}, "must be functions"),
        ({"init_model": xgboost.Booster()}, "must be a gpuboost Model"),
        ({"checkpoint": "s3://bucket/run"}, "local or mounted folder"),
        ({"monotone_constraints": [2, 0]}, "-1, 0 or 1"),
    ],
)
def test_refusals_say_what_to_write(params, message):
    with pytest.raises(ParameterError, match=message):
        gpuboost.train(X, Y, **params)


def test_the_reference_names_every_parameter_objective_and_metric():
    written = set(re.findall(r"`([\w:-]+)", (Path(__file__).parents[2] / "docs/parameters.md").read_text()))
    assert {*(entry.name for entry in fields(Params)), *OBJECTIVES, *NAMES} - written == set()
