"""One worker's batches of raw rows, which are visited a few times and one at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gpuboost.collective import Collective
from gpuboost.data.columns import Column
from gpuboost.data.encoding import Encoding
from gpuboost.data.inputs import SparseInput, Table, map_columns, open_input
from gpuboost.data.matrices import SLICE_BYTES, Matrix, Sparse, is_on, size_of, slices
from gpuboost.data.rows import Rows
from gpuboost.data.tables import RawColumn
from gpuboost.device import Device, device_of, to_host
from gpuboost.errors import GPUBoostError
from gpuboost.learning.labels import read_labels, read_weights, role_name
from gpuboost.learning.queries import read_groups

T = TypeVar("T")
Loaders = Mapping[int, Callable[[], Rows]]


def together(collective: Collective, work: Callable[[], T]) -> list[T]:
    """Every worker's result. If any worker finds bad data, all raise its error, so none waits for another."""
    outcome: Any
    try:
        outcome = work()
    except GPUBoostError as error:
        outcome = error
    outcomes = collective.allgather(outcome)
    for outcome in outcomes:
        if isinstance(outcome, GPUBoostError):
            raise outcome
    return outcomes


@dataclass
class Batch:
    """All but X is small, and is kept."""

    load: Callable[[], Rows]
    rows: int
    stored: int  # values, if X is sparse
    labels: RawColumn
    weights: Any
    groups: np.ndarray | None
    base_margin: Any
    numbers: np.ndarray | None
    roles: dict[str, str]
    first: int = 0  # its first row's number
    known: dict[str, RawColumn] = field(default_factory=dict)
    kept: Matrix | None = None

    @classmethod
    def of(cls, load: Callable[[], Rows], given: Rows) -> "Batch":
        data = open_input(given.X)
        rows = (
            data.matrix.rows if isinstance(data, SparseInput) else data.rows if isinstance(data, Table) else len(data)
        )
        stored = len(data.matrix.values) if isinstance(data, SparseInput) else 0
        groups = None if given.group is None else read_groups(given.group, rows)
        numbers = (
            None if given.numbers is None else to_host(getattr(given.numbers, "values", given.numbers)).astype(np.int64)
        )
        names = {role: role_name(getattr(given, role), "") for role in ("y", "weight", "group", "base_margin")}
        roles = {role: name for role, name in names.items() if name}
        labels, weights = read_labels(given.y, rows), read_weights(given, rows)
        if isinstance(labels.values, np.ndarray):  # as views, they would keep the whole raw frame in memory
            labels.values, weights = labels.values.copy(), None if weights is None else weights.copy()
        return cls(load, rows, stored, labels, weights, groups, given.base_margin, numbers, roles)

    def row_numbers(self) -> np.ndarray:
        return np.arange(self.first, self.first + self.rows) if self.numbers is None else self.numbers

    def recode(self, encoding: Encoding, n_jobs: int | None) -> None:
        """Give the known categories the encoding's codes, in place, so that codes are held once."""
        special = (encoding.columns[index] for index in encoding.special)
        columns = [c for c in special if c.name in self.known and c.kind == self.known[c.name].kind == "category"]

        def recode(column: Column) -> None:
            raw = self.known[column.name]
            raw.values, raw.levels = column.conform(raw), column.levels

        map_columns(recode, columns, self.rows, {device_of(raw.values) for raw in self.known.values()}, n_jobs)

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """Where this batch has the rows with these numbers, which are sorted."""
        if self.numbers is not None:
            return np.flatnonzero(np.isin(self.numbers, numbers))
        return (
            numbers[np.searchsorted(numbers, self.first) : np.searchsorted(numbers, self.first + self.rows)]
            - self.first
        )


class Batches:
    def __init__(
        self, device: Device, batches: dict[int, Batch], sizes: dict[int, int], room: int, n_jobs: int | None
    ) -> None:
        """`sizes` has all workers' batches. `room` is the device memory that encoded rows may keep between visits."""
        self.device, self.room, self.total = device, room, sum(sizes.values())
        self.slice_bytes = min(SLICE_BYTES, max(room // 4, 1 << 16))
        self.count, self.n_jobs = len(sizes), n_jobs
        first = 0
        for index in sorted(sizes):
            if index in batches:
                batches[index].first = first
            first += sizes[index]
        self.batches = [batches[index] for index in sorted(batches) if sizes[index]]
        self.rows = sum(batch.rows for batch in self.batches)
        self.stored = sum(batch.stored for batch in self.batches)

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """Where this worker has the rows with these numbers."""
        firsts = np.cumsum([0] + [batch.rows for batch in self.batches])
        found = [first + batch.places(numbers) for first, batch in zip(firsts, self.batches, strict=False)]
        return np.concatenate([np.empty(0, np.int64), *found])

    def matrices(self, encoding: Encoding) -> Iterator[tuple[int, Matrix]]:
        """Runs of encoded rows on the device, each with its first row's place on this worker."""
        first = 0
        for batch in self.batches:
            limit = self.slice_bytes // (2 if batch.stored else 1)  # sparse values need as much again in scratch
            for matrix in slices(self.encoded(batch, encoding), self.device.name, limit):
                yield first, matrix
                first += matrix.rows
                is_ragged = isinstance(matrix, Sparse)
                del matrix  # before the next one is made
                if is_ragged:  # whose arrays have other sizes, and would not reuse this memory
                    self.device.trim()

    def samples(self, encoding: Encoding, numbers: np.ndarray) -> Iterator[tuple[Matrix, np.ndarray]]:
        """Matrices on the device, and where each has the rows with these numbers. No other rows are sent there."""
        for batch in self.batches:
            matrix, rows = self.encoded(batch, encoding), batch.places(numbers)
            if is_on(matrix, self.device.name):
                yield matrix, rows
            else:
                for run in slices(matrix.take(rows), self.device.name, self.slice_bytes):
                    yield run, np.arange(run.rows)

    def encoded(self, batch: Batch, encoding: Encoding) -> Matrix:
        if batch.kept is not None:
            return batch.kept
        batch.recode(encoding, self.n_jobs)
        matrix = encoding.encode(batch.load().X, batch.known, self.n_jobs)
        is_here, size = is_on(matrix, self.device.name), size_of(matrix)
        if (is_here and self.count == 1) or (
            self.device.name == "cuda" and size <= (self.room if is_here else self.slice_bytes // self.count)
        ):
            self.room -= size
            batch.kept, batch.known = matrix if is_here else matrix.on(self.device.name), {}
        return batch.kept or matrix

    def release(self) -> None:
        for batch in self.batches:
            batch.kept, batch.known = None, {}
