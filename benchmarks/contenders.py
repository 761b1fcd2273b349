"""The same job given to each library, in its fastest mode. Each calls `tick(round)` and returns a way to predict."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from shapes import Case, Data

import gpuboost
from gpuboost.device import to_host

DEFAULTS = {"objective": "binary:logistic", "n_estimators": 100, "learning_rate": 0.1, "max_depth": 6, "max_bin": 255}
Tick = Callable[[int], None]


def ours(case: Case, data: Data, device: str, tick: Tick) -> Callable[[Any], Any]:
    params = DEFAULTS | case.params
    if case.validates:
        params |= {"valid": (data.X_valid, data.y_valid), "eval_metric": "auc", "early_stopping_rounds": 100}
    model = gpuboost.train(
        data.X, data.y, group=data.group, device=device, callbacks=[lambda p: tick(p.rounds)], **params
    )
    return model.predict_margin


def as_categories(X: Any, like: Any = None) -> Any:
    """The peers need text turned into categories first, which counts as part of their fit."""
    if not isinstance(X, pd.DataFrame):
        return X
    return X.astype({name: "category" if like is None else like[name].dtype for name in X.select_dtypes("str")})


def xgboost(case: Case, data: Data, device: str, tick: Tick) -> Callable[[Any], Any]:
    import xgboost as xgb

    class Ticker(xgb.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, log: Any) -> bool:
            return bool(tick(epoch + 1))

    params, X = DEFAULTS | case.params | {"device": device, "max_cat_to_onehot": 1 << 20}, as_categories(data.X)
    rounds, types = params.pop("n_estimators"), ["c"] * len(params.pop("categorical", ())) or None
    if params["objective"] == "multi:softprob":
        params["num_class"] = int(data.y.max()) + 1
    options = {"max_bin": params["max_bin"], "enable_categorical": True, "feature_types": types}
    matrix, extra = xgb.QuantileDMatrix(X, data.y, qid=data.group, **options), {}
    if case.validates:
        valid = xgb.QuantileDMatrix(data.X_valid, data.y_valid, ref=matrix, **options)
        params["eval_metric"] = "auc"
        extra = {"evals": [(valid, "valid")], "early_stopping_rounds": 100, "verbose_eval": False}
    booster = xgb.train(params, matrix, rounds, callbacks=[Ticker()], **extra)

    def predict(rows: Any) -> Any:
        return booster.inplace_predict(as_categories(rows, X), predict_type="margin")

    predict.booster = booster
    return predict


def lightgbm(case: Case, data: Data, device: str, tick: Tick) -> Callable[[Any], Any]:
    """LightGBM on the CPU, and on the GPU Falcata, which has its interface."""
    library, given = importlib.import_module("falcata" if device == "cuda" else "lightgbm"), DEFAULTS | case.params
    objectives = {"binary:logistic": "binary", "multi:softprob": "multiclass", "rank:ndcg": "lambdarank"}
    params = {
        "objective": objectives[given["objective"]],
        "learning_rate": given["learning_rate"],
        "max_bin": given["max_bin"],
        "max_depth": given["max_depth"] or -1,
        "num_leaves": given.get("max_leaves", 2 ** given["max_depth"]),
        "bagging_fraction": given.get("subsample", 1),
        "bagging_freq": int("subsample" in given),
        "feature_fraction": given.get("colsample_bytree", 1),
        "num_class": int(data.y.max()) + 1 if given["objective"] == "multi:softprob" else 1,
        "metric": "auc" if case.validates else "none",
        **{
            "lambda_l2": 1,
            "min_data_in_leaf": 1,
            "min_sum_hessian_in_leaf": 1,
            "max_cat_to_onehot": 1 << 20,
            "verbose": -1,
        },
    }
    if device == "cuda":
        has_long_columns = "categorical" in given or isinstance(data.X, pd.DataFrame)  # which it cannot quantise
        params |= {
            "device_type": "cuda",
            "quant_mode": "none" if has_long_columns else "stochastic",
            "cuda_precision": "fp32",
        }
    sizes, X = None if data.group is None else np.unique(data.group, return_counts=True)[1], as_categories(data.X)
    matrix = library.Dataset(X, to_host(data.y), group=sizes, categorical_feature=given.get("categorical", "auto"))
    valid = [library.Dataset(data.X_valid, to_host(data.y_valid), reference=matrix)] if case.validates else None
    callbacks = [lambda state: tick(state.iteration + 1)]
    booster = library.train(params, matrix, given["n_estimators"], valid_sets=valid, callbacks=callbacks)
    return lambda rows: booster.predict(rows.get() if hasattr(rows, "set") else as_categories(rows, X), raw_score=True)


def contenders(device: str) -> dict[str, Callable[..., Callable[[Any], Any]]]:
    return {"gpuboost": ours, "xgboost": xgboost, "falcata" if device == "cuda" else "lightgbm": lightgbm}
