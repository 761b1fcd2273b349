"""Settles each column's type: from `dtype`, else from the model, else from a sample of its text."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from gpuboost.errors import DataError, ParameterError
from gpuboost.pipeline.reading import cells
from gpuboost.pipeline.reading.cells import ISO, TRUTHS, ColumnType
from gpuboost.pipeline.reading.options import Options

_STRAY_SHARE = 0.05
_WITH_UNIT = r"^[-(]?[$€£¥]? ?-?\d+([.,]\d{3})*([.,]\d+)? ?(%|[$€£¥]|°?[a-zA-Z]{1,4})?[-)]?$"
_LIKE_A_DATE = r"^(\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{1,4}|[A-Za-z]{3,9} \d{1,2},? \d{4})([T ,].*)?$"
_CLOCK_OF_TWELVE = re.compile(r"\d\d?((?::\d\d)+ ?)[AP]M", re.I)
_SHORT_YEAR = re.compile(r"^(\d\d?/\d\d?/|\d\d[-.]\d\d[-.]|\d\d?[- ][A-Za-z]{3}[- ])(\d\d)\b")


class Sample:
    """Some of one column's trimmed text, by the file that it came from."""

    def __init__(self, name: str, parts: Iterable[tuple[str, Any]]):
        self.name, self.parts = name, list(parts)
        text = pa.chunked_array([chunk for _, part in self.parts for chunk in part.chunks], pa.string())
        counted = pc.value_counts(cells.without_null_words(text).drop_null())
        self.values, self.counts = counted.field("values"), counted.field("counts")  # null words left out
        self.has_null_words = text.null_count + self.cells() < len(text)
        self._matches: dict[str, Any] = {}

    def cells(self, mask: Any = None) -> int:
        return pc.sum(self.counts if mask is None else self.counts.filter(mask), min_count=0).as_py()

    def matching(self, pattern: str) -> Any:
        if pattern not in self._matches:
            self._matches[pattern] = pc.match_substring_regex(self.values, pattern)
        return self._matches[pattern]

    def example(self, mask: Any) -> tuple[str, str]:
        """The first of the values in `mask`, after the name of a file that holds it."""
        value = self.values.filter(mask)[0]
        return next(where for where, part in self.parts if pc.any(pc.equal(part, value)).as_py()), value.as_py()

    def is_mostly(self, fits: Any) -> bool:
        """Whether the values that do not fit are strays, rather than levels of a category."""
        total, strays, kinds = self.cells(), self.cells(pc.invert(fits)), fits.false_count
        few_words = kinds <= 5 and fits.true_count > max(10, 4 * kinds)
        return strays <= _STRAY_SHARE * total or few_words or (strays == 1 and fits.true_count > 1)


def column_types(samples: list[Sample], options: Options, semicolons: bool = False) -> dict[str, ColumnType]:
    modelled = {column.name: column for column in options.model.columns} if options.model is not None else {}
    kinds = {sample.name: _declared_kind(sample.name, options, modelled) for sample in samples}
    # When scoring, a column that the model ignores must not stop the read.
    optional = kinds.keys() - set(options.mentioned) if modelled else set()
    numeric = [sample for sample in samples if kinds[sample.name] in (None, "number")]
    decimal = options.decimal or _decimal_mark(numeric, optional, semicolons)
    types = {}
    for sample in samples:
        try:
            types[sample.name] = _column_type(sample, kinds[sample.name], decimal, options, modelled.get(sample.name))
        except DataError:
            if sample.name not in optional:
                raise
            types[sample.name] = ColumnType("category")
    return types


def kind_named(dtype: Any, name: str) -> str:
    """The kind of column that an entry of `dtype` asks for."""
    alias = {"text": "category"}.get(dtype, dtype) if isinstance(dtype, str) else None
    if alias in cells.ARROW_TYPES:
        return str(alias)
    try:
        code = pd.api.types.pandas_dtype(dtype).kind
    except TypeError:
        raise ParameterError(f"dtype of {name!r} must be number, date, boolean or category, not {dtype!r}") from None
    return {"i": "number", "u": "number", "f": "number", "M": "date", "b": "boolean"}.get(code, "category")


def _declared_kind(name: str, options: Options, modelled: Mapping[str, Any]) -> str | None:
    if name in options.dtype:
        return kind_named(options.dtype[name], name)
    if name in modelled:
        column = modelled[name]
        return "boolean" if column.kind == "category" and column.level_type == "boolean" else column.kind
    if modelled and name == options.model.roles.get("y") and options.model.classes is not None:
        return "category" if isinstance(options.model.classes[0], str) else None
    return "date" if isinstance(options.date_format, Mapping) and name in options.date_format else None


def _column_type(sample: Sample, kind: str | None, decimal: str | None, options: Options, known: Any) -> ColumnType:
    stated = options.date_format.get(sample.name) if isinstance(options.date_format, Mapping) else options.date_format
    if kind == "number":
        return ColumnType(kind, decimal)
    if kind == "date":
        return ColumnType(kind, date_format=_date_format(sample, stated) or stated or ISO)
    if kind == "category" and known is not None:
        return _scored_category(sample, known, decimal)
    if kind:
        return ColumnType(kind)
    column = _infer(sample, decimal, stated)
    is_text_label = sample.name == options.target and column == ColumnType("category")
    if is_text_label and (twins := cells.look_alikes(sample.values)):
        where, _ = sample.example(pc.equal(sample.values, twins[1]))
        raise DataError(
            f"{where}: the target {sample.name!r} has both {twins[0]!r} and {twins[1]!r}. Correct one or, "
            f'if they are two classes, pass dtype={{"{sample.name}": "category"}}'
        )
    return column


def _infer(sample: Sample, decimal: str | None, date_format: str | None) -> ColumnType:
    if not len(sample.values):
        return ColumnType("number", decimal)
    if sample.matching(f"(?i)^({'|'.join(TRUTHS)})$").false_count == 0:
        if sample.matching("(?i)^(true|false)$").false_count == 0:
            return ColumnType("boolean")
        if sample.matching("(?i)^(yes|no)$").false_count == 0:  # stays text, so that a label comes back as written
            usual = sample.values.take(pc.sort_indices(sample.counts)).to_pylist()
            return ColumnType("category", spellings={level.lower(): level for level in usual})
    if found := _date_format(sample, date_format):
        column = ColumnType("date", date_format=found)
        _refuse_strays(sample, cells.parse_dates(sample.values, found).is_valid(), column)
        return column

    numbers = sample.matching(cells.number_pattern(decimal))
    is_whole = sample.matching(r"^\d+$").true_count == numbers.true_count
    if is_whole and sample.matching(cells.CODE).true_count:
        return ColumnType("category")
    column = ColumnType("number", decimal, may_be_codes=is_whole)
    if sample.is_mostly(numbers):
        _refuse_strays(sample, numbers, column)
        return column
    if _has_units(sample):
        _refuse_strays(sample, numbers, column)
    return ColumnType("category")


def _refuse_strays(sample: Sample, fits: Any, column: ColumnType) -> None:
    if fits.false_count:
        where, value = sample.example(pc.invert(fits))
        raise cells.misfit_error(where, sample.name, value, column)


def _has_units(sample: Sample) -> bool:
    """Amounts such as $5, 12 kg or (3.5), which would make a level each. Labels such as "36 months" repeat."""
    if not sample.is_mostly(sample.matching(_WITH_UNIT)):
        return False
    units = pc.unique(pc.replace_substring_regex(sample.values, r"[-\d.,]", ""))
    return len(units) <= 3 and len(sample.values) > min(20, sample.cells() / 2)


def _decimal_mark(samples: list[Sample], optional: set[str], semicolons: bool) -> str | None:
    """1,234 means two things, so the mark is taken from the numbers that mean only one."""
    shown: dict[str, tuple[Sample, Any]] = {}
    doubts = []
    for sample in samples:
        if not sample.matching("[.,]").true_count:
            continue
        point, comma = (sample.matching(cells.number_pattern(mark)) for mark in ".,")
        if not sample.is_mostly(pc.or_(point, comma)):
            continue
        for mark, only in ((".", pc.and_not(point, comma)), (",", pc.and_not(comma, point))):
            if only.true_count and sample.is_mostly(point if mark == "." else comma):
                shown.setdefault(mark, (sample, only))
        either = pc.and_(pc.and_(point, comma), sample.matching("[.,]" if semicolons else ","))
        if either.true_count and sample.name not in optional:
            doubts.append((sample, either))
    if len(shown) == 2 and (needed := {mark: found for mark, found in shown.items() if found[0].name not in optional}):
        shown = needed
    if len(shown) == 2 or (doubts and not shown):
        examples = [(sample.name, *sample.example(mask)) for sample, mask in shown.values() or doubts[:1]]
        said = " and ".join(f"{value!r} in column {name!r} of {where}" for name, where, value in examples)
        raise DataError(f'cannot tell the decimal mark from {said}; pass decimal="." or decimal=","')
    return next(iter(shown), None)


def _date_format(sample: Sample, stated: str | None) -> str | None:
    """The format that fits most values, if the column is dates at all."""
    values = sample.values
    if not len(values):
        return None
    if stated and sample.is_mostly(cells.parse_dates(values, stated).is_valid()):
        return stated
    if not sample.is_mostly(dated := sample.matching(_LIKE_A_DATE)):
        return None
    formats = [ISO]
    parsed = {ISO: cells.parse_dates(values, ISO)}
    if not sample.is_mostly(parsed[ISO].is_valid()):
        candidates = values.filter(dated)
        formats = _guessed_formats(candidates[:: len(candidates) // 20 + 1].to_pylist())
        parsed = {form: cells.parse_dates(values, form) for form in formats}
    if not formats:
        return None
    best = min(formats, key=lambda form: parsed[form].null_count)
    for other in formats:
        differ = pc.fill_null(pc.not_equal(parsed[best], parsed[other]), False)
        if parsed[other].null_count == parsed[best].null_count and differ.true_count:
            where, value = sample.example(differ)
            raise DataError(
                f"{where}: {value!r} in column {sample.name!r} can be read as two dates; "
                f'pass date_format="{best}" or date_format="{other}"'
            )
    return best


def _guessed_formats(values: list[str]) -> list[str]:
    formats: Counter[str] = Counter()
    with warnings.catch_warnings(action="ignore"):  # pandas warns when the day cannot be where it was asked to look
        for value in values:
            # It knows neither two-digit years nor afternoons on a twelve-hour clock.
            example, short_year = _SHORT_YEAR.subn(r"\g<1>20\2", _CLOCK_OF_TWELVE.sub(r"11\1AM", value))
            for dayfirst in (False, True):
                form = guess_datetime_format(example, dayfirst) or ""
                if "%Y" in form and "%d" in form and not re.match(r"%Y.%d", form):
                    formats[form.replace("%Y", "%y") if short_year else form] += 1
    return [form for form, _ in formats.most_common()]


def _scored_category(sample: Sample, known: Any, decimal: str | None) -> ColumnType:
    """Reads a category so that its levels come out as the model spells them."""
    if known.level_type == "number" and sample.matching(cells.number_pattern(decimal)).false_count == 0:
        return ColumnType("number", decimal)
    levels = list(known.levels)
    truths = {TRUTHS[level.lower()]: level for level in levels if level.lower() in TRUTHS}
    if len(truths) == len(levels) == 2:
        return ColumnType("category", spellings={word: truths[truth] for word, truth in TRUTHS.items()})
    exact = set(levels)
    tidy = {cells.normalised(level): level for level in levels}
    return ColumnType("category", spellings={text: level for text, level in tidy.items() if text not in exact})
