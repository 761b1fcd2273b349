"""How one CSV file is written. DuckDB's sniffer says; the rest of this module checks its answer."""

import csv
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpuboost.errors import DataError
from gpuboost.pipeline.reading.cells import NULL_WORDS
from gpuboost.pipeline.reading.options import Options, folded, respelled
from gpuboost.pipeline.reading.records import MAX_RECORD, Quoting, Span
from gpuboost.pipeline.reading.sources import File

MAX_COLUMNS = 100_000
_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS, _HEAD_LINES, _TITLE_ROWS = 1 << 16, 5, 50
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    quoting: Quoting
    comment: str
    preamble: str  # all that stands above the first row of data
    names: tuple[str, ...]
    unnamed: frozenset[str]  # made up for a header's empty cells
    splittable: bool  # false if lines end in a bare carriage return


class _Guess(NamedTuple):
    sep: str
    quote: str
    escape: str
    comment: str
    skip: int
    header: bool
    width: int


class _Row(NamedTuple):
    cells: list[str]
    line: int
    start: int
    stop: int


def sniff(file: File, options: Options, expected: Sequence[str], duckdb: Any) -> Dialect | None:
    """The file's dialect, or None if it is blank. `expected` are the columns of the model or of the files before."""
    head, splittable = _head(file, options)
    lines = head.split("\n")
    if not head.strip():
        return None
    if "\0" in head[:4]:
        raise DataError(f'{file.name} is not {options.encoding} text; give its `encoding`, such as "utf-16-le"')
    if max(line.count(sep) for line in lines for sep in options.sep or _SEPARATORS) >= MAX_COLUMNS:
        raise DataError(f"{file.name} has more than the limit of {MAX_COLUMNS:,} columns; use libsvm or Parquet")

    guess = _checked_guess(file, lines, options, duckdb)
    quote = "'" if guess.quote == "'" and not any(line.count("'") % 2 for line in lines) else '"'
    quoting = Quoting(guess.sep, quote if options.quote is None else options.quote, "\\" * (guess.escape == "\\"))
    rows = _rows(lines, quoting)
    if not rows:
        return None
    width = Counter(len(row.cells) for row in reversed(rows) if row.line >= guess.skip).most_common(1)[0][0]
    top, has_header = _find_top(file, rows, width, guess, options, expected)
    header = _fitted(file, rows[top].cells, rows[top + 1 :], width, options) if has_header else None
    if header is not None and len(rows) == top + 1:
        width = len(header)
    names = _names(file, header, width, options, expected)
    unnamed = frozenset(name for name, cell in zip(names, header or (), strict=False) if not cell and not options.names)
    preamble = head[: rows[top].stop if has_header else rows[top].start]
    return Dialect(quoting, guess.comment, preamble, tuple(names), unnamed, splittable)


def _head(file: File, options: Options) -> tuple[str, bool]:
    span = Span(file, options.encoding, Quoting(options.sep or _SEPARATORS, "" if options.quote == "" else '"'))
    with span.text() as stream:
        head = stream.read(_HEAD_CHARACTERS)
        while head.count("\n") < _HEAD_LINES and (line := stream.readline(MAX_RECORD + 1)):
            head = Span(file, options.encoding).finish(head + line, stream)
        head += stream.readline(MAX_RECORD) if not head.endswith("\n") else ""
        # A value cut off in its quotes would mislead the sniffer.
        whole = head
        while span.quoting.is_open(whole)[0] and len(whole) < 16 * len(head) and (more := stream.read(1 << 12)):
            whole += more + stream.readline(MAX_RECORD)
        return head if span.quoting.is_open(whole)[0] else whole, stream.newlines != "\r"


def _checked_guess(file: File, lines: list[str], options: Options, duckdb: Any) -> _Guess:
    """The sniffer explains a ragged row by dropping all above it, or by finding one column. Then ask it again."""
    blank = f' "{options.sep or _SEPARATORS}'
    numbers = [number for number, line in enumerate(lines) if line.strip(blank)] or [0]
    kept = [lines[number] for number in numbers]
    text = re.sub(Quoting(options.sep or _SEPARATORS, '"').quoted_field + " *", r"\1", "\n".join(kept)) + "\n"
    guess = _ask(duckdb, text, options.sep, lenient=False)
    if guess is None or guess.width == 1 or (guess.skip and not guess.header):
        second = _ask(duckdb, text, options.sep, lenient=True)
        if second and (guess is None or (second.width > 1 and all(second.sep in line for line in kept[-2:]))):
            guess = second
    if guess is None:
        raise DataError(f"cannot tell how {file.name} is written; give `sep`, or `format` if it is not CSV")
    if guess.width == 1 and options.sep is None:
        guess = guess._replace(sep="," if "," not in text else "\t")
    if options.sep is None and guess.sep == ",":
        for other in ";\t":
            counts = {re.sub('"[^"]*"', "", line).count(other) for line in kept[guess.skip :]}
            if len(counts) == 1 and counts != {0}:
                raise DataError(
                    f"each line of {file.name} has both ',' and {other!r}; give `sep` to say which divides it"
                )
    return guess._replace(skip=numbers[min(guess.skip, len(numbers) - 1)])


def _ask(duckdb: Any, text: str, sep: str | None, lenient: bool) -> _Guess | None:
    from duckdb import Error

    with tempfile.TemporaryDirectory() as folder:
        sample = Path(folder, "sample.csv")
        sample.write_bytes(text.encode())
        settings = f"max_line_size = {2 * sample.stat().st_size + 1024}" + ", delim = ?" * bool(sep)
        try:
            answer = duckdb.execute(
                "SELECT Delimiter, Quote, Escape, Comment, SkipRows, HasHeader, len(Columns) FROM sniff_csv("
                f"?, ignore_errors = ?, {settings})",
                [str(sample), lenient, *([sep] if sep else [])],
            ).fetchone()
        except Error:
            return None
    return _Guess(*("" if value == "(empty)" else value for value in answer))


def _rows(lines: list[str], quoting: Quoting) -> list[_Row]:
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
            rows.append(_Row([cell.strip() for cell in cells], line, start, stop))
        line, start = reader.line_num, stop
    return rows


def _find_top(
    file: File, rows: list[_Row], width: int, guess: _Guess, options: Options, expected: Sequence[str]
) -> tuple[int, bool]:
    """The table's first row, and whether it is a header."""
    if isinstance(options.header, int) and not isinstance(options.header, bool):
        if options.header >= len(rows):
            raise DataError(f"{file.name} has no row after the {options.header} that `header` says are above it")
        return options.header, True
    table = [at for at, row in enumerate(rows) if row.line >= guess.skip]
    top = next((at for at in table if len(rows[at].cells) == width or rows[at].cells[0][:1] != guess.comment), 0)
    if options.header in (False, None):
        has_header = False
    elif (named := _row_naming(rows[:_TITLE_ROWS], width, options, expected)) is not None:
        return named, True
    elif (titled := _row_below_padded_title(rows, top)) is not None:
        return titled, True
    else:
        has_header = options.header is True or _is_header(rows[top:], guess.header, options, expected)
    for row in rows[:top]:
        if len(row.cells) > max(width // 2, 1) and any(map(_NUMBER.fullmatch, row.cells)) and not has_header:
            raise DataError(
                f"line {row.line + 1} of {file.name} has {len(row.cells)} values, but later ones have {width}"
            )
    return top, has_header


def _row_naming(rows: list[_Row], width: int, options: Options, expected: Sequence[str]) -> int | None:
    """The fullest row that holds the target's name, or most of the names expected."""
    target = folded(options.target or "")
    known = {folded(name) for name in options.names or expected or options.columns}
    best, most = None, 0
    for at, row in enumerate(rows):
        cells = {folded(cell) for cell in row.cells} - {""}
        shared = cells & known
        names_target = target in cells and not _NUMBER.fullmatch(target) and 2 * len(row.cells) > width
        names_known = 2 * len(shared) > len(known) and (
            any(map(_is_word, shared)) or (at == 0 and len(shared) == len(known) > 2)
        )
        if (names_target or names_known) and len(cells) > most:
            best, most = at, len(cells)
    return best


def _row_below_padded_title(rows: list[_Row], top: int) -> int | None:
    """A spreadsheet pads its title with separators, and the sniffer then takes it for the header."""
    filled = [[cell for cell in row.cells if cell] for row in rows[top : top + _TITLE_ROWS]]
    at = max(range(len(filled)), key=lambda at: len(filled[at]))
    for at in range(1, min(at + 1, len(filled) - 1)):  # noqa: B020
        is_fuller = len(filled[at]) > max(map(len, filled[:at]))
        if is_fuller and all(map(_is_word, filled[at])) and any(map(_NUMBER.fullmatch, filled[at + 1])):
            return top + at
    return None


def _is_header(rows: list[_Row], guessed: bool, options: Options, expected: Sequence[str]) -> bool:
    """The sniffer takes a first row for a header whenever its types do not settle the matter."""
    first = rows[0].cells
    if len(first) > 2 and first == [str(n) for n in range(len(first))]:  # as pandas names a matrix's columns
        return True
    below = list(zip(*(row.cells for row in rows[1:] if len(row.cells) >= len(first)), strict=False))
    columns = list(zip(first, below, strict=False))
    for name, cells in columns:
        if _is_word(name) and 2 * sum(map(bool, map(_NUMBER.fullmatch, cells))) > sum(map(bool, cells)):
            return guessed or name not in cells
    repeats = sum(name in cells for name, cells in columns if name)
    asked_by_position = all(re.fullmatch(r"column\d+", name) for name in [*expected, *options.mentioned] or [""])
    return guessed and not (any(map(_NUMBER.fullmatch, first)) or repeats > len(first) // 3 or asked_by_position)


def _is_word(cell: str) -> bool:
    return cell not in NULL_WORDS and not _NUMBER.fullmatch(cell)


def _fitted(file: File, header: list[str], below: list[_Row], width: int, options: Options) -> list[str]:
    """The header at the rows' width, where only one of them ends in a separator."""
    lost = any(header[width:]) or any(any(row.cells[len(header) :]) for row in below if len(row.cells) == width)
    if lost and below and not options.names:
        raise DataError(
            f"the header of {file.name} has {len(header)} names, but its rows have {width} values; "
            "give `names`, or `sep` if the separator is mistaken"
        )
    return (header + [""] * width)[:width] if below else header


def _names(file: File, header: list[str] | None, width: int, options: Options, expected: Sequence[str]) -> list[str]:
    by_position = [f"column{at}" for at in range(width)]
    if options.names:
        if len(options.names) != width:
            raise DataError(f"`names` has {len(options.names)} names, but {file.name} has {width} columns")
        return list(options.names)
    if header is not None:
        names = [name or fallback for name, fallback in zip(header, by_position, strict=True)]
        return respelled(names, [*options.mentioned, *expected])
    if set(expected) <= set(by_position):
        return by_position
    if len(expected) == width:
        return list(expected)
    raise DataError(
        f"{file.name} has {width} columns and no header, where {len(expected)} named ones are expected; "
        "give `names`, or `header` if it has one"
    )
