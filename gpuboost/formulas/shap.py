"""Exact TreeSHAP by quadrature, in time linear in a tree's size.

A player is a column, or one level of a one-hot column. Let each be known with chance t; an unknown one splits a row by
cover. A player's Shapley value is the integral over t of what knowing it adds to the expected leaf. That is a
polynomial of lower degree than a path has players, so half as many Gauss-Legendre points give it exactly.

One depth-first walk serves POINTS values of t. On the way down it multiplies out each node's chance of being reached;
on the way up it sums the leaves by their chances, and credits each split's player. All that a row decides at a split is
its course (LEFT, RIGHT, or ASTRAY if it left the path at an earlier split on that player), so the factors are tabled.
"""

import numpy as np

from gpuboost.formulas.binning import count_below
from gpuboost.formulas.intrinsics import Array, atomic_add
from gpuboost.formulas.records import Fork, Forks

LEFT, RIGHT, ASTRAY = 0, 1, 2
POINTS = 3
LANES = 64  # rows whose stacks are interleaved

# A fork's table is [part, point, course]: `reach` and `credit` of the fork itself, by its parent's course; then the sum
# and the credit of the leaves right under it, by its own.
REACH, CREDIT, LEAF_SUM, LEAF_CREDIT, TABLE = 0, 9, 18, 27, 36
# A frame of the stack is [part, lane].
CHANCE, SUM, COURSE, FRAME = 0, POINTS * LANES, 2 * POINTS * LANES, (2 * POINTS + 1) * LANES


def share_of(fork: Fork, side: int) -> float:
    return fork.left_share if side == LEFT else fork.right_share


def reach(fork: Fork, side: int, course: int, t: float) -> float:
    """The chance of reaching a child, over that of reaching the fork."""
    if course == ASTRAY:
        return share_of(fork, side)
    unknown = fork.share * (1.0 - t)
    return (unknown * share_of(fork, side) + (t if course == side else 0.0)) / (unknown + t)


def lift(share: float, t: float) -> float:
    """The slope in t of the log of the chance that a row on the path stays on it."""
    return (1.0 - share) / (share * (1.0 - t) + t)


def credit(fork: Fork, side: int, course: int, t: float) -> float:
    """The player's part of the leaves under a child, less what earlier forks on that player take."""
    if course == ASTRAY:
        return 0.0
    return (lift(fork.share * share_of(fork, side), t) if course == side else -1.0 / (1.0 - t)) - lift(fork.share, t)


def tabulate(task: int, first: int, count: int, forks: Forks, points: Array, weights: Array, tables: Array) -> None:
    """Fill tables[walk, fork] for `count` forks from `first` on."""
    fork = forks[first + task % count]
    parent = forks[fork.parent]
    for point in range(POINTS):
        t = points[task // count * POINTS + point]
        weight = weights[task // count * POINTS + point]
        for course in range(3):
            at = task * TABLE + 3 * point + course
            left = fork.left_leaf * reach(fork, LEFT, course, t)
            right = fork.right_leaf * reach(fork, RIGHT, course, t)
            tables[at + REACH] = reach(parent, fork.side, course, t) if fork.depth > 1 else 1.0
            tables[at + CREDIT] = weight * credit(parent, fork.side, course, t) if fork.depth > 1 else 0.0
            tables[at + LEAF_SUM] = left + right
            tables[at + LEAF_CREDIT] = weight * (
                left * credit(fork, LEFT, course, t) + right * credit(fork, RIGHT, course, t)
            )


def get(array: Array, index: int) -> float:
    """Unsigned, so that Numba does not look for a negative index and loops over lanes become vector code."""
    return array[np.uint64(index)]


def put(array: Array, index: int, value: float) -> None:
    array[np.uint64(index)] = value


def add(array: Array, index: int, amount: float) -> None:
    atomic_add(array, np.uint64(index), np.int64(amount))  # type: ignore[arg-type]


def pick_credit(tables: Array, at: int, course: float) -> float:
    """tables[at + course], where ASTRAY has 0. It is a sum, as a branch or an index would become a slow gather."""
    return get(tables, at + LEFT) * (course == LEFT) + get(tables, at + RIGHT) * (course == RIGHT)


def pick(tables: Array, at: int, course: float) -> float:
    return pick_credit(tables, at, course) + get(tables, at + ASTRAY) * (course == ASTRAY)


def steer(fork: Fork, members: Array, values: Array, row: int, lanes: int, stack: Array, base: int) -> None:
    """Note each row's course. `row` is the first one's place in the fork's column."""
    here = base + fork.depth * FRAME + COURSE
    earlier = base + fork.earlier_depth * FRAME + COURSE
    low = fork.low
    high = fork.high
    missing_right = fork.missing_left == 0
    side = np.float64(fork.earlier_side)
    if fork.members > 1:
        for lane in range(lanes):
            level = get(values, row + lane)
            at = fork.first_member + count_below(members, fork.first_member, fork.members - 1, level)
            put(stack, here + lane, np.float64(members[at] == level) if get(stack, earlier + lane) == side else 2.0)
    else:
        for lane in range(lanes):
            x = get(values, row + lane)
            right = ((x > low) & (x <= high)) | ((x != x) & missing_right)
            put(stack, here + lane, np.float64(right) if get(stack, earlier + lane) == side else 2.0)


def descend(tables: Array, table: int, stack: Array, here: int, lanes: int, credits: Array, cell: int) -> None:
    """Start a fork's frame with the leaves right under it, and credit its player for them."""
    for lane in range(lanes):
        course = get(stack, here + COURSE + lane)
        above = get(stack, here - FRAME + COURSE + lane)
        total = 0.0
        for point in range(POINTS):
            at = here + point * LANES + lane
            chance = get(stack, at - FRAME + CHANCE) * pick(tables, table + REACH + 3 * point, above)
            put(stack, at + CHANCE, chance)
            put(stack, at + SUM, chance * pick(tables, table + LEAF_SUM + 3 * point, course))
            total += chance * pick_credit(tables, table + LEAF_CREDIT + 3 * point, course)
        add(credits, cell + lane, total)


def ascend(tables: Array, table: int, stack: Array, here: int, lanes: int, credits: Array, cell: int) -> None:
    """Add a finished fork's leaves to its parent's, and credit the parent's player for them."""
    for lane in range(lanes):
        above = get(stack, here - FRAME + COURSE + lane)
        total = 0.0
        for point in range(POINTS):
            at = here + SUM + point * LANES + lane
            leaves = get(stack, at)
            put(stack, at - FRAME, get(stack, at - FRAME) + leaves)
            total += leaves * pick_credit(tables, table + CREDIT + 3 * point, above)
        add(credits, cell + lane, total)


def add_credits(
    task: int,
    rows: int,
    width: int,
    walks: int,
    groups: int,
    bounds: Array,
    forks: Forks,
    members: Array,
    tables: Array,
    values: Array,
    frames: int,
    stack: Array,
    credits: Array,
) -> None:
    """Add to credits[cell, rows], given values[column, rows].

    A task takes `width` rows (LANES on the CPU, one on the GPU) through forks bounds[g]:bounds[g + 1], which are whole
    trees. Credits are integers, so neither their order nor the device matters. A term is at most 32 times the largest
    leaf, which the caller's scale allows for.
    """
    padded = (rows + LANES - 1) // LANES * LANES
    group = task * width // padded
    row = task * width % padded
    lanes = min(width, rows - row)
    base = task * width // LANES * frames * FRAME + row % LANES
    for lane in range(lanes):
        put(stack, base + COURSE + lane, 0.0)
        for point in range(POINTS):
            put(stack, base + CHANCE + point * LANES + lane, 1.0)
            put(stack, base + SUM + point * LANES + lane, 0.0)
    for walk in range(walks if lanes > 0 else 0):
        offset = walk * (bounds[groups] - bounds[0]) - bounds[0]
        for index in range(bounds[group], bounds[group + 1]):
            steer(forks[index], members, values, forks[index].column * rows + row, lanes, stack, base)
            at = np.int64(index)
            here = base + forks[at].depth * FRAME
            descend(tables, (offset + at) * TABLE, stack, here, lanes, credits, forks[at].cell * rows + row)
            for up in range(forks[index].finishes):
                cell = forks[forks[at].parent].cell * rows + row
                ascend(tables, (offset + at) * TABLE, stack, here - up * FRAME, lanes, credits, cell)
                at = np.int64(forks[at].parent)


def scatter(row: int, rows: int, indptr: Array, columns: Array, entries: Array, places: Array, values: Array) -> None:
    """Copy a CSR row's entries into values[place, rows], for the columns that have a place."""
    for entry in range(indptr[row], indptr[row + 1]):
        if places[columns[entry]] >= 0:
            values[places[columns[entry]] * rows + row] = entries[entry]
