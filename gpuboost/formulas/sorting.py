"""Copying values into sorted columns, which leave out zeros and missing values."""

import numpy as np

from gpuboost.formulas.binning import ROW_BLOCK, count_below, run_end, value_at
from gpuboost.formulas.hashing import extend, mix
from gpuboost.formulas.intrinsics import Array, bits_of
from gpuboost.formulas.records import Sources


def count_entries(task: int, count: int, width: int, sources: Sources, counts: Array) -> None:
    """counts is [blocks of rows, width]."""
    found = 0
    for row in range(task // width * ROW_BLOCK, min((task // width + 1) * ROW_BLOCK, count)):
        found += 1 if abs(value_at(sources[task % width], row)) > 0.0 else 0
    counts[task] = found


def copy_entries(
    task: int, count: int, width: int, sources: Sources, first: int, places: Array, rows: Array, values: Array
) -> None:
    """Write what `count_entries` counted from places[task] on. The matrix's rows are numbered from `first`."""
    at = places[task]
    for row in range(task // width * ROW_BLOCK, min((task // width + 1) * ROW_BLOCK, count)):
        value = value_at(sources[task % width], row)
        if abs(value) > 0.0:
            rows[at] = first + row
            values[at] = value
            at += 1


def first_above(values: Array, begin: int, end: int, x: float) -> int:
    at = begin + count_below(values, begin, end - begin, x)
    return run_end(values, at, end) if at < end and values[at] == x else at


def find_edge(i: int, edges: Array, owners: Array, starts: Array, values: Array, places: Array) -> None:
    """Where the bin on the right of an edge begins. `owners` has each edge's column."""
    places[i] = first_above(values, starts[owners[i]], starts[owners[i] + 1], edges[i])


def digest_entries(part: int, parts: int, count: int, rows: Array, values: Array, hashes: Array) -> None:
    """Sums, so that the order of equal values does not matter."""
    for step in range((count - part + parts - 1) // parts):
        at = part + step * parts
        hashes[part] += extend(mix(np.uint64(rows[at])), bits_of(np.float64(values[at])))
