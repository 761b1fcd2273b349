"""Reading one column of any table library into numbers or category codes.

pandas is imported where it is used: that takes longer than a small fit, and arrays do not need it.
"""

import datetime
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from gpuboost.data.matrices import Dense
from gpuboost.device import array_module, device_of, open_device, to_host
from gpuboost.errors import DataError
from gpuboost.formulas.binning import note_id

SHORT_LIMIT = 1 << 15  # levels whose codes fit an int16
TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass
class RawColumn:
    """A "number" or "date" (epoch seconds) has floats with NaN for null; a "category" has int32 codes with -1."""

    kind: str
    values: Any
    levels: list[str] = field(default_factory=list)
    level_type: str = "text"  # or "number" or "boolean"


def level_text(value: Any) -> str:
    """One spelling for a level, whatever type it came in: 7 and 7.0 are both "7"."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, numbers.Real | Decimal):
        number: Any = value
        return str(int(number)) if abs(number) < np.inf and number == int(number) else repr(float(number))
    if isinstance(value, datetime.datetime):
        utc = value.astimezone(datetime.UTC).replace(tzinfo=None) if value.tzinfo else value
        return utc.isoformat().removesuffix("T00:00:00")
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def type_of_levels(values: Iterable[Any]) -> str:
    types = set(map(type, values))
    if types and types <= {bool, np.bool_}:
        return "boolean"
    return "number" if types and all(issubclass(kind, numbers.Real | Decimal) for kind in types) else "text"


def category(codes: Any, values: list[Any]) -> RawColumn:
    level_type = type_of_levels(values)
    levels = values if set(map(type, values)) == {str} else [level_text(value) for value in values]
    return RawColumn("category", codes.astype(np.int32, copy=False), levels, level_type)


def code_type(levels: list[str]) -> type:
    """For codes that are kept a while."""
    return np.int16 if len(levels) <= SHORT_LIMIT else np.int32


def as_array(data: Any, dtype: Any = None) -> Any:
    """`asarray`, which alone would uncover a masked array's hidden values."""
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.float64 if data.dtype.kind in "fiub" else object), np.nan)
    return array_module(data).asarray(data, dtype)


def floats(array: Any) -> RawColumn:
    kept = array.dtype in (np.float32, np.float64)
    values = array if kept else array.astype(np.float32 if array.dtype.itemsize <= 2 else np.float64)
    return RawColumn("number", values)


def read_column(series: Any, name: str = "", *, as_category: bool = False) -> RawColumn:
    """Takes a pandas, cuDF, Polars or Arrow column, an array or a list. Device data stays on the device."""
    library = type(series).__module__.partition(".")[0]
    if len(getattr(series, "shape", [0])) != 1:
        raise DataError(f"{name!r} must be one column, but has shape {series.shape}")
    if library == "cudf":
        return read_cudf(series, name, as_category)
    if library == "polars":
        series = series.to_arrow()
    if library in ("polars", "pyarrow"):
        series = series.to_pandas(integer_object_nulls=as_category)
    elif library != "pandas" and not isinstance(series, list | tuple):
        series = as_array(series)
        if series.ndim != 1:
            raise DataError(f"{name!r} must be a column with an entry for each row, not {series.tolist()!r:.80}")
        if series.dtype.kind in "fiu" and not as_category:
            return floats(series)
        if series.dtype.kind == "b":
            values = [False] * (not series.all()) + [True] * bool(series.any())
            return category(series.astype(np.int32) - (values == [True]), values)
        if device_of(series) == "cuda":
            return read_device_levels(series)
    return read_pandas(series, name, as_category)


def read_device_levels(array: Any) -> RawColumn:
    """Ids are usually small whole numbers, which need no sort."""
    xp = array_module(array)
    ids, seen = xp.empty(len(array), np.int16), xp.zeros(SHORT_LIMIT + 1, np.uint8)
    column = Dense(len(array), 1, columns={0: floats(array).values})
    open_device("cuda").for_each(note_id, len(array), column.sources[0], SHORT_LIMIT, ids, seen)
    if not (is_seen := to_host(seen))[SHORT_LIMIT]:
        codes = np.append(np.cumsum(is_seen) - 1, -1).astype(np.int32)
        return category(xp.asarray(codes)[ids], np.flatnonzero(is_seen).tolist())
    values = xp.unique(array[array == array])
    return category(xp.where(array == array, xp.searchsorted(values, array), -1), to_host(values).tolist())


def read_pandas(column: Any, name: str, as_category: bool) -> RawColumn:
    import pandas as pd

    series = pd.Series(column, dtype=object if isinstance(column, list | tuple) else None, copy=False)
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu" and not as_category:
        return floats(series.to_numpy())
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "fiubU":
        import pyarrow as pa

        return read_pandas(pa.array(series).to_pandas(), name, as_category)
    content = pd.api.types.infer_dtype(series, skipna=True)
    if content == "complex":
        raise DataError(f"column {name!r} holds complex numbers. Complex data not supported")
    if as_category or content in ("string", "categorical", "boolean", "bytes", "mixed", "mixed-integer", "interval"):
        try:
            codes, values = series.factorize()
        except TypeError:
            raise DataError(f"column {name!r} holds lists or other nested values") from None
        return category(codes, values.tolist())
    if content in ("datetime64", "datetime", "date", "period"):
        dates = series.dt.to_timestamp() if content == "period" else series
        return RawColumn("date", seconds(pd.to_datetime(dates, utc=True).dt.tz_localize(None).to_numpy()))
    if content in ("timedelta64", "timedelta"):
        return RawColumn("number", seconds(pd.to_timedelta(series).to_numpy()))
    if content == "time":
        return RawColumn("number", series.map(clock_seconds, na_action="ignore").to_numpy(np.float64, na_value=np.nan))
    try:
        return RawColumn("number", series.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"column {name!r} has type {dtype}, which is not numbers, dates or categories") from None


def clock_seconds(time: datetime.time) -> float:
    return time.hour * 3600 + time.minute * 60 + time.second + time.microsecond / 1e6


def seconds(times: np.ndarray) -> np.ndarray:
    return np.where(np.isnat(times), np.nan, from_ticks(times.view(np.int64), times.dtype))


def from_ticks(ticks: Any, dtype: np.dtype) -> Any:
    """Whole seconds first, so that every unit gives the same float for the same moment."""
    unit = int(TICKS_A_SECOND[np.datetime_data(dtype)[0]])
    return ticks // unit + ticks % unit / unit


def read_cudf(series: Any, name: str, as_category: bool) -> RawColumn:
    import cudf
    import cupy
    import pandas as pd

    from gpuboost.cuda.strings import factorize

    dtype = series.dtype
    if isinstance(dtype, cudf.ListDtype | cudf.StructDtype):
        raise DataError(f"column {name!r} holds lists or other nested values")
    is_decimal = "decimal" in str(dtype).lower()
    if not as_category and (is_decimal or (dtype.kind in "fiu" and not isinstance(dtype, cudf.CategoricalDtype))):
        is_float = str(dtype) in ("float32", "float64")
        values = (series if is_float else series.astype("float64")).to_cupy(na_value=np.nan)
        return RawColumn("number", values)
    if not as_category and dtype.kind in "Mm":
        naive = series.dt.tz_convert(None) if isinstance(dtype, pd.DatetimeTZDtype) else series
        ticks = naive.astype("int64").to_cupy(na_value=0)
        values = cupy.where(series.isna().to_cupy(), np.nan, from_ticks(ticks, naive.dtype))
        return RawColumn("date" if dtype.kind == "M" else "number", values)
    if found := factorize(series):
        return category(*found)
    codes, values = (series.nans_to_nulls() if dtype.kind == "f" else series).factorize()
    return category(cupy.asarray(codes), values.to_arrow().to_pylist())
