"""libsvm files, read into list columns that hold only the entries written."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.errors import DataError
from gpuboost.pipeline.reading.frames import Batch, Plan
from gpuboost.pipeline.reading.options import Options, require
from gpuboost.pipeline.reading.records import Span, split
from gpuboost.pipeline.reading.sources import File

_CHUNK = 1 << 22
_ROW = re.compile(r"([-+]?[\d.]\S*\s+)?(qid:\d+\s+)?(\d+:[^\s:,;]+(\s+|$))+")
_SCHEMA = pa.schema(
    {"label": pa.float64(), "qid": pa.int64(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@dataclass(frozen=True)
class Piece:
    span: Span
    has_qid: bool
    # From a .query file: where each query ends, counted in rows from this piece's first, and the first one's id.
    query_ends: np.ndarray | None = field(default=None, repr=False)
    first_query: int = 0

    @property
    def file(self) -> File:
        return self.span.file

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        done = 0
        for text in self.span.chunks(_CHUNK):
            lines = _lines(text)
            yield partial(self._parse, lines, done, columns)
            done += len(lines)

    def count_rows(self) -> int:
        return sum(len(_lines(text)) for text in self.span.chunks(_CHUNK))

    def _parse(self, lines: pa.Array, first_row: int, columns: Sequence[str]) -> pa.Table:
        words = pc.ascii_split_whitespace(lines)
        tokens, starts = words.values, words.offsets.to_numpy()
        is_pair = pc.match_substring(tokens, ":").to_numpy(zero_copy_only=False)
        is_qid = pc.starts_with(tokens, "qid:").to_numpy(zero_copy_only=False)
        is_label = np.zeros(len(tokens), bool)
        is_label[starts[:-1]] = ~is_pair[starts[:-1]]
        labels = self._cast(tokens.take(pa.array(starts[:-1], mask=is_pair[starts[:-1]])), pa.float64(), "a label")

        if self.query_ends is not None:
            rows = np.arange(first_row, first_row + len(lines))
            qids = pa.array(self.first_query + np.searchsorted(self.query_ends, rows, side="right"))
        elif self.has_qid or is_qid.any():
            self._refuse(
                lines, np.add.reduceat(is_qid, starts[:-1], dtype=int) != self.has_qid, "all lines or none need one qid"
            )
            qids = self._cast(pc.utf8_slice_codeunits(tokens.filter(is_qid), 4), pa.int64(), "a qid")
        else:
            qids = pa.nulls(len(lines), pa.int64())

        is_entry = ~(is_label | is_qid)
        entries = tokens.filter(is_entry)
        self._refuse(entries, ~is_pair[is_entry], "expected index:value")
        halves = pc.split_pattern(entries, ":", max_splits=1)
        indices = self._cast(pc.list_element(halves, 0), pa.int32(), "an index").to_numpy()
        values = self._cast(pc.list_element(halves, 1), pa.float64(), "a number").to_numpy()
        self._refuse(entries, indices < 0, "an index cannot be negative")
        counts = np.add.reduceat(is_entry, starts[:-1], dtype=np.int32) if len(lines) else np.zeros(0, np.int32)
        place = np.repeat(np.arange(len(lines), dtype=np.int64) << 32, counts) | indices
        if (np.diff(place) <= 0).any():
            order = np.argsort(place)
            indices, values = indices[order], values[order]
            self._refuse(entries.take(order[1:]), np.diff(place[order]) == 0, "a line has this index twice")
        offsets = pa.array(np.concatenate([[0], np.cumsum(counts)]), pa.int32())
        lists = [pa.ListArray.from_arrays(offsets, flat) for flat in (indices, values)]
        return pa.table([labels, qids, *lists], _SCHEMA).select(columns)

    def _cast(self, text: Any, to: pa.DataType, what: str) -> Any:
        try:
            return text.cast(to)
        except pa.ArrowInvalid as error:
            value = re.search("'.*'", str(error), re.S)
            raise DataError(f"{self.file.name}: {value[0][:60] if value else error} is not {what}") from None

    def _refuse(self, text: pa.Array, faulty: np.ndarray, rule: str) -> None:
        if faulty.any():
            raise DataError(f"{self.file.name}: {rule}, at {text[int(faulty.argmax())].as_py()[:60]!r}")


def plan(files: list[File], options: Options) -> Plan:
    queries = {file.plain_name.removesuffix(".query"): file for file in files if file.suffix == ".query"}
    pieces: list[Piece] = []
    grouped, next_query = {}, 0
    for file in (file for file in files if file.suffix != ".query"):
        whole = Span(file, options.encoding)
        if not (head := _head(whole)):
            continue
        own = [Piece(span, "qid:" in head[0]) for span in split(whole, options.blocksize)]
        sizes = queries.get(file.plain_name)
        if sizes and not own[0].has_qid:
            own, next_query = _with_queries(own, sizes, next_query)
        grouped[bool(sizes) or own[0].has_qid] = file.name
        pieces += own
    if not pieces:
        raise DataError(f"{files[0].name} is empty")
    if len(grouped) == 2:
        raise DataError(f"{grouped[True]} has queries, but {grouped[False]} has neither qid: nor a .query file")
    names = [name for name in _SCHEMA.names if name != "qid" or True in grouped]
    require([options.target] if options.target else [], names, f"{files[0].name}, a libsvm file,")
    names = replace(options, model=None).select(names, files[0].name)
    return Plan(pieces, pa.schema([_SCHEMA.field(name) for name in names]))


def is_libsvm(file: File, encoding: str) -> bool:
    head = _head(Span(file, encoding))
    with_entries = [line for line in head if ":" in line]
    return 2 * len(with_entries) > len(head) and bool(_ROW.fullmatch(with_entries[0]))


def _head(whole: Span) -> list[str]:
    for text in whole.chunks(1 << 14):
        if lines := _lines(text).to_pylist():
            return lines
    return []


def _lines(text: str) -> pa.Array:
    lines = pc.split_pattern(pa.array([re.sub("#.*", "", text) if "#" in text else text]), "\n").values
    lines = pc.ascii_trim_whitespace(lines)
    return lines.filter(pc.not_equal(lines, ""))


def _with_queries(pieces: list[Piece], sizes: File, first_query: int) -> tuple[list[Piece], int]:
    """Number the queries of a file from its list of their sizes. Also returns the next free number."""
    with Span(sizes, "utf-8").text() as stream:
        words = stream.read().split()
    if bad := [word for word in words if not word.isdecimal()]:
        raise DataError(f"{sizes.name}: {bad[0][:60]!r} is not a number of rows")
    ends = np.cumsum([int(word) for word in words], dtype=np.int64)
    starts = np.cumsum([0, *dask.compute(*(dask.delayed(piece.count_rows)() for piece in pieces))])
    if starts[-1] != (total := ends[-1] if len(ends) else 0):
        raise DataError(f"{sizes.name} counts {total:,} rows, but {pieces[0].file.name} has {starts[-1]:,}")
    placed = [
        replace(piece, query_ends=ends - start, first_query=first_query)
        for piece, start in zip(pieces, starts, strict=False)
    ]
    return placed, first_query + len(ends)
