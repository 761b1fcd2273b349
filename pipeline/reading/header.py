"""Checks the sniffer's word on where a table starts and whether it has a header, and names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gpuboost.errors import DataError
from gpuboost.pipeline.reading.cells import NULL_WORDS
from gpuboost.pipeline.reading.options import Options, folded, respelled

_MOST_TITLE_ROWS = 50
_is_number = re.compile(r"[-+\u2212]?([\d.,]*\d(e[-+]?\d+)?|inf(inity)?)", re.I).fullmatch


class Row(NamedTuple):
    cells: list[str]
    line: int
    start: int  # in characters
    stop: int

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class Heading(NamedTuple):
    names: list[str]
    unnamed: frozenset[str]  # the names made up for a header's empty cells
    has_header: bool
    data_start: int  # in characters


def find_heading(
    where: str, rows: list[Row], sniffed_line: int, sniffed_header: bool, options: Options, expected: Sequence[str]
) -> Heading:
    """`rows` are the first of the file called `where`; `expected` are the model's columns, or the first file's."""
    width = _usual_width([row for row in rows if row.line >= sniffed_line] or rows)
    top = _first_row(rows, sniffed_line, width)
    has_header = options.header not in (False, None)
    if type(options.header) is int:
        top, has_header = options.header, True
        if top >= len(rows):
            raise DataError(f"{where} has no row after the {top} that `header` says are above it")
    elif has_header and (named := _row_naming(rows, width, options, expected)) is not None:
        top = named
    elif has_header and (titled := _row_below_padded_title(rows[top:])):
        top += titled
    else:
        has_header = has_header and (
            options.header is True or _is_header(rows[top:], sniffed_header, options, expected)
        )
        for row in rows[:top]:
            if top > _MOST_TITLE_ROWS or (len(row.filled) > max(width // 2, 1) and not has_header):
                raise DataError(
                    f"line {row.line + 1} of {where} has {len(row.cells)} values, but later ones have {width}; "
                    "if it is a header or a title, give `header` and `names`"
                )

    if not has_header:
        return Heading(_names(where, None, width, options, expected), frozenset(), False, rows[top].start)
    header = _fitted(where, rows[top].cells, rows[top + 1 :], options)
    names = _names(where, header, len(header), options, expected)
    unnamed = frozenset(name for name, cell in zip(names, header, strict=True) if not cell and not options.names)
    is_ruled = top + 1 < len(rows) and not "".join(rows[top + 1].cells).strip("-")
    return Heading(names, unnamed, True, rows[top + is_ruled].stop)


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _first_row(rows: list[Row], sniffed_line: int, width: int) -> int:
    """The sniffer's first row, or the first after it that is not plainly a title or a comment."""
    for at, row in enumerate(rows[:-1]):
        is_title = width > 2 and row.filled == row.cells[:1] and " " in row.cells[0]
        is_short = len(row.cells) < width and (len(row.cells) == 1 or row.cells[0].startswith("#"))
        if row.line >= sniffed_line and not (is_short or (is_title and row.cells[0] not in _column(rows[at + 1 :], 0))):
            return at
    return len(rows) - 1


def _row_naming(rows: list[Row], width: int, options: Options, expected: Sequence[str]) -> int | None:
    """The fullest row that holds the target's name, or most of the names expected."""
    target = folded(options.target or "")
    known = {folded(name) for name in options.names or expected or options.columns}
    best, most = None, 0
    for at, row in enumerate(rows[: _MOST_TITLE_ROWS + 1] if target or known else []):
        cells = {folded(cell) for cell in row.filled}
        shared = cells & known
        names_target = target in cells and _is_word(target) and 2 * len(row.cells) > width
        names_all = at == 0 and len(shared) == len(known) > 2
        names_known = names_all or (2 * len(shared) > len(known) and any(map(_is_word, shared)))
        if (names_target or names_known) and len(cells) > most:
            best, most = at, len(cells)
    return best


def _row_below_padded_title(rows: list[Row]) -> int:
    """A spreadsheet pads its title with separators, and the sniffer then takes it for the header. 0 if not so."""
    header = most = 0
    for at, (row, below) in enumerate(pairwise(rows[:_MOST_TITLE_ROWS])):
        if len(row.filled) > most and all(map(_is_word, row.filled)) and any(map(_is_number, below.cells)):
            header = at
        most = max(most, len(row.filled))
    return header


def _is_header(rows: list[Row], sniffed: bool, options: Options, expected: Sequence[str]) -> bool:
    """The sniffer takes a row with one odd cell for a header, and a header of years or ordinals for a row."""
    first, below = rows[0].cells, rows[1:200]
    numbers = [cell for cell in first if _is_number(cell)]
    if _counts_up(numbers) and not any(_counts_up([*filter(_is_number, row.cells)]) for row in below):
        return len(numbers) > 3 or sniffed
    words_over_numbers = repeats = 0
    for at, name in enumerate(first):
        cells = _column(below, at)
        repeats += name in cells
        words_over_numbers += _is_word(name) and 2 * sum(map(bool, map(_is_number, cells))) > len(cells)
    if words_over_numbers or numbers:
        return words_over_numbers >= len(numbers)
    asked_by_position = all(re.fullmatch(r"column\d+", name) for name in [*expected, *options.mentioned] or [""])
    return sniffed and repeats <= len(first) // 3 and not asked_by_position


def _counts_up(numbers: list[str]) -> bool:
    whole = [int(number) for number in numbers if number.isdecimal() and len(number) < 10]
    return len(whole) == len(numbers) > 1 and all(after == before + 1 for before, after in pairwise(whole))


def _column(rows: list[Row], at: int) -> list[str]:
    return [row.cells[at] for row in rows if at < len(row.cells) and row.cells[at] not in NULL_WORDS]


def _is_word(cell: str) -> bool:
    return cell not in NULL_WORDS and not _is_number(cell)


def _fitted(where: str, header: list[str], below: list[Row], options: Options) -> list[str]:
    """The header at the rows' width, where only it or only they end in a separator."""
    width = _usual_width(below) if below else len(header)
    lost = any(header[width:]) or any(any(row.cells[len(header) :]) for row in below if len(row.cells) == width)
    if lost and not options.names:
        raise DataError(
            f"the header of {where} has {len(header)} names, but its rows have {width} values; "
            "give `names`, or `sep` if the separator is mistaken"
        )
    return (header + [""] * width)[:width]


def _names(where: str, header: list[str] | None, width: int, options: Options, expected: Sequence[str]) -> list[str]:
    by_position = [f"column{at}" for at in range(width)]
    if options.names:
        if len(options.names) != width:
            raise DataError(f"`names` has {len(options.names)} names, but {where} has {width} columns")
        return list(options.names)
    if header is not None:
        names = [name or fallback for name, fallback in zip(header, by_position, strict=True)]
        return respelled(names, [*options.spellings, *expected])
    if set(expected) <= set(by_position):
        return by_position
    if len(expected) == width:
        return list(expected)
    raise DataError(
        f"{where} has {width} columns and no header, where {len(expected)} named ones are expected; "
        "give `names`, or `header` if it has one"
    )
