"""LambdaRank's pairs and the ranking metrics.

Query q's rows are order[starts[q]:starts[q + 1]], best score first; a "place" is an index into `order`.
"""

import numpy as np

from gpuboost.formulas.elementary import LOG2_E, exp, log, log1p, power_of_two, sigmoid
from gpuboost.formulas.intrinsics import Array

PAIRWISE, NDCG, MAP = 0, 1, 2
UNIT = 2.0**32  # pair terms are integers in this unit, each at most about 2^39, so their sums ignore order


def relevance(row: int, labels: Array, exponential: bool, gains: Array) -> None:
    label = np.float64(labels[row])
    whole = np.floor(label)
    gains[row] = power_of_two(int(whole)) * exp((label - whole) / LOG2_E) - 1.0 if exponential else label


def discount(rank: int, discounts: Array) -> None:
    discounts[rank] = 1.0 / (log(rank + 2.0) * LOG2_E)


def dcg(query: int, starts: Array, order: Array, gains: Array, discounts: Array, top: int, out: Array) -> None:
    total = 0.0
    for rank in range(min(top, starts[query + 1] - starts[query])):
        total += gains[order[starts[query] + rank]] * discounts[rank]
    out[query] = total


def average_precision(query: int, starts: Array, order: Array, labels: Array, top: int, out: Array) -> None:
    hits = 0.0
    total = 0.0
    for rank in range(starts[query + 1] - starts[query]):
        if labels[order[starts[query] + rank]] > 0:
            hits += 1.0
            total += hits / (rank + 1) if rank < top else 0.0
    out[query] = total / min(hits, np.float64(top)) if hits > 0.0 else 1.0


def count_hits(query: int, starts: Array, order: Array, labels: Array, hits: Array) -> None:
    """hits[place] = (relevant rows, sum of their 1 / position) up to and including the place."""
    count = 0.0
    inverse = 0.0
    for place in range(starts[query], starts[query + 1]):
        if labels[order[place]] > 0:
            count += 1.0
            inverse += 1.0 / (place - starts[query] + 1)
        hits[2 * place] = count
        hits[2 * place + 1] = inverse


def swap_change(
    kind: int, begin: int, end: int, high: int, low: int, gap: float, ideal: float, discounts: Array, hits: Array
) -> float:
    """How far the metric moves if the places high < low swap. `gap` is the first's gain less the second's."""
    if kind == NDCG:
        return abs(gap * (discounts[high - begin] - discounts[low - begin])) / ideal
    if kind == MAP:
        between = hits[2 * low - 1] - hits[2 * high + 1]
        raised = hits[2 * high] + (1.0 if gap < 0.0 else 0.0)
        return abs(raised / (high - begin + 1) - hits[2 * low] / (low - begin + 1) + between) / hits[2 * end - 2]
    return 1.0


def pair_terms(change: float, lead: float, all_tied: bool) -> tuple[float, float]:
    """The pull on a pair and its hessian, in UNITs, where the better row's score leads by `lead`."""
    scaled = UNIT * (change if all_tied else change / (abs(lead) + 0.01))
    p = sigmoid(lead)
    return np.rint((1.0 - p) * scaled), np.ceil(2.0 * max(p * (1.0 - p), 1e-16) * scaled)


def normalise(row: int, queries: Array, sums: Array, pulls: Array, gradients: Array, hessians: Array) -> None:
    """Damp each query by log2(1 + L) / L, where L is the total pull on its rows."""
    total = pulls[queries[row]] / UNIT
    factor = (log1p(total) * LOG2_E / total if total > 0.0 else 1.0) / UNIT
    gradients[row] = sums[2 * row] * factor
    hessians[row] = sums[2 * row + 1] * factor
