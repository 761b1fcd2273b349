"""A slow, plain grower that tries every distinct value and every level: the oracle for the real ones.

It works on floats and boolean masks, grows one node at a time, and shares no code with gpuboost.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

TIE = 1e-9  # gains this close, relatively, count as equal


@dataclass
class Node:
    """A leaf has no children. Values above `threshold`, or equal to `level`, go right."""

    value: float
    cover: float
    feature: str | None = None
    threshold: float | None = None
    level: str | None = None
    missing_left: bool = False
    gain: float = 0.0
    children: list = field(default_factory=list)

    def goes_right(self, column):
        if self.level is not None:
            return column == self.level
        return np.where(np.isnan(column), not self.missing_left, column > self.threshold)


@dataclass
class Place:
    """A leaf that may yet be split."""

    node: Node
    rows: np.ndarray
    path: tuple = ()
    bounds: tuple = (-np.inf, np.inf)
    split: Node | None = None


@dataclass
class Naive:
    """Takes gpuboost's parameters, with constraints by column name.

    A threshold is midway to the next value of the whole column under tree_method="hist", and of the node under "exact".
    """

    objective: str = "reg:squarederror"
    n_estimators: int = 3
    learning_rate: float = 0.3
    max_depth: int = 6
    max_leaves: int = 0
    grow_policy: str = "depthwise"
    tree_method: str = "hist"
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 1.0
    max_delta_step: float = 0.0
    monotone_constraints: dict = field(default_factory=dict)
    interaction_constraints: list = field(default_factory=list)

    def fit(self, X, y, weight=None):
        """Sets `trees`, in the order of a model's forest, and `margins` as [rows, outputs]. Classes count from 0."""
        self.columns = {
            name: X[name].to_numpy(float)
            if pd.api.types.is_numeric_dtype(X[name])
            else X[name].to_numpy(object, na_value="")
            for name in X
        }
        y, weight = np.asarray(y, float), np.ones(len(y)) if weight is None else np.asarray(weight, float)
        targets = (y[:, None] == np.unique(y)).astype(float) if self.objective == "multi:softprob" else y[:, None]
        self.margins = np.tile(self.intercept(np.average(targets, 0, weight)), (len(y), 1))
        self.trees = []
        for _ in range(self.n_estimators):
            gradients, hessians = self.derivatives(targets)
            for output in range(targets.shape[1]):
                self.g, self.h = gradients[:, output] * weight, hessians[:, output] * weight
                root, leaves = self.grow()
                self.trees.append(root)
                for leaf in leaves:
                    self.margins[leaf.rows, output] += leaf.node.value
        return self

    def intercept(self, mean):
        if self.objective == "multi:softprob":
            return np.log(mean + 1e-6) - np.log(mean + 1e-6).mean()
        return np.log(mean / (1 - mean)) if self.objective == "binary:logistic" else mean

    def derivatives(self, targets):
        if self.objective == "multi:softprob":
            p = np.exp(self.margins) / np.exp(self.margins).sum(1, keepdims=True)
            return p - targets, abs(p - targets)
        if self.objective == "binary:logistic":
            p = 1 / (1 + np.exp(-self.margins))
            return p - targets, p * (1 - p)
        return self.margins - targets, np.ones_like(targets)

    def grow(self):
        leaves = [self.place(np.ones(len(self.g), bool), (), (-np.inf, np.inf))]
        root = leaves[0].node
        while (ready := [leaf for leaf in leaves if leaf.split]) and len(leaves) != self.max_leaves:
            chosen = max(ready, key=lambda leaf: leaf.split.gain) if self.grow_policy == "lossguide" else ready[0]
            leaves = [leaf for leaf in leaves if leaf is not chosen] + self.divide(chosen)
        return root, leaves

    def divide(self, parent):
        split, (lower, upper) = parent.split, parent.bounds
        right = split.goes_right(self.columns[split.feature])
        sides = parent.rows & ~right, parent.rows & right
        middle = np.mean([self.weight(rows, parent.bounds) for rows in sides])
        halves = [(lower, middle), (middle, upper)]
        bounds = {0: [parent.bounds] * 2, 1: halves, -1: halves[::-1]}[self.monotone_constraints.get(split.feature, 0)]
        children = [self.place(rows, (*parent.path, split.feature), b) for rows, b in zip(sides, bounds, strict=True)]
        vars(parent.node).update(vars(split), children=[child.node for child in children])
        return children

    def place(self, rows, path, bounds):
        value, cover = self.learning_rate * self.weight(rows, bounds), self.h[rows].sum()
        place, best = Place(Node(value, cover), rows, path, bounds), -np.inf
        if self.max_depth and len(path) == self.max_depth:
            return place
        before = self.score(rows, bounds)
        for name in filter(lambda name: self.may_follow(name, path), self.columns):
            for rule in self.candidates(self.columns[name], rows & (self.h > 0)):
                split = Node(value, cover, name, **rule)
                right = split.goes_right(self.columns[name])
                after = self.split_score(name, rows & ~right, rows & right, bounds)
                split.gain = after - before
                if after > best and not np.isclose(after, best, TIE, 0):
                    best = after
                    place.split = split if split.gain > TIE * abs(after) and split.gain >= self.gamma else None
        return place

    def may_follow(self, name, path):
        groups = self.interaction_constraints
        return not groups or not path or name in path or any({name, *path} <= set(group) for group in groups)

    def candidates(self, column, rows):
        """In the order that wins ties."""
        if column.dtype == object:
            return [{"level": level, "missing_left": True} for level in sorted(set(column[rows]) - {""})]
        present = ~np.isnan(column)
        neighbours = np.append(np.unique(column[present & (rows | (self.tree_method != "exact"))]), np.inf)
        return [
            {"threshold": (value + neighbours[neighbours > value][0]) / 2, "missing_left": missing_left}
            for value in np.unique(column[rows & present])
            for missing_left in (False, True)[: 1 + (rows & ~present).any()]
        ]

    def split_score(self, name, left, right, bounds):
        lightest = min(self.h[left].sum(), self.h[right].sum())
        rise = self.weight(right, bounds) - self.weight(left, bounds)
        if lightest <= 0 or lightest < self.min_child_weight or rise * self.monotone_constraints.get(name, 0) < 0:
            return -np.inf
        return self.score(left, bounds) + self.score(right, bounds)

    def weight(self, rows, bounds):
        g, h, step = self.g[rows].sum(), self.h[rows].sum(), self.max_delta_step or np.inf
        free = -np.sign(g) * max(abs(g) - self.reg_alpha, 0) / (h + self.reg_lambda) if h > 0 else 0.0
        return min(max(min(max(free, -step), step), bounds[0]), bounds[1])

    def score(self, rows, bounds):
        g, h, w = self.g[rows].sum(), self.h[rows].sum(), self.weight(rows, bounds)
        return -(2 * g * w + (h + self.reg_lambda) * w * w + 2 * self.reg_alpha * abs(w))


def trees_of(model):
    """A gpuboost model's trees as Nodes."""
    forest = model.forest

    def node(start, at):
        found = Node(forest.value[at], forest.cover[at])
        if forest.feature[at] >= 0:
            column = model.columns[forest.feature[at]]
            found.feature, found.gain, found.missing_left = column.name, forest.gain[at], bool(forest.missing_left[at])
            if column.kind == "category":
                found.level = column.levels[forest.members[forest.member_starts[at]]]
            else:
                found.threshold = forest.threshold[at]
            found.children = [node(start, start + forest.left[at] + side) for side in range(2)]
        return found

    return [node(start, start) for start in forest.starts[:-1]]


def assert_same_trees(model, naive):
    """Splits must be equal; values, covers and gains as near as integer gradients allow."""

    def compare(ours, theirs, where):
        rules = [(node.feature, node.level, node.missing_left) for node in (ours, theirs)]
        assert rules[0] == rules[1], f"{where}: {rules[0]} gains {ours.gain}, but {rules[1]} gains {theirs.gain}"
        assert (ours.threshold or 0) == pytest.approx(theirs.threshold or 0, rel=1e-12, abs=1e-12), where
        assert (ours.cover, ours.gain) == pytest.approx((theirs.cover, theirs.gain), rel=1e-3, abs=1e-5), where
        if not ours.children:
            assert ours.value == pytest.approx(theirs.value, rel=1e-4, abs=1e-5), where
        for side, *pair in zip("LR", ours.children, theirs.children, strict=False):
            compare(*pair, where + side)

    for number, pair in enumerate(zip(trees_of(model), naive.trees, strict=True)):
        compare(*pair, f"tree {number} ")
