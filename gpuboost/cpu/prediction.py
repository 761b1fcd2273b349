"""Walking trees over raw values, a block of rows in step, with no branch on the data.

Values become keys that sort as they do, with NaN as 0. Thresholds, missing directions and single categories are then
all one test: does the key lie in a range, which may wrap round?
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.cpu.compiler import run
from gpuboost.cpu.intrinsics import find_member
from gpuboost.data.matrices import Dense, Matrix
from gpuboost.formulas.binning import value_at
from gpuboost.formulas.intrinsics import Array, bits_of, plug, slot
from gpuboost.formulas.records import MAX_MEMBERS, record

if TYPE_CHECKING:
    from gpuboost.model.forest import Forest

BLOCK = 64
VECTOR_FROM = 16  # rows
STREAMS = 16  # rows that are read side by side; the hardware's prefetcher cannot follow a whole block
TOP_BIT = np.uint64(1 << 63)
VISITS_A_TASK = 20_000
# Keys in low:low + span go right. A leaf leads to itself. A subset's range is its first member.
STEP = record(low="u8", span="u8", column="u4", left="u4")
Top = tuple[Any, ...]


def key_of(x: float) -> Any:
    bits = bits_of(x + 0.0)
    return np.uint64(bits) ^ (np.uint64(bits >> 63) | TOP_BIT) if x == x else np.uint64(0)


def keys_of(values: np.ndarray) -> np.ndarray:
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits >= TOP_BIT, ~bits, bits | TOP_BIT)


def pack(forest: "Forest") -> tuple[Any, ...]:
    is_split, is_listed = forest.feature >= 0, forest.member_counts > 0
    members = keys_of(np.append(forest.members, np.zeros(MAX_MEMBERS)))
    steps = np.zeros(len(is_split), STEP)
    steps["low"] = np.where(is_listed, members[forest.member_starts[:-1]], keys_of(forest.threshold) + np.uint64(1))
    steps["span"] = np.where(is_listed, np.uint64(1), np.uint64(1) - steps["low"] - forest.missing_left) * is_split
    steps["column"], steps["left"] = forest.used[1] * BLOCK, np.where(is_split, forest.children, np.arange(len(steps)))
    steps = np.append(steps, steps[-1:])  # `three_levels` reads the node after a leaf
    has_subsets = np.maximum.reduceat(forest.member_counts, forest.starts[:-1]) > 1
    return steps, forest.value, forest.starts, forest.depths, has_subsets, forest.member_starts, members


def load_dense(first: int, count: int, keys: Array, at: int, fill: bool, sources: Array) -> None:
    for start in range(0, count if fill else 0, STREAMS):
        for column in range(len(sources)):
            source = sources[column]
            for i in range(start, min(start + STREAMS, count)):
                keys[np.uint64(at + column * BLOCK + i)] = key_of(value_at(source, first + i))


def load_sparse(
    first: int,
    count: int,
    keys: Array,
    at: int,
    fill: bool,
    indptr: Array,
    columns: Array,
    values: Array,
    places: Array,
    absent: float,
) -> None:
    """Writes the rows' entries over the absent value, or if not `fill`, takes them out again."""
    for i in range(count):
        for entry in range(indptr[first + i], indptr[first + i + 1]):
            place = places[columns[entry]]
            if place >= 0:
                keys[at + place * BLOCK + i] = key_of(np.float64(values[entry]) if fill else absent)


def one_level(steps: Array, node: int) -> Top:
    step = steps[node]
    return np.uint64(step.column), step.low, step.span, step.left


def two_levels(steps: Array, node: int) -> Top:
    return one_level(steps, node), one_level(steps, steps[node].left), one_level(steps, steps[node].left + 1)


def three_levels(steps: Array, node: int) -> Top:
    """A tree's top as plain numbers. Every row takes all seven tests, which vectorises where a walk cannot."""
    return one_level(steps, node), two_levels(steps, steps[node].left), two_levels(steps, steps[node].left + 1)


def choose(step: Top, keys: Array, at: int, left: int, right: int) -> int:
    column, low, span, _ = step
    return np.uint32(left ^ ((left ^ right) & -np.int32(keys[at + column] - low < span)))


def down_one(step: Top, keys: Array, at: int) -> int:
    return choose(step, keys, at, step[3], step[3] + 1)


def down_two(top: Top, keys: Array, at: int) -> int:
    return choose(top[0], keys, at, down_one(top[1], keys, at), down_one(top[2], keys, at))


def down_three(top: Top, keys: Array, at: int) -> int:
    return choose(top[0], keys, at, down_two(top[1], keys, at), down_two(top[2], keys, at))


def walk(
    task: int,
    tasks: int,
    rows: int,
    outputs: int,
    margins: Array,
    keys: Array,
    nodes: Array,
    steps: Array,
    values: Array,
    starts: Array,
    depths: Array,
    has_subsets: Array,
    member_starts: Array,
    members: Array,
    *matrix: Any,
) -> None:
    keys_at, at = np.uint64(task * (len(keys) // tasks)), np.uint64(task * 2 * BLOCK)
    for first in range(task * rows // tasks, (task + 1) * rows // tasks, BLOCK):
        count = np.uint64(min(BLOCK, (task + 1) * rows // tasks - first))
        slot(first, np.int64(count), keys, np.int64(keys_at), True, *matrix)
        for tree in range(len(depths)):
            levels, is_plain = depths[tree], not has_subsets[tree]
            if is_plain and count >= VECTOR_FROM:
                top, levels = three_levels(steps, starts[tree]), levels - 3
                for i in range(count):
                    nodes[at + i] = down_three(top, keys, keys_at + i)
            else:
                for i in range(count):
                    nodes[at + i] = starts[tree]
            for _ in range(levels):
                moving = np.uint64(0)
                for i in range(count):
                    node = nodes[at + i]
                    step = steps[node]
                    key = keys[keys_at + step.column + i]
                    right = key - step.low < step.span
                    if not is_plain:
                        start, stop = member_starts[node], member_starts[node + np.uint64(1)]
                        right |= find_member(np.int64(members.ctypes.data) + 8 * start, np.int64(key)) < stop - start
                    nodes[at + i] = step.left + np.uint32(right)
                    moving |= step.span
                if moving == 0:
                    break
            out = np.uint64(tree % outputs * rows + first)
            for i in range(count):
                margins[out + i] += values[nodes[at + i]]
        slot(first, np.int64(count), keys, np.int64(keys_at), False, *matrix)


def add_trees(forest: "Forest", matrix: Matrix, margins: np.ndarray, threads: int) -> None:
    if "cpu" not in forest.packed:
        forest.packed["cpu"] = pack(forest)
    used, data = forest.used[0], matrix
    tasks = max(1, min(threads, matrix.rows * len(forest) // VISITS_A_TASK))
    keys = np.zeros(tasks * max(len(used), 1) * BLOCK, np.uint64)
    if isinstance(data, Dense):
        load: Any = load_dense
        arguments: tuple[Any, ...] = (data.sources[used],)
    else:
        places = np.full(data.width, -1, np.int32)
        places[used] = np.arange(len(used))
        keys[:] = 0 if np.isnan(data.absent) else TOP_BIT
        load, arguments = load_sparse, (data.indptr, data.columns, data.values, places, data.absent)
    scratch = keys, np.empty(tasks * 2 * BLOCK, np.uint32)
    run(
        plug(walk, load),
        tasks,
        tasks,
        matrix.rows,
        forest.outputs,
        margins.ravel(),
        *scratch,
        *forest.packed["cpu"],
        *arguments,
    )
