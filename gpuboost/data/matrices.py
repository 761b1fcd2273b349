"""Encoded rows, in the two forms that kernels read."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.device import address, device_of, move, to_host
from gpuboost.formulas.records import CODES, FLOAT32, FLOAT64, SHORT_CODES, SOURCE

STORAGE = {np.dtype("f4"): FLOAT32, np.dtype("f8"): FLOAT64, np.dtype("i4"): CODES, np.dtype("i2"): SHORT_CODES}
SLICE_BYTES = 1 << 26  # of host data on the device at a time


@dataclass
class Dense:
    """A float matrix of any strides, or separate columns, or both, where the columns take precedence. Never a copy."""

    rows: int
    width: int
    matrix: Any = None
    columns: dict[int, Any] = field(default_factory=dict)

    @property
    def arrays(self) -> list[Any]:
        return [*self.columns.values(), *([] if self.matrix is None else [self.matrix])]

    @property
    def is_by_row(self) -> bool:
        return self.matrix is not None and abs(self.matrix.strides[0]) > abs(self.matrix.strides[1])

    @cached_property
    def sources(self) -> np.ndarray:
        sources = np.zeros(self.width, SOURCE)
        if self.matrix is not None:
            sources["address"] = address(self.matrix) + np.arange(self.width) * self.matrix.strides[1]
            sources["step"] = self.matrix.strides[0]
            sources["storage"] = STORAGE[self.matrix.dtype]
        for index, column in self.columns.items():
            sources[index] = address(column), column.strides[0], STORAGE[column.dtype]
        return sources

    def column(self, index: int) -> Any:
        return self.columns[index] if index in self.columns else self.matrix[:, index]

    def on(self, device: str, rows: slice = slice(None)) -> "Dense":
        matrix = None if self.matrix is None else move(self.matrix[rows], device)
        columns = {index: move(column[rows], device) for index, column in self.columns.items()}
        return Dense(len(range(self.rows)[rows]), self.width, matrix, columns)

    def take(self, rows: np.ndarray) -> "Dense":
        columns = {index: column[rows] for index, column in self.columns.items()}
        return Dense(len(rows), self.width, None if self.matrix is None else self.matrix[rows], columns)


@dataclass
class Sparse:
    """CSR with int64 offsets, and int32 columns that rise within a row."""

    rows: int
    width: int
    indptr: Any
    columns: Any
    values: Any
    absent: float = 0.0  # what an entry that is not stored stands for

    @property
    def arrays(self) -> list[Any]:
        return [self.indptr, self.columns, self.values]

    def on(self, device: str, rows: slice = slice(None)) -> "Sparse":
        start, stop, _ = rows.indices(self.rows)
        indptr = self.indptr[start : stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        columns, values = move(self.columns[entries], device), move(self.values[entries], device)
        return replace(
            self, rows=stop - start, indptr=move(indptr - entries.start, device), columns=columns, values=values
        )

    def take(self, rows: np.ndarray) -> "Sparse":
        starts, ends = to_host(self.indptr[rows]), to_host(self.indptr[rows + 1])
        indptr = np.append(0, np.cumsum(ends - starts))
        entries = np.repeat(starts - indptr[:-1], ends - starts) + np.arange(indptr[-1])
        indptr, entries = (move(array, device_of(self.indptr)) for array in (indptr, entries))
        return replace(self, rows=len(rows), indptr=indptr, columns=self.columns[entries], values=self.values[entries])


Matrix = Dense | Sparse


def size_of(matrix: Matrix) -> int:
    return sum(array.nbytes for array in matrix.arrays)


def is_on(matrix: Matrix, device: str) -> bool:
    return all(device_of(array) == device for array in matrix.arrays)


def slices(matrix: Matrix, device: str, limit: int = SLICE_BYTES) -> Iterator[Matrix]:
    """The matrix on the device: whole if it is there already, else in runs of rows of about `limit` bytes."""
    if is_on(matrix, device):
        yield matrix
        return
    step = max(1, matrix.rows * limit // max(size_of(matrix), 1))
    for start in range(0, max(matrix.rows, 1), step):
        yield matrix.on(device, slice(start, start + step))
