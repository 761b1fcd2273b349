"""Finding each node's best split in its histogram.

Candidates are first listed, across features and in the order that breaks ties, and then scored in a vectorised loop.
The list is [3, LISTED]: the left side's gradient and hessian, and feature * 2^32 + choice.
"""

import numpy as np

from gpuboost.formulas.binning import count_below
from gpuboost.formulas.gain import NO_SCORE, is_better, is_drawn, least_hessian, may_interact
from gpuboost.formulas.intrinsics import Array, bits_of, from_bits, slot
from gpuboost.formulas.nodes import expand, lighter_child, offer, set_sums
from gpuboost.formulas.records import END, NUMBER, ONE_HOT, Feature, Features, Node, Nodes, Rules, Settings, Split

CHUNK = 256  # bins that are listed at once, with up to two candidates each
LISTED = 3 * CHUNK + 8
ONE, TWO, H_AT, CODE_AT = np.uint64(1), np.uint64(2), np.uint64(LISTED), np.uint64(2 * LISTED)


def sum_cells(pool: Array, at: int, count: int) -> tuple[int, int]:
    g, h = 0, 0
    for i in range(np.uint64(count)):
        g += pool[np.uint64(at) + TWO * i]
        h += pool[np.uint64(at + 1) + TWO * i]
    return g, h


def assign_slots(
    task: int,
    settings: Settings,
    features: Features,
    nodes: Nodes,
    rules: Rules,
    first: int,
    count: int,
    base: int,
    paired: bool,
    scales: Array,
    pool: Array,
) -> None:
    """Also reads a root's sums off the anchor feature."""
    for index in range(first, first + count):
        node = nodes[index]
        if not paired:
            node.slot = base + index - first
        elif index == lighter_child(rules, np.int64(node.parent)):
            node.slot = base + (index - first) // 2
        else:
            node.slot = nodes[node.parent].slot
        if node.parent < 0:
            anchor = features[settings.anchor]
            g, h = sum_cells(pool, 2 * (node.slot * settings.cells + anchor.cell), anchor.bins + 1)
            set_sums(settings, scales, node, g, h)


def allow(
    i: int, settings: Settings, boosting_round: int, depth: int, first: int, nodes: Nodes, groups: Array, allowed: Array
) -> None:
    """allowed[node, feature], under column sampling and interaction constraints."""
    index, feature = first + i // settings.features, i % settings.features
    drawn = is_drawn(settings, boosting_round, np.int64(nodes[index].tree), depth, nodes[index].path, feature)
    allowed[i] = drawn and may_interact(settings, nodes, index, feature, groups)


def note(listing: Array, at: int, left_g: int, left_h: int, code: int) -> None:
    listing[at], listing[H_AT + at], listing[CODE_AT + at] = left_g, left_h, code


def list_bins(
    listing: Array,
    count: int,
    pool: Array,
    at: int,
    first: int,
    last: int,
    code: int,
    g: int,
    h: int,
    missing_g: int,
    missing_h: int,
) -> tuple[int, int, int]:
    """List the splits after bins first:last that are not empty, going on from the sums (g, h)."""
    for bin_ in range(first, last):
        own = pool[np.uint64(at + 2 * bin_ + 1)]
        g, h = g + pool[np.uint64(at + 2 * bin_)], h + own
        note(listing, count, g, h, code + 2 * bin_)
        count += np.uint64(own > 0)
        if missing_h > 0:
            note(listing, count, g + missing_g, h + missing_h, code + 2 * bin_ + 1)
            count += np.uint64(own > 0)
    return count, g, h


def fill_implicit(pool: Array, at: int, feature: Feature, node: Node) -> None:
    """Give the bin that is not stored what the others leave of the node's sums. Doing so again changes nothing."""
    g, h = sum_cells(pool, at, feature.bins + 1)
    pool[at + 2 * feature.implicit] += node.g - g
    pool[at + 2 * feature.implicit + 1] += node.h - h


def ordered(bits: int) -> int:
    """A float's bits as an integer of the same order, whose maximum vectorises."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


def score_listed(
    settings: Settings,
    features: Features,
    scales: Array,
    node: Node,
    least: int,
    listing: Array,
    count: int,
    keys: Array,
    found: Split,
) -> None:
    g_unit, h_unit, node_g, node_h = 1.0 / scales[2 * node.tree], 1.0 / scales[2 * node.tree + 1], node.g, node.h
    for i in range(count):
        g, h, sign = listing[i], listing[H_AT + i], np.int64(features[np.uint64(listing[CODE_AT + i] >> 32)].monotone)
        score = slot(settings, node, sign, g * g_unit, h * h_unit, (node_g - g) * g_unit, (node_h - h) * h_unit)
        keys[i] = ordered(bits_of(score if (h >= least) & (node_h - h >= least) else NO_SCORE))
    top = before = ordered(bits_of(found.score))
    for i in range(count):
        top = max(top, keys[i])
    if top > before:
        i = np.uint64(0)
        while keys[i] != top:
            i += ONE
        found.score, found.left_g, found.left_h = from_bits(ordered(top)), listing[i], listing[H_AT + i]
        found.feature, found.choice = listing[CODE_AT + i] >> 32, listing[CODE_AT + i] & 0xFFFFFFFF


def search(
    task: int,
    tasks: int,
    parts: int,
    costs: Array,
    settings: Settings,
    features: Features,
    allowed: Array,
    nodes: Nodes,
    rules: Rules,
    first: int,
    count: int,
    paired: bool,
    scales: Array,
    pool: Array,
    scratch: Array,
    best: Array,
) -> None:
    """best[node, part] is the best split among one of `parts` runs of features. `slot` is a plugged `score_listed`.

    The runs cost about the same, by the running sum `costs`.
    A task takes both siblings, the heavier first: it needs the lighter's histogram as it was summed.
    """
    listing, keys = scratch[4 * task * LISTED :], scratch[(4 * task + 3) * LISTED :]
    family = 2 if paired else 1
    for item in range(task, count // family * parts, tasks):
        part, eldest = item % parts, first + item // parts * family
        low = count_below(costs, 0, len(costs), 0.5 + part * costs[-1] // parts)
        high = count_below(costs, 0, len(costs), 0.5 + (part + 1) * costs[-1] // parts)
        lighter = lighter_child(rules, np.int64(nodes[eldest].parent)) if paired else eldest
        for turn in range(2 - family, 2):
            index = lighter if turn else 2 * eldest + 1 - lighter
            node, found = nodes[index], best[(index - first) * parts + part]
            found.score, found.feature, found.choice = NO_SCORE, -1, 0
            least, listed = least_hessian(settings, scales[2 * node.tree + 1]), np.uint64(0)
            if node.h < 2 * least:
                continue
            for number in range(low, high):
                feature = features[np.uint64(number)]
                at, bins = 2 * (node.slot * settings.cells + feature.cell), np.int64(feature.bins)
                if turn == 0:
                    other = np.uint64(2 * (nodes[lighter].slot * settings.cells + feature.cell))
                    for i in range(np.uint64(2 * bins + 2)):
                        pool[np.uint64(at) + i] -= pool[other + i]
                if len(allowed) and not allowed[(index - first) * settings.features + number]:
                    continue
                if feature.lane < 0 and feature.kind == NUMBER:
                    fill_implicit(pool, at, feature, node)
                    if node.h - pool[np.uint64(at + 2 * feature.implicit + 1)] < least:
                        continue  # too rare here: the side without that bin would be too light
                g, h = np.int64(0), np.int64(0)
                for start in range(0, bins, CHUNK):
                    stop = min(start + CHUNK, bins)
                    if feature.kind == NUMBER:
                        missing_g, missing_h = pool[np.uint64(at + 2 * bins)], pool[np.uint64(at + 2 * bins + 1)]
                        listed, g, h = list_bins(
                            listing, listed, pool, at, start, stop, number << 32, g, h, missing_g, missing_h
                        )
                    elif feature.kind == ONE_HOT:
                        for code in range(start, stop):
                            g, h = pool[np.uint64(at + 2 * code)], pool[np.uint64(at + 2 * code + 1)]
                            note(listing, listed, node.g - g, node.h - h, (number << 32) + 2 * code)
                            listed += np.uint64(h >= least)
                    if listed > CHUNK:
                        slot(settings, features, scales, node, least, listing, listed, keys, found)
                        listed = np.uint64(0)
            slot(settings, features, scales, node, least, listing, listed, keys, found)


def choose(
    task: int,
    parts: int,
    settings: Settings,
    features: Features,
    nodes: Nodes,
    first: int,
    count: int,
    scales: Array,
    best: Array,
) -> None:
    for place in range(count):
        found = best[place * parts]
        for other in best[place * parts + 1 : (place + 1) * parts]:
            found = other if is_better(other.score, other.feature, other.choice, found) else found
        offer(settings, scales, features, nodes[first + place], found)


def expand_level(
    task: int, settings: Settings, scales: Array, features: Features, nodes: Nodes, rules: Rules, level: Array
) -> None:
    first, end = level[0], level[0] + level[1]
    left = np.int64(end)
    for index in range(first, end):
        if nodes[index].feature >= 0:
            expand(settings, scales, features, nodes, rules, index, left)
            left += 2
    nodes[left].tree = END
    level[0], level[1], level[2] = end, left - end, first
