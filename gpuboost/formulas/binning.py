"""Reading raw columns, choosing their bins from a sorted sample, and binning rows."""

import numpy as np

from gpuboost.formulas.elementary import NAN
from gpuboost.formulas.hashing import extend, mix
from gpuboost.formulas.intrinsics import Array, bits_of, flag, float32_at, float64_at, int16_at, int32_at
from gpuboost.formulas.records import CODES, FLOAT32, FLOAT64, NUMBER, STRIP, Feature, Features, Source, Sources

ROW_BLOCK = 1024  # rows that take one strip of columns before moving to the next, which keeps both in cache


def value_at(source: Source, row: int) -> float:
    address = source.address + row * source.step
    if source.storage == FLOAT32:
        return float32_at(address)
    if source.storage == FLOAT64:
        return float64_at(address)
    code = int32_at(address) if source.storage == CODES else int16_at(address)
    return NAN if code < 0 else np.float64(code)


def task_row(task: int, strips: int) -> int:
    return task // (strips * ROW_BLOCK) * ROW_BLOCK + task % ROW_BLOCK


def task_strip(task: int, strips: int) -> int:
    return task // ROW_BLOCK % strips * STRIP


def count_below(values: Array, first: int, count: int, x: float) -> int:
    """How many of `count` sorted values are under x. The steps depend on `count` alone, so nothing mispredicts."""
    if count == 0:
        return 0
    at = first
    while count > 1:
        half = count >> 1
        at += half & -flag(values[np.uint64(at + half - 1)] < x)
        count -= half
    return at - first + np.int64(values[np.uint64(at)] < x)


def gather(task: int, count: int, rows: Array, columns: int, sources: Sources, out: Array) -> None:
    """Copy the chosen rows into out[columns, count]."""
    strips = (columns + STRIP - 1) // STRIP
    i = task_row(task, strips)
    if i < count:
        for column in range(task_strip(task, strips), min(task_strip(task, strips) + STRIP, columns)):
            out[column * count + i] = value_at(sources[column], rows[i]) + 0.0


def run_end(values: Array, at: int, end: int) -> int:
    """The end of the run of equal values that starts at `at`, by doubling steps."""
    value = values[at]
    step = 1
    while at + step < end and values[at + step] == value:
        at += step
        step *= 2
    while step > 1:
        step >>= 1
        at += step if at + step < end and values[at + step] == value else 0
    return at + 1


def choose_bins(
    column: int, values: Array, starts: Array, max_bin: int, places: Array, lows: Array, highs: Array, facts: Array
) -> None:
    """Write each bin's least and greatest value from places[column] on, and facts[column] = (bins, distinct, singles).

    A column's values are sorted, NaN last. Distinct values get a bin each if they fit, and are counted no further.
    Otherwise zero gets its own bin, however it was stored, and each other bin takes an equal share of what is left.
    """
    at = starts[column]
    end = at + count_below(values, at, starts[column + 1] - at, np.inf)
    if end < starts[column + 1] and values[end] == np.inf:
        end = run_end(values, end, starts[column + 1])
    distinct = 0
    singles = 0
    while at < end and distinct <= max_bin:
        after = run_end(values, at, end)
        distinct += 1
        singles += 1 if after == at + 1 and values[at] != 0 else 0
        at = after
    at = starts[column]
    zero = at + count_below(values, at, end - at, 0.0)
    zeros = run_end(values, zero, end) - zero if zero < end and values[zero] == 0 else 0
    bins = 0
    while at < end:
        stop = zero if zeros > 0 and at < zero else end
        spare = max_bin - bins - (0 if zeros == 0 or at > zero else (2 if zero + zeros < end else 1))
        left = end - at - (zeros if at < zero else 0)
        last = at if distinct <= max_bin or values[at] == 0 else min(at + max(left // max(spare, 1), 1), stop) - 1
        after = run_end(values, last, end) if bins < max_bin - 1 else end
        tied = at + count_below(values, at, last - at, np.float64(values[last]))
        if tied > at and bins < max_bin - 1 and after - last > last - tied + 1 and spare > 1:
            after = tied  # most of this tie lies beyond the share, so it starts the next bin
        lows[places[column] + bins] = values[at]
        highs[places[column] + bins] = values[after - 1]
        bins += 1
        at = after
    facts[3 * column] = bins
    facts[3 * column + 1] = distinct
    facts[3 * column + 2] = singles


def is_unseen(known: Array, starts: Array, column: int, x: float) -> bool:
    count = starts[column + 1] - starts[column]
    at = count_below(known, starts[column], count, x)
    return x == x and (at == count or known[starts[column] + at] != x)


def flag_unseen(
    task: int, rows: int, columns: int, sources: Sources, known: Array, starts: Array, flags: Array
) -> None:
    strips = (columns + STRIP - 1) // STRIP
    row = task_row(task, strips)
    if row < rows:
        for column in range(task_strip(task, strips), min(task_strip(task, strips) + STRIP, columns)):
            if is_unseen(known, starts, column, value_at(sources[column], row)):
                flags[column] = 1


def flag_unseen_entry(
    i: int, columns: Array, values: Array, wanted: Array, known: Array, starts: Array, flags: Array
) -> None:
    flags[i] = wanted[columns[i]] and is_unseen(known, starts, columns[i], np.float64(values[i]))


def flag_gaps(row: int, indptr: Array, columns: Array, count: int, wanted: Array, flags: Array) -> None:
    """Flag those of the wanted columns that a CSR row does not store."""
    for i in range(count):
        at = indptr[row] + count_below(columns, indptr[row], indptr[row + 1] - indptr[row], np.float64(wanted[i]))
        if at == indptr[row + 1] or columns[at] != wanted[i]:
            flags[i] = 1


def bin_value(feature: Feature, edges: Array, x: float) -> int:
    if x != x:
        return np.int64(feature.bins)
    return count_below(edges, np.int64(feature.edge), feature.bins - 1, x) if feature.kind == NUMBER else int(x)


def bin_bytes(
    task: int, rows: int, lanes: int, sources: Sources, features: Features, edges: Array, stride: int, out: Array
) -> None:
    """Bin one strip of one row into two words of out[rows, stride / 8]. Sources and features are by lane."""
    strips = stride // STRIP
    row = task_row(task, strips)
    if row < rows:
        for half in range(2):
            first = task_strip(task, strips) + 8 * half
            word = 0
            for lane in range(first, min(first + 8, lanes)):
                word |= bin_value(features[lane], edges, value_at(sources[lane], row)) << (8 * (lane - first))
            out[(row * stride + first) >> 3] = word


def bin_entries(
    row: int, width: int, sources: Sources, features: Features, edges: Array, first_cell: int, out: Array
) -> None:
    """Bin the columns that do not fit a byte. Sources and features are by entry."""
    for entry in range(width):
        feature = features[entry]
        out[row * width + entry] = feature.cell - first_cell + bin_value(feature, edges, value_at(sources[entry], row))


def count_sparse(row: int, indptr: Array, columns: Array, features: Features, counts: Array) -> None:
    count = 0
    for i in range(indptr[row], indptr[row + 1]):
        count += 1 if features[columns[i]].lane < 0 else 0
    counts[row] = count


def bin_sparse(
    row: int,
    indptr: Array,
    columns: Array,
    values: Array,
    features: Features,
    edges: Array,
    first_cell: int,
    stride: int,
    lanes: Array,
    starts: Array,
    entries: Array,
) -> None:
    """Bin a CSR row: over the implicit bins already in its lanes, and into entries from starts[row] on."""
    at = starts[row]
    for i in range(indptr[row], indptr[row + 1]):
        feature = features[columns[i]]
        code = bin_value(feature, edges, np.float64(values[i]))
        if feature.lane >= 0:
            lanes[row * stride + feature.lane] = code
        else:
            entries[at] = feature.cell - first_cell + code
            at += 1


def transpose(task: int, rows: int, lanes: int, stride: int, by_row: Array, step: int, by_lane: Array) -> None:
    strips = stride // STRIP
    row = task_row(task, strips)
    if row < rows:
        for lane in range(task_strip(task, strips), min(task_strip(task, strips) + STRIP, lanes)):
            by_lane[lane * step + row] = by_row[row * stride + lane]


def digest_bins(row: int, words: int, lanes: Array, width: int, starts: Array, entries: Array, hashes: Array) -> None:
    """Fold a binned row into its hash. `width` is negative when `starts` gives the entries."""
    key = hashes[row]
    for word in range(row * words, (row + 1) * words):
        key = extend(key, lanes[word])
    for at in range(starts[row] if width < 0 else row * width, starts[row + 1] if width < 0 else (row + 1) * width):
        key = extend(key, entries[at])
    hashes[row] = key


def digest_values(row: int, values: Array, hashes: Array) -> None:
    hashes[row] = extend(hashes[row], bits_of(np.float64(values[row]) + 0.0))


def digest_number(row: int, hashes: Array) -> None:
    hashes[row] = mix(hashes[row])


def note_id(row: int, source: Source, limit: int, ids: Array, seen: Array) -> None:
    """Copy a small whole number and mark it as seen. Null becomes -1, and any other value marks seen[limit]."""
    x = value_at(source, row)
    is_id = x >= 0.0 and x < limit and x == np.floor(x)
    number = int(x) if is_id else limit
    ids[row] = number if is_id else -1
    if x == x and seen[number] == 0:
        seen[number] = 1
