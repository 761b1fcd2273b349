"""The arrays in which a round's trees grow, and the primitives that a back end runs on them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpuboost.data.binned import Binned
from gpuboost.data.survey import column_index
from gpuboost.device import Device
from gpuboost.errors import ParameterError
from gpuboost.formulas.gain import bounded_score, plain_score
from gpuboost.formulas.intrinsics import Formula
from gpuboost.formulas.quanta import TALLY
from gpuboost.formulas.records import MAX_MEMBERS, NODE, NUMBER, RULE, SETTINGS, SUBSET, one
from gpuboost.learning.memory import Plan
from gpuboost.params import Params, listed


@dataclass(frozen=True)
class Batch:
    """At most `count` nodes of the current level, from its `start`-th on, with new histograms from slot `base` on.

    If `paired`, only the lighter of each two siblings is summed; the other takes what is left of their parent's slot.
    """

    depth: int
    start: int
    count: int
    base: int
    paired: bool

    @property
    def jobs(self) -> int:
        return self.count // 2 if self.paired else self.count


@dataclass(frozen=True)
class Loss:
    """gradient(inputs[k, row], labels[row], parameters[k]) times weights[row] is output k's gradient pair.

    Under "softmax" it gets class k's probability and whether k is the label. Under "given", labels are [k, row].
    """

    gradient: Formula
    form: str
    inputs: Any
    labels: Any
    weights: Any
    parameters: Any


class Builder(Protocol):
    """A back end's primitives. On a GPU each only queues work."""

    reads_freely: bool  # whether the host can look at a level without stalling anything

    def differentiate(self, loss: Loss) -> None:
        """Fill `gradients` and `tally`, and draw the round's rows."""

    def plant(self) -> None:
        """Choose `scales` from the tally, make the roots the current level, and in a first turn count the round."""

    def build(self, batch: Batch) -> Any:
        """Sum this worker's rows into the batch's histograms, which are returned for the all-reduce."""

    def search(self, batch: Batch) -> None:
        """Offer each node of the batch its best split."""

    def expand(self) -> None:
        """Give children to the level's nodes that have a split, and make those the current level."""

    def route(self, paired: bool, width: int) -> None:
        """Send rows on to the current level, of at most `width` nodes."""

    def stop(self) -> None:
        """In place of `route` after the last level."""

    def add_leaves(self, margins: Any) -> None: ...

    def leaves(self) -> Any:
        """The leaf of each drawn row, as int32 [trees * rows], and -1 for the others."""

    def repeated(self, work: Callable[[], None]) -> Callable[[], None]:
        """A quicker way to redo `work`, which reads nothing back and always queues the same."""


class State:
    """A round has a tree for each output. They grow in turns of at most `plan.trees`, which share these arrays."""

    def __init__(
        self, bins: Binned, params: Params, names: list[str], outputs: int, total_rows: int, plan: Plan
    ) -> None:
        self.device: Device = bins.device
        xp, layout, trees, slots = self.device.xp, bins.layout, plan.trees, plan.slots
        self.bins, self.outputs, self.trees, self.slots, self.params = bins, outputs, trees, slots, params
        features = layout.features.copy()
        features["monotone"][: len(names)] = monotone_signs(params.monotone_constraints, names, features["kind"])
        groups = interaction_groups(params.interaction_constraints, names, len(features))
        self.features, self.groups = self.device.upload(features), xp.asarray(groups.ravel())
        is_bounded = params.reg_alpha or params.max_delta_step or features["monotone"].any()
        self.score: Formula = bounded_score if is_bounded else plain_score
        self.has_subsets = bool((features["kind"] == SUBSET).any())
        self.settings = settings_of(params, bins, len(names), outputs, total_rows, groups.shape[1])
        self.is_restricted = bool(self.settings["by_node"] < len(names) or groups.size)
        self.gradients = xp.empty(2 * trees * bins.rows, np.float32)
        self.divisors = xp.empty(2 * bins.rows * (trees < outputs))  # of the softmax, as the round began
        self.tally, self.scales, self.noise = xp.zeros(trees * TALLY, np.int64), xp.ones(2 * trees), xp.zeros(trees)
        self.level = xp.zeros(3, np.int32)  # the current level's first node and its size; the level before's first
        self.round = xp.zeros(1, np.int64)
        self.pool = xp.empty(2 * slots * layout.cells, np.int64)  # histograms, [slots, cells, 2]
        self.sampled = xp.empty(0, np.int64)  # this worker's rows in the sample that sets the scales
        self.numbers = xp.empty(0, np.int64)  # every row's number, where rows are drawn
        self.capacity = 0
        self.nodes, self.rules = self.device.upload(np.zeros(0, NODE)), self.device.upload(np.zeros(0, RULE))
        self.members = xp.empty(0, np.int32)

    def begin(self, turn: slice) -> None:
        self.settings["first_output"] = turn.start
        self.settings["trees"] = self.trees = turn.stop - turn.start

    def reserve(self, nodes: int) -> None:
        """Make room for this many nodes and an end mark."""
        if nodes < self.capacity:
            return
        self.capacity = max(nodes + 1, 2 * self.capacity)

        def grown(array: Any, size: int) -> Any:
            larger = self.device.xp.zeros(size * self.capacity // array.itemsize, array.dtype)
            larger[: len(array)] = array
            return larger

        self.nodes, self.rules = grown(self.nodes, NODE.itemsize), grown(self.rules, RULE.itemsize)
        self.members = grown(self.members, 4 * MAX_MEMBERS * self.has_subsets)

    def histograms(self, batch: Batch) -> Any:
        size = 2 * self.bins.layout.cells
        return self.pool[batch.base * size : (batch.base + batch.jobs) * size]


def settings_of(params: Params, bins: Binned, width: int, outputs: int, total_rows: int, words: int) -> np.void:
    by_tree = max(1, int(params.colsample_bytree * width))
    by_level = max(1, int(params.colsample_bylevel * by_tree))
    copied = "reg_lambda reg_alpha gamma min_child_weight learning_rate subsample cat_smooth cat_penalty"
    return one(
        SETTINGS,
        **{name: getattr(params, name) for name in copied.split()},
        max_delta_step=params.max_delta_step or 0.0,
        seed=params.random_state,
        outputs=outputs,
        first_output=0,
        trees=outputs,
        rows=bins.rows,
        cells=bins.layout.cells,
        narrow_bits=min(max(35 - total_rows.bit_length(), 18), 22),  # few rows can afford finer quanta
        row_bits=total_rows.bit_length(),
        max_members=params.max_cat_threshold,
        features=width,
        by_tree=by_tree,
        by_level=by_level,
        by_node=max(1, int(params.colsample_bynode * by_level)),
        interaction_words=words,
        anchor=bins.layout.lanes[0],
    )


def parsed(value: Any, parameter: str) -> Any:
    """XGBoost also takes constraints as text, such as "(1, 0, -1)"."""
    try:
        return json.loads(value.replace("(", "[").replace(")", "]")) if isinstance(value, str) else value
    except ValueError:
        raise ParameterError(f"{parameter} cannot be read from {value!r}; pass a list") from None


def monotone_signs(constraints: Any, names: list[str], kinds: np.ndarray) -> np.ndarray:
    constraints, signs = parsed(constraints, "monotone_constraints"), np.zeros(len(names), np.int32)
    for column, sign in constraints.items() if isinstance(constraints, Mapping) else enumerate(listed(constraints)):
        is_place = not isinstance(constraints, Mapping) and column < len(names)
        index = column if is_place else column_index(names, column, "monotone_constraints")
        if sign not in (-1, 0, 1):
            raise ParameterError(f"the monotone constraint on {names[index]!r} must be -1, 0 or 1, not {sign!r}")
        if sign and kinds[index] != NUMBER:
            raise ParameterError(f"{names[index]!r} is a category, which has no order to be monotone in")
        signs[index] = sign
    return signs


def interaction_groups(constraints: Any, names: list[str], features: int) -> np.ndarray:
    groups = listed(parsed(constraints, "interaction_constraints"))
    words = np.zeros((features, -(-len(groups) // 63)), np.int64)
    for number, group in enumerate(groups):
        for column in listed(group):
            words[column_index(names, column, "interaction_constraints"), number // 63] |= 1 << number % 63
    return words
