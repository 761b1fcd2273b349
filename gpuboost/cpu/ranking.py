"""Ranking kernels, a query at a time. Each first copies what it compares into the order of the places."""

import numpy as np

from gpuboost.formulas.intrinsics import Array, flag
from gpuboost.formulas.ranking import pair_terms, swap_change

COUNTED = 64  # rows in a run that is sorted by counting, which vectorises, before runs are merged


def sort_run(first: int, last: int, scores: Array, members: Array, keys: Array, order: Array) -> None:
    """A row's place is the number of rows that come before it. The second half of `keys` is scratch."""
    copy = np.uint64(len(members))
    for i in range(np.uint64(first), np.uint64(last)):
        score = scores[np.uint64(members[i])]
        keys[copy + i] = score if score == score else -np.inf
    for i in range(np.uint64(first), np.uint64(last)):
        key, place = keys[copy + i], first
        for other in range(np.uint64(first), np.uint64(last)):
            place += (keys[copy + other] > key) | ((keys[copy + other] == key) & (other < i))
        keys[np.uint64(place)], order[np.uint64(place)] = key, members[i]


def sort_query(query: int, starts: Array, scores: Array, members: Array, keys: Array, order: Array) -> None:
    """A stable sort of the query's `members` by falling score, into order[0]. `keys` and `order` are [2, rows]."""
    begin, end, width, source, target = starts[query], starts[query + 1], COUNTED, 0, len(members)
    for first in range(begin, end, COUNTED):
        sort_run(first, min(first + COUNTED, end), scores, members, keys, order)
    while width < end - begin:
        for first in range(source + begin, source + end, 2 * width):
            middle, last = min(first + width, source + end), min(first + 2 * width, source + end)
            left, right = first, middle
            for place in range(first - source + target, last - source + target):
                if left < middle and right < last:
                    from_left = flag(keys[np.uint64(left)] >= keys[np.uint64(right)])
                else:
                    from_left = np.int64(left < middle)
                taken = np.uint64(right + from_left * (left - right))
                keys[np.uint64(place)], order[np.uint64(place)] = keys[taken], order[taken]
                left, right = left + from_left, right + 1 - from_left
        width, source, target = 2 * width, target, source
    for place in range(begin, end if source else begin):
        order[place] = order[source + place]


def sum_pairs(
    query: int,
    starts: Array,
    order: Array,
    placed: Array,
    terms: Array,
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
    """Write each row's gradient and hessian to sums[rows, 2], and the query's total pull to `pulls`, in UNITs.

    `placed` is [3, places]: scores, gains and swap changes. `terms` is [2, places]: gradients and hessians.
    """
    begin, end, total = starts[query], starts[query + 1], 0
    second, third = np.uint64(len(order)), np.uint64(2 * len(order))
    for place in range(np.uint64(begin), np.uint64(end)):
        placed[place], placed[second + place] = scores[order[place]], gains[order[place]]
        terms[place] = terms[second + place] = 0
    all_tied, ideal = placed[begin] == placed[end - 1], ideals[query]
    for high in range(np.uint64(begin), np.uint64(min(begin + top, end))):
        score, gain, g, h = placed[high], placed[second + high], 0, 0
        for low in range(high + np.uint64(1), np.uint64(end)):  # apart, so that the next loop vectorises
            gap = gain - placed[second + low]
            placed[third + low] = swap_change(kind, np.uint64(begin), end, high, low, gap, ideal, discounts, hits)
        for low in range(high + np.uint64(1), np.uint64(end)):
            gap, lead, change = gain - placed[second + low], score - placed[low], placed[third + low]
            pull, hessian = pair_terms(change if gap != 0.0 else 0.0, lead if gap > 0.0 else -lead, all_tied)
            signed = np.int64(pull if gap > 0.0 else -pull)
            terms[low] += signed
            terms[second + low] += np.int64(hessian)
            g, h, total = g + signed, h + np.int64(hessian), total + 2 * np.int64(pull)
        sums[2 * order[high]], sums[2 * order[high] + 1] = terms[high] - g, terms[second + high] + h
    for place in range(np.uint64(min(begin + top, end)), np.uint64(end)):
        sums[2 * order[place]], sums[2 * order[place] + 1] = terms[place], terms[second + place]
    pulls[query] = total
