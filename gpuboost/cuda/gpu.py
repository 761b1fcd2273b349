"""The current GPU, as a `gpuboost.device.Device`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from gpuboost.cuda import prediction, transfer
from gpuboost.cuda.compiler import blocks, for_each, kernels
from gpuboost.cuda.limits import limits
from gpuboost.data.edges import strip_tasks
from gpuboost.formulas import binning

if TYPE_CHECKING:
    from gpuboost.learning.queries import Queries
    from gpuboost.learning.state import Builder, State

LONGEST_COUNTED = 1 << 14  # rows of a query. Ranking by counting is quadratic, so past this it sorts.
# Fits have their own pool, so that all their memory can go back to the driver. It is never dropped: CuPy leaks the
# blocks of a pool that dies before its arrays.
POOL = cupy.cuda.MemoryPool()


def team(queries: "Queries") -> int:
    """Threads a row. The top rows of a long query each have many partners."""
    return 1 if queries.longest <= 64 else 4 if queries.longest <= 512 else 32


class GPU:
    name, xp = "cuda", cupy
    for_each, host_array = staticmethod(for_each), staticmethod(transfer.host_array)
    add_trees = staticmethod(prediction.add_trees)

    def __init__(self) -> None:
        self.threads = limits().processors * limits().threads

    def upload(self, records: np.ndarray) -> Any:
        """As bytes, since CuPy has no arrays of records."""
        return cupy.asarray(np.ascontiguousarray(records).view(np.uint8))

    def download(self, records: Any, dtype: np.dtype) -> np.ndarray:
        return records.get().view(dtype)

    def sort_rows(self, matrix: Any) -> None:
        matrix.sort(axis=1)

    def free_bytes(self) -> int:
        self.trim()
        pool = cupy.get_default_memory_pool()
        if pool.free_bytes() > cupy.cuda.runtime.memGetInfo()[0]:
            pool.free_all_blocks()
        return cupy.cuda.runtime.memGetInfo()[0]

    @contextmanager
    def session(self) -> Iterator[None]:
        try:
            with cupy.cuda.using_allocator(POOL.malloc):
                yield
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # or whoever keeps the error keeps the fit's arrays
            raise
        finally:
            self.trim()

    def trim(self) -> None:
        POOL.free_all_blocks()

    def after_queued(self) -> Any:
        stream = cupy.cuda.Stream(non_blocking=True)
        stream.wait_event(cupy.cuda.get_current_stream().record())
        return stream

    def bin_bytes(self, rows: int, lanes: int, *arguments: Any) -> None:
        *tables, stride, out = arguments
        for_each(binning.bin_bytes, strip_tasks(rows, stride), rows, lanes, *tables, stride, out.view(np.int64))

    def builder(self, state: "State") -> "Builder":
        from gpuboost.cuda.builder import Builder

        return Builder(state)

    def rank(self, queries: "Queries", scores: Any) -> Any:
        if queries.longest > LONGEST_COUNTED:
            return cupy.lexsort(cupy.stack([0.0 - scores, queries.of_row.astype(np.float64)])).astype(np.int32)
        order, rows = cupy.empty_like(queries.members), len(scores)
        groups = queries.of_row, queries.starts, queries.members
        kernels("ranking.cu", TEAM=team(queries)).launch(
            "rank_rows", blocks(rows, 128), 128, rows, *groups, scores, order
        )
        return order

    def sum_pairs(self, queries: "Queries", order: Any, *arguments: Any) -> None:
        arguments[-1].data.memset_async(0, arguments[-1].nbytes)
        rows, groups = len(order), (queries.of_row, queries.starts)
        kernels("ranking.cu", TEAM=team(queries)).launch(
            "sum_pairs", blocks(rows * team(queries), 128), 128, rows, *groups, order, *arguments
        )
