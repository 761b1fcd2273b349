"""Metrics over any number of workers: each summarises its rows, and summaries merge exactly."""

import inspect
import math
import re
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.device import Device, move, to_host
from gpuboost.errors import DataError, ParameterError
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
# What may follow @: a pattern, and the same in words.
FRACTION, RANKS = (r"0?\.\d*[1-9]\d*", "a number between 0 and 1"), (r"[1-9]\d{0,8}", "a count of top rows")
ARGUMENTS = {"error": FRACTION, "quantile": FRACTION, "ndcg": RANKS, "map": RANKS}
ARGUMENTS["tweedie-nloglik"] = (r"1\.\d*[1-9]\d*", "a number between 1 and 2")


@dataclass
class Targets:
    """What one worker's predictions are judged against, on the device."""

    labels: Any
    weights: Any = None
    queries: Queries | None = None
    numbers: Any = None  # row numbers, on the host
    memo: dict[Any, Any] = field(default_factory=dict)  # what does not change from round to round


@dataclass
class Unscored:
    """One worker's rows on the host, as a user's own metric cannot be merged from parts."""

    labels: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    numbers: Any


def name_of(metric: Any) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def parsed(metric: str) -> tuple[str, str]:
    """The name and what follows @. A ranking metric may end in a minus sign, which is neither."""
    base, _, argument = (metric.removesuffix("-") if re.match(r"(ndcg|map)\b", metric) else metric).partition("@")
    return base, argument


def check_names(metrics: list[Any]) -> None:
    for metric in filter(lambda metric: not callable(metric), metrics):
        base, argument = parsed(str(metric))
        if base not in NAMES:
            hint = nearest(base.lower(), NAMES)
            raise ParameterError(f"unknown metric {metric!r}{hint} (there are {', '.join(NAMES)})")
        if "@" in metric and base not in ARGUMENTS:
            raise ParameterError(f"the metric {base!r} takes nothing after @")
        if "@" in metric and not re.fullmatch(ARGUMENTS[base][0], argument):
            raise ParameterError(f"the metric {metric!r} needs {ARGUMENTS[base][1]} after @")
    names = [name_of(metric) for metric in metrics]
    if repeated := [name_of(metric) for metric in metrics if callable(metric) and names.count(name_of(metric)) > 1]:
        raise ParameterError(f"two metrics are named {repeated[0]!r}")


def tasks_of(base: str) -> set[str]:
    if base in CLASS_METRICS:
        return {"multiclass"}
    if base in RANKED:
        return {"ranking"}
    return {"binary", "regression", "ranking"} | ({"multiclass"} if base in CURVES else set())


def check_suited(metrics: list[Any], objective: str) -> None:
    task = OBJECTIVES[objective].task
    for metric in metrics:
        if isinstance(metric, str) and task not in tasks_of(parsed(metric)[0]):
            suited = [name for name in NAMES if task in tasks_of(name)]
            raise ParameterError(f"the metric {metric!r} does not apply to {objective}{nearest(metric, suited)}")


def higher_is_better(metric: Any) -> bool:
    """A user's own metric is a loss, unless it has a true attribute `higher_is_better`."""
    if callable(metric):
        return bool(getattr(metric, "higher_is_better", False))
    return parsed(metric)[0] in CURVES + RANKED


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
        check_names(self.metrics)
        check_suited(self.metrics, self.objective)

    @cached_property
    def names(self) -> list[str]:
        return [name_of(metric) for metric in self.metrics]

    def summarise(self, margins: Any, targets: Targets, *, portable: bool = True) -> list[Any]:
        """One summary a metric. Unless `portable`, they may hold device arrays."""
        needs_values = any(callable(metric) or not higher_is_better(metric) for metric in self.metrics)
        is_multiclass = OBJECTIVES[self.objective].task == "multiclass"
        values = predictions(self.device, self.objective, margins) if needs_values or is_multiclass else margins
        summaries: list[Any] = []
        for metric in self.metrics:
            if callable(metric) and targets.queries is not None:
                summaries.append(self.by_query(metric, values[0], targets.labels, targets.queries))
            elif callable(metric):
                weights = None if targets.weights is None else to_host(targets.weights)
                summaries.append(Unscored(to_host(targets.labels), to_host(values), weights, targets.numbers))
            elif metric in CURVES:
                scores = values if is_multiclass else margins
                summaries.append(curve_summary(scores, targets.labels, targets.weights, portable))
            elif parsed(metric)[0] in RANKED:
                summaries.append(self.ranked(metric, margins[0], targets))
            else:
                summaries.append(self.mean(metric, values, targets))
        return summaries

    def mean(self, metric: str, values: Any, targets: Targets) -> tuple[Fraction, Fraction]:
        device, (count, rows) = self.device, values.shape
        base, argument = parsed(metric)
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
        """A query with nothing relevant scores 1, or 0 if the name ends in a minus sign, as in XGBoost."""
        device, queries, xp = self.device, targets.queries, self.device.xp
        if queries is None:
            raise ParameterError(f"the metric {metric!r} needs a group")
        base, argument = parsed(metric)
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
        if metric.endswith("-"):
            if "relevant" not in targets.memo:
                targets.memo["relevant"] = queries.ideal_dcg(queries.gains(targets.labels, False), 1) > 0
            values = values * targets.memo["relevant"]
        return self.over_queries(values, queries)

    def by_query(self, metric: Any, scores: Any, labels: Any, queries: Queries) -> tuple[Fraction, Fraction]:
        """A user's own metric sees one query at a time."""
        labels, scores = (move(array[queries.members].astype(np.float64), self.caller) for array in (labels, scores))
        values = [float(metric(labels[a:b], scores[a:b])) for a, b in pairwise(to_host(queries.starts).tolist())]
        if not all(map(math.isfinite, values)):
            raise DataError(f"the metric {name_of(metric)!r} must give a finite number for each query")
        return self.over_queries(self.device.xp.asarray(np.array(values, np.float64)), queries)

    def over_queries(self, values: Any, queries: Queries) -> tuple[Fraction, Fraction]:
        device, weights = self.device, queries.weights
        return exact_sum(device, values, weights), total_weight(device, weights, queries.count)

    def report(self, summaries: list[list[Any]]) -> dict[str, float]:
        """NaN where a metric is undefined: no weight, or one class."""
        report = {}
        for name, metric, parts in zip(self.names, self.metrics, zip(*summaries, strict=True), strict=True):
            if isinstance(parts[0], Unscored):
                report[name] = self.call(metric, parts)
            elif metric in CURVES:
                report[name] = area(self.device, metric, parts)
            else:
                total, weight = (sum(part[index] for part in parts) for index in range(2))
                mean = math.nan if weight == 0 else float(min(total / weight, Fraction(1e308)))
                report[name] = math.sqrt(mean) if metric in ("rmse", "rmsle") else mean
        return report

    def call(self, metric: Any, parts: tuple[Unscored, ...]) -> float:
        """metric(labels, predictions) on all the rows in their order, with sample_weight= if they have weights."""
        numbers = [part.numbers for part in parts]
        order = slice(None) if numbers[0] is None else np.argsort(np.concatenate(numbers))

        def joined(arrays: list[Any]) -> Any:
            return move(np.ascontiguousarray(np.concatenate(arrays, axis=-1).T[order], np.float64), self.caller)

        labels, values = joined([part.labels for part in parts]), joined([part.values for part in parts])
        weights = {} if parts[0].weights is None else {"sample_weight": joined([part.weights for part in parts])}
        taken = inspect.signature(metric).parameters.values() if weights else []
        if weights and not any(one.name == "sample_weight" or one.kind is one.VAR_KEYWORD for one in taken):
            raise ParameterError(f"the rows have weights, so the metric {name_of(metric)!r} must take sample_weight")
        return float(metric(labels, values[:, 0] if values.shape[1] == 1 else values, **weights))
