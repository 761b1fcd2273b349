"""Shapes and launches the exact method's kernels."""

from functools import cached_property
from typing import Any

import cupy
import numpy as np

from gpuboost.cuda.compiler import Kernels, blocks, kernels
from gpuboost.cuda.limits import limits
from gpuboost.learning.exact_builder import ExactBuilder, Grouped
from gpuboost.learning.state import Batch

THREADS, SCAN_WARPS = 512, 4  # as in exact.cu
NULL = 0


class Exact(ExactBuilder):
    movers = 256

    @cached_property
    def kernels(self) -> Kernels:
        return kernels("exact.cu", VALUE=self.tiles.values.dtype, BOUNDED=self.is_bounded)

    @cached_property
    def partitioners(self) -> int:
        return min(2 * limits().processors, self.tiles.count)

    @cached_property
    def spare(self) -> list[Any]:
        return [cupy.empty(self.partitioners * self.tiles.longest, array.dtype) for array in self.grouped[:3]]

    def records(self, count: int, dtype: np.dtype) -> Any:
        return cupy.empty(count * dtype.itemsize, np.uint8)

    def find_slopes(self, batch: Batch) -> None:
        state, rows = self.state, self.state.bins.rows
        grid = min(blocks(rows, 4 * THREADS), 4 * limits().processors), state.trees
        arrays = state.scales, state.gradients, self.homes, self.slopes
        self.kernels.launch("find_slopes", grid, THREADS, rows, state.level, batch.start, batch.count, *arrays)

    def partition(self, is_first: bool, bits: int) -> None:
        state, tiles = self.state, self.tiles
        columns = tiles.count, tiles.mixed, tiles.spans, len(tiles.rows), tiles.rows, tiles.values
        arguments = state.level, is_first, bits, self.homes, *columns, *self.grouped, tiles.longest, *self.spare
        self.kernels.launch("partition", self.partitioners, THREADS, state.settings, *arguments)

    def level(self, batch: Batch) -> tuple[Any, ...]:
        state = self.state
        return state.settings, state.nodes, state.level, batch.start, batch.count, state.scales, state.features

    def scan(self, batch: Batch, is_sorted: bool) -> None:
        state, tiles = self.state, self.tiles
        entries = self.grouped if is_sorted else Grouped(tiles.rows, tiles.values, NULL, NULL)
        arguments = state.gradients, self.homes, tiles.count, tiles.mixed, tiles.spans, len(tiles.rows), *entries
        grid = blocks(tiles.count, SCAN_WARPS), state.trees
        self.kernels.launch("scan", grid, 32 * SCAN_WARPS, *self.level(batch), *arguments, self.marks, self.trails)

    def choose(self, batch: Batch) -> None:
        tiles, tables = self.tiles, (self.floors, self.marks, self.trails)
        entries = self.state.bins.edges, self.homes, tiles.count, tiles.mixed, tiles.spans, tiles.rows, tiles.values
        self.kernels.launch("choose", batch.count, THREADS, *self.level(batch), *entries, *tables)
