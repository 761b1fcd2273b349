"""max_leaves under the level loop.

Growing best-first would take a pass over the rows for every leaf. Instead each level expands every split that could
still be among the best, and the tree is then cut back to exactly the one that best-first growth gives.
"""

import heapq

import numpy as np

from gpuboost.formulas.records import PRUNED
from gpuboost.params import Params


def withdraw_hopeless(nodes: np.ndarray, params: Params, trees: int, first: int) -> None:
    """Take back the splits of the level from `first` on that cannot be in the final tree."""
    allowed, splits = params.max_leaves - 1, np.flatnonzero(nodes["feature"] >= 0)
    if len(splits) <= allowed:
        return
    if params.grow_policy == "lossguide":  # a split's turn comes no sooner than its weakest ancestor's
        priority, above = nodes["gain"].copy(), nodes["parent"].copy()
        while (climbing := np.flatnonzero(above >= 0)).size:
            priority[climbing] = np.minimum(priority[climbing], priority[above[climbing]])
            above[climbing] = above[above[climbing]]
    else:
        priority = -np.arange(len(nodes), dtype=np.float64)
    for tree in range(trees):
        own = splits[nodes["tree"][splits] == tree]
        if len(own) > allowed:
            cutoff = np.sort(priority[own])[-allowed] if allowed else np.inf
            nodes["feature"][own[(own >= first) & (priority[own] < cutoff)]] = -1


def prune(nodes: np.ndarray, params: Params, trees: int) -> None:
    """Rows are already in the nodes that are cut off, so those take the value of their last kept ancestor."""
    if params.grow_policy != "lossguide":
        return
    lefts, gains, kept = nodes["left"].tolist(), nodes["gain"].tolist(), []
    for root in range(trees):
        waiting = [(0.0, root)] if lefts[root] else []
        for _ in range(params.max_leaves - 1):
            if not waiting:
                break
            kept.append(heapq.heappop(waiting)[1])
            for child in (lefts[kept[-1]], lefts[kept[-1]] + 1):
                if lefts[child]:
                    heapq.heappush(waiting, (-gains[child], child))
    is_split = np.zeros(len(nodes), bool)
    is_split[kept] = True
    nodes["tree"][trees:][~is_split[nodes["parent"][trees:]]] = PRUNED
    nodes["feature"][~is_split], nodes["left"][~is_split] = -1, 0
    nodes["value"] = nodes["value"][kept_ancestors(nodes)]


def kept_ancestors(nodes: np.ndarray) -> np.ndarray:
    """Each node itself, or the leaf that it was cut off from."""
    kept = np.arange(len(nodes))
    while (cut := np.flatnonzero(nodes["tree"][kept] == PRUNED)).size:
        kept[cut] = nodes["parent"][kept[cut]]
    return kept
