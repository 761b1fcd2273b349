"""Lays a forest's splits out as the forks that `gpuboost.formulas.shap` walks. The host does this for both devices."""

import numpy as np

from gpuboost.formulas.intrinsics import Array
from gpuboost.formulas.records import Forks
from gpuboost.formulas.shap import LEFT, RIGHT


def count_splits(first: int, end: int, feature: Array, children: Array, sizes: Array) -> None:
    """How many each node's subtree has."""
    for node in range(end - 1, first - 1, -1):
        sizes[node] = 1 + sizes[children[node]] + sizes[children[node] + 1] if feature[node] >= 0 else 0


def find_earlier(forks: Forks, place: int) -> None:
    fork = forks[place]
    fork.share, fork.earlier_depth, fork.earlier_side = 1.0, 0, LEFT
    for _ in range(fork.depth - 1):
        side, place = forks[place].side, forks[place].parent
        above = forks[place]
        if above.player == fork.player:
            fork.share = above.share * (above.left_share if side == LEFT else above.right_share)
            fork.earlier_depth, fork.earlier_side = above.depth, side
            return


def lay_out(
    tree: int,
    starts: Array,
    feature: Array,
    children: Array,
    threshold: Array,
    missing_left: Array,
    member_starts: Array,
    members: Array,
    value: Array,
    cover: Array,
    players: Array,
    columns: Array,
    first_cells: Array,
    first_forks: Array,
    sizes: Array,
    places: Array,
    chances: Array,
    forks: Forks,
    means: Array,
    crowds: Array,
) -> None:
    """Also writes the tree's mean leaf by cover, and the most players on one of its paths."""
    root, end = starts[tree], starts[tree + 1]
    count_splits(root, end, feature, children, sizes)
    if feature[root] < 0:
        means[tree] = value[root]
        return
    chances[root] = 1.0
    places[root] = first_forks[tree]
    top = forks[places[root]]
    top.parent, top.depth, top.finishes = places[root], 1, 1
    sizes[root] = 0  # once a node has its place, this counts the players above it
    for node in range(root, end):
        if feature[node] < 0:
            means[tree] += chances[node] * value[node]
            continue
        place, left, first = places[node], children[node], member_starts[node]
        fork = forks[place]
        fork.player, fork.column, fork.cell = players[node], columns[node], first_cells[tree] + columns[node]
        fork.first_member, fork.members = first, member_starts[node + 1] - first
        fork.low, fork.high, fork.missing_left = threshold[node], np.inf, missing_left[node]
        if fork.members:
            fork.low, fork.high, fork.missing_left = members[first] - 0.5, members[first], 1
        both = cover[left] + cover[left + 1]
        fork.left_share = cover[left] / both if both > 0 else 0.5
        fork.right_share = cover[left + 1] / both if both > 0 else 0.5
        chances[left], chances[left + 1] = chances[node] * fork.left_share, chances[node] * fork.right_share
        fork.left_leaf = value[left] if feature[left] < 0 else 0.0
        fork.right_leaf = value[left + 1] if feature[left + 1] < 0 else 0.0
        find_earlier(forks, place)
        crowd = sizes[node] + (fork.earlier_depth == 0)
        crowds[tree] = max(crowds[tree], crowd)
        places[left], places[left + 1] = place + 1, place + 1 + sizes[left]
        finishes = fork.finishes
        for side in range(RIGHT, LEFT - 1, -1):  # the last fork under this one finishes it
            if feature[left + side] >= 0:
                child = forks[places[left + side]]
                child.parent, child.side, child.depth, child.finishes = place, side, fork.depth + 1, finishes + 1
                sizes[left + side] = crowd
                fork.finishes = finishes = 0
