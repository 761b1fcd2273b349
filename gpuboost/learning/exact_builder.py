"""Exact splits under the level loop. docs/exact.md has the method; each back end adds its four kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.sorted import Tiles
from gpuboost.device import address
from gpuboost.formulas import exact, homes
from gpuboost.formulas.gain import bounded_score
from gpuboost.formulas.records import TRAIL
from gpuboost.learning.state import Batch, Loss, State

INTERLEAVED_BATCHES = 4  # the sorted mode begins at a level that needs more


class Grouped(NamedTuple):
    """The sorted mode's copy of the entries, [trees, entries], where each node's are together within a tile."""

    rows: Any
    values: Any
    homes: Any
    ends: Any  # [trees, mixed tiles]. A tile shrinks as rows reach their leaves.


class ExactBuilder(ABC):
    """A histogram builder reduces each tile by node, and finds the best split between tiles or among categories.

    Then the tiles that could hold a better one are scanned, entry by entry.
    """

    interleaved_levels: int | None = None  # fixes the switch, for tests and benchmarks
    movers: int  # threads that share the tile in which a node's threshold lies

    def __init__(self, state: State, tiles: Tiles, can_group: bool) -> None:
        self.state, self.tiles, self.can_group, self.device = state, tiles, can_group, state.device
        xp, bins, cells = self.device.xp, state.bins, state.slots * state.bins.layout.cells
        self.reducer = self.device.builder(state)
        self.reads_freely, self.is_bounded = self.reducer.reads_freely, state.score is bounded_score
        self.homes, self.sides = (
            xp.empty(state.trees * bins.rows, np.int32),
            xp.empty(state.trees * bins.step, np.uint8),
        )
        self.floors, self.slopes = xp.empty(state.slots), xp.empty(2 * state.slots)
        self.marks, self.trails = xp.empty(cells, np.uint8), self.records(cells, TRAIL)
        self.width, self.is_sorted = state.trees, False
        # Bins cannot route rows by an exact threshold, so the reducer is shown each tree's sides as a byte feature.
        self.bins, bins.record = bins.record, bins.record.copy()
        bins.record["bytes"], bins.record["row_step"], bins.record["lane_step"] = address(self.sides), 1, bins.step

    @cached_property
    def grouped(self) -> Grouped:
        xp, trees, tiles = self.device.xp, self.state.trees, self.tiles
        entries = (xp.empty(trees * len(tiles.rows), dtype) for dtype in (np.int32, tiles.values.dtype, np.int32))
        return Grouped._make([*entries, xp.empty(trees * tiles.count, np.int64)])

    def differentiate(self, loss: Loss) -> None:
        state = self.state
        self.reducer.differentiate(loss)
        draw = state.round, state.numbers
        self.device.for_each(homes.start_row, state.bins.rows, state.settings, *draw, state.gradients, self.homes)

    def plant(self) -> None:
        self.width, self.is_sorted = self.state.trees, False
        self.reducer.plant()

    def build(self, batch: Batch) -> Any:
        return self.reducer.build(batch)

    def search(self, batch: Batch) -> None:
        state, each, count = self.state, self.device.for_each, batch.count
        self.reducer.search(batch)
        scoring, level = (state.settings, self.is_bounded), (state.nodes, state.level, batch.start)
        each(exact.start_search, count, *scoring, *level, state.scales, state.noise, self.floors, self.slopes)
        self.find_slopes(batch)
        allowed = state.features, state.groups, state.round, batch.depth
        tables = state.pool, self.tiles.is_mixed, self.floors, self.slopes, self.marks, self.trails
        tasks = count * int(state.settings["features"])
        each(exact.open_tiles, tasks, *scoring, *level, count, state.scales, *allowed, *tables)
        if batch.start == 0 and self.is_sorted:
            self.partition(is_first=False, bits=1)
        elif batch.start == 0 and self.can_group and self.should_sort(batch.depth):
            self.is_sorted = True
            self.partition(is_first=True, bits=max(1, min(batch.depth, (self.width - 1).bit_length())))
        self.scan(batch, self.is_sorted)
        self.choose(batch)

    def should_sort(self, depth: int) -> bool:
        """A partition costs as much as sorted scans save in about two batches, and the first several times that."""
        if self.interleaved_levels is None:
            return self.width > INTERLEAVED_BATCHES * self.state.slots
        return depth >= self.interleaved_levels

    def expand(self) -> None:
        state, tiles, each = self.state, self.tiles, self.device.for_each
        self.reducer.expand()
        out = self.homes, state.bins.step, self.sides
        each(
            homes.move_by_bin,
            state.bins.rows,
            state.settings,
            self.bins,
            state.features,
            state.rules,
            state.members,
            *out,
        )
        tree, entries = (state.features, state.nodes, state.rules, state.level), (tiles.spans, tiles.rows, tiles.values)
        each(homes.move_by_value, self.width * self.movers, self.movers, state.settings, *tree, *entries, *out)

    def route(self, paired: bool, width: int) -> None:
        self.width = width
        self.reducer.route(paired, width)

    def stop(self) -> None:  # noqa: B027
        """Every row is in its leaf already."""

    def add_leaves(self, margins: Any) -> None:
        self.device.for_each(homes.add_home, len(self.homes), self.state.nodes, self.homes, margins)

    def leaves(self) -> Any:
        return self.device.xp.where(self.homes < homes.IDLE, self.homes, np.int32(-1))

    def repeated(self, work: Callable[[], None]) -> Callable[[], None]:
        return self.reducer.repeated(work)

    @abstractmethod
    def records(self, count: int, dtype: np.dtype) -> Any: ...

    @abstractmethod
    def find_slopes(self, batch: Batch) -> None:
        """slopes[place] = the steepest rising and the steepest falling slope among the node's rows."""

    @abstractmethod
    def partition(self, is_first: bool, bits: int) -> None:
        """Group each mixed tile by node, with a stable partition on each of the node's low bits.

        The first time it starts from the columns. After that parents are grouped, so one bit parts their children.
        """

    @abstractmethod
    def scan(self, batch: Batch, is_sorted: bool) -> None:
        """Take each open trail through its tile, trying a split wherever the node's value changes."""

    @abstractmethod
    def choose(self, batch: Batch) -> None:
        """Offer each node its best trail, and put its threshold midway between its own neighbouring values."""
