"""Metrics over any number of workers: each summarises its rows, and summaries merge exactly."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.device import Device, array_module, move, to_host
from gpuboost.errors import ParameterError
from gpuboost.formulas import outputs, ranking
from gpuboost.formulas.elementary import identity
from gpuboost.formulas.intrinsics import plug
from gpuboost.formulas.losses import MEAN_METRICS, OBJECTIVES
from gpuboost.learning.curves import area, curve_summary
from gpuboost.learning.exact_sum import exact_sum, total_weight
from gpuboost.learning.queries import Queries
from gpuboost.params import listed, nearest

CLASS_METRICS = {"mlogloss": outputs.class_loss, "merror": outputs.class_mistake}
CURVES, RANKED = ("auc", "aucpr"), ("ndcg", "map")
NAMES = (*MEAN_METRICS, *CLASS_METRICS, *CURVES, *RANKED)


@dataclass
class Targets:
    """What one worker's predictions are judged against, on the device."""

    labels: Any
    weights: Any = None
    queries: Queries | None = None
    numbers: Any = None  # row numbers, on the host
    memo: dict[Any, Any] = field(default_factory=dict)  # what does not change from round to round


def name_of(metric: Any) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def check_name(metric: Any) -> None:
    if callable(metric):
        return
    base, at, argument = str(metric).partition("@")
    if base not in NAMES:
        raise ParameterError(f"unknown metric {metric!r}{nearest(base, NAMES)}")
    is_valid = argument.isdigit() and int(argument) > 0 if base in RANKED else argument.replace(".", "", 1).isdigit()
    if at and not is_valid:
        raise ParameterError(f"the metric {metric!r} needs a positive number after @")


def higher_is_better(metric: Any) -> bool:
    """A user's own metric is a loss, unless it has a true attribute `higher_is_better`."""
    if callable(metric):
        return bool(getattr(metric, "higher_is_better", False))
    return metric.partition("@")[0] in CURVES + RANKED


def predictions(device: Device, objective: str, margins: Any) -> Any:
    """Values or probabilities, [outputs, rows] like the margins."""
    spec = OBJECTIVES[objective]
    if spec.task != "multiclass" and spec.link is identity:
        return margins
    out = device.xp.empty_like(margins)
    classes, rows = margins.shape
    if spec.task == "multiclass":
        device.for_each(outputs.softmax, rows, rows, classes, margins.ravel(), out.ravel())
    else:
        device.for_each(plug(outputs.apply_link, spec.link), margins.size, margins.ravel(), out.ravel())
    return out


@dataclass
class Scorer:
    device: Device
    objective: str
    params: dict[str, Any]
    metrics: list[Any]
    caller: str = "cpu"  # where a user's own metric gets its arrays

    def __post_init__(self) -> None:
        task = OBJECTIVES[self.objective].task
        for metric in self.metrics:
            check_name(metric)
            base = name_of(metric).partition("@")[0]
            tasks = (
                ["multiclass"]
                if base in CLASS_METRICS
                else ["ranking"]
                if base in RANKED
                else ["binary", "regression", "ranking"]
            )
            if isinstance(metric, str) and task not in tasks + ["multiclass"] * (base in CURVES):
                raise ParameterError(f"the metric {metric!r} does not apply to {self.objective}")

    @cached_property
    def names(self) -> list[str]:
        return [name_of(metric) for metric in self.metrics]

    def summarise(self, margins: Any, targets: Targets, *, portable: bool = True) -> list[Any]:
        """One summary a metric. Unless `portable`, they may hold device arrays."""
        needs_values = any(callable(metric) or not higher_is_better(metric) for metric in self.metrics)
        is_multiclass = OBJECTIVES[self.objective].task == "multiclass"
        values = predictions(self.device, self.objective, margins) if needs_values or is_multiclass else None
        summaries: list[Any] = []
        for metric in self.metrics:
            if callable(metric):
                summaries.append((to_host(targets.labels), to_host(values), targets.numbers))
            elif metric in CURVES:
                scores = values if is_multiclass else margins
                summaries.append(curve_summary(scores, targets.labels, targets.weights, portable))
            elif metric.partition("@")[0] in RANKED:
                summaries.append(self.ranked(metric, margins[0], targets))
            else:
                summaries.append(self.mean(metric, values, targets))
        return summaries

    def mean(self, metric: str, values: Any, targets: Targets) -> tuple[Fraction, Fraction]:
        device, (count, rows) = self.device, values.shape
        base, _, argument = metric.partition("@")
        losses = device.xp.empty(rows)
        if base in CLASS_METRICS:
            device.for_each(CLASS_METRICS[base], rows, rows, count, values.ravel(), targets.labels, losses)
        else:
            loss, default = MEAN_METRICS[base]
            parameter = float(argument) if argument else self.params[default] if isinstance(default, str) else default
            parameters = device.xp.asarray(np.resize(np.array(listed(parameter), np.float64), count))
            arguments = rows, count, values.ravel(), targets.labels, parameters, losses
            device.for_each(plug(outputs.row_loss, loss), rows, *arguments)
        if "weight" not in targets.memo:
            targets.memo["weight"] = total_weight(device, targets.weights, rows)
        return exact_sum(device, losses, targets.weights), targets.memo["weight"]

    def ranked(self, metric: str, scores: Any, targets: Targets) -> tuple[Fraction, Fraction]:
        """A query with nothing relevant scores 1, as in XGBoost."""
        device, queries, xp = self.device, targets.queries, self.device.xp
        if queries is None:
            raise ParameterError(f"the metric {metric!r} needs a group")
        base, _, argument = metric.partition("@")
        order, top = device.rank(queries, scores), int(argument or 1 << 31)
        if base == "map":
            values = xp.empty(queries.count)
            device.for_each(
                ranking.average_precision, queries.count, queries.starts, order, targets.labels, top, values
            )
        else:
            if metric not in targets.memo:
                gains = queries.gains(targets.labels, bool(self.params["ndcg_exp_gain"]))
                targets.memo[metric] = gains, queries.ideal_dcg(gains, top)
            gains, ideal = targets.memo[metric]
            values = xp.where(ideal > 0, queries.dcg(order, gains, top) / xp.where(ideal > 0, ideal, 1.0), 1.0)
        return exact_sum(device, values, queries.weights), total_weight(device, queries.weights, queries.count)

    def report(self, summaries: list[list[Any]]) -> dict[str, float]:
        """NaN where a metric is undefined: no weight, or one class."""
        report = {}
        for name, metric, parts in zip(self.names, self.metrics, zip(*summaries, strict=True), strict=True):
            if callable(metric):
                report[name] = float(metric(*self.gathered(parts)))
            elif metric in CURVES:
                report[name] = area(self.device, metric, parts)
            else:
                total, weight = (sum(part[index] for part in parts) for index in range(2))
                mean = math.nan if weight == 0 else float(min(total / weight, Fraction(1e308)))
                report[name] = math.sqrt(mean) if metric in ("rmse", "rmsle") else mean
        return report

    def gathered(self, parts: tuple[Any, ...]) -> tuple[Any, Any]:
        labels, values = (np.concatenate([part[index] for part in parts], axis=-1) for index in range(2))
        if parts[0][2] is not None:
            order = np.argsort(np.concatenate([part[2] for part in parts]))
            labels, values = labels[order], values[:, order]
        labels, values = move(labels.astype(np.float64), self.caller), move(values, self.caller)
        return labels, values[0] if len(values) == 1 else array_module(values).ascontiguousarray(values.T)
