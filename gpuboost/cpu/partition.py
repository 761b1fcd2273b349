"""Moving rows down a level. Each node's rows are a run of its tree's row list, in rising order."""

import numpy as np

from gpuboost.cpu.histograms import prefetch_entries
from gpuboost.cpu.intrinsics import prefetch
from gpuboost.formulas.intrinsics import Array, byte_at, flag, int32_at
from gpuboost.formulas.records import Bins, Features, Nodes, Rules, Settings
from gpuboost.formulas.routing import bin_of, leaf_of, side_of

AHEAD = 24


def level_rows(nodes: Nodes, first: int, last: int) -> int:
    total = 0
    for index in range(first, last):
        total += nodes[index].end - nodes[index].begin
    return total


def divide(
    task: int,
    tasks: int,
    settings: Settings,
    bins: Bins,
    features: Features,
    nodes: Nodes,
    rules: Rules,
    members: Array,
    level: Array,
    is_last: bool,
    rows: Array,
    spare: Array,
    lefts: Array,
    places: Array,
) -> None:
    """Take an equal share of the rows of the level before. Note in `places` the node of those that stop there.

    The others go to `spare`: left rows from the front of their piece, right rows from its back.
    """
    first, last, at = level[2], level[0], 0
    total = level_rows(nodes, first, last)
    low, high = task * total // tasks, (task + 1) * total // tasks
    for index in range(first, last):
        node, rule = nodes[index], rules[index]
        offset = node.tree * settings.rows
        begin, end = offset + node.begin + max(low - at, 0), offset + min(node.end, node.begin + high - at)
        at += node.end - node.begin
        if begin >= end:
            continue
        left, right = np.uint64(begin), np.uint64(end - 1)
        if is_last or rule.children == 0:
            for i in range(np.uint64(begin), np.uint64(end)):
                places[np.uint64(offset + rows[i])] = index
        elif rule.span >= 0 and (rule.column >= 0 or bins.starts == 0):  # the common case, with the rule in registers
            is_byte, lowest, span = rule.column >= 0, np.int64(rule.low), np.uint64(rule.span)
            if is_byte:
                column, step = bins.bytes + rule.column * bins.lane_step, bins.row_step
            else:
                column, step = bins.entries + 4 * features[~rule.column].entry, 4 * bins.width
                lowest += features[~rule.column].cell - bins.first_cell
            for i in range(begin, end):
                if step > 4:
                    prefetch(column + step * rows[np.uint64(min(i + AHEAD, end - 1))])
                row = rows[np.uint64(i)]
                code = byte_at(column + row * step) if is_byte else int32_at(column + row * step)
                side = np.uint64(np.uint64(code - lowest) < span)
                spare[left] = spare[right] = row
                left, right = left + np.uint64(1) - side, right - side
        else:
            for i in range(begin, end):
                row, ahead = rows[np.uint64(i)], np.int64(rows[np.uint64(min(i + AHEAD, end - 1))])
                if rule.column < 0:
                    prefetch_entries(bins, ahead, np.int64(rows[np.uint64(min(i + 2 * AHEAD, end - 1))]))
                side = np.uint64(flag(side_of(rule, members, index, bin_of(bins, features, rule, np.int64(row))) > 0))
                spare[left] = spare[right] = row
                left, right = left + np.uint64(1) - side, right - side
        lefts[index - first + task] = np.int64(left) - begin


def collect(
    task: int, tasks: int, settings: Settings, nodes: Nodes, level: Array, rows: Array, spare: Array, lefts: Array
) -> None:
    """Copy the pieces that `divide` made into their children's runs."""
    first, last, at = level[2], level[0], 0
    total = level_rows(nodes, first, last)
    for index in range(first, last):
        node, size = nodes[index], nodes[index].end - nodes[index].begin
        at += size
        is_mine = min(at, (task + 1) * total // tasks) > max(at - size, task * total // tasks)
        if node.left == 0 or not (is_mine or (size == 0 and task == 0)):
            continue
        all_left, left_before, begin, count, own = 0, 0, 0, 0, 0
        for other in range(tasks):
            low, high = max(other * total // tasks - at + size, 0), min((other + 1) * total // tasks - at + size, size)
            if low < high:
                if other == task:
                    left_before, begin, count, own = all_left, low, high - low, lefts[index - first + other]
                all_left += lefts[index - first + other]
        offset = node.tree * settings.rows + node.begin
        for i in range(np.uint64(own)):
            rows[np.uint64(offset + left_before) + i] = spare[np.uint64(offset + begin) + i]
        for i in range(np.uint64(count - own)):
            rows[np.uint64(offset + all_left + begin - left_before) + i] = spare[
                np.uint64(offset + begin + count - 1) - i
            ]
        if begin == 0:
            nodes[node.left].begin, nodes[node.left + 1].end = node.begin, node.end
            nodes[node.left].end = nodes[node.left + 1].begin = node.begin + all_left


def settle(
    task: int,
    tasks: int,
    settings: Settings,
    bins: Bins,
    features: Features,
    nodes: Nodes,
    rules: Rules,
    members: Array,
    places: Array,
    margins: Array,
    leaves: Array,
) -> None:
    """Take each row the rest of the way down. Add its leaf to `margins`, or if there are `leaves`, note it there."""
    for tree in range(settings.trees):
        for row in range(task * settings.rows // tasks, (task + 1) * settings.rows // tasks):
            at = np.uint64(tree * settings.rows + row)
            leaf = leaf_of(bins, features, rules, members, np.int64(places[at]) if places[at] >= 0 else tree, row)
            if len(leaves):
                leaves[at] = leaf if places[at] >= 0 else -1
            else:
                margins[at] += nodes[np.uint64(leaf)].value
