"""From Arrow tables to a Dask frame. Every format is parsed by Arrow, so both devices get the same bits."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from gpuboost.pipeline.reading.sources import File

Batch = Callable[[], pa.Table]


class Piece(Protocol):
    """One partition's share of a file."""

    @property
    def file(self) -> File: ...

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Its rows in order, as jobs that may run side by side."""


@dataclass
class Plan:
    pieces: Sequence[Piece]
    schema: pa.Schema


def source_files(frame: dd.DataFrame) -> list[str]:
    """The files that `frame` is read from, through any splits and filters; none once it is persisted."""
    reads = [step for step in frame.expr.walk() if any(operand is _load for operand in step.operands)]
    return list(dict.fromkeys(piece.file.name for step in reads for piece in step.operand("iterables")[0]))


def to_dask(plan: Plan, device: str) -> dd.DataFrame:
    if device == "cuda":
        import dask_cudf  # noqa: F401  teaches Dask about cuDF partitions

    meta = _to_frame(plan.schema.empty_table(), device)
    with dask.config.set({"dataframe.convert-string": False}):  # the text is in Arrow's layout already
        return dd.from_map(_load, plan.pieces, args=[plan.schema, device], meta=meta, label="read")


def _load(piece: Piece, schema: pa.Schema, device: str, columns: Sequence[str] | None = None) -> Any:
    names = list(columns or schema.names)
    batches = piece.batches(names)
    # A CPU worker has a task a core. A GPU worker has one task, and the host's cores to parse with.
    threads = min(pa.cpu_count(), 16) if device == "cuda" else 1
    tables = [pa.schema([schema.field(name) for name in names]).empty_table()]
    with ThreadPoolExecutor(threads) as pool:
        while some := list(islice(batches, threads)):
            tables += pool.map(lambda batch: batch(), some) if threads > 1 else [some[0]()]
    return _to_frame(pa.concat_tables(tables[1:] or tables), device)


def _to_frame(table: pa.Table, device: str) -> Any:
    if device == "cuda":
        import cudf

        return cudf.DataFrame.from_arrow(table.combine_chunks())
    return table.to_pandas(types_mapper=_pandas_type, split_blocks=True, use_threads=False)


def _pandas_type(arrow_type: pa.DataType) -> Any:
    """A type that a partition keeps whether or not it has nulls."""
    if pa.types.is_boolean(arrow_type):
        return pd.BooleanDtype()
    if pa.types.is_integer(arrow_type):
        return pd.api.types.pandas_dtype(str(arrow_type).replace("uint", "UInt").replace("int", "Int"))
    return pd.ArrowDtype(arrow_type) if pa.types.is_nested(arrow_type) else None
