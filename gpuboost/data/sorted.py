"""Sorted sparse columns for the exact method, and the bins that cut them into tiles."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.data.binned import Layout
from gpuboost.data.edges import Ragged
from gpuboost.data.matrices import Dense, Matrix, Sparse
from gpuboost.device import Device, to_host
from gpuboost.formulas import sorting
from gpuboost.formulas.binning import ROW_BLOCK
from gpuboost.formulas.records import FLOAT64, NUMBER

MOST_CUTS = 251  # so that with the two around zero, and missing values, a column's bins fit a byte
LEAST_TILE = 64  # entries
SORTED_TOGETHER = {"cpu": 1 << 13, "cuda": 1 << 21}  # entries, where columns are shorter than this
Runs = Iterable[tuple[int, Matrix]]


@dataclass
class SortedColumns:
    """Column j's (row, value) entries are starts[j]:starts[j + 1], by rising value. Zeros and NaN are left out."""

    device: Device
    starts: np.ndarray
    rows: Any
    values: Any

    @classmethod
    def of(cls, device: Device, runs: Runs, numeric: np.ndarray, counts: np.ndarray, dtype: Any) -> "SortedColumns":
        """`counts` and `dtype` are from `count_entries`."""
        xp, starts = device.xp, Ragged.of_counts(None, counts).starts
        columns = cls(device, starts, xp.empty(starts[-1], np.int32), xp.empty(starts[-1], dtype))
        cursors = xp.asarray(starts[numeric])
        for first, matrix in runs:
            if isinstance(matrix, Dense):
                cursors += columns.copy_dense(first, matrix, numeric, cursors)
            else:
                cursors += columns.copy_sparse(first, matrix, cursors)
        columns.sort()
        return columns

    def copy_dense(self, first: int, matrix: Dense, numeric: np.ndarray, cursors: Any) -> Any:
        counts, sources = dense_counts(self.device, matrix, numeric), self.device.upload(matrix.sources[numeric])
        places = (cursors + counts.cumsum(axis=0) - counts).ravel()
        shape = matrix.rows, len(numeric)
        self.device.for_each(sorting.copy_entries, len(places), *shape, sources, first, places, self.rows, self.values)
        return counts.sum(axis=0)

    def copy_sparse(self, first: int, matrix: Sparse, cursors: Any) -> Any:
        xp, counts = self.device.xp, sparse_counts(self.device, matrix)
        kept = xp.flatnonzero(abs(matrix.values) > 0)
        kept = kept[xp.argsort(matrix.columns[kept])]
        places = (cursors + counts - counts.cumsum())[matrix.columns[kept]] + xp.arange(len(kept))
        self.rows[places] = xp.searchsorted(matrix.indptr, kept, side="right") + (first - 1)
        self.values[places] = matrix.values[kept]
        return counts

    def sort(self) -> None:
        """A long column at a time, or several short ones."""
        groups, first, size = [], 0, SORTED_TOGETHER[self.device.name]
        while first < len(self.starts) - 1:
            last = max(int(np.searchsorted(self.starts, self.starts[first] + size, side="right")) - 1, first + 1)
            groups.append(self.starts[first : last + 1])
            first = last
        if self.device.name == "cpu":
            with ThreadPoolExecutor(self.device.threads) as threads:
                list(threads.map(self.sort_group, groups))
        else:
            list(map(self.sort_group, groups))

    def sort_group(self, starts: np.ndarray) -> None:
        xp, span = self.device.xp, slice(int(starts[0]), int(starts[-1]))
        if span.stop - span.start < 2:
            return
        order = xp.argsort(self.values[span])
        if len(starts) > 2:
            columns = xp.searchsorted(xp.asarray(starts - starts[0]), order, side="right")
            order = order[xp.sort((columns << 32) | xp.arange(len(order))) & 0xFFFFFFFF]
        self.rows[span], self.values[span] = self.rows[span][order], self.values[span][order]

    def edges(self, numeric: np.ndarray) -> Ragged:
        """Cuts at even steps. Zero, and a value that spans a step, get a bin to themselves, so other bins are short."""
        counts = np.diff(self.starts)
        cuts = Ragged.of_counts(None, np.minimum(counts // LEAST_TILE, MOST_CUTS))
        owners = np.repeat(np.arange(len(counts)), cuts.counts)
        steps = np.arange(len(owners)) - cuts.starts[owners] + 1
        places = self.starts[owners] + steps * counts[owners] // (cuts.counts[owners] + 1)
        values = to_host(self.values[self.device.xp.asarray(places)]).astype(np.float64)
        values, owners = np.append(values, np.zeros(2 * len(numeric))), np.append(owners, np.repeat(numeric, 2))
        repeats = np.flatnonzero((values[1:] == values[:-1]) & (owners[1:] == owners[:-1]))
        values[repeats] = np.nextafter(values[repeats], -np.inf)
        order = np.lexsort([values, owners])
        values, owners = values[order], owners[order]
        is_new = np.append(True, (values[1:] != values[:-1]) | (owners[1:] != owners[:-1]))[: len(values)]
        return Ragged.of_counts(values[is_new], np.bincount(owners[is_new], minlength=len(counts)))

    def digest(self) -> int:
        hashes, count = self.device.xp.zeros(self.device.threads, np.uint64), len(self.rows)
        self.device.for_each(sorting.digest_entries, len(hashes), len(hashes), count, self.rows, self.values, hashes)
        return int(hashes.sum())


class Tiles:
    """A tile is the entries of one bin. Only a mixed one, with several values, can hold a split.

    `spans` is [cells, 2]: where each histogram cell's tile begins and ends. `mixed` is [count, 2]: the cell and the
    feature of each mixed tile, by rising feature and value.
    """

    def __init__(self, columns: SortedColumns, layout: Layout) -> None:
        device, xp, edges, starts = columns.device, columns.device.xp, layout.edges, columns.starts
        self.rows, self.values = columns.rows, columns.values
        owners, places = np.repeat(np.arange(len(edges.counts)), edges.counts), xp.empty(len(edges.values), np.int64)
        tables = map(xp.asarray, (edges.values, owners, starts))
        device.for_each(sorting.find_edge, len(owners), *tables, self.values, places)
        numeric = np.flatnonzero(layout.features["kind"][: len(edges.counts)] == NUMBER)
        firsts, bins = layout.features["cell"][numeric], layout.features["bins"][numeric]
        cells, spans = Ragged(None, firsts).places(np.arange(len(bins)), bins), np.zeros((layout.cells, 2), np.int64)
        spans[cells, 0] = np.insert(to_host(places), edges.starts[numeric], starts[numeric])
        spans[cells, 1] = np.insert(to_host(places), edges.starts[numeric + 1], starts[numeric + 1])
        filled = np.flatnonzero(spans[cells, 0] < spans[cells, 1])
        lowest, highest = (self.values[xp.asarray(spans[cells[filled], end] - end)] for end in range(2))
        mixed = filled[to_host(lowest != highest)]
        self.count, self.longest = len(mixed), int(np.diff(spans[cells[mixed]]).max(initial=0))
        self.spans = xp.asarray(spans.ravel())
        self.mixed = xp.asarray(np.stack([cells, np.repeat(numeric, bins)], axis=1)[mixed].astype(np.int32).ravel())
        self.is_mixed = xp.asarray(np.bincount(cells[mixed], minlength=layout.cells) > 0)


def dense_counts(device: Device, matrix: Dense, numeric: np.ndarray) -> Any:
    """[blocks of rows, numeric columns]."""
    counts = device.xp.empty((-(-matrix.rows // ROW_BLOCK), len(numeric)), np.int64)
    sources = device.upload(matrix.sources[numeric])
    device.for_each(sorting.count_entries, counts.size, matrix.rows, len(numeric), sources, counts.ravel())
    return counts


def sparse_counts(device: Device, matrix: Sparse) -> Any:
    columns = matrix.columns[abs(matrix.values) > 0]
    return device.xp.bincount(columns, minlength=matrix.width) if len(columns) else device.xp.zeros(matrix.width, int)


def count_entries(device: Device, runs: Runs, width: int, numeric: np.ndarray) -> tuple[np.ndarray, np.dtype]:
    """How many entries each column has, and the narrowest type that holds them all."""
    counts, is_double = np.zeros(width, np.int64), False
    for _, matrix in runs:
        if isinstance(matrix, Dense):
            counts[numeric] += to_host(dense_counts(device, matrix, numeric).sum(axis=0))
            is_double |= bool((matrix.sources["storage"][numeric] == FLOAT64).any())
        else:
            counts += to_host(sparse_counts(device, matrix))
            is_double |= matrix.values.dtype == np.float64
    return counts, np.dtype(np.float64 if is_double else np.float32)
