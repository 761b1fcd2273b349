"""Packs a forest for the prediction kernel, and shapes its launch."""

from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from gpuboost.cuda.compiler import blocks, current_device, kernels
from gpuboost.cuda.limits import limits
from gpuboost.data.matrices import Dense, Matrix
from gpuboost.formulas.records import FLOAT64, record

if TYPE_CHECKING:
    from gpuboost.model.forest import Forest

AT_ONCE = 4  # as in prediction.cu
SHARES = 3
NULL = 0


def pack(forest: "Forest", value: np.dtype, word: np.dtype, column_bits: int) -> tuple[Any, ...]:
    is_split, is_listed, starts = forest.feature >= 0, forest.member_counts > 0, forest.starts
    threshold = np.where(is_listed, np.append(forest.members, 0)[forest.member_starts[:-1]], forest.threshold)
    steps = np.empty(len(threshold), record(threshold=value.str, word=word.str))
    with np.errstate(over="ignore"):
        rounded = threshold.astype(value)  # rounded down, it parts values of this type as the threshold does
    steps["threshold"] = np.where(
        is_split, np.where(rounded > threshold, np.nextafter(rounded, -np.inf), rounded), np.nan
    )
    left = np.where(is_split, forest.left, np.arange(len(steps)) - np.repeat(starts[:-1], np.diff(starts)))
    steps["word"] = (
        (left << column_bits | forest.used[1]) << 2 | is_listed << 1 | (is_split & (forest.missing_left == 0))
    )
    trees = np.stack([starts[:-1], forest.depths], axis=1).astype(np.int32)
    arrays = trees, steps.view(np.uint8), forest.value, forest.member_starts, forest.members
    return tuple(map(cupy.asarray, arrays))


def block_shape(columns: int, value_bytes: int, rows: int) -> tuple[int, int, int]:
    """Rows, slices and shared bytes. Several blocks should fit a processor, so that one loads while others walk."""
    most = limits().shared_bytes
    for room in (most // SHARES - 1024, most):
        for count in (512, 256, 128, 64, 32, 16):
            slices = 512 // count
            size = columns * count * value_bytes + (slices > 1) * 8 * slices * AT_ONCE * count
            if size <= room and (count == 16 or rows >= count * limits().processors):
                return count, slices, size
    return 256, 1, 0


def add_trees(forest: "Forest", matrix: Matrix, margins: Any) -> None:
    if not len(forest) or not matrix.rows:
        return
    used = forest.used[0] if len(forest.used[0]) else np.zeros(1, np.int64)
    if isinstance(matrix, Dense):
        sources, entry = matrix.sources[used], np.dtype(np.float32)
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
    is_single = is_single and len(used) <= 1 << 12 and np.diff(forest.starts).max() <= 1 << 18
    value, word, column_bits = (
        (np.dtype("f4"), np.dtype("u4"), 12) if is_single else (np.dtype("f8"), np.dtype("u8"), 28)
    )
    key = "cuda", current_device(), value
    if key not in forest.packed:
        forest.packed[key] = pack(forest, value, word, column_bits)
    rows, slices, shared = (
        block_shape(len(used), value.itemsize, matrix.rows) if isinstance(matrix, Dense) else (256, 1, 0)
    )
    module = kernels(
        "prediction.cu",
        VALUE=value,
        WORD=word,
        COLUMN_BITS=column_bits,
        CATEGORIES=len(forest.members) > 0,
        SUBSETS=len(forest.members) > np.count_nonzero(forest.member_counts),
        SPARSE=not isinstance(matrix, Dense),
        ENTRY=entry,
        STAGED=shared > 0,
        ROWS=rows,
        SLICES=slices,
        UNEVEN=bool(2.0 ** forest.depths.mean() > 4 * len(forest.feature) / len(forest)),
        RESIDENT=min(3 if is_single else 2, limits().threads // 512),
    )
    count = blocks(matrix.rows, rows)
    grid = count, min(forest.outputs, blocks(4 * limits().processors, count))
    sizes = matrix.rows, forest.outputs, len(forest) // forest.outputs
    module.launch(
        "add_trees", grid, rows * slices, *sizes, *forest.packed[key], len(used), *data, margins, shared=shared
    )
