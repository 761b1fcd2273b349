"""Shapes and launches the histogram kernels."""

from typing import Any

import cupy
import numpy as np

from gpuboost.cuda.compiler import blocks, kernels
from gpuboost.cuda.limits import limits
from gpuboost.cuda.pages import Pages
from gpuboost.data.binned import NARROW_ROW
from gpuboost.formulas.records import STRIP
from gpuboost.learning.state import Batch, State

LANE_BYTES, ITEM_BYTES = 2048, 32
LONG_ROW, MANY_ROWS = 128, 1 << 20
PROCESSOR_THREADS = 1024
FEW_GROUPS = 4
LEAST_SHARE = 1024  # rows a block; fewer would not pay for emptying its counters
WAVES, WAVE_ROWS = 2, 1 << 15  # of blocks at most, where one cannot be shared evenly among the groups; rows a block


def block_lanes(state: State) -> int:
    """32, or 64 where twice the counters pay: gradients are read half as often, and more sparse cells fit."""
    layout, lanes = state.bins.layout, len(state.bins.layout.lanes)
    pays = lanes > LONG_ROW or (32 < lanes <= 64 and state.bins.rows * state.trees >= MANY_ROWS)
    pays |= 8 * (layout.cells - layout.first_cell) > 32 * LANE_BYTES
    return 64 if pays and limits().shared_bytes >= 64 * LANE_BYTES else 32


class Histograms:
    def __init__(self, state: State) -> None:
        self.state, self.pages, bins, layout = state, Pages(state.bins), state.bins, state.bins.layout
        width = block_lanes(state)
        self.strips, self.groups = blocks(len(layout.lanes), STRIP), blocks(len(layout.lanes), width)
        self.shared = width * LANE_BYTES
        lanes = np.zeros((width * self.groups, 2), np.int32)
        lanes[: len(layout.lanes), 0] = layout.features["cell"][layout.lanes]
        lanes[: len(layout.lanes), 1] = layout.features["bins"][layout.lanes] + 1
        self.lanes, self.heights = cupy.asarray(lanes), cupy.asarray(lanes[:, 1].reshape(-1, width).max(axis=1))
        # One block a processor empties fewer counters; two hide each other's pauses, which counts when blocks are many.
        is_many = self.groups > FEW_GROUPS or state.slots > limits().processors
        resident = min(1 + is_many, limits().shared_bytes // self.shared)
        self.threads = PROCESSOR_THREADS // resident
        at_once = limits().processors * resident

        def target(rows: int) -> int:
            waves = min(WAVES, rows * self.groups // (at_once * WAVE_ROWS)) if self.groups > FEW_GROUPS else 1
            return max(2, at_once * max(waves, 1) // self.groups)

        self.targets = target(bins.rows), target(bins.rows // 4)  # of items: for all rows, and for the lighter children
        self.items = cupy.empty((self.targets[0] + state.slots) * ITEM_BYTES, np.uint8)
        team = min(32, 1 << (max(len(bins.entries) // max(2 * bins.rows, 1), 1).bit_length() - 1))
        self.kernels = kernels("histograms.cu", THREADS=self.threads, RESIDENT=resident, LANES=width, TEAM=team)

    def build(self, batch: Batch, cursors: Any, rows: Any) -> Any:
        state, bins, launch, out = self.state, self.state.bins, self.kernels.launch, self.state.histograms(batch)
        target = self.targets[batch.paired]
        items = target + (batch.jobs if 2 * batch.jobs > target else 0)
        clearers = min(blocks(len(out), 8 * 256), 8 * limits().processors)
        level = state.nodes, state.rules, state.level, cursors, batch.start, batch.count, batch.paired
        launch("plan", 1 + clearers, 256, state.settings, *level, target, LEAST_SHARE, items, self.items, out)
        work = self.items, rows, state.gradients, state.scales, out

        def fetch(host: Any, page: Any, first: int, last: int) -> None:
            launch("fetch_rows", (items, 8), 256, host, page, bins.stride // 16, first, last, self.items, rows)

        # A level reads only its lighter children's rows. Picking them out pays if rows are long enough for the bus.
        is_picked = batch.paired and state.trees == 1 and bins.stride > NARROW_ROW
        for page, first, last in self.pages.each(fetch if is_picked else None):
            shape = page, bins.stride, first, last, self.strips, self.lanes, self.heights
            launch("sum_bytes", items * self.groups, self.threads, state.settings, *shape, *work, shared=self.shared)
        if len(bins.entries):
            launch("sum_entries", items, self.threads, state.settings, bins.record, *work, shared=self.shared)
        return out
