"""Which columns of a Dask frame are features, label, weight and query, and how a partition becomes `Rows`."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from gpuboost.data.rows import Rows
from gpuboost.device import array_module, device_of
from gpuboost.errors import DataError
from gpuboost.params import listed, nearest
from gpuboost.pipeline.hashing import hash_rows
from gpuboost.pipeline.persisted import held_partitions

NUMBER = "__gpuboost_row"
QUERY_HASH = "__gpuboost_query"
SAMPLED_PARTITIONS = 8


def require_columns(table: Any, names: Iterable[Hashable]) -> None:
    counts = Counter(table.columns)
    for name in names:
        if counts[name] > 1:
            raise DataError(f"column {name!r} appears {counts[name]} times")
        if not counts[name]:
            raise DataError(f"there is no column {name!r}{nearest(str(name), map(str, table.columns))}")


def narrowed(df: Any, columns: list[Hashable]) -> Any:
    """A frame with at least these columns. Dropping the others saves reading them, unless they are in memory."""
    if len(columns) == len(df.columns) or held_partitions(df) is not None:
        return df
    return df[columns]


@dataclass(frozen=True)
class Roles:
    features: list[Hashable]
    y: Hashable = None
    weight: Hashable = None
    group: Hashable = None
    base_margin: Any = None  # a column, or a list of one a class

    @classmethod
    def of(cls, df: Any, features: Any, y: Hashable, weight: Hashable, group: Hashable, base_margin: Any) -> "Roles":
        taken = cls([], y, weight, group, base_margin).columns()
        require_columns(df, [y, *taken])
        features = [name for name in df.columns if name not in taken] if features is None else listed(features)
        require_columns(df, features)
        if y in features:
            raise DataError(f"the target {y!r} is also among the features")
        if not features:
            raise DataError(f"there is no feature column beside {y!r}")
        if len(set(features)) < len(features):
            raise DataError(f"feature {Counter(features).most_common(1)[0][0]!r} is listed twice")
        return cls(features, y, weight, group, base_margin)

    def names(self) -> dict[str, Any]:
        """The columns that are not features, by role."""
        names = {"y": self.y, "weight": self.weight, "group": self.group, "base_margin": self.base_margin}
        return {role: name for role, name in names.items() if name is not None}

    def texts(self) -> dict[str, Any]:
        """`names`, as a model stores them."""
        return {role: list(map(str, n)) if isinstance(n, list) else str(n) for role, n in self.names().items()}

    def columns(self) -> list[Hashable]:
        return list(dict.fromkeys([*self.features, *(name for role in self.names().values() for name in listed(role))]))

    def prepare(self, df: Any) -> Any:
        """A lazy frame whose partitions `rows` can take."""
        require_columns(df, self.columns())
        if self.group is None or df.npartitions == 1:
            return narrowed(df, self.columns())
        return _queries_together(df[self.columns()], self.group)

    def rows(self, partition: Any) -> Rows:
        roles = {"y": None} | {role: partition[name] for role, name in self.names().items()}
        numbers = partition[NUMBER].values if NUMBER in partition.columns else None
        return Rows(partition[self.features], numbers=numbers, **roles)

    def sample(self, df: Any, count: int) -> Rows:
        """Up to `count` rows on the host, drawn evenly from all over the frame, as it may be sorted."""
        parts = narrowed(df, self.columns()).to_delayed()
        parts = [parts[i] for i in np.unique(np.linspace(0, len(parts) - 1, SAMPLED_PARTITIONS).round().astype(int))]
        samples = dask.compute(*(dask.delayed(_sample)(part, self.columns(), count) for part in parts))
        return self.rows(_sample(pd.concat(samples, ignore_index=True), self.columns(), count))


def _sample(partition: Any, columns: list[Hashable], count: int) -> pd.DataFrame:
    places = np.sort(np.random.default_rng(0).choice(len(partition), min(count, len(partition)), replace=False))
    sample = partition[columns].take(places)
    return sample.to_pandas() if device_of(sample) == "cuda" else sample


def _queries_together(df: Any, group: Hashable) -> Any:
    """Shuffle each query's rows into one partition. Rows carry their old places, on which the model depends."""
    parts = df.to_delayed()
    starts = dask.delayed(np.cumsum)([0, *(dask.delayed(len)(part) for part in parts)])
    numbered = dd.from_delayed(
        [dask.delayed(_numbered)(part, starts[i], group) for i, part in enumerate(parts)],
        meta=df._meta.assign(**dict.fromkeys((NUMBER, QUERY_HASH), array_module(df._meta).zeros(0, np.int64))),
        verify_meta=False,
    )
    # Task-based, as that shuffle also runs with no cluster, and Dask can recompute any one of its outputs.
    shuffled = numbered.shuffle(QUERY_HASH, ignore_index=True, shuffle_method="tasks")
    return shuffled.map_partitions(_in_old_order, meta=numbered._meta, enforce_metadata=False)


def _numbered(partition: Any, start: int, group: Hashable) -> Any:
    numbers = array_module(partition).arange(int(start), int(start) + len(partition), dtype=np.int64)
    return partition.assign(**{NUMBER: numbers, QUERY_HASH: hash_rows(partition, [group]).view(np.int64)})


def _in_old_order(partition: Any) -> Any:
    return partition.sort_values(NUMBER)
