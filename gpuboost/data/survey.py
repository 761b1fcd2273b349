"""The first look at each batch of rows, and the encoding that all batches then share."""

import math
import numbers
from dataclasses import dataclass, field, replace
from typing import Any

from gpuboost.data.columns import Column
from gpuboost.data.encoding import Encoding, check_unique
from gpuboost.data.inputs import SparseInput, Table, default_names, open_input
from gpuboost.data.tables import RawColumn, code_type, level_text, read_column
from gpuboost.errors import DataError
from gpuboost.params import Params, listed, nearest

MAX_COLUMNS = MAX_LEVELS = 1 << 24


@dataclass
class Survey:
    rows: int
    width: int
    names: list[str] | None = None  # None for a matrix
    special: dict[str, Column] = field(default_factory=dict)  # the columns that are not plain numbers
    entries: int | None = None  # of a sparse matrix
    has_width: bool = True


def survey(X: Any, params: Params, init: Encoding | None) -> tuple[Survey, dict[str, RawColumn]]:
    """Also returns the columns that were costly to read, which are compact by now."""
    data = open_input(X)
    wanted = listed(params.categorical) + (
        [init.names[j] for j in init.special if init.columns[j].kind == "category"] if init else []
    )
    if isinstance(data, SparseInput):
        if wanted:
            raise DataError("a sparse matrix cannot have categorical columns; pass a table")
        if data.beside:
            raise DataError(f"sparse rows cannot have other features beside them; leave out {data.beside[0]!r}")
        matrix = data.matrix
        return Survey(matrix.rows, matrix.width, entries=len(matrix.values), has_width=data.has_width), {}
    if isinstance(data, Table):
        table, is_matrix = data, False
        check_unique(table.names, among=table.names)
    else:
        table, is_matrix = Table(len(data), default_names(data.shape[1]), lambda j: data[:, j], is_named=False), True
    places = {name: place for place, name in enumerate(table.names)} if wanted else {}
    categories = {
        places[c] if isinstance(c, str) and c in places else column_index(table.names, c, "categorical") for c in wanted
    }

    def read_special(index: int, column: Any) -> RawColumn | None:
        raw = read_column(column, table.names[index], as_category=index in categories)
        if raw.kind == "category":
            raw.values = raw.values.astype(code_type(raw.levels), copy=False)
        return None if raw.kind == "number" else raw

    indices = sorted(categories) if is_matrix else range(len(table.names))
    found = table.read(read_special, indices, params.n_jobs)
    known = {table.names[index]: raw for index, raw in zip(indices, found, strict=True) if raw}
    special = {name: Column(name, raw.kind, raw.levels, raw.level_type) for name, raw in known.items()}
    return Survey(table.rows, len(table.names), table.names if table.is_named else None, special), known


def column_index(names: list[str], column: Any, parameter: str) -> int:
    """A parameter's way to point at a column: its name or its position."""
    if str(column) in names:
        return names.index(str(column))
    if isinstance(column, numbers.Integral) and 0 <= int(column) < len(names):
        return int(column)
    raise DataError(f"{parameter} names {column!r}, which is not a feature column{nearest(str(column), names)}")


def agree(surveys: list[Survey], params: Params, init: Encoding | None) -> Encoding:
    """The same for any way of cutting the same rows into batches."""
    surveys = [found for found in surveys if found.rows]
    if not surveys:
        raise DataError("there are no rows to train on (found 0 samples)")
    first = surveys[0]
    width = max(found.width for found in surveys)
    if not 0 < width <= MAX_COLUMNS:
        raise DataError(f"there are {width} feature columns; from 1 to {MAX_COLUMNS:,} are supported")
    if len({found.entries is None for found in surveys}) > 1:
        raise DataError("some batches of rows are sparse and some are not")
    if init is None:
        columns = [Column(name) for name in first.names or default_names(width)]
    elif extra := set(first.names or ()) - set(init.names) if init.is_named else set():
        raise DataError(f"column {min(extra)!r} is not one that init_model was trained on")
    else:
        columns = list(init.columns)
    for index, column in enumerate(columns) if any(found.special for found in surveys) else ():
        seen = [found.special[column.name] for found in surveys if column.name in found.special]
        if any(found.kind == "date" or found.levels for found in seen) or len(seen) == len(surveys):
            columns[index] = extend(column, seen, params.missing) if init else merge(column.name, seen, params.missing)
    if init is not None and not math.isnan(params.missing) and params.missing != init.missing:
        raise DataError(f"missing={params.missing}, but init_model was trained with missing={init.missing}")
    return replace(init, columns=columns) if init else Encoding(columns, first.names is not None, float(params.missing))


def merge(name: str, seen: list[Column], missing: float) -> Column:
    if any(column.kind == "date" for column in seen):
        return Column(name, "date")
    types = {column.level_type for column in seen if column.levels}
    level_type = types.pop() if len(types) == 1 else "text"
    levels = set().union(*(column.levels for column in seen))
    if level_type == "number" and not math.isnan(missing):
        levels.discard(level_text(missing))
    if len(levels) > MAX_LEVELS:
        raise DataError(f"column {name!r} has {len(levels):,} levels; at most {MAX_LEVELS:,} are supported")
    return Column(name, "category", sorted(levels), level_type)


def extend(old: Column, seen: list[Column], missing: float) -> Column:
    """New levels go last, so that the old trees' codes still hold."""
    if old.kind != "category":
        return old
    new = merge(old.name, seen, missing)
    return replace(old, levels=old.levels + [level for level in new.levels if old.code_of(level, new.level_type) < 0])
