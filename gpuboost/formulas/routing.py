"""Sending a binned row down a tree that is being grown."""

import numpy as np

from gpuboost.formulas.intrinsics import Array, byte_at, int32_at, int64_at
from gpuboost.formulas.records import MAX_MEMBERS, Bins, Feature, Features, Nodes, Rule, Rules


def entry_bin(bins: Bins, feature: Feature, row: int) -> int:
    first = feature.cell - bins.first_cell
    if bins.starts == 0:
        return int32_at(bins.entries + 4 * (row * bins.width + feature.entry)) - first
    low = int64_at(bins.starts + 8 * row)
    high = int64_at(bins.starts + 8 * row + 8)
    while low < high:
        middle = (low + high) >> 1
        found = int32_at(bins.entries + 4 * middle) - first
        if found < 0:
            low = middle + 1
        elif found > feature.bins:
            high = middle
        else:
            return found
    return np.int64(feature.implicit)


def bin_of(bins: Bins, features: Features, rule: Rule, row: int) -> int:
    if rule.column >= 0:
        return byte_at(bins.bytes + row * bins.row_step + rule.column * bins.lane_step)
    return entry_bin(bins, features[~rule.column], row)


def side_of(rule: Rule, members: Array, node: int, code: int) -> int:
    """1 for right. A subset's members are in rising order."""
    if rule.span >= 0:
        return 1 if np.uint32(code - rule.low) < np.uint32(rule.span) else 0
    at = node * MAX_MEMBERS
    count = np.int64(-rule.span)
    while count > 1:
        half = count >> 1
        at += half if members[at + half] <= code else 0
        count -= half
    return 1 if members[at] == code else 0


def leaf_of(bins: Bins, features: Features, rules: Rules, members: Array, node: int, row: int) -> int:
    while rules[node].children != 0:
        rule = rules[node]
        node = (rule.children >> 1) + side_of(rule, members, node, bin_of(bins, features, rule, row))
    return node


def add_leaves(
    row: int,
    rows: int,
    trees: int,
    bins: Bins,
    features: Features,
    rules: Rules,
    members: Array,
    nodes: Nodes,
    margins: Array,
) -> None:
    """Add a round's trees to the margins of a row that had no part in growing them."""
    for tree in range(trees):
        margins[tree * rows + row] += nodes[leaf_of(bins, features, rules, members, tree, row)].value
