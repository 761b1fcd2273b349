"""Turns a column of text into values of a known type, or says which value does not fit."""

import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.errors import DataError

_NULLS = ["NA", "N/A", "#N/A", "#NA", "<NA>", "N.A.", "NaN", "NaT", "Null", "(null)", "None", "Nil", "Missing"]
NULL_WORDS = frozenset(
    {"", "?", "-", "--", ".", "\u2013", "\u2014", "\\N"}
    | {spell(word) for word in _NULLS for spell in (str, str.lower, str.upper)}
)
TRUTHS = {"true": True, "yes": True, "t": True, "y": True, "false": False, "no": False, "f": False, "n": False}
ARROW_TYPES = {"number": pa.float64(), "date": pa.timestamp("us"), "boolean": pa.bool_(), "category": pa.string()}
CODE = r"^(0\d+|\d{16,})$"  # a leading zero, or more digits than a float64 keeps
ISO = "ISO8601"

_MOST_LEVELS_COMPARED = 10_000
_BLANKS = "[ \u00a0\u202f'\u2019]"
_NULL_SET = pa.array(sorted(NULL_WORDS))
_NO_TEXT, _EMPTY = pa.scalar(None, pa.string()), pa.scalar("")
_ONE, _EXACT_DIGITS = pa.scalar(1, pa.int32()), pa.scalar(15, pa.int32())


@dataclass(frozen=True)
class ColumnType:
    kind: str  # a key of ARROW_TYPES
    decimal: str | None = None  # None: a point, but nothing has shown that a comma would mark thousands
    may_be_codes: bool = False  # the sample held only digits
    date_format: str = ISO
    spellings: Mapping[str, str] = field(default_factory=dict)  # text to the level that it stands for


def number_pattern(decimal: str | None) -> str:
    point, comma = (",", r"\.") if decimal == "," else (r"\.", ",")
    group = f"({comma}|{_BLANKS})" if decimal else _BLANKS
    digits = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"^[-+\x{{2212}}]?(({digits}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"


def trimmed(text: Any, na_values: tuple[str, ...] = ()) -> Any:
    """`text` without the spaces round it, and null where it is empty or one of `na_values`."""
    text = pc.utf8_trim_whitespace(text)
    return _nulled(text, pc.is_in(text, pa.array(["", *na_values])) if na_values else pc.equal(text, _EMPTY))


def normalised(level: str) -> str:
    """One form for texts that look the same: accents composed, and plain spaces."""
    return unicodedata.normalize("NFC", level).replace("\u00a0", " ").strip()


def look_alikes(levels: pa.Array) -> tuple[str, str] | None:
    """Two levels that differ only in letter case, width or a final full stop. Single letters may well be meant so."""
    seen: dict[str, str] = {}
    for level in map(str, levels.to_pylist() if len(levels) <= _MOST_LEVELS_COMPARED else []):
        twin = seen.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip(". "), level)
        if normalised(twin) != normalised(level) and len(level + twin) > 2:
            return twin, level
    return None


def without_null_words(text: Any) -> Any:
    return _nulled(text, pc.is_in(text, _NULL_SET))


def convert(text: Any, column: ColumnType, where: str, name: str) -> Any:
    """The values of trimmed `text`, which is column `name` of the file called `where`."""
    if column.kind == "category":
        return _categories(text, column.spellings)
    values, misfit = _PARSERS[column.kind](text if column.kind == "number" else without_null_words(text), column)
    if misfit is not None:
        raise misfit_error(where, name, misfit, column)
    return values


def misfit_error(where: str, name: str, value: str, column: ColumnType) -> DataError:
    fixes = {
        "number": "give `decimal`, " if any(mark in value for mark in ".,") else "",
        "date": "give `date_format`, ",
        "boolean": "",
    }
    return DataError(
        f"{where}: column {name!r} holds {column.kind}s, but also {value[:60]!r}. Correct it, {fixes[column.kind]}"
        f'list it in `na_values` if it means "missing", or pass dtype={{"{name}": "category"}}'
    )


def parse_dates(text: Any, date_format: str) -> pa.Array:
    """Instants in UTC; null where the text does not fit."""
    if date_format == ISO:  # pandas would also take a bare year, or "now"
        text = _nulled(text, pc.invert(pc.match_substring_regex(text, r"^\d{4}(-\d|/\d|\d{4})")))
    dates = pd.to_datetime(text.to_pandas(), format=date_format, utc=True, errors="coerce")
    return pa.array(dates.dt.tz_localize(None).dt.as_unit("us"), ARROW_TYPES["date"])


def _numbers(text: Any, column: ColumnType) -> tuple[Any, str | None]:
    is_digits = _is_digits(text) or _is_digits(text := without_null_words(text))
    plain = text
    if not is_digits:
        misfit = _first(text, pc.invert(pc.match_substring_regex(text, number_pattern(column.decimal))))
        if misfit is not None:
            return None, misfit
        plain = pc.replace_substring(text, "." if column.decimal == "," else ",", "")
        plain = pc.replace_substring_regex(plain, _BLANKS, "")
        plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    return pc.cast(plain, pa.float64()), _first_code(text) if column.may_be_codes else None


def _is_digits(text: Any) -> bool:
    return pc.all(pc.ascii_is_decimal(text), min_count=0).as_py()


def _first_code(text: Any) -> str | None:
    length = pc.binary_length(text)
    padded = pc.and_(pc.starts_with(text, "0"), pc.greater(length, _ONE))
    suspects = text.filter(pc.or_(padded, pc.greater(length, _EXACT_DIGITS)))  # spares the others a slow pattern
    return _first(suspects, pc.match_substring_regex(suspects, CODE)) if len(suspects) else None


def _dates(text: Any, column: ColumnType) -> tuple[Any, str | None]:
    for strict in (ARROW_TYPES["date"], pa.timestamp("us", "UTC")) if column.date_format == ISO else ():
        with suppress(pa.ArrowInvalid):
            text.drop_null()[:10].cast(strict)  # failing is slow, so it is tried on a few
            return text.cast(strict).cast(ARROW_TYPES["date"]), None
    distinct = pc.unique(text).drop_null()
    dates = parse_dates(distinct, column.date_format)
    return dates.take(pc.index_in(text, distinct)), _first(distinct, dates.is_null())


def _booleans(text: Any, _: ColumnType) -> tuple[Any, str | None]:
    words = TRUTHS | {"1": True, "0": False, "1.0": True, "0.0": False}
    found = pc.index_in(pc.ascii_lower(text), pa.array(list(words)))
    return pa.array(list(words.values())).take(found), _first(text, pc.and_(text.is_valid(), found.is_null()))


def _categories(text: Any, spellings: Mapping[str, str]) -> Any:
    if not spellings and pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    distinct = pc.unique(text).drop_null()
    levels = [normalised(level) for level in distinct.to_pylist()]
    levels = [spellings.get(level.lower() if level.lower() in TRUTHS else level, level) for level in levels]
    return pa.array(levels, pa.string()).take(pc.index_in(text, distinct))


def _nulled(text: Any, mask: Any) -> Any:
    return pc.if_else(mask, _NO_TEXT, text) if pc.any(mask).as_py() else text


def _first(text: Any, mask: Any) -> str | None:
    return text.filter(mask)[0].as_py() if pc.any(mask).as_py() else None


_PARSERS: dict[str, Callable[[Any, ColumnType], tuple[Any, str | None]]] = {
    "number": _numbers,
    "date": _dates,
    "boolean": _booleans,
}
