"""Training and held-out rows, by a rule that can be stored and applied again to later data."""

import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np

from gpuboost.data.tables import read_column
from gpuboost.device import array_module, to_host
from gpuboost.errors import DataError, ParameterError
from gpuboost.params import listed
from gpuboost.pipeline.hashing import hash_rows
from gpuboost.pipeline.roles import require_columns

PROBES = 2048  # a pass of the search for the cutoff


@dataclass(frozen=True)
class Split:
    """Holds out the rows whose hash of `columns` is lowest, or, with a `cutoff`, whose one column is at least that."""

    fraction: float
    seed: int
    columns: Sequence[Hashable]
    cutoff: float | None = None  # seconds since 1970 for dates

    def __post_init__(self) -> None:
        if not (isinstance(self.fraction, float | np.floating) and 0 < self.fraction < 1):
            raise ParameterError(f"the fraction to hold out must lie between 0 and 1, not {self.fraction!r}")
        if not isinstance(self.seed, int | np.integer):
            raise ParameterError(f"seed must be an integer, not {self.seed!r}")
        if not len(self.columns):
            raise ParameterError("a split needs at least one column")
        object.__setattr__(self, "fraction", float(self.fraction))
        object.__setattr__(self, "seed", int(self.seed))
        object.__setattr__(self, "columns", tuple(self.columns))

    @classmethod
    def plan(
        cls, df: Any, fraction: float = 0.2, *, seed: int = 0, key: Any = None, group: Any = None, time: Any = None
    ) -> "Split":
        """The rule for a Dask frame. With `time`, this reads that column to find the cutoff."""
        given = {name: value for name, value in dict(key=key, group=group, time=time).items() if value is not None}
        if len(given) > 1:
            raise ParameterError(f"split by one of key, group and time, not by {' and '.join(given)}")
        split = cls(fraction, seed, listed(*given.values()) if given else list(df.columns))
        require_columns(df, split.columns)
        return split if time is None else dataclasses.replace(split, cutoff=_cutoff(df[time], fraction))

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"columns": list(self.columns)}

    def held_out(self, partition: Any) -> Any:
        """Whether each row of a pandas or cuDF table is held out, as a NumPy or CuPy array."""
        require_columns(partition, self.columns)
        if self.cutoff is not None:
            return _times(partition[self.columns[0]]) >= self.cutoff
        return hash_rows(partition, self.columns, self.seed) < np.uint64(int(self.fraction * 2**64))

    def apply(self, df: Any) -> tuple[Any, Any]:
        """The lazy training and held-out frames."""
        require_columns(df, self.columns)
        meta = df._meta
        marks = df.map_partitions(_mark, self.to_dict(), meta=meta, enforce_metadata=False)  # arrays, for `_side` alone
        train, valid = (df.map_partitions(_side, marks, held, meta=meta, enforce_metadata=False) for held in (0, 1))
        return train, valid


def _mark(partition: Any, split: dict[str, Any]) -> Any:
    return Split(**split).held_out(partition)


def _side(partition: Any, marks: Any, held: int) -> Any:
    return partition.take(array_module(marks).flatnonzero(marks == bool(held)))


def _times(series: Any) -> Any:
    column = read_column(series, str(series.name))
    if column.kind != "category":
        return column.values.astype(np.float64, copy=False)
    if len(column.levels):
        raise DataError(
            f"time column {series.name!r} holds text such as {column.levels[0]!r}; make it dates or numbers"
        )
    return array_module(column.values).full(len(series), np.nan)


def _cutoff(series: Any, fraction: float) -> float:
    """The time from which on nearest to `fraction` of the rows lie. Exact, and no row leaves its worker."""
    parts = dask.persist(*(dask.delayed(_sorted_keys)(part) for part in series.to_delayed()))

    def below(keys: list[int]) -> np.ndarray:
        probes = dask.delayed(np.array(keys, np.int64), traverse=False)
        return np.sum(dask.compute(*(dask.delayed(np.searchsorted)(part, probes) for part in parts)), axis=0)

    def key_at(place: int) -> tuple[int, int, int]:
        """The key at this place in sorted order, and the places where its ties begin and end."""
        low, high = -(2**63), 2**63 - 1
        while True:
            keys = sorted({low + (high - low) * step // PROBES for step in range(PROBES + 1)})
            counts = below(keys)
            index = int(np.searchsorted(counts, place, side="right"))
            low, high = keys[index - 1], keys[index]
            if high - low == 1:
                return low, int(counts[index - 1]), int(counts[index])

    total = int(below([2**63 - 1])[0])
    wanted = total * (1 - fraction)
    key, first, end = key_at(min(int(wanted), total - 1)) if total else (0, 0, 0)
    if first == 0 and end == total:
        raise DataError(f"time column {series.name!r} has fewer than two different values, so it cannot split the rows")
    if first == 0 or (end < total and end - wanted < wanted - first):
        key, _, _ = key_at(end)
    return float(_flip_negatives(np.array([key], np.int64)).view(np.float64)[0])


def _sorted_keys(series: Any) -> np.ndarray:
    """Integers that sort as the times do."""
    times = to_host(_times(series))
    return np.sort(_flip_negatives((times[~np.isnan(times)] + 0.0).view(np.int64)))


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    return bits ^ ((bits >> 63) & (2**63 - 1))
