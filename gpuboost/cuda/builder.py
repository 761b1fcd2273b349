"""The tree-growing primitives on the GPU. Each queues kernels and returns; none reads anything back."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gpuboost.cuda.compiler import blocks, kernels
from gpuboost.cuda.histograms import Histograms
from gpuboost.cuda.limits import limits
from gpuboost.formulas.quanta import EXPONENTS, SAMPLED_ROWS
from gpuboost.formulas.records import NUMBER, ONE_HOT, RULE, SPLIT
from gpuboost.learning.state import Batch, Loss, State

WARPS, TILE = 8, 256  # as in splits.cu
NULL = 0
SEARCH_BLOCKS = 3
ROUTE_THREADS, ROUTE_ROWS, ROUTE_BLOCKS, ROUTE_BYTES = 512, 8, 3, 48 << 10
WIDE_LEVEL = 256  # nodes
FEW_BINS, MANY_FEATURES = 12, 256  # where this many features have so few bins, a thread each searches them


def share_out(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The split search's work: (feature, first bin) for each warp, and the short features, which take a thread each."""
    is_short = (features["kind"] == NUMBER) & (features["bins"] <= FEW_BINS)
    is_short &= is_short.sum() >= MANY_FEATURES
    counts = np.where(features["kind"] == ONE_HOT, features["bins"] // TILE + 1, (features["bins"] > 0) & ~is_short)
    firsts = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    segments = np.stack([np.repeat(np.arange(len(features)), counts), firsts * TILE], axis=1)
    return segments.astype(np.int32), np.flatnonzero(is_short).astype(np.int32)


class Builder:
    reads_freely = False

    def __init__(self, state: State) -> None:
        self.state, params, layout, settings = state, state.params, state.bins.layout, state.settings
        self.rows, self.width = state.bins.rows, state.trees
        routed = state.trees * ((1 << min(params.max_depth or 32, 32)) - 1)  # the last level's rows are not routed
        place = np.dtype(np.uint8 if routed < 1 << 8 else np.uint16 if routed < 1 << 16 else np.uint32)
        self.places, self.list = (cupy.empty(state.trees * self.rows, dtype) for dtype in (place, np.int32))
        self.peaks, self.cursors = cupy.zeros(2 * state.trees, np.int32), cupy.zeros(2, np.int32)
        self.histograms = Histograms(state)
        self.segments, self.shorts = map(cupy.asarray, share_out(layout.features[: settings["features"]]))
        self.parts = blocks(len(self.segments) + blocks(len(self.shorts), 32), WARPS)
        self.candidates = cupy.empty(2 * state.slots * self.parts * SPLIT.itemsize, np.uint8)
        self.finished = cupy.zeros(2 * state.slots, np.int32)
        self.splits = kernels(
            "splits.cu",
            RESIDENT=SEARCH_BLOCKS,
            SCORE=state.score,
            SUBSETS=state.has_subsets,
            RESTRICTED=state.is_restricted,
            SHORTS=FEW_BINS if len(self.shorts) else 0,
        )
        is_large = self.rows * state.trees >= ROUTE_BLOCKS * limits().processors * ROUTE_THREADS * ROUTE_ROWS
        self.route_rows = ROUTE_ROWS if is_large else 4
        self.routing = kernels(
            "routing.cu",
            THREADS=ROUTE_THREADS,
            ROWS=self.route_rows,
            RESIDENT=min(ROUTE_BLOCKS, limits().threads // ROUTE_THREADS),
            PLACE=place,
            PLAIN=not (len(layout.wide) or state.has_subsets),
        )

    def differentiate(self, loss: Loss) -> None:
        state = self.state
        self.gradients = kernels(
            "gradients.cu",
            GRADIENT=loss.gradient,
            SOFTMAX=loss.form == "softmax",
            LABEL=loss.labels.dtype,
            PLACE=self.places.dtype,
            WEIGHTED=loss.weights is not None,
            DRAWN=state.params.subsample < 1,
        )
        weights = NULL if loss.weights is None else loss.weights
        given = self.rows * (loss.form == "given"), loss.inputs, loss.labels, weights, loss.parameters
        out = state.divisors, state.gradients, self.places, self.peaks
        self.gradients.launch(
            "differentiate", blocks(self.rows, 1024), 256, state.settings, *given, state.numbers, state.round, *out
        )
        sample = state.gradients, state.sampled, len(state.sampled), self.peaks, state.tally
        self.gradients.launch("tally_sample", state.trees, SAMPLED_ROWS, state.settings, *sample)

    def plant(self) -> None:
        state, self.width = self.state, self.state.trees
        tables = state.tally, state.scales, state.noise, state.nodes, state.rules, state.level, state.round
        self.gradients.launch(
            "plant", state.trees, 2 * EXPONENTS, state.settings, state.has_subsets, *tables, self.cursors
        )
        if state.params.subsample < 1:
            self.gradients.launch(
                "list_drawn", blocks(self.rows, 8 * 512), 512, self.rows, self.places, self.list, self.cursors
            )

    def build(self, batch: Batch) -> Any:
        return self.histograms.build(batch, self.cursors, self.list)

    def search(self, batch: Batch) -> None:
        state = self.state
        segments = (
            state.features,
            self.segments,
            len(self.segments),
            self.shorts,
            len(self.shorts),
            self.parts,
            state.groups,
        )
        level = state.nodes, state.rules, state.level, state.round, batch.depth, batch.start, batch.base, batch.paired
        keep = batch.depth + 1 != state.params.max_depth or state.params.tree_method == "exact"  # which reads them next
        tables = state.scales, state.noise, state.pool, self.candidates, self.finished, state.members
        self.splits.launch(
            "search", batch.count * self.parts, 32 * WARPS, state.settings, *segments, *level, keep, *tables
        )

    def make_room(self) -> None:
        if len(self.cursors) < 2 * self.state.capacity:
            self.cursors = cupy.zeros(2 * self.state.capacity, np.int32)

    def expand(self) -> None:
        state = self.state
        self.make_room()
        tables = state.scales, state.features, state.nodes, state.rules, state.level, self.cursors
        is_wide = self.width >= WIDE_LEVEL
        self.splits.launch("expand", 1, min(512, 32 * blocks(self.width, 32)), state.settings, *tables, not is_wide)
        if is_wide:
            self.splits.launch("expand_numbered", blocks(self.width, 32), 32, state.settings, *tables)

    def route(self, paired: bool, width: int) -> None:
        state, shared = self.state, (self.width + 1) * RULE.itemsize + 4 * (width + 32)
        self.width, level = width, (state.features, state.rules, state.members, state.level, paired)
        arguments = state.bins.record, self.rows, *level, self.places, self.cursors, self.list
        if shared <= ROUTE_BYTES:
            grid = blocks(self.rows, self.route_rows * ROUTE_THREADS), state.trees
            self.routing.launch("route", grid, ROUTE_THREADS, *arguments, shared=shared)
        else:
            self.routing.launch("route_widely", (blocks(self.rows, 256), state.trees), 256, *arguments)

    def stop(self) -> None:
        pass

    def settle(self, margins: Any, leaves: Any) -> None:
        state, grid = self.state, (blocks(self.rows, 4 * 256), self.state.trees)
        tree = state.features, state.nodes, state.rules, state.members
        self.routing.launch("settle", grid, 256, state.bins.record, self.rows, *tree, self.places, margins, leaves)

    def add_leaves(self, margins: Any) -> None:
        self.settle(margins, NULL)

    def leaves(self) -> Any:
        self.settle(NULL, self.list)
        return self.list

    def repeated(self, work: Callable[[], None]) -> Callable[[], None]:
        """The first run loads the kernels, the second is captured as a graph, and from then on it is one launch."""
        if self.state.bins.spilled is not None:
            return work
        graphs: list[Any] = []

        def run() -> None:
            if len(graphs) == 1:
                with cupy.cuda.Stream(non_blocking=True) as stream:
                    stream.begin_capture()
                    try:
                        work()
                    finally:
                        graphs.append(stream.end_capture())
            if graphs:
                graphs[1].launch(cupy.cuda.get_current_stream())
            else:
                work()
                graphs.append(None)

        return run
