"""Monotone constraints for leaves that are quantiles.

The bounds that a tree grows under hold its gradient steps in order. Quantiles replace those steps, in other units, so
they are put in order again here.
"""

from typing import Any

import numpy as np

from gpuboost.formulas.records import NODE
from gpuboost.learning.quantiles import Selector


class MonotoneSelector(Selector):
    def __init__(self, signs: np.ndarray, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.signs = signs

    def set_leaves(self, nodes: Any, count: int, leaves: Any, margins: Any, learning_rate: float) -> None:
        super().set_leaves(nodes, count, leaves, margins, learning_rate)
        self.collective.wait()
        table = self.device.download(nodes, NODE)
        put_in_order(table, len(self.alphas), self.signs)
        nodes[:] = self.device.upload(table)


def put_in_order(nodes: np.ndarray, trees: int, signs: np.ndarray) -> None:
    """Clip the leaves under each constrained split to their side of a point midway between its sides' means."""
    left, cover, value = nodes["left"], nodes["cover"], nodes["value"]
    levels, level = [], np.arange(trees)
    while len(splits := level[left[level] > 0]):
        levels.append(splits)
        level = np.concatenate([left[splits], left[splits] + 1])
    for splits in reversed(levels):
        a, b = left[splits], left[splits] + 1
        value[splits] = (value[a] * cover[a] + value[b] * cover[b]) / (cover[a] + cover[b])
    lower, upper = np.full(len(nodes), -np.inf), np.full(len(nodes), np.inf)
    for splits in levels:
        sides, low, high = left[splits] + np.array([[0], [1]]), lower[splits], upper[splits]
        middle = np.clip(value[sides], low, high).sum(axis=0) / 2
        sign = signs[nodes["feature"][splits]] * np.array([[-1], [1]])
        lower[sides], upper[sides] = np.where(sign > 0, middle, low), np.where(sign < 0, middle, high)
        value[sides] = np.clip(value[sides], lower[sides], upper[sides]) + 0.0
