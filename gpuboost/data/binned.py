"""Binned rows: a byte for each feature that fits one, and a short list of histogram cells for the others."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.data.edges import Ragged, strip_tasks
from gpuboost.data.encoding import Encoding
from gpuboost.data.matrices import Dense, Matrix, Sparse
from gpuboost.device import Device, address
from gpuboost.errors import DataError
from gpuboost.formulas import binning
from gpuboost.formulas.records import BINS, FEATURE, NUMBER, ONE_HOT, STRIP, SUBSET, one
from gpuboost.params import Params

NARROW_ROW = 64  # bytes. Up to here a second copy, by column, pays for itself in routing.


@dataclass
class Layout:
    features: np.ndarray  # FEATURE records: the columns, then a constant one if no column fits a byte
    edges: Ragged
    lanes: np.ndarray  # the feature in each byte of a row
    wide: np.ndarray  # the other features
    is_sparse: bool

    @cached_property
    def cells(self) -> int:
        return int(self.features["bins"].sum(dtype=np.int64)) + len(self.features)

    @cached_property
    def first_cell(self) -> int:
        """Byte features' cells come first."""
        return int(self.features["bins"][self.lanes].sum()) + len(self.lanes)

    @cached_property
    def stride(self) -> int:
        """Whole strips, or for long rows whole 32-byte sectors. At a multiple of 256, rows would share cache sets."""
        unit = STRIP if len(self.lanes) <= NARROW_ROW else 32
        stride = -(-len(self.lanes) // unit) * unit
        return stride + 32 * (stride % 256 == 0)

    @property
    def has_lane_copy(self) -> bool:
        """Routing sparse rows is mostly a search of their entries, which the copy would not spare."""
        return self.stride <= NARROW_ROW and not self.is_sparse


def lay_out(encoding: Encoding, edges: Ragged, params: Params, is_common: np.ndarray | None) -> Layout:
    """`is_common` marks the sparse columns that are filled enough for a byte a row; it is None for dense input."""
    width = len(encoding.columns)
    features = np.zeros(width + 1, FEATURE)
    features["bins"], features["edge"] = np.append(edges.counts + 1, 1), edges.starts
    features["kind"] = NUMBER
    for index in encoding.special:
        if encoding.columns[index].kind == "category":
            levels = features["bins"][index] = len(encoding.columns[index].levels)
            is_subset = params.categorical_split == "subset" and levels > params.max_cat_to_onehot
            features["kind"][index] = SUBSET if is_subset else ONE_HOT
    features["implicit"] = features["bins"]
    fits = features["bins"] <= 255
    if is_common is not None:
        fits[:width] &= is_common
        if encoding.missing != 0:
            negative = np.concatenate([[0], np.cumsum(edges.values < 0)])
            features["implicit"][:width] = np.diff(negative[edges.starts])
    if fits[:width].any():  # a node's totals are read off a byte feature, so there must be one
        features, fits = features[:width], fits[:width]
    lanes, wide = np.flatnonzero(fits), np.flatnonzero(~fits)
    features["lane"], features["entry"] = -1, -1
    features["lane"][lanes], features["entry"][wide] = np.arange(len(lanes)), np.arange(len(wide))
    order = np.concatenate([lanes, wide])
    sizes = features["bins"][order].astype(np.int64) + 1
    if sizes.sum() >= 1 << 30:
        raise DataError(f"the features have {sizes.sum():,} bins in all, and the limit is 2^30; lower max_bin")
    features["cell"][order] = np.cumsum(sizes) - sizes
    return Layout(features, edges, lanes, wide, is_common is not None)


class Binned:
    """One worker's rows. Past `resident` rows, the bytes are in host memory and stream to the device."""

    def __init__(
        self, device: Device, layout: Layout, rows: int, stored: int, resident: int | None = None, page_rows: int = 0
    ) -> None:
        """`stored` counts the values of sparse input."""
        xp = device.xp
        self.page_rows = page_rows
        self.device, self.layout, self.rows, self.stride = device, layout, rows, layout.stride
        self.resident = rows if resident is None else min(resident, rows)
        self.by_row = xp.empty(self.resident * self.stride, np.uint8)
        self.step = -(-rows // STRIP) * STRIP
        self.spilled = self.by_lane = None
        if self.resident < rows:
            self.spilled = device.host_array((rows - self.resident) * self.stride)
            self.by_lane = device.host_array(len(layout.lanes) * self.step)
        elif layout.has_lane_copy:
            self.by_lane = xp.empty(len(layout.lanes) * self.step, np.uint8)
        self.width = -1 if layout.is_sparse else len(layout.wide)
        self.entries = xp.empty(rows * max(self.width, 0), np.int32)
        self.starts = xp.zeros(rows + 1 if layout.is_sparse else 0, np.int64)
        self.stored, self.seen, self.used = stored, 0, len(self.entries)
        self.features, self.edges = device.upload(layout.features), xp.asarray(layout.edges.values)

    def fill(self, first: int, matrix: Matrix, hashes: Any) -> None:
        """Bin the matrix into the rows from `first` on, and fold each row into its hash if there are any."""
        device, stride, last = self.device, self.stride, first + matrix.rows
        is_resident = last <= self.resident
        out = (
            self.by_row[first * stride : last * stride]
            if is_resident
            else device.xp.empty(matrix.rows * stride, np.uint8)
        )
        if isinstance(matrix, Dense):
            starts, entries = self.starts, self.fill_dense(first, matrix, out)
        else:
            starts, entries = self.fill_sparse(first, matrix, out)
        if self.by_lane is not None:
            lanes = len(self.layout.lanes)
            arguments = matrix.rows, lanes, stride, out, self.step, self.by_lane[first:]
            device.for_each(binning.transpose, strip_tasks(matrix.rows, stride), *arguments)
        if not is_resident and self.spilled is not None:
            split = max(self.resident - first, 0) * stride
            self.by_row[first * stride : first * stride + split] = out[:split]
            self.spilled[max(first - self.resident, 0) * stride : (last - self.resident) * stride] = out[split:]
        if hashes is not None:
            arguments = stride // 8, out.view(np.int64), self.width, starts, entries, hashes[first:last]
            device.for_each(binning.digest_bins, matrix.rows, *arguments)

    def fill_dense(self, first: int, matrix: Dense, out: Any) -> Any:
        device, layout = self.device, self.layout

        def tables(features: np.ndarray) -> tuple[Any, ...]:
            return device.upload(matrix.sources[features]), device.upload(layout.features[features]), self.edges

        lanes = layout.lanes[layout.lanes < matrix.width]
        device.bin_bytes(matrix.rows, len(lanes), *tables(lanes), self.stride, out)
        entries = self.entries[first * self.width : (first + matrix.rows) * self.width]
        if self.width:
            device.for_each(
                binning.bin_entries, matrix.rows, self.width, *tables(layout.wide), layout.first_cell, entries
            )
        return entries

    def fill_sparse(self, first: int, matrix: Sparse, out: Any) -> tuple[Any, Any]:
        device, layout, xp = self.device, self.layout, self.device.xp
        blank = np.zeros(self.stride, np.uint8)
        blank[: len(layout.lanes)] = layout.features["implicit"][layout.lanes]
        out.reshape(-1, self.stride)[:] = xp.asarray(blank)
        starts = xp.zeros(matrix.rows + 1, np.int64)
        device.for_each(binning.count_sparse, matrix.rows, matrix.indptr, matrix.columns, self.features, starts[1:])
        starts = xp.cumsum(starts)
        self.starts[first : first + matrix.rows + 1] = starts + self.used
        entries = self.next_entries(int(starts[-1]), len(matrix.values))
        csr = matrix.indptr, matrix.columns, matrix.values
        arguments = *csr, self.features, self.edges, layout.first_cell, self.stride, out, starts, entries
        device.for_each(binning.bin_sparse, matrix.rows, *arguments)
        return starts, entries

    def next_entries(self, count: int, values: int) -> Any:
        """Room for the entries among the next values. Their share so far foretells the rest, so few copies are made."""
        first, self.used, self.seen = self.used, self.used + count, self.seen + values
        if self.used > len(self.entries):
            later = min(1.0, 1.05 * self.used / self.seen) * max(self.stored - self.seen, 0)
            earlier, self.entries = self.entries, self.device.xp.empty(self.used + int(later), np.int32)
            self.entries[:first] = earlier[:first]
        return self.entries[first : self.used]

    def close(self) -> None:
        self.entries = self.entries[: self.used]

    @cached_property
    def record(self) -> np.void:
        """For routing."""
        by_row = self.by_lane is None
        return one(
            BINS,
            bytes=address(self.by_row if by_row else self.by_lane),
            row_step=self.stride if by_row else 1,
            lane_step=1 if by_row else self.step,
            entries=address(self.entries),
            starts=address(self.starts) if self.layout.is_sparse else 0,
            width=max(self.width, 0),
            first_cell=self.layout.first_cell,
        )
