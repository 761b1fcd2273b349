"""The CPU back end: Numba kernels on threads."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.cpu import binning, prediction, ranking
from gpuboost.cpu.compiler import run
from gpuboost.cpu.threads import MAX_THREADS
from gpuboost.formulas.intrinsics import Formula, plug, slot

if TYPE_CHECKING:
    from gpuboost.learning.queries import Queries
    from gpuboost.learning.state import Builder, State
    from gpuboost.model.forest import Forest

SHARED_FROM = 2048  # array elements. Under this, waking other threads costs more than it saves.


def each(task: int, tasks: int, count: int, *arguments: Any) -> None:
    for i in range(task * count // tasks, (task + 1) * count // tasks):
        slot(i, *arguments)


class CPU:
    name = "cpu"
    xp: Any = np

    def __init__(self, n_jobs: int | None = None) -> None:
        self.threads = MAX_THREADS if n_jobs is None or n_jobs <= 0 else min(n_jobs, MAX_THREADS)

    def for_each(self, formula: Formula, count: int, *arguments: Any) -> None:
        if count:
            size = max(argument.size for argument in arguments if type(argument) is np.ndarray)
            tasks = min(self.threads, count) if size >= SHARED_FROM else 1
            run(plug(each, formula), tasks, tasks, int(count), *arguments)

    def upload(self, records: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(records)

    def download(self, records: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return records

    def host_array(self, size: int) -> np.ndarray:
        return np.empty(size, np.uint8)

    def sort_rows(self, matrix: np.ndarray) -> None:
        matrix.sort(axis=1)

    def free_bytes(self) -> int:
        return 1 << 62

    def session(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def trim(self) -> None:
        pass

    def after_queued(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def bin_bytes(self, rows: int, lanes: int, *arguments: Any) -> None:
        tasks = self.threads if rows * lanes >= SHARED_FROM else 1
        scratch = np.empty(tasks * binning.BLOCK), np.empty(tasks * binning.BLOCK, np.int64)
        run(binning.bin_bytes, tasks, tasks, *scratch, rows, lanes, *arguments)

    def builder(self, state: "State") -> "Builder":
        from gpuboost.cpu.builder import Builder

        return Builder(state)

    def rank(self, queries: "Queries", scores: np.ndarray) -> np.ndarray:
        rows = len(queries.members)
        keys, order = np.empty(2 * rows), np.empty(2 * rows, queries.members.dtype)
        self.for_each(ranking.sort_query, queries.count, queries.starts, scores, queries.members, keys, order)
        return order[:rows]

    def sum_pairs(self, queries: "Queries", order: np.ndarray, *arguments: Any) -> None:
        scratch = np.empty(3 * len(order)), np.empty(2 * len(order), np.int64)
        self.for_each(ranking.sum_pairs, queries.count, queries.starts, order, *scratch, *arguments)

    def add_trees(self, forest: "Forest", matrix: Any, margins: np.ndarray) -> None:
        prediction.add_trees(forest, matrix, margins, self.threads)
