"""Areas under the ROC and precision-recall curves, exact over all workers."""

import math
from typing import Any

import numpy as np

from gpuboost.device import Device, move, to_host
from gpuboost.formulas import curves
from gpuboost.learning.exact_sum import exact_sum


def curve_summary(scores: Any, labels: Any, weights: Any, portable: bool) -> tuple[Any, ...]:
    """An area needs every score's rank among all others, so nothing smaller than the scores will do."""
    arrays = scores, labels, weights
    return tuple(array if array is None or not portable else to_host(array) for array in arrays)


def area(device: Device, metric: str, parts: tuple[Any, ...]) -> float:
    """With several classes: each against the rest, averaged by class weight for auc and evenly for aucpr."""
    xp = device.xp
    parts = tuple(part for part in parts if len(part[1]))
    if not parts:
        return math.nan

    def merged(index: int) -> Any:
        arrays = [move(part[index], device.name) for part in parts]
        return arrays[0] if len(arrays) == 1 else xp.concatenate(arrays, axis=-1)

    scores, labels = merged(0), merged(1)
    weights = None if parts[0][2] is None else whole_weights(merged(2), len(labels))
    if len(scores) == 1:
        return binary_area(device, metric, scores[0], labels, -1, weights)[0]
    areas = [binary_area(device, metric, scores[k], labels, k, weights) for k in range(len(scores))]
    areas = [(value, weight if metric == "auc" else 1) for value, weight in areas if value == value]
    return math.fsum(value * weight for value, weight in areas) / sum(w for _, w in areas) if areas else math.nan


def whole_weights(weights: Any, rows: int, largest: float | None = None) -> Any:
    """As integers, as finely as lets `rows` of them be added up."""
    exponent = math.frexp(float(weights.max()) if largest is None else largest)[1]
    return (weights.astype(np.float64) * 2.0 ** (61 - rows.bit_length() - exponent) + 0.5).astype(np.int64)


def binary_area(
    device: Device, metric: str, scores: Any, labels: Any, positive: int, weights: Any
) -> tuple[float, int]:
    """The area and the positives' weight. `positive` is a class, or -1 for any label above 0."""
    xp, rows = device.xp, len(scores)
    order, ranked, hits, misses = xp.argsort(scores), xp.empty(rows), xp.empty(rows, np.int64), xp.empty(rows, np.int64)
    weighted = (order, False) if weights is None else (weights, True)
    device.for_each(curves.rank_row, rows, rows, order, scores, labels, positive, *weighted, ranked, hits, misses)
    hits, misses, steps = xp.cumsum(hits), xp.cumsum(misses), xp.empty(rows)
    device.for_each(curves.curve_step, rows, rows, metric == "auc", ranked, hits, misses, steps)
    total, positives = exact_sum(device, steps), int(hits[-1])
    return float(total) if positives and int(misses[-1]) else math.nan, positives
