"""Chooses a prediction kernel, and shapes its launch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import cupy
import numpy as np

from gpuboost.cuda.compiler import blocks, current_device, kernels
from gpuboost.cuda.heaps import Heaps
from gpuboost.cuda.limits import Limits, limits
from gpuboost.cuda.steps import Steps
from gpuboost.data.matrices import Dense, Matrix
from gpuboost.formulas.records import FLOAT64

if TYPE_CHECKING:
    from gpuboost.model.forest import Forest

AT_ONCE = 4  # as in prediction.cu
SHARES = 3
FEW_ROWS = 128  # a block. Rows that long are read along their length.
NULL = 0
T = TypeVar("T")


def packed(forest: "Forest", make: Callable[["Forest", Any], T], given: Any) -> T:
    key = "cuda", current_device(), make, given
    if key not in forest.packed:
        forest.packed[key] = make(forest, given)
    return forest.packed[key]


def block_shape(card: Limits, columns: int, value_bytes: int, rows: int) -> tuple[int, int, int]:
    """Rows, slices and shared bytes. Several blocks should fit a processor, so that one loads while others walk."""
    for room in (card.shared_bytes // SHARES - 1024, card.shared_bytes):
        for count in (512, 256, 128, 64, 32, 16):
            slices = 512 // count
            size = (columns | 1) * count * value_bytes + (slices > 1) * 8 * slices * AT_ONCE * count
            if size <= room and (count == 16 or rows >= count * card.processors):
                return count, slices, size
    return 256, 1, 0


def add_trees(forest: "Forest", matrix: Matrix, margins: Any) -> None:
    if not len(forest) or not matrix.rows:
        return
    card, used = limits(), forest.used[0] if len(forest.used[0]) else np.zeros(1, np.int64)
    if isinstance(matrix, Dense):
        sources, entry = matrix.sources.take(used), np.dtype(np.float32)
        is_single = not (sources["storage"] == FLOAT64).any()
        data: tuple[Any, ...] = (cupy.asarray(sources.view(np.uint8)), NULL, NULL, NULL, NULL, 0.0)
    else:
        entry, is_single = matrix.values.dtype, matrix.values.dtype == np.float32
        data = (
            NULL,
            cupy.asarray(used.astype(np.int32)),
            matrix.indptr,
            matrix.columns,
            matrix.values,
            float(matrix.absent),
        )
    steps = packed(forest, Steps, is_single)
    if isinstance(matrix, Dense) and Heaps.suit(card, matrix.rows) and (heaps := packed(forest, Heaps.of, steps)):
        heaps.add(matrix.rows, data[0], margins)
        return
    rows, slices, shared = (
        block_shape(card, len(used), steps.value.itemsize, matrix.rows) if isinstance(matrix, Dense) else (256, 1, 0)
    )
    module = kernels(
        "prediction.cu",
        **steps.macros,
        CATEGORIES=len(forest.members) > 0,
        SUBSETS=steps.has_subsets,
        SPARSE=not isinstance(matrix, Dense),
        ENTRY=entry,
        STAGED=shared > 0,
        BY_ROW=isinstance(matrix, Dense) and rows <= FEW_ROWS and matrix.is_by_row,
        ROWS=rows,
        SLICES=slices,
        UNEVEN=steps.is_uneven,
        RESIDENT=min(3 if steps.value == np.float32 else 2, card.threads // 512),
    )
    count = blocks(matrix.rows, rows)
    grid = count, min(forest.outputs, blocks(4 * card.processors, count))
    sizes = matrix.rows, forest.outputs, len(forest) // forest.outputs
    module.launch(
        "add_trees", grid, rows * slices, *sizes, *steps.trees, *steps.members, len(used), *data, margins, shared=shared
    )
