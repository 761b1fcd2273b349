"""The built-in objectives. To add one, write its formulas here and give it a line in OBJECTIVES.

A gradient takes (margin, label, the objective's own parameter) and returns (gradient, hessian), as XGBoost defines
them. A loss takes the same and returns one row's share of the metric.
"""

from dataclasses import dataclass, field

import numpy as np

from gpuboost.formulas.elementary import INFINITY, exp, identity, log, log1p, log_factorial, sigmoid
from gpuboost.formulas.intrinsics import Formula


def squared_gradient(margin: float, label: float, _: float) -> tuple[float, float]:
    return margin - label, 1.0


def squared_loss(value: float, label: float, _: float) -> float:
    return (value - label) * (value - label)


def squared_log_gradient(margin: float, label: float, _: float) -> tuple[float, float]:
    shifted = max(margin + 1.0, 1e-6)
    gap = log(shifted) - log1p(label)
    return gap / shifted, max((1.0 - gap) / (shifted * shifted), 1e-6)


def squared_log_loss(value: float, label: float, _: float) -> float:
    return squared_loss(log1p(max(value, -1.0 + 1e-6)), log1p(label), 0.0)


def absolute_gradient(margin: float, label: float, _: float) -> tuple[float, float]:
    return 0.0 if margin == label else (1.0 if margin > label else -1.0), 1.0


def absolute_loss(value: float, label: float, _: float) -> float:
    return abs(value - label)


def percentage_loss(value: float, label: float, _: float) -> float:
    return abs(value - label) / max(abs(label), 2.220446049250313e-16)


def huber_gradient(margin: float, label: float, slope: float) -> tuple[float, float]:
    z = (margin - label) / slope
    root = np.sqrt(1.0 + z * z)
    return (margin - label) / root, 1.0 / ((1.0 + z * z) * root)


def huber_loss(value: float, label: float, slope: float) -> float:
    z = (value - label) / slope
    return slope * slope * (np.sqrt(1.0 + z * z) - 1.0)


def quantile_gradient(margin: float, label: float, alpha: float) -> tuple[float, float]:
    return 1.0 - alpha if margin >= label else -alpha, 1.0


def quantile_loss(value: float, label: float, alpha: float) -> float:
    return (value - label) * (1.0 - alpha if value >= label else -alpha)


def poisson_gradient(margin: float, label: float, max_delta_step: float) -> tuple[float, float]:
    return exp(margin) - label, exp(margin + max_delta_step)


def poisson_loss(value: float, label: float, _: float) -> float:
    return log_factorial(label) + value - log(max(value, 1e-16)) * label


def gamma_gradient(margin: float, label: float, _: float) -> tuple[float, float]:
    ratio = label * exp(-margin)
    return 1.0 - ratio, ratio


def gamma_loss(value: float, label: float, _: float) -> float:
    return label / value + log(value)


def gamma_deviance(value: float, label: float, _: float) -> float:
    return 2.0 * (log(value / label) + label / value - 1.0)


def tweedie_gradient(margin: float, label: float, power: float) -> tuple[float, float]:
    observed = label * exp((1.0 - power) * margin)
    expected = exp((2.0 - power) * margin)
    return expected - observed, (2.0 - power) * expected - (1.0 - power) * observed


def tweedie_loss(value: float, label: float, power: float) -> float:
    margin = log(value)
    return exp((2.0 - power) * margin) / (2.0 - power) - label * exp((1.0 - power) * margin) / (1.0 - power)


def logistic_gradient(margin: float, label: float, scale_pos_weight: float) -> tuple[float, float]:
    p = sigmoid(margin)
    weight = scale_pos_weight if label == 1.0 else 1.0
    return (p - label) * weight, max(p * (1.0 - p), 1e-16) * weight


def logistic_loss(p: float, label: float, _: float) -> float:
    return -label * log(max(p, 1e-16)) - (1.0 - label) * log(max(1.0 - p, 1e-16))


def mistake(p: float, label: float, threshold: float) -> float:
    return 1.0 - label if p > threshold else label


def softmax_gradient(p: float, is_class: float, by_variance: float) -> tuple[float, float]:
    """Takes the class's probability, and 1 if it is the label."""
    return p - is_class, max(2.0 * p * (1.0 - p) if by_variance != 0.0 else abs(p - is_class), 1e-16)


def given_gradient(gradient: float, hessian: float, _: float) -> tuple[float, float]:
    """For gradients that were worked out beforehand: ranking, and a user's own loss."""
    return gradient, hessian


def logit(p: float) -> float:
    p = min(max(p, 1e-6), 1.0 - 1e-6)
    return log(p / (1.0 - p))


@dataclass(frozen=True)
class Objective:
    gradient: Formula
    metric: str
    task: str = "regression"
    link: Formula = identity  # from margin to prediction
    unlink: Formula = identity
    parameter: str | None = None  # the one that the formulas take
    labels: tuple[float, float] = (-INFINITY, INFINITY)  # the allowed range, ends included
    intercept: str = "mean"  # or "quantile" or "zero"
    quantile_leaves: bool = False  # the hessian says nothing, so each leaf is a quantile of its residuals
    defaults: dict[str, float] = field(default_factory=dict)


POSITIVE, NOT_NEGATIVE = (1e-300, INFINITY), (0.0, INFINITY)
LOG_LINK: dict = {"link": exp, "unlink": log}
LOGISTIC: dict = {"link": sigmoid, "unlink": logit, "parameter": "scale_pos_weight", "labels": (0.0, 1.0)}
QUANTILE: dict = {"intercept": "quantile", "quantile_leaves": True}
RANKING: dict = {"task": "ranking", "intercept": "zero"}

OBJECTIVES = {
    "reg:squarederror": Objective(squared_gradient, "rmse"),
    "reg:squaredlogerror": Objective(squared_log_gradient, "rmsle", labels=(-1 + 1e-6, INFINITY), intercept="quantile"),
    "reg:absoluteerror": Objective(absolute_gradient, "mae", **QUANTILE),
    "reg:pseudohubererror": Objective(huber_gradient, "mphe", parameter="huber_slope", intercept="quantile"),
    "reg:quantileerror": Objective(quantile_gradient, "quantile", parameter="quantile_alpha", **QUANTILE),
    "count:poisson": Objective(
        poisson_gradient,
        "poisson-nloglik",
        parameter="max_delta_step",
        labels=NOT_NEGATIVE,
        defaults={"max_delta_step": 0.7},
        **LOG_LINK,
    ),
    "reg:gamma": Objective(gamma_gradient, "gamma-deviance", labels=POSITIVE, **LOG_LINK),
    "reg:tweedie": Objective(
        tweedie_gradient, "tweedie-nloglik", parameter="tweedie_variance_power", labels=NOT_NEGATIVE, **LOG_LINK
    ),
    "reg:logistic": Objective(logistic_gradient, "rmse", **LOGISTIC),
    "binary:logistic": Objective(logistic_gradient, "logloss", "binary", **LOGISTIC),
    "multi:softprob": Objective(softmax_gradient, "mlogloss", "multiclass", parameter="softmax_by_variance"),
    "multi:softmax": Objective(softmax_gradient, "mlogloss", "multiclass", parameter="softmax_by_variance"),
    "rank:ndcg": Objective(given_gradient, "ndcg@32", labels=NOT_NEGATIVE, **RANKING),
    "rank:pairwise": Objective(given_gradient, "ndcg@32", **RANKING),
    "rank:map": Objective(given_gradient, "map@32", labels=(0.0, 1.0), **RANKING),
}

# Metrics that are a weighted mean over rows: the loss, and the parameter that it takes unless the name ends in @value.
MEAN_METRICS: dict[str, tuple[Formula, str | float]] = {
    "rmse": (squared_loss, 0.0),
    "rmsle": (squared_log_loss, 0.0),
    "mae": (absolute_loss, 0.0),
    "mape": (percentage_loss, 0.0),
    "mphe": (huber_loss, "huber_slope"),
    "quantile": (quantile_loss, "quantile_alpha"),
    "poisson-nloglik": (poisson_loss, 0.0),
    "gamma-nloglik": (gamma_loss, 0.0),
    "gamma-deviance": (gamma_deviance, 0.0),
    "tweedie-nloglik": (tweedie_loss, "tweedie_variance_power"),
    "logloss": (logistic_loss, 0.0),
    "error": (mistake, 0.5),
}
