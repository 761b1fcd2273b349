"""A 64-bit hash of each row's values, for splitting rows and for bringing queries together.

It depends on what the values mean and not on how they are held: it is equal for pandas and cuDF, for 7, 7.0 and "7",
for float32 and float64, and for any order of columns or categories. Stored splits rely on it never changing.
"""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.data.tables import read_column
from gpuboost.device import array_module, device_of
from gpuboost.formulas.hashing import mix

NULL = np.uint64(0x6E756C6C)
WHOLE_LIMIT = 2.0**53
DROPPED_BITS = 29  # a float64 has this many more than a float32

# Parsers differ in a float's last bits, so those are rounded away. That leaves only the values at a rounding
# border, and this factor moves the borders off whole numbers and short decimals, where real values gather.
NUDGE = 1 + 0.7137 * 2.0**-40


def hash_rows(table: Any, columns: Iterable[Hashable], seed: int = 0) -> Any:
    """uint64, in NumPy for a pandas table and CuPy for a cuDF one."""
    total = array_module(table).zeros(len(table), np.uint64)
    seeded = mix(np.array([seed % 2**64], np.uint64))
    for name in columns:
        salt = mix(_hash_texts([str(name).strip().casefold()]) ^ seeded)[0]
        total += mix(_hash_column(table[name]) ^ salt)
    return mix(total)


def _hash_column(series: Any) -> Any:
    xp = array_module(series)
    if holds_lists(series):
        return xp.asarray(_hash_lists(series.to_arrow() if device_of(series) == "cuda" else pa.array(series)))
    column = read_column(series, str(series.name))
    if column.kind == "category":
        return xp.asarray(np.append(_hash_levels(column.levels), NULL))[column.values]  # null's code is -1
    hashes = _hash_numbers(column.values)
    if series.dtype.kind in "iu" and (long := xp.abs(column.values) >= WHOLE_LIMIT).any():
        # Ids too long for a float64 differ in just the digits that it drops.
        whole = series.fillna(0).astype(f"{series.dtype.kind}8").values
        hashes = xp.where(long, mix(xp.asarray(whole).view(np.uint64)), hashes)
    return hashes


def _hash_numbers(values: Any) -> Any:
    """Of each value's whole part, which tells ids and timestamps apart, and its leading 24 bits."""
    xp = array_module(values)
    nudged = (values.astype(np.float64) + 0.0) * NUDGE  # adding 0 turns -0 into 0
    whole = xp.where(xp.abs(nudged) < WHOLE_LIMIT, nudged, 0.0).astype(np.int64).view(np.uint64)
    leading = (nudged.view(np.uint64) + np.uint64(1 << (DROPPED_BITS - 1))) >> np.uint64(DROPPED_BITS)
    return xp.where(xp.isnan(nudged), NULL, mix(whole) + leading)


def _hash_levels(levels: list[str]) -> np.ndarray:
    """A column of codes may be read as numbers today and as text once it has grown, so "7" is hashed as 7."""
    texts = np.array(levels, object)
    numbers = pd.to_numeric(texts, errors="coerce").astype(np.float64)
    return np.where(np.abs(numbers) < WHOLE_LIMIT, _hash_numbers(numbers), _hash_texts(texts))


def _hash_texts(texts: Any) -> np.ndarray:
    return pd.util.hash_array(np.asarray(texts, object), hash_key="gpuboost-hashing", categorize=False)  # SipHash


def holds_lists(series: Any) -> bool:
    return str(series.dtype).startswith(("list", "large_list"))


def _hash_lists(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Sparse rows: the sum over each list of its entries, each hashed with its place."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    ends = np.cumsum(lengths, dtype=np.int64)
    values = pc.list_flatten(lists).to_numpy(zero_copy_only=False)
    places = np.arange(len(values)) - np.repeat(ends - lengths, lengths)
    sums = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(mix(_hash_numbers(values) ^ mix(places.view(np.uint64))), out=sums[1:])
    return sums[ends] - sums[ends - lengths]
