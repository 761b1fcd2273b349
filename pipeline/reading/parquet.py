"""Parquet files, and folders of them partitioned as `key=value`."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuboost.errors import DataError
from gpuboost.pipeline.reading import cells
from gpuboost.pipeline.reading.cells import ColumnType
from gpuboost.pipeline.reading.frames import Batch, Plan
from gpuboost.pipeline.reading.inference import Sample, column_types, kind_named
from gpuboost.pipeline.reading.options import Options, require, respelled
from gpuboost.pipeline.reading.sources import File


@dataclass(frozen=True)
class Piece:
    """Some row groups of one file."""

    file: File
    row_groups: list[int]
    stored: Mapping[str, str] = field(repr=False)  # a column's name in the file
    keys: Mapping[str, str | None] = field(repr=False)  # the columns that the file's folders give
    types: Mapping[str, pa.DataType] = field(repr=False)
    parsed: Mapping[str, ColumnType] = field(repr=False)  # the columns that are typed from their text
    na_values: tuple[str, ...] = field(repr=False)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        yield partial(self.read, columns)

    def read(self, columns: Sequence[str]) -> pa.Table:
        with self.file.open(seekable=True) as stream:
            stored = [self.stored[name] for name in columns if name in self.stored]
            table = pq.ParquetFile(stream).read_row_groups(self.row_groups, stored)
        return pa.table({name: self._column(table, name) for name in columns})

    def _column(self, table: pa.Table, name: str) -> Any:
        if name in self.stored:
            values = table[self.stored[name]]
        else:
            values = pa.repeat(pa.scalar(self.keys[name], pa.string()), len(table))
        try:
            if name in self.parsed:
                text = cells.trimmed(values.cast(pa.string()), self.na_values)
                return cells.convert(text, self.parsed[name], self.file.name, name)
            if pa.types.is_decimal(values.type):  # Arrow's direct cast does not round as its parser does
                values = values.cast(pa.string())
            if pa.types.is_duration(values.type):
                values = pc.divide(values.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
            return values.cast(self.types[name], safe=not pa.types.is_temporal(values.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"{self.file.name}: cannot read column {name!r} as {self.types[name]} ({error})") from None


def plan(files: list[File], options: Options) -> Plan:
    with ThreadPoolExecutor(8) as pool:
        footers = list(pool.map(_footer, files))
    root = posixpath.commonpath(["/" + file.root.lstrip("/") for file in files])
    wholes: list[Piece] = []
    for file, (schema, sizes) in zip(files, footers, strict=True):
        wanted = [*options.spellings, *([*wholes[0].stored, *wholes[0].keys] if wholes else [])]
        inside = [name for name in schema.names if not name.startswith("__index_level_")]
        require(inside, inside, file.name)
        stored = dict(zip(respelled(inside, wanted), inside, strict=True))
        keys = {name: value for name, value in _keys(file, root, wanted).items() if name not in stored}
        types = {name: _plain(schema.field(stored[name]).type) for name in stored}
        wholes.append(Piece(file, list(range(len(sizes))), stored, keys, types, {}, tuple(options.na_values)))

    first = [*wholes[0].stored, *wholes[0].keys]
    names = options.select(first, files[0].name)
    for whole in wholes:
        require(names, [*whole.stored, *whole.keys], whole.file.name)
        if not options.columns and options.model is None:
            require([name for name in [*whole.stored, *whole.keys] if name not in options.drop], first, files[0].name)
    parsed = column_types([_sample(wholes, name) for name in names if _is_parsed(wholes, name, options)], options)
    types = {name: cells.ARROW_TYPES[parsed[name].kind] if name in parsed else _common(wholes, name) for name in names}
    pieces = [
        replace(whole, row_groups=row_groups, types=types, parsed=parsed)
        for whole, (_, sizes) in zip(wholes, footers, strict=True)
        for row_groups in _runs(sizes, options.blocksize if whole.file.seekable else None)
    ]
    return Plan(pieces, pa.schema(types))


def _footer(file: File) -> tuple[pa.Schema, list[int]]:
    """The schema, and about how many bytes each row group takes in memory."""
    with file.open(seekable=True) as stream:
        parquet = pq.ParquetFile(stream)
        groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
        return parquet.schema_arrow, [max(one.total_byte_size, 8 * one.num_rows * one.num_columns) for one in groups]


def _keys(file: File, root: str, wanted: Sequence[str]) -> dict[str, str | None]:
    """The `key=value` folders below `root`, and those above it that were asked for."""
    folders = posixpath.dirname("/" + file.path.lstrip("/")).split("/")
    keys = {}
    for depth, folder in enumerate(folders):
        key, is_key, value = folder.partition("=")
        [name] = respelled([unquote(key)], wanted) if is_key else [""]
        if is_key and (depth > root.rstrip("/").count("/") or name in wanted):
            keys[name] = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
    return keys


def _plain(stored: pa.DataType) -> pa.DataType:
    """The type that a column is handed over in: one that pandas and cuDF both have."""
    is_a = pa.types
    if is_a.is_dictionary(stored):
        return _plain(stored.value_type)
    if is_a.is_timestamp(stored) or is_a.is_date(stored):
        return cells.ARROW_TYPES["date"]
    if is_a.is_decimal(stored) or is_a.is_duration(stored) or is_a.is_float16(stored):
        return pa.float64()
    kept = (is_a.is_integer, is_a.is_floating, is_a.is_boolean, is_a.is_null, is_a.is_nested)
    return stored if any(test(stored) for test in kept) else pa.string()


def _is_parsed(wholes: list[Piece], name: str, options: Options) -> bool:
    if name in options.dtype:
        wanted = cells.ARROW_TYPES[kind_named(options.dtype[name], name)]
        return any(whole.types.get(name) != wanted for whole in wholes)
    is_dated = isinstance(options.date_format, Mapping) and name in options.date_format
    return is_dated or any(name in whole.keys for whole in wholes)


def _sample(wholes: list[Piece], name: str) -> Sample:
    parts = [
        (whole.file.name, pa.chunked_array([[whole.keys[name]]], pa.string())) for whole in wholes if name in whole.keys
    ]
    if not parts:
        first = replace(wholes[0], row_groups=wholes[0].row_groups[:1], parsed={name: ColumnType("category")})
        parts = [(first.file.name, first.read([name])[name])]
    return Sample(name, parts)


def _common(wholes: list[Piece], name: str) -> pa.DataType:
    """The type that holds the column's values in every file."""
    common, source = pa.null(), wholes[0]
    for whole in wholes:
        if (stored := whole.types[name]) == common:
            continue
        try:
            schemas = [pa.schema({name: common}), pa.schema({name: stored})]
            common, source = pa.unify_schemas(schemas, promote_options="permissive").field(0).type, whole
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            raise DataError(
                f"column {name!r} is {common} in {source.file.name} but {stored} in {whole.file.name}; "
                f'choose with dtype={{"{name}": "number"}} or "category"'
            ) from None
    return pa.float64() if pa.types.is_null(common) else common


def _runs(sizes: list[int], blocksize: int | None) -> list[list[int]]:
    """Row groups gathered into partitions."""
    runs: list[list[int]] = [[]]
    filled = 0
    for at, size in enumerate(sizes):
        if runs[-1] and blocksize is not None and filled + size > blocksize:
            runs.append([])
            filled = 0
        runs[-1].append(at)
        filled += size
    return runs
