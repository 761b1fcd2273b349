"""Tells the kinds of input apart: tables of named columns, dense matrices and sparse ones."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpuboost.data.matrices import Sparse
from gpuboost.data.tables import as_array, floats
from gpuboost.device import device_of
from gpuboost.errors import DataError

T = TypeVar("T")
SPARSE_LISTS = ("indices", "values")
THREADED_FROM = 50_000  # rows


@dataclass
class Table:
    rows: int
    names: list[str]
    column: Callable[[int], Any]
    is_named: bool = True
    is_frame: bool = True  # its columns have labels, if only 0, 1, ...

    def read(self, reader: Callable[[int, Any], T], places: Sequence[int], n_jobs: int | None) -> list[T]:
        """reader(place, column) for each."""
        columns = [(place, self.column(place)) for place in places]
        devices = {device_of(column) for _, column in columns}
        return map_columns(lambda pair: reader(*pair), columns, self.rows, devices, n_jobs)


def map_columns(
    work: Callable[[Any], T], columns: list[Any], rows: int, devices: set[str], n_jobs: int | None
) -> list[T]:
    """Long columns on the host get threads, as Arrow and NumPy work without the GIL."""
    if rows < THREADED_FROM or n_jobs == 1 or "cuda" in devices:
        return list(map(work, columns))
    with ThreadPoolExecutor(n_jobs if n_jobs and n_jobs > 0 else os.cpu_count()) as threads:
        return list(threads.map(work, columns))


@dataclass
class SparseInput:
    matrix: Sparse
    has_width: bool  # rows read from libsvm only show the columns that they use
    beside: tuple[str, ...] = ()  # the other columns of a table that holds the sparse lists


def open_input(X: Any) -> Table | SparseInput | Any:
    """A Table, a SparseInput, or a float matrix."""
    library = type(X).__module__.partition(".")[0]
    if library == "dask" or library == "dask_cudf":
        raise DataError("this is a Dask collection; import gpuboost.pipeline and use df.gpuboost")
    if library == "polars" and hasattr(X, "collect"):
        raise DataError("this is a lazy Polars frame; call collect() first")
    if hasattr(X, "tocsr"):
        return SparseInput(from_scipy(X), has_width=True)
    if isinstance(X, Mapping):
        columns = list(X.values())
        if any(isinstance(column, str) or not hasattr(column, "__len__") for column in columns):
            raise DataError("each column of a dict must be a list or an array")
        if len(lengths := set(map(len, columns))) > 1:
            raise DataError(f"the columns differ in length: {sorted(lengths)}")
        return Table(lengths.pop() if lengths else 0, list(map(str, X)), columns.__getitem__)
    if library == "pyarrow" and hasattr(X, "column_names"):
        return Table(X.num_rows, X.column_names, X.column)
    if library in ("pandas", "cudf", "polars") and hasattr(X, "columns"):
        labels = list(X.columns)
        if set(SPARSE_LISTS) <= set(labels) and str(X["indices"].dtype).startswith(("list", "large_list")):
            return SparseInput(from_lists(X, library), False, tuple(str(x) for x in labels if x not in SPARSE_LISTS))
        is_named = labels != list(range(len(labels)))
        names = list(map(str, labels)) if is_named else default_names(len(labels))
        return Table(len(X), names, lambda index: X[labels[index]], is_named)
    try:
        matrix = as_array(X, object if holds_text(X) else None)
    except ValueError:
        raise DataError("the rows of X differ in length") from None
    if matrix.ndim == 0:
        raise DataError(f"X must be a table, an array or a sparse matrix, not a {type(X).__name__}")
    if matrix.ndim != 2:
        raise DataError(f"X must have two dimensions, not shape {matrix.shape}. Reshape your data to rows by columns")
    if matrix.dtype.kind not in "fiub":
        return Table(len(matrix), default_names(matrix.shape[1]), lambda index: matrix[:, index], False, False)
    return floats(matrix).values


def holds_text(X: Any) -> bool:
    """NumPy would turn the numbers in such lists into text too."""
    return isinstance(X, list) and any(isinstance(row, list | tuple) and str in map(type, row) for row in X)


def default_names(count: int) -> list[str]:
    return [f"f{index}" for index in range(count)]


def from_scipy(X: Any) -> Sparse:
    if X.ndim != 2:
        raise DataError(f"X must have two dimensions, not shape {X.shape}")
    csr = X.tocsr()
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    indptr, columns = csr.indptr.astype(np.int64, copy=False), csr.indices.astype(np.int32, copy=False)
    return Sparse(csr.shape[0], csr.shape[1], indptr, columns, floats(csr.data).values)


def from_lists(frame: Any, library: str) -> Sparse:
    """Rows given as the list columns `indices` and `values`."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import scipy.sparse

    lists = [frame[name].to_arrow() if library == "cudf" else pa.array(frame[name]) for name in SPARSE_LISTS]
    lengths = [pc.list_value_length(column).fill_null(0).to_numpy() for column in lists]
    columns, values = (pc.list_flatten(column).to_numpy(zero_copy_only=False) for column in lists)
    if not np.array_equal(*lengths) or (len(columns) and not 0 <= columns.min() <= columns.max() < 2**31):
        raise DataError("each row needs as many `values` as `indices`, and indices from 0 to 2^31")
    indptr = np.concatenate([[0], np.cumsum(lengths[0])])
    return from_scipy(scipy.sparse.csr_array((values, columns, indptr), (len(frame), int(columns.max(initial=0)) + 1)))
