"""Keeps users' text from running as a formula when CSV output is opened in a spreadsheet."""

import pandas as pd

_FORMULA = r"[\t\r]|\s*[=+\-@]"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def spreadsheet_safe(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with an apostrophe before each name and text that starts like a formula and is not a plain number."""
    safe = frame.copy(deep=False)
    for at, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            safe.isetitem(at, _guarded(frame.iloc[:, at]))
    safe.columns = pd.Index(_guarded(frame.columns.to_series()))
    return safe


def _guarded(values: pd.Series) -> pd.Series:
    text = values.astype("str")
    risky = text.str.match(f"(?:{_FORMULA})") & ~text.str.fullmatch(_NUMBER)
    return text.mask(risky, "'" + text) if risky.any() else values
