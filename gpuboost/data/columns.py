"""What a model remembers of an input column, and how later data is matched to it."""

import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from gpuboost.data.tables import RawColumn, code_type, level_text, read_column, seconds, type_of_levels
from gpuboost.device import array_module, to_host
from gpuboost.errors import DataError

NULL_WORDS = {"", "na", "n/a", "nan", "null", "none", "nat"}  # in number and date columns only
PADDED = re.compile(r"\s*[+-]?0\d")
PLAIN_TYPES = {str: "text", bool: "boolean", int: "number", float: "number"}
FEW_ROWS = 64  # up to here, a loop over a list is quicker than pandas


def as_number(text: str) -> str | None:
    """The canonical spelling of the number that the text is, if it is one."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return level_text(number) if number.is_finite() and abs(number.adjusted()) < 400 and "_" not in text else None


@dataclass
class Column:
    name: str
    kind: str = "number"  # or "date" or "category"
    levels: list[str] = field(default_factory=list)
    level_type: str = "text"  # or "number" or "boolean"

    @cached_property
    def codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The text levels that a number or a boolean could stand for."""
        found: dict[str, list[str]] = {}
        for level in self.levels:
            key = level.lower() if level.lower() in ("true", "false") else as_number(level)
            if key is not None:
                found.setdefault(key, []).append(level)
        return found

    def code_of(self, level: str, level_type: str) -> int:
        """-1 for a level that training did not see."""
        if level_type == self.level_type:
            return self.codes.get(level, -1)
        if self.level_type == "boolean":
            word = as_number(level) or level.strip().lower()
            return self.codes.get({"1": "true", "0": "false"}.get(word, word), -1)
        if self.level_type == "number":
            code = self.codes.get({"true": "1", "false": "0"}.get(level) or as_number(level) or "", -1)
            if code >= 0 and PADDED.match(level):
                raise DataError(
                    f"column {self.name!r} was trained as numbers, and {level!r} may not mean {as_number(level)}"
                )
            return code
        matches = self.spellings.get(level, [])
        if len(matches) > 1 or any(PADDED.match(match) for match in matches):
            raise DataError(
                f"column {self.name!r} was trained as text with {' and '.join(map(repr, matches))}, "
                f"so the value {level} is ambiguous; pass the column as text"
            )
        return self.codes[matches[0]] if matches else -1

    def encode(self, series: Any) -> Any:
        """Floats, or integer codes for a category."""
        if isinstance(series, RawColumn):
            return self.conform(series)
        is_category = self.kind == "category"
        if isinstance(series, list) and len(series) <= FEW_ROWS:
            types = set(map(type, series)) - {type(None)}
            if is_category and types <= PLAIN_TYPES.keys():
                return self.codes_one_by_one(series)
            if self.kind == "number" and types <= {int, float}:
                with suppress(OverflowError):
                    return np.array(series, np.float64)
            if types <= {str}:
                return self.parse(["" if value is None else value for value in series])
        if is_category and is_mixed(series):
            import pandas as pd

            return self.codes_one_by_one(pd.Series(series, dtype=object).to_numpy(na_value=None).tolist())
        return self.conform(read_column(series, self.name, as_category=is_category))

    def codes_one_by_one(self, values: list[Any]) -> np.ndarray:
        """Each value is matched by its own type, so that no row's code depends on the rows beside it."""

        def code(value: Any) -> int:
            if not isinstance(value, Hashable):
                raise DataError(f"column {self.name!r} holds lists or other nested values")
            return self.code_of(level_text(value), PLAIN_TYPES.get(type(value)) or type_of_levels([value]))

        return np.array(
            [-1 if value is None or (isinstance(value, float) and value != value) else code(value) for value in values],
            np.int32,
        )

    def conform(self, raw: RawColumn) -> Any:
        xp = array_module(raw.values)
        if raw.kind == "category":
            if raw.levels is self.levels:
                return raw.values
            if self.kind != "category":
                table = np.append(self.parse(raw.levels, raw.level_type), np.nan)
            elif raw.level_type == self.level_type:
                table = np.array([*map(self.codes.get, raw.levels, repeat(-1)), -1], code_type(self.levels))
            else:
                table = np.array([*(self.code_of(level, raw.level_type) for level in raw.levels), -1], np.int32)
            return xp.asarray(table)[raw.values]  # a null's -1 takes the last entry
        if raw.kind == self.kind:
            return raw.values
        present = raw.values[raw.values == raw.values]
        if len(present):
            example = to_host(present[:1])[0]
            raise DataError(
                f"column {self.name!r} should be of kind {self.kind}, but holds {raw.kind}s such as {example}"
            )
        return xp.full(len(raw.values), -1, np.int32) if self.kind == "category" else raw.values

    def parse(self, texts: list[str], level_type: str = "text") -> np.ndarray:
        """Numbers or ISO dates that came as text."""
        if level_type == "boolean" and self.kind == "number":
            return np.array([text == "true" for text in texts], np.float64)
        cleaned = [None if text.strip().lower() in NULL_WORDS else text.strip() for text in texts]
        if self.kind == "date":
            import pandas as pd

            dates = pd.to_datetime(cleaned, format="ISO8601", utc=True, errors="coerce")
            values = seconds(dates.tz_localize(None).to_numpy())
        else:
            values = np.array([parse_number(text) for text in cleaned], np.float64)
        for at in np.flatnonzero(np.isnan(values)):
            if cleaned[at] is not None:
                expected = "ISO dates" if self.kind == "date" else "numbers"
                raise DataError(f"column {self.name!r} should hold {expected}, but has {texts[at][:80]!r}")
        return values


def is_mixed(series: Any) -> bool:
    """Whether a column of Python objects holds more than one of text, numbers and booleans."""
    if not isinstance(series, list) and getattr(series, "dtype", None) is not np.dtype(object):
        return False
    import pandas as pd

    content = pd.api.types.infer_dtype(series, skipna=True)
    return content in ("mixed", "mixed-integer")


def parse_number(text: str | None) -> float:
    try:
        return np.nan if text is None or "_" in text else float(text)
    except ValueError:
        return np.nan
