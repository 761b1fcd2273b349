"""How one CSV file is written. DuckDB's sniffer says; the rest of this module checks its answer."""

import csv
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuboost.errors import DataError
from gpuboost.pipeline.reading.header import Row, find_heading
from gpuboost.pipeline.reading.options import Options
from gpuboost.pipeline.reading.records import MAX_RECORD, Quoting, Span
from gpuboost.pipeline.reading.sources import File

MAX_COLUMNS = 100_000
_SEPARATORS = ",;\t|"  # those that the sniffer tries
_HEAD_CHARACTERS, _HEAD_LINES = 1 << 16, 5


@dataclass(frozen=True)
class Dialect:
    quoting: Quoting
    comment: str
    preamble: str  # all that stands above the first row of data
    has_header: bool
    names: tuple[str, ...]
    unnamed: frozenset[str]
    splittable: bool  # false if lines end in a bare carriage return


class _Guess(NamedTuple):
    sep: str
    quote: str
    escape: str
    comment: str
    skip: int
    header: bool
    width: int


def sniff(file: File, options: Options, first: Dialect | None, duckdb: Any) -> Dialect | None:
    """The file's dialect, or None if it is blank. `first` is that of the data's first file, unless this is it."""
    head, splittable = _head(file, options)
    if first and first.has_header and head.startswith(first.preamble) and not re.search(r'\\"|\n#', head):
        return replace(first, splittable=splittable)
    lines = head.split("\n")
    if not head.strip():
        return None
    if "\0" in head[:4]:
        raise DataError(f'{file.name} is not {options.encoding} text; give its `encoding`, such as "utf-16-le"')
    sep = options.sep
    if hint := re.fullmatch(r"sep=([\t -~])", lines[0]):  # as Excel reads and writes it
        sep, lines[0] = sep or hint[1], " " * len(lines[0])

    guess = _checked_guess(file, lines, sep, duckdb)
    quote = "'" if guess.quote == "'" and not any(line.count("'") % 2 for line in lines) else '"'
    quoting = Quoting(guess.sep, quote if options.quote is None else options.quote, "\\" * (guess.escape == "\\"))
    if not (rows := _rows(lines, quoting)):
        return None
    expected = first.names if first else options.features
    names, unnamed, has_header, start = find_heading(file.name, rows, guess.skip, guess.header, options, expected)
    return Dialect(quoting, guess.comment, head[:start], has_header, tuple(names), unnamed, splittable)


def _head(file: File, options: Options) -> tuple[str, bool]:
    """The file's first lines, and whether line feeds end them."""
    span = Span(file, options.encoding)
    quoting = Quoting(options.sep or _SEPARATORS, "" if options.quote == "" else '"')
    with span.text() as stream:
        head = span.records(stream, _HEAD_CHARACTERS)
        # Reads on to have a few rows of a wide file, and not to stop inside quotes, which would mislead the sniffer.
        while head.count("\n") < _HEAD_LINES or (quoting.is_open(head)[0] and len(head) < 16 * _HEAD_CHARACTERS):
            if not (line := span.records(stream, 1)):
                break
            head += line
        return head, stream.newlines != "\r"


def _checked_guess(file: File, lines: list[str], sep: str | None, duckdb: Any) -> _Guess:
    """The sniffer explains a ragged row by dropping all above it, or by finding one column. Then it is asked again."""
    separators = sep or _SEPARATORS
    quoted = re.compile(Quoting(separators, '"').quoted_field + " *")
    places = [at for at, line in enumerate(lines) if line.strip(f' "{separators}')] or [0]
    text = quoted.sub(r"\1", "\n".join(lines[at] for at in places))
    bare = quoted.sub("_", text).split("\n")
    if max(line.count(one) for line in bare for one in separators) >= MAX_COLUMNS:
        raise DataError(f"{file.name} has more than the limit of {MAX_COLUMNS:,} columns; use libsvm or Parquet")

    guess = _ask(duckdb, text, sep, lenient=False)
    divided = [line for line in bare if any(one in line for one in separators)]
    is_doubtful = not guess or guess.width == 1 or (guess.skip and (not guess.header or 2 * guess.skip > len(bare)))
    if is_doubtful and 2 * len(divided) > len(bare):
        second = _ask(duckdb, "\n".join(divided[len(divided) // 4 :]), sep, lenient=True)  # clear of any title
        if second and second.width > 1 and not (guess and (guess.sep, guess.width) == (second.sep, second.width)):
            guess = second._replace(quote='"', escape="", skip=0, header=True)
    if guess is None:
        raise DataError(f"cannot tell how {file.name} is written; give `sep`, or `format` if it is not CSV")
    if sep is None and guess.width == 1:
        guess = guess._replace(sep="\t" if "," in text else ",")
    for other in ";\t" if sep is None and guess.sep == "," else "":
        counts = {line.count(other) for line in bare[guess.skip :]}
        if len(counts) == 1 and counts != {0}:
            raise DataError(f"each line of {file.name} has both ',' and {other!r}; give `sep` to say which divides it")
    return guess._replace(skip=places[min(guess.skip, len(places) - 1)])


def _ask(duckdb: Any, text: str, sep: str | None, lenient: bool) -> _Guess | None:
    from duckdb import Error

    with tempfile.TemporaryDirectory() as folder:
        sample = Path(folder, "sample.csv")
        size = sample.write_bytes(text.encode() + b"\n")
        settings = f"ignore_errors = {lenient}, max_line_size = {2 * size + 1024}" + ", delim = ?" * bool(sep)
        fields = "Delimiter, Quote, Escape, Comment, SkipRows, HasHeader, len(Columns)"
        try:
            query = duckdb.execute(f"SELECT {fields} FROM sniff_csv(?, {settings})", [str(sample), *(sep or "")])
        except Error:
            return None
        return _Guess._make("" if value == "(empty)" else value for value in query.fetchone())


def _rows(lines: list[str], quoting: Quoting) -> list[Row]:
    """The rows that are not blank, each with its place in the text."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    reader = csv.reader(
        (line + "\n" for line in lines),
        delimiter=quoting.separators,
        quotechar=quoting.quote or None,
        escapechar=quoting.escape or None,
        skipinitialspace=quoting.separators != " ",
    )
    rows, line, start = [], 0, 0
    for cells in reader:
        stop = start + sum(len(text) + 1 for text in lines[line : reader.line_num])
        if any(cell.strip() for cell in cells):
            rows.append(Row([cell.strip() for cell in cells], line, start, stop))
        line, start = reader.line_num, stop
    return rows
