"""Lays a forest out for `heaps.cu`, where that is the quicker way to predict."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from gpuboost.cuda.compiler import Kernels, blocks, kernels
from gpuboost.cuda.limits import Limits, limits
from gpuboost.cuda.steps import Steps

if TYPE_CHECKING:
    from gpuboost.model.forest import Forest

THREADS = 512
ROWS = 4 * THREADS  # as in heaps.cu
MOST_CUTS = 254  # a column; the last rank is for missing values
LEAST_STEPS = 8  # a column, for each row; with fewer, ranking the row costs more than it saves
MOST_PADDING = 8  # leaves of a heap for each node of a tree


def cuts_of(forest: "Forest", steps: Steps) -> np.ndarray | None:
    """[groups of columns, 256, 32], or None if a column has too many. A category's level is cut off on both sides."""
    splits = np.flatnonzero(steps.thresholds < np.inf)
    levels = splits[forest.member_counts[splits] > 0]
    columns = forest.used[1][np.concatenate([splits, levels])].astype(np.uint8)
    values = np.concatenate([steps.thresholds[splits], steps.thresholds[levels] - 1])
    cuts = np.full((blocks(len(forest.used[0]), 32), 256, 32), np.inf, steps.value)
    for column, own in enumerate(
        np.split(values[np.argsort(columns, kind="stable")], np.cumsum(np.bincount(columns))[:-1])
    ):
        if len(own := np.unique(own)) > MOST_CUTS:
            return None
        cuts[column // 32, : len(own), column % 32] = own
    return cuts


@dataclass
class Heaps:
    module: Kernels
    arguments: tuple[Any, ...]
    shared: int

    @staticmethod
    def suit(card: Limits, rows: int) -> bool:
        """Whether the rows give most processors a block."""
        return 2 * rows >= ROWS * card.processors

    @classmethod
    def of(cls, forest: "Forest", steps: Steps) -> "Heaps | None":
        columns, depth = len(forest.used[0]), max(int(forest.depths.max()), 2)
        heap_bytes = 12 << depth
        buffer = max(heap_bytes, 256 * 32 * steps.value.itemsize)
        if (
            steps.has_subsets
            or buffer + columns * ROWS > limits().shared_bytes
            or len(forest) << depth > MOST_PADDING * len(forest.feature)
            or not 0 < LEAST_STEPS * 32 * blocks(columns, 32) <= forest.depths.sum()
            or (cuts := cuts_of(forest, steps)) is None
        ):
            return None
        shape = {"DEPTH": depth, "THREADS": THREADS, "AT_ONCE": buffer // heap_bytes, "BUFFER_BYTES": buffer}
        module, sizes = kernels("heaps.cu", **steps.macros, **shape), (forest.outputs, len(forest) // forest.outputs)
        heaps, table = cupy.empty(len(forest) * heap_bytes, np.uint8), cupy.asarray(cuts)
        module.launch("fill_heaps", blocks(len(forest) << depth, 256), 256, *sizes, *steps.trees, table, heaps)
        cupy.cuda.get_current_stream().synchronize()  # other streams may use them next
        return cls(module, (*sizes, heaps, table, columns), buffer + columns * ROWS)

    def add(self, rows: int, sources: Any, margins: Any) -> None:
        arguments = rows, *self.arguments, sources, margins
        self.module.launch("add_heaps", blocks(rows, ROWS), THREADS, *arguments, shared=self.shared)
