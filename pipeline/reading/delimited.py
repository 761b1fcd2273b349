"""CSV and TSV: plans the partitions, and parses one with Arrow."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuboost.errors import DataError
from gpuboost.pipeline.reading import cells
from gpuboost.pipeline.reading.cells import ColumnType
from gpuboost.pipeline.reading.dialect import Dialect, sniff
from gpuboost.pipeline.reading.frames import Batch, Plan
from gpuboost.pipeline.reading.inference import Sample, column_types
from gpuboost.pipeline.reading.options import Options, require
from gpuboost.pipeline.reading.records import MAX_RECORD, Span, split, spread
from gpuboost.pipeline.reading.sources import File

SAMPLE_BYTES = 1 << 22
_STEP = 1 << 16  # characters tidied at a time. In a Dask worker, malloc maps fresh pages for every longer string.
_WINDOW = 1 << 17
_MOST_FILES_SAMPLED = 256
_TOTALS = re.compile(r"(grand |sub)?totals?:?|sum:?", re.I)


class Text(NamedTuple):
    """Whole rows as UTF-8, in Arrow's memory."""

    data: pa.Buffer
    has_quotes: bool


@dataclass(frozen=True)
class Piece:
    """A run of one file's rows."""

    span: Span
    dialect: Dialect = field(repr=False)
    na_values: tuple[str, ...]
    types: Mapping[str, ColumnType] = field(default_factory=dict, repr=False)

    @property
    def file(self) -> File:
        return self.span.file

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        size = min(max(len(self.dialect.names) << 16, 1 << 22), MAX_RECORD)  # enough rows to repay a column's calls
        chunks = self.chunks(_STEP)
        while (text := self._gathered(chunks, size)).data:
            yield partial(self._typed, text, columns)

    def chunks(self, size: int) -> Iterator[str]:
        return self.span.chunks(size, self.dialect.preamble)

    def as_text(self, text: str, columns: Sequence[str]) -> dict[str, Any]:
        table = self._parse(self._gathered(iter([text]), len(text)), dict.fromkeys(columns, pa.string()))
        return {name: cells.trimmed(table[name], self.na_values) for name in columns}

    def _gathered(self, chunks: Iterator[str], size: int) -> Text:
        """The next `size` bytes or so, tidied."""
        sink, quote, has_quotes = pa.BufferOutputStream(), self.dialect.quoting.quote, False
        while sink.tell() < size and (chunk := next(chunks, "")):
            chunk = self._tidied(chunk)
            sink.write(chunk.encode())
            has_quotes |= bool(quote) and quote in chunk
        return Text(sink.getvalue(), has_quotes)

    def _typed(self, text: Text, columns: Sequence[str]) -> pa.Table:
        types = {name: self.types[name] for name in columns}
        plain = [name for name, column in types.items() if column.kind == "number" and not column.may_be_codes]
        as_text = dict.fromkeys(columns, pa.string())
        try:
            table = self._parse(
                text, as_text | dict.fromkeys(plain, pa.float64()), types[plain[0]].decimal if plain else None
            )
        except DataError:  # numbers with thousands marks, or a fault that the text will show
            table, plain = self._parse(text, as_text), []
        values = {name: table[name] for name in columns}
        for name in types.keys() - plain:
            values[name] = cells.convert(cells.trimmed(table[name], self.na_values), types[name], self.file.name, name)
        return pa.table(values)

    def _tidied(self, text: str) -> str:
        """`text` without empty rows, comments and spaces before quotes, none of which Arrow knows."""
        quoting, comment = self.dialect.quoting, self.dialect.comment
        sep, quote = quoting.separators, quoting.quote
        empty_row = rf"(?:[ \t{re.escape(sep)}]|{quote * 2 or '(?!)'})*+\n"
        text += "" if text.endswith("\n") else "\n"
        padded = quote and quote in text and sep != " " and f" {quote}" in text
        if not (
            padded or (comment and comment in text) or re.match(empty_row, text) or re.search(f"\n{empty_row}", text)
        ):
            return text
        if comment:  # a line with all its values is a row, whatever it starts with
            values = rf"(?:[^\n{re.escape(sep)}]*+{re.escape(sep)}){{{len(self.dialect.names) - 1}}}"
            empty_row += rf"|{re.escape(comment)}(?!{values}).*\n"
        if not quote or quote not in text:
            return re.sub(rf"\n(?:{empty_row})+", "\n", "\n" + text)[1:]
        return re.sub(rf"^(?:{empty_row})|{quoting.quoted_field}", r"\1", text, flags=re.M)

    def _parse(self, text: Text, types: Mapping[str, pa.DataType], decimal: str | None = None) -> pa.Table:
        quoting, data = self.dialect.quoting, text.data
        if not data:
            return pa.schema(types).empty_table()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=self.dialect.names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=quoting.separators, quote_char=quoting.quote or False, escape_char=quoting.escape or False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    include_columns=list(types),
                    null_values=[*cells.NULL_WORDS, *self.na_values],
                    decimal_point=decimal or ".",
                ),
            )
        except pa.ArrowInvalid as error:
            cause = re.sub(r"^CSV parse error: (Row #\d+: )?", "", str(error))
            raise DataError(f"{self.file.name} has a row that does not fit. {cause}") from None
        if text.has_quotes and len(table) != np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")):
            self._check_quotes(str(data, "utf-8"))
        return table

    def _check_quotes(self, text: str) -> None:
        """Two stray quotes would make one value of all the rows between them."""
        quoting = self.dialect.quoting
        for match in re.finditer(quoting.quoted_field + "(?= *(.))", text, re.S):
            if "\n" in match[1] and match[2] not in quoting.separators + "\n":
                raise DataError(
                    f"{self.file.name} has a quote that is not closed, at {match[1][:40]!r}; "
                    'if quotes are text, pass quote=""'
                )


def plan(files: list[File], options: Options) -> Plan:
    wholes = _sniff_all(files, options)
    first = wholes[0]
    names = _shared_names(wholes, options)
    unnamed = first.dialect.unnamed - set(options.mentioned)  # kept only if they hold something
    pieces = [piece for whole in wholes for piece in _split(whole, options.blocksize)]
    samples = _samples(wholes, names)
    settled = {*options.dtype, *options.features, *unnamed}
    unseen = [name for name in names if not len(samples[name].values) and name not in settled]
    if unseen and not _is_small(wholes):  # only the rest of the data can say what these columns hold
        searched = dask.compute(*(dask.delayed(_first_values)(piece, unseen) for piece in pieces))
        for name in unseen:
            parts = [(piece.file.name, values[name]) for piece, values in zip(pieces, searched, strict=True)]
            samples[name] = Sample(name, parts)
    kept = [samples[name] for name in names if name not in unnamed or len(samples[name].values)]
    types = column_types(kept, options, semicolons=first.dialect.quoting.separators == ";")
    schema = pa.schema({name: cells.ARROW_TYPES[column.kind] for name, column in types.items()})
    return Plan([replace(piece, types=types) for piece in pieces], schema)


def _sniff_all(files: list[File], options: Options) -> list[Piece]:
    import duckdb

    wholes: list[Piece] = []
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
        for file in files:
            if dialect := sniff(file, options, wholes[0].dialect if wholes else None, connection):
                wholes.append(Piece(Span(file, options.encoding, dialect.quoting), dialect, tuple(options.na_values)))
    if not wholes:
        raise DataError(f"{files[0].name} is empty")
    return wholes


def _shared_names(wholes: list[Piece], options: Options) -> list[str]:
    """The columns to read. All files must have them, but for those that nobody would miss."""
    first = wholes[0]
    names = options.select(first.dialect.names, first.file.name)
    spare = set(first.dialect.unnamed if options.model is None else names) - set(options.mentioned)
    for whole in wholes:
        counts = Counter(whole.dialect.names)
        names = [name for name in names if name not in spare or counts[name] == 1]
        require(names, whole.dialect.names, whole.file.name)
        if not options.columns and options.model is None:
            extra = counts.keys() - whole.dialect.unnamed - set(options.drop)
            require(sorted(extra), first.dialect.names, first.file.name)
    return names


def _split(whole: Piece, blocksize: int | None, most: int | None = None) -> list[Piece]:
    first = 2 * len(whole.dialect.preamble.encode()) + 3  # past the header, even with CRLF and a byte-order mark
    spans = split(whole.span, blocksize if whole.dialect.splittable else None, first, most)
    return [replace(whole, span=span) for span in spans]


def _is_small(wholes: list[Piece]) -> bool:
    files = [whole.file for whole in wholes]
    return all(file.seekable for file in files) and sum(file.size or 0 for file in files) <= SAMPLE_BYTES


def _samples(wholes: list[Piece], names: list[str]) -> dict[str, Sample]:
    """All of small data; else windows spread evenly from the start of the first file to the end of the last."""
    is_small = _is_small(wholes)
    chosen = wholes if is_small else [wholes[at] for at in spread(len(wholes), _MOST_FILES_SAMPLED)]
    size = SAMPLE_BYTES if is_small else SAMPLE_BYTES // len(chosen)
    count = max(size // _WINDOW, 2)
    parts = []
    for whole in chosen:
        windows = [whole] if is_small else _split(whole, size // count, count)
        texts = [next(window.chunks(size), "") for window in windows]
        parts.append((whole.file.name, whole.as_text("".join(texts), names)))
        if len(texts[-1]) < size:  # the file's end was reached
            _refuse_totals(parts[-1][1], whole.file)
    return {name: Sample(name, ((where, part[name]) for where, part in parts)) for name in names}


def _first_values(piece: Piece, columns: list[str]) -> dict[str, Any]:
    found: dict[str, list[pa.Array]] = {name: [] for name in columns}
    for text in piece.chunks(SAMPLE_BYTES):
        for name, values in piece.as_text(text, columns).items():
            found[name] += cells.without_null_words(values).drop_null()[:1000].chunks
    return {name: pa.chunked_array(chunks, pa.string())[:1000] for name, chunks in found.items()}


def _refuse_totals(last_rows: Mapping[str, Any], file: File) -> None:
    for name, text in last_rows.items():
        value = text[-1].as_py() if len(text) > 2 else None
        if value and _TOTALS.fullmatch(value) and pc.sum(pc.equal(text, value)).as_py() == 1:
            raise DataError(f"{file.name} ends in a row of totals ({value!r} in column {name!r}); remove that row")
