"""Bin edges that depend on the rows alone, not on where they are held.

A column whose distinct values fit `max_bin` gets a bin for each. Others get quantiles of a sample of rows, chosen by
row number. A value at or below an edge belongs to the bin on its left.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.data.matrices import Dense, Matrix, Sparse
from gpuboost.device import Device, to_host
from gpuboost.formulas import binning
from gpuboost.formulas.hashing import mix
from gpuboost.formulas.records import FLOAT32, STRIP

SORTED_AT_ONCE = 1 << 24  # values
OFF_GRID = 0.4999123  # a sample's neighbours may have a value exactly midway, which a last-bit error would tip over
FEW_SINGLES = 16


@dataclass
class Ragged:
    """Column j is values[starts[j]:starts[j + 1]]."""

    values: Any
    starts: np.ndarray

    @classmethod
    def of_counts(cls, values: Any, counts: np.ndarray) -> "Ragged":
        return cls(values, np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]))

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    def places(self, columns: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
        """Where the chosen columns' values are, or their first `counts`."""
        counts = self.counts[columns] if counts is None else counts
        return np.repeat(self.starts[columns] - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())

    def take(self, columns: np.ndarray) -> "Ragged":
        return Ragged.of_counts(self.values[self.places(columns)], self.counts[columns])

    def __getitem__(self, column: int) -> Any:
        return self.values[self.starts[column] : self.starts[column + 1]]


def joined(parts: list[Ragged]) -> Ragged:
    return Ragged.of_counts(np.concatenate([p.values for p in parts]), np.concatenate([p.counts for p in parts]))


def spaced_rows(total: int, count: int) -> np.ndarray:
    """One hashed row from each of `count` equal runs of rows, so no period in the data can bias the sample."""
    if total <= count:
        return np.arange(total)
    bounds = np.arange(count + 1) * total // count
    return bounds[:-1] + (mix(np.arange(count, dtype=np.uint64)) >> np.uint64(1)).astype(np.int64) % np.diff(bounds)


def sample_size(max_bin: int) -> int:
    return min(256 * max(max_bin + 1, 256), 1 << 21)


def strip_tasks(rows: int, columns: int) -> int:
    return -(-rows // binning.ROW_BLOCK) * binning.ROW_BLOCK * -(-columns // STRIP)


def take_sample(device: Device, matrix: Matrix, columns: np.ndarray, rows: np.ndarray) -> Any:
    """A [columns, rows] array of a dense matrix; the (column, value) pairs of a sparse one."""
    xp = device.xp
    if isinstance(matrix, Sparse):
        sample = matrix if len(rows) == matrix.rows else matrix.take(rows)
        return sample.columns, sample.values
    sources = matrix.sources[columns]
    out = xp.empty((len(columns), len(rows)), np.float32 if (sources["storage"] == FLOAT32).all() else np.float64)
    arguments = len(rows), xp.asarray(rows), len(columns), device.upload(sources), out.ravel()
    device.for_each(binning.gather, strip_tasks(len(rows), len(columns)), *arguments)
    return out


def sort_pairs(device: Device, columns: Any, values: Any, width: int) -> Ragged:
    xp = device.xp
    order = xp.argsort(values)
    ranked = xp.sort((columns[order].astype(np.int64) << 32) | xp.arange(len(order)))
    starts = to_host(xp.searchsorted(ranked, xp.asarray(np.arange(width + 1) << 32)))
    return Ragged(values[order[ranked & 0xFFFFFFFF]], starts)


def sorted_sample(device: Device, pieces: list[Any], width: int, rows: int, absent: float | None) -> Iterator[Ragged]:
    """The sample's columns in order, some at a time, each sorted with NaN last. `absent` is None if dense."""
    xp = device.xp
    if absent is None:
        step = max(1, SORTED_AT_ONCE // rows)
        for first in range(0, width, step):
            block = xp.concatenate([xp.asarray(piece[first : first + step]) for piece in pieces], axis=1)
            device.sort_rows(block)
            yield Ragged(block.ravel(), np.arange(len(block) + 1) * rows)
        return
    columns, values = (xp.concatenate([xp.asarray(piece[part]) for piece in pieces]) for part in range(2))
    gaps = np.flatnonzero(np.bincount(to_host(columns), minlength=width) < rows).astype(np.int32)
    fill = xp.full(len(gaps), absent, values.dtype)  # one zero stands for them all
    yield sort_pairs(device, xp.concatenate([columns, xp.asarray(gaps)]), xp.concatenate([values, fill]), width)


@dataclass
class Ranges:
    """Each bin's least and greatest value, by column."""

    lows: Ragged
    highs: Ragged
    is_whole: np.ndarray  # every distinct value has its own bin
    singles: np.ndarray  # values seen once, which tell how many more the sample missed

    def gaps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How many edges each column has, and the values just below and just above each."""
        counts = np.maximum(self.lows.counts - 1, 0)
        before = self.highs.places(np.arange(len(counts)), counts)
        return counts, self.highs.values[before], self.lows.values[before + 1]

    def too_fine(self, columns: np.ndarray) -> list[list[float]]:
        """[column, edge] for the edges between two whole bins that are one value in float32."""
        counts, low, high = self.gaps()
        with np.errstate(over="ignore"):
            merged = np.repeat(self.is_whole, counts) & (low.astype(np.float32) == high.astype(np.float32))
        return np.c_[np.repeat(columns, counts)[merged], between(low[merged], high[merged], 0.5)].tolist()

    def edges(self) -> Ragged:
        counts, low, high = self.gaps()
        return Ragged.of_counts(between(low, high, np.repeat(np.where(self.is_whole, 0.5, OFF_GRID), counts)), counts)

    def worth_checking(self, max_bin: int, rows_a_sample: float) -> np.ndarray:
        """The columns whose distinct values may all fit, with those outside the sample."""
        expected = self.lows.counts + self.singles * (rows_a_sample - 1)
        return np.flatnonzero(self.is_whole & ((self.singles <= FEW_SINGLES) | (expected <= max_bin)))

    def replaced(self, columns: np.ndarray, other: "Ranges") -> "Ranges":
        order = np.arange(len(self.is_whole))
        order[columns] = len(order) + np.arange(len(columns))
        both = join_ranges([self, other])
        return Ranges(both.lows.take(order), both.highs.take(order), both.is_whole[order], both.singles[order])


def between(low: np.ndarray, high: np.ndarray, fraction: Any) -> np.ndarray:
    """A finite t with low <= t < high."""
    largest = np.finfo(np.float64).max
    low, high = np.maximum(low, -largest), high
    point = low * (1 - fraction) + np.minimum(high, largest) * fraction
    return np.where((low <= point) & (point < high), point, low)


def join_ranges(parts: list[Ranges]) -> Ranges:
    flags = (np.concatenate([getattr(part, name) for part in parts]) for name in ("is_whole", "singles"))
    return Ranges(joined([part.lows for part in parts]), joined([part.highs for part in parts]), *flags)


def choose_ranges(device: Device, sample: Ragged, max_bin: int) -> Ranges:
    xp, width = device.xp, len(sample.counts)
    room = Ragged.of_counts(None, np.minimum(sample.counts, max_bin))
    lows, highs, facts = xp.empty(room.starts[-1]), xp.empty(room.starts[-1]), xp.empty(3 * width, np.int64)
    arguments = sample.values, xp.asarray(sample.starts), max_bin, xp.asarray(room.starts), lows, highs, facts
    device.for_each(binning.choose_bins, width, *arguments)
    bins, distinct, singles = to_host(facts).reshape(-1, 3).T
    used = room.places(np.arange(width), bins)
    ends = (Ragged.of_counts(to_host(values)[used] + 0.0, bins) for values in (lows, highs))
    return Ranges(next(ends), next(ends), distinct <= max_bin, singles)


def unseen_pairs(device: Device, matrix: Matrix, columns: np.ndarray, known: Ragged) -> list[tuple[np.ndarray, ...]]:
    """(place in `columns`, value) pairs, among them every value of these columns that `known` lacks."""
    xp = device.xp
    if isinstance(matrix, Dense):
        flags = xp.zeros(len(columns), np.uint8)
        arguments = device.upload(matrix.sources[columns]), xp.asarray(known.values), xp.asarray(known.starts), flags
        device.for_each(
            binning.flag_unseen, strip_tasks(matrix.rows, len(columns)), matrix.rows, len(columns), *arguments
        )
        found = {place: to_host(xp.unique(matrix.column(columns[place]))) for place in np.flatnonzero(to_host(flags))}
        return [(np.full(len(values), place), values) for place, values in found.items()]
    place, counts = np.full(matrix.width, -1), np.zeros(matrix.width, np.int64)
    place[columns], counts[columns] = np.arange(len(columns)), known.counts
    flags = xp.empty(len(matrix.values), np.bool_)
    tables = xp.asarray(place >= 0), xp.asarray(known.values), xp.asarray(Ragged.of_counts(None, counts).starts)
    device.for_each(binning.flag_unseen_entry, len(flags), matrix.columns, matrix.values, *tables, flags)
    owners = np.repeat(np.arange(len(columns)), known.counts)
    full = np.delete(np.arange(len(columns)), owners[known.values == 0])  # stored in every row of the sample
    full = full if matrix.absent == 0 else full[:0]
    has_gap = xp.zeros(len(full), np.uint8)
    wanted = len(full), xp.asarray(columns[full])
    device.for_each(binning.flag_gaps, matrix.rows, matrix.indptr, matrix.columns, *wanted, has_gap)
    gaps = full[to_host(has_gap) > 0]
    return [
        (place[to_host(matrix.columns[flags])], to_host(matrix.values[flags])),
        (gaps, np.zeros(len(gaps))),
    ]


def with_unseen(device: Device, known: Ragged, pairs: list[tuple[np.ndarray, ...]], max_bin: int) -> Ranges:
    width = len(known.counts)
    places = np.concatenate([np.repeat(np.arange(width), known.counts), *(pair[0] for pair in pairs)])
    values = np.concatenate([known.values, *(pair[1] for pair in pairs)]) + 0.0
    found = sort_pairs(device, device.xp.asarray(places), device.xp.asarray(values), width)
    values, places = to_host(found.values), np.repeat(np.arange(width), found.counts)
    is_new = np.concatenate([[True], (values[1:] != values[:-1]) | (places[1:] != places[:-1])])[: len(values)]
    distinct = Ragged.of_counts(device.xp.asarray(values[is_new]), np.bincount(places[is_new], minlength=width))
    return choose_ranges(device, distinct, max_bin)
