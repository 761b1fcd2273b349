"""The model's own encoding: from raw columns, by name, to a matrix."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.data.columns import Column
from gpuboost.data.inputs import SparseInput, Table, open_input
from gpuboost.data.matrices import Dense, Matrix, Sparse
from gpuboost.data.tables import RawColumn
from gpuboost.device import array_module
from gpuboost.errors import DataError
from gpuboost.params import nearest


@dataclass
class Encoding:
    columns: list[Column]
    is_named: bool  # whether training gave the names; a matrix's columns are f0, f1, ...
    missing: float = math.nan

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def special(self) -> list[int]:
        """The columns that are not plain numbers."""
        return [index for index, column in enumerate(self.columns) if column.kind != "number"]

    def encode(self, X: Any, known: Mapping[str, RawColumn] | None = None, n_jobs: int | None = None) -> Matrix:
        """`known` holds columns of X that were read before."""
        data, known, width = open_input(X), known or {}, len(self.columns)
        if isinstance(data, SparseInput):
            return self.encode_sparse(data)
        if isinstance(data, Table):
            at = dict(zip(self.places(data), self.columns, strict=True))

            def encode_column(place: int, values: Any) -> Any:
                return self.blank(at[place].encode(known.get(at[place].name, values)))

            return Dense(data.rows, width, None, dict(enumerate(data.read(encode_column, list(at), n_jobs))))
        self.check_width(data.shape[1])
        data = self.blank(data)
        columns = {j: self.columns[j].encode(known.get(self.names[j], data[:, j])) for j in self.special}
        return Dense(len(data), width, data, columns)

    def encode_sparse(self, data: SparseInput) -> Sparse:
        if self.special:
            column = self.columns[self.special[0]]
            raise DataError(f"a sparse matrix cannot hold the {column.kind} column {column.name!r}")
        matrix, width = data.matrix, len(self.columns)
        if data.has_width:
            self.check_width(matrix.width)
        elif matrix.width > width:  # columns that training never saw
            kept = matrix.columns < width
            indptr = np.concatenate([[0], np.cumsum(kept)])[matrix.indptr]
            matrix = replace(matrix, indptr=indptr, columns=matrix.columns[kept], values=matrix.values[kept])
        return replace(
            matrix, width=width, values=self.blank(matrix.values), absent=math.nan if self.missing == 0 else 0.0
        )

    def places(self, table: Table) -> list[int]:
        if table.names == self.names:
            return list(range(len(self.names)))
        where = {name: place for place, name in enumerate(table.names)}
        if table.is_frame and table.is_named != self.is_named:  # the column labelled 3 is f3 among unnamed ones
            labels = [name.removeprefix("f") if table.is_named else f"f{name}" for name in self.names]
            if where.keys() >= set(labels):
                check_unique(table.names, among=labels)
                return [where[label] for label in labels]
        if not table.is_named or not (self.is_named or where.keys() & self.names):
            self.check_width(len(table.names))
            return list(range(len(self.names)))
        check_unique(table.names, among=self.names)
        for name in self.names:
            if name not in where:
                hint = nearest(name, where.keys() - self.names).replace("did you mean", "is it misspelled as")
                raise DataError(f"column {name!r} is absent{hint}")
        return [where[name] for name in self.names]

    def check_width(self, width: int) -> None:
        if width != len(self.columns):
            raise DataError(f"X has {width} features, but the model is expecting {len(self.columns)} features as input")

    def blank(self, values: Any) -> Any:
        """With the `missing` value turned into NaN."""
        if math.isnan(self.missing) or values.dtype.kind != "f":
            return values
        number = values.dtype.type
        return array_module(values).where(values == number(self.missing), number(np.nan), values)


def check_unique(names: list[str], among: list[str]) -> None:
    if len(set(names)) < len(names):
        counts = Counter(names)
        for name in among:
            if counts[name] > 1:
                raise DataError(f"column {name!r} appears {counts[name]} times")
