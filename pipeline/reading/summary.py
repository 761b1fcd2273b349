"""What was made of each column, and which columns should probably not be features."""

from dataclasses import dataclass
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.device import device_of
from gpuboost.pipeline.reading.cells import look_alikes
from gpuboost.pipeline.reading.options import require

_SAMPLE_CELLS = 1_000_000
_SAMPLE_ROWS = 20_000
_FEWEST_ROWS = 20  # with fewer, anything looks like an id
_SHOWN = 60


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    kind: str  # "number", "date", "category" or "sparse"
    missing: int
    levels: int | None


@dataclass(frozen=True)
class Description:
    """Print it for a table of the columns, followed by the notes."""

    rows: int
    columns: list[ColumnSummary]
    notes: list[str]

    def __str__(self) -> str:
        shown = self.columns[:_SHOWN]
        names = [column.name if column.name.isprintable() else repr(column.name) for column in shown]
        width = max(map(len, names), default=0)
        lines = [f"{self.rows:,} rows, {len(self.columns):,} columns"]
        for name, column in zip(names, shown, strict=True):
            levels = "" if column.levels is None else f", {column.levels:,} level{'s' * (column.levels != 1)}"
            missing = f", {column.missing:,} missing" if column.missing else ""
            lines.append(f"  {name:{width}}  {column.kind}{levels}{missing}")
        if rest := pd.Series([column.kind for column in self.columns[_SHOWN:]]).value_counts().to_dict():
            lines.append("  and " + ", ".join(f"{count:,} more of kind {kind}" for kind, count in rest.items()))
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


@dataclass
class _Part:
    """What one partition tells."""

    rows: int
    missing: dict[str, int]
    levels: dict[str, pa.Array]
    ranges: dict[str, tuple[float, float]]
    sample: pa.Table


def describe(frame: dd.DataFrame, target: str | None = None) -> Description:
    """Count rows, nulls and levels in one pass, and look at a sample for row ids and copies of `target`."""
    require([] if target is None else [target], list(map(str, frame.columns)), "the data")
    wanted = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // max(len(frame.columns), 1), 500)) // frame.npartitions + 1
    parts = dask.compute(*(dask.delayed(_survey)(partition, wanted) for partition in frame.to_delayed()))
    rows = sum(part.rows for part in parts)
    sample = pa.concat_tables([part.sample for part in parts], promote_options="permissive")
    labels = None if target is None or _kind(sample[target].type) == "sparse" else _ranks(sample[target])
    columns, notes = [], []
    for name in sample.column_names:
        kind = _kind(sample[name].type)
        found = [part.levels[name] for part in parts if len(part.levels.get(name, ()))]
        levels = pc.unique(pa.chunked_array(found)) if found else pa.nulls(0)
        missing = sum(part.missing[name] for part in parts)
        columns.append(column := ColumnSummary(name, kind, missing, len(levels) if kind == "category" else None))
        if twins := look_alikes(levels):
            notes.append(f"{name!r} has both {twins[0]!r} and {twins[1]!r}, which count as different levels.")
        if name == target or kind == "sparse" or len(sample) < _FEWEST_ROWS:
            continue
        if _is_row_id(column, rows, sample[name], [part.ranges[name] for part in parts if name in part.ranges]):
            notes.append(f"{name!r} looks like a row id. It cannot help on new rows; consider dropping it.")
        elif labels is not None and _is_copy(_ranks(sample[name]), labels, kind):
            notes.append(f"{name!r} looks like a copy of the target {target!r}. Drop it unless it is known beforehand.")
    return Description(rows, columns, notes)


def _survey(partition: Any, sample_rows: int) -> _Part:
    on_gpu = device_of(partition) == "cuda"
    table = (
        partition.to_arrow(preserve_index=False) if on_gpu else pa.Table.from_pandas(partition, preserve_index=False)
    )
    missing, levels, ranges, sample = {}, {}, {}, {}
    chosen = np.linspace(0, len(table), min(sample_rows, len(table)), endpoint=False, dtype=np.int64)
    for name, values in zip(table.column_names, table.columns, strict=True):
        kind = _kind(values.type)
        missing[name] = pc.sum(values.is_null(nan_is_null=True), min_count=0).as_py()
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type).cast(pa.string())
        if kind == "category":
            levels[name] = pc.unique(values).drop_null()
        elif kind == "number" and missing[name] < len(values):
            low, high = pc.min_max(values).values()
            ranges[name] = low.as_py(), high.as_py()
        sample[name] = values.take(chosen)
    return _Part(len(table), missing, levels, ranges, pa.table(sample))


def _kind(arrow_type: pa.DataType) -> str:
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type):
        return "number"
    return "date" if pa.types.is_temporal(arrow_type) else "sparse" if pa.types.is_nested(arrow_type) else "category"


def _is_row_id(column: ColumnSummary, rows: int, sample: Any, ranges: list[tuple[float, float]]) -> bool:
    """A level a row; or whole numbers that never repeat, and either only rise or leave few gaps."""
    if column.kind == "category":
        return (column.levels or 0) >= 0.95 * rows
    if column.kind != "number" or column.missing:
        return False
    values = sample.to_numpy().astype(float)
    if (values != np.floor(values)).any() or len(np.unique(values)) < len(values):
        return False
    span = max(high for _, high in ranges) - min(low for low, _ in ranges)
    return bool(span < 2 * rows or (np.diff(values) > 0).all())


def _ranks(values: Any) -> np.ndarray:
    """Each value's place among the distinct values; -1 for a null."""
    return pd.factorize(values.to_numpy(), sort=True)[0]


def _is_copy(x: np.ndarray, y: np.ndarray, kind: str) -> bool:
    """Whether the column of ranks `x` alone tells the target's, `y`: by its level, by its order, or by a threshold."""
    known = (x >= 0) & (y >= 0)
    if known.sum() < max(_FEWEST_ROWS, len(x) / 2):
        return False
    x, y = x[known], y[known]
    if x.min() == x.max() or y.min() == y.max():
        return False
    if x.max() < len(x) / 5:
        right = pd.DataFrame({"x": x, "y": y}).value_counts().groupby("x").max().sum()
        if len(x) - right <= 0.01 * (len(x) - np.bincount(y).max()):
            return True
    if kind == "category":
        return False
    if y.max() == 1 and np.bincount(y).min() >= 5:
        return bool(x[y == 0].max() < x[y == 1].min() or x[y == 1].max() < x[y == 0].min())
    return bool(abs(np.corrcoef(x, y)[0, 1]) > 0.999)
