"""One-hot encoding as a sparse Dask array, for use outside gpuboost. The learner itself needs none."""

import importlib
import uuid
from collections.abc import Hashable
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.task_spec import Alias, DataNode, Task, TaskRef

from gpuboost.data.tables import read_column
from gpuboost.device import array_module, device_of
from gpuboost.pipeline.roles import narrowed, require_columns

FAN_IN = 8


def one_hot(df: Any, columns: list[Hashable]) -> tuple[da.Array, list[str]]:
    require_columns(df, columns)
    with dask.config.set({"optimization.tune.active": False}):  # tuning would merge the narrowed partitions
        parts = narrowed(df, columns).to_delayed()
    surveys = [dask.delayed(_survey)(part, columns) for part in parts]
    while len(surveys) > 1:
        surveys = [dask.delayed(_merge)(surveys[i : i + FAN_IN]) for i in range(0, len(surveys), FAN_IN)]
    lengths, level_sets = surveys[0].compute()
    levels = {name: pd.Index(sorted(found), dtype=object) for name, found in zip(columns, level_sets, strict=True)}
    names = [f"{name}={level}" for name in columns for level in levels[name]]

    name = f"one-hot-{uuid.uuid4().hex}"
    # `from_delayed` leaves aliases under the wrong key, on which the optimiser of arrays loses tasks.
    graph = {key: Alias(key, t.target) if isinstance(t, Alias) else t for key, t in parts[0].dask.items()}
    shared = f"levels-of-{name}"
    graph[shared] = DataNode(shared, levels)
    for number, part in enumerate(parts):
        graph[name, number, 0] = Task((name, number, 0), _encode, TaskRef(part.key), TaskRef(shared))
    meta = _sparse(df._meta).csr_matrix((0, len(names)), dtype=np.float32)
    return da.Array(graph, name, chunks=(tuple(lengths), (len(names),)), meta=meta), names


def _survey(partition: Any, columns: list[Hashable]) -> tuple[list[int], list[set[str]]]:
    """The partition's length, and the levels that occur in each column."""
    found = []
    for name in columns:
        codes, levels = _categories(partition[name])
        found.append({levels[code] for code in array_module(codes).unique(codes).tolist() if code >= 0})
    return [len(partition)], found


def _merge(surveys: list[tuple[list[int], list[set[str]]]]) -> tuple[list[int], list[set[str]]]:
    lengths, level_sets = zip(*surveys, strict=True)
    return [n for some in lengths for n in some], [set().union(*sets) for sets in zip(*level_sets, strict=True)]


def _encode(partition: Any, levels: dict[Hashable, pd.Index]) -> Any:
    xp = array_module(partition)
    places, width = xp.empty((len(partition), len(levels)), np.int32), 0
    for i, (name, known) in enumerate(levels.items()):
        codes, local = _categories(partition[name])
        found = known.get_indexer(pd.Index(local, dtype=object))
        places[:, i] = xp.asarray(np.append(np.where(found < 0, -1, found + width), -1))[codes]  # null's code is -1
        width += len(known)
    stored = places >= 0
    indices = places[stored]
    starts = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(stored.sum(axis=1))])
    ones = xp.ones(len(indices), np.float32)
    return _sparse(partition).csr_matrix((ones, indices, starts), shape=(len(partition), width))


def _categories(series: Any) -> tuple[Any, list[str]]:
    column = read_column(series, str(series.name), as_category=True)
    return column.values, column.levels


def _sparse(table: Any) -> Any:
    return importlib.import_module("cupyx.scipy.sparse" if device_of(table) == "cuda" else "scipy.sparse")
