"""Category codes for a cuDF text column. cuDF's own `factorize` sorts and joins, which takes ten times as long."""

from typing import Any

import cupy
import numpy as np

from gpuboost.cuda.compiler import blocks, kernels

SLOTS, TEXT_BYTES = 1 << 17, 1 << 22


def factorize(series: Any) -> tuple[Any, list[str]] | None:
    """Codes and levels, in no fixed order; or None if the levels are too many for the table."""
    import pylibcudf

    if series.dtype.name == "category":
        return None
    column, _ = series.to_pylibcudf()
    if column.type().id() != pylibcudf.TypeId.STRING or column.null_count() == column.size():
        return None
    rows, offsets = column.size(), column.child(0)
    kind = np.dtype(np.int32 if offsets.type().id() == pylibcudf.TypeId.INT32 else np.int64)
    spans = offsets.data(), column.data(), column.null_mask() if column.null_count() else None
    scratch, codes = cupy.zeros(4 * SLOTS + TEXT_BYTES // 4 + 4, np.int32), cupy.empty(rows, np.int32)
    owners, ids, places = scratch[:SLOTS], scratch[SLOTS : 2 * SLOTS], scratch[2 * SLOTS : 4 * SLOTS]
    text, counts = scratch[4 * SLOTS : -4].view(np.uint8), scratch[-4:]
    given = rows, column.offset(), *(0 if span is None else int(span.ptr) for span in spans)
    launch, grid = kernels("strings.cu", OFFSET=kind).launch, blocks(rows, 256)
    launch("find_slots", grid, 256, *given, SLOTS, TEXT_BYTES, owners, ids, places, text, counts, codes)
    launch("number_slots", grid, 256, rows, ids, codes)
    levels, size, gave_up, _ = counts.get().tolist()
    if gave_up:
        return None
    joined = text[:size].get().tobytes()
    return codes, [joined[begin:end].decode() for begin, end in places[: 2 * levels].get().reshape(-1, 2).tolist()]
