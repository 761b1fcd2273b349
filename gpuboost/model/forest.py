"""Trees as flat arrays."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.formulas.records import MAX_MEMBERS

DECIDING = {"starts": "<i8", "feature": "<i4", "left": "<i4", "threshold": "<f8", "missing_left": "u1"}
DECIDING |= {"member_counts": "<i4", "members": "<i4", "value": "<f8"}
ARRAYS = DECIDING | {"gain": "<f8", "cover": "<f8"}


@dataclass(eq=False)
class Forest:
    """Tree t is nodes starts[t]:starts[t + 1], root first and level by level, and adds to output t % outputs.

    A leaf has feature -1. A split's children are at `left` and the place after, counted from its tree's start. With
    no members, values above the threshold go right. Otherwise the split is on a category and its members, which are
    level numbers in rising order, go right.
    """

    outputs: int
    starts: np.ndarray
    feature: np.ndarray
    left: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    member_counts: np.ndarray
    members: np.ndarray
    value: np.ndarray  # a leaf's, learning rate included
    gain: np.ndarray
    cover: np.ndarray  # the training rows' hessian sum
    packed: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # each device's own form

    def __post_init__(self) -> None:
        for name, dtype in ARRAYS.items():
            setattr(self, name, np.require(getattr(self, name), dtype, ["C", "W"]))

    @classmethod
    def empty(cls, outputs: int) -> "Forest":
        return cls(outputs, **{name: np.zeros(int(name == "starts")) for name in ARRAYS})

    @classmethod
    def join(cls, forests: list["Forest"]) -> "Forest":
        if len(forests) == 1:
            return forests[0]
        arrays = {name: np.concatenate([getattr(forest, name) for forest in forests]) for name in ARRAYS}
        arrays["starts"] = np.cumsum(np.concatenate([[0], *(np.diff(forest.starts) for forest in forests)]))
        return cls(forests[0].outputs, **arrays)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def first_trees(self, count: int) -> "Forest":
        nodes = self.starts[count]
        ends = {"starts": count + 1, "members": self.member_starts[nodes]}
        return Forest(self.outputs, **{name: getattr(self, name)[: ends.get(name, nodes)] for name in ARRAYS})

    @cached_property
    def member_starts(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.member_counts, dtype=np.int64)])

    @cached_property
    def children(self) -> np.ndarray:
        """Each split's left child, counted from the forest's start."""
        return self.left + np.repeat(self.starts[:-1], np.diff(self.starts))

    @cached_property
    def depths(self) -> np.ndarray:
        """Each tree's."""
        depths, level, trees = np.zeros(len(self), np.int32), self.starts[:-1], np.arange(len(self))
        while (splits := self.feature[level] >= 0).any():
            depths[trees[splits]] += 1
            level, trees = (self.children[level[splits], None] + [0, 1]).ravel(), np.repeat(trees[splits], 2)
        return depths

    @cached_property
    def used(self) -> tuple[np.ndarray, np.ndarray]:
        """The features that splits use, and each node's place among them (0 for a leaf)."""
        is_used = np.zeros(self.feature.max(initial=0) + 2, bool)
        is_used[self.feature] = True
        is_used[-1] = False
        return np.flatnonzero(is_used), np.where(self.feature >= 0, np.cumsum(is_used)[self.feature] - 1, 0)

    def fault(self, width: int) -> str | None:
        """Why kernels could not safely walk these arrays, if they could not."""
        nodes, sizes = len(self.feature), np.diff(self.starts)
        if any(len(getattr(self, name)) != nodes for name in ARRAYS.keys() - {"starts", "members"}):
            return "its arrays differ in length"
        if len(self.starts) == 0 or self.starts[0] != 0 or self.starts[-1] != nodes or (sizes < 1).any():
            return "its trees do not cover its nodes"
        if self.outputs < 1 or len(self) % self.outputs:
            return "its last round is not whole"
        if (self.member_counts < 0).any() or self.member_starts[-1] != len(self.members):
            return "its category lists do not add up"
        if (self.member_counts > MAX_MEMBERS).any():
            return f"a split lists more than {MAX_MEMBERS} categories"
        splits = np.flatnonzero(self.feature >= 0)
        children, ends = self.children[splits], np.repeat(self.starts[1:], sizes)[splits]
        if (
            (self.feature >= width).any()
            or (self.feature < -1).any()
            or (children <= splits).any()
            or (children + 1 >= ends).any()
        ):
            return "a split points outside its tree or the columns"
        parents = np.bincount(np.concatenate([self.starts[:-1], children, children + 1]), minlength=nodes)
        return "its nodes do not form trees" if (parents != 1).any() else None
