"""Ranking kernels, a query at a time."""

import numpy as np

from gpuboost.formulas.intrinsics import Array
from gpuboost.formulas.ranking import pair_terms, swap_change


def sort_query(query: int, starts: Array, scores: Array, order: Array, spare: Array) -> None:
    """A stable merge sort of the query's rows in `order`, by falling score."""
    begin, end, width = starts[query], starts[query + 1], 1
    while width < end - begin:
        for first in range(begin, end, 2 * width):
            middle, last = min(first + width, end), min(first + 2 * width, end)
            left, right = first, middle
            for place in range(first, last):
                from_left = right == last or (left < middle and scores[order[left]] >= scores[order[right]])
                spare[place] = order[left if from_left else right]
                left, right = left + from_left, right + 1 - from_left
        for place in range(begin, end):
            order[place] = spare[place]
        width *= 2


def sum_pairs(
    query: int,
    starts: Array,
    order: Array,
    kind: int,
    top: int,
    scores: Array,
    gains: Array,
    ideals: Array,
    discounts: Array,
    hits: Array,
    sums: Array,
    pulls: Array,
) -> None:
    """Write each row's gradient and hessian to sums[rows, 2], and the query's total pull to `pulls`, in UNITs."""
    begin, end, total = starts[query], starts[query + 1], 0
    all_tied = scores[order[begin]] == scores[order[end - 1]]
    for place in range(begin, end):
        sums[2 * order[place]] = sums[2 * order[place] + 1] = 0
    for high in range(begin, min(begin + top, end)):
        first = order[high]
        for low in range(high + 1, end):
            second = order[low]
            gap = gains[first] - gains[second]
            if gap != 0.0:
                sign = 1 if gap > 0.0 else -1
                change = swap_change(kind, begin, end, high, low, gap, ideals[query], discounts, hits)
                pull, hessian = pair_terms(change, sign * (scores[first] - scores[second]), all_tied)
                sums[2 * first] -= sign * np.int64(pull)
                sums[2 * second] += sign * np.int64(pull)
                sums[2 * first + 1] += np.int64(hessian)
                sums[2 * second + 1] += np.int64(hessian)
                total += 2 * np.int64(pull)
    pulls[query] = total
