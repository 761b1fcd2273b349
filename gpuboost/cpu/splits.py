"""Finding each node's best split in its histogram."""

import numpy as np

from gpuboost.formulas.gain import NO_SCORE, is_better, is_drawn, least_hessian, may_interact
from gpuboost.formulas.intrinsics import Array, bits_of, slot
from gpuboost.formulas.nodes import expand, lighter_child, offer, set_sums
from gpuboost.formulas.records import (
    END,
    MAX_MEMBERS,
    NUMBER,
    ONE_HOT,
    SUBSET,
    Features,
    Node,
    Nodes,
    Rules,
    Settings,
    Split,
)
from gpuboost.formulas.subsets import insert_member, member_charge, sort_members, standing

CHUNK = 256  # candidates scored in one vectorised loop
SCRATCH = 3 * CHUNK  # words a task: left gradient, left hessian and bin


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
        elif index == lighter_child(rules, node.parent):
            node.slot = base + (index - first) // 2
        else:
            node.slot = nodes[node.parent].slot
        if node.parent < 0:
            anchor = features[settings.anchor]
            g, h = sum_cells(pool, 2 * (node.slot * settings.cells + anchor.cell), anchor.bins + 1)
            set_sums(settings, scales, node, g, h)


def sum_cells(pool: Array, at: int, count: int) -> tuple[int, int]:
    g, h = 0, 0
    for i in range(np.uint64(count)):
        g += pool[np.uint64(at) + np.uint64(2) * i]
        h += pool[np.uint64(at + 1) + np.uint64(2) * i]
    return g, h


def rank_members(
    settings: Settings,
    scales: Array,
    node: Node,
    pool: Array,
    at: int,
    bins: int,
    direction: int,
    keys: Array,
    codes: Array,
) -> int:
    count, g_scale, h_scale = 0, scales[2 * node.tree], scales[2 * node.tree + 1]
    mean = node.g / g_scale / node.cover
    for code in range(bins):
        if pool[at + 2 * code + 1] > 0:
            key = standing(settings, pool[at + 2 * code] / g_scale, pool[at + 2 * code + 1] / h_scale, mean, direction)
            if key > 0.0:
                count = insert_member(settings, keys, codes, count, key, code)
    return count


def search(
    task: int,
    tasks: int,
    parts: int,
    settings: Settings,
    boosting_round: int,
    depth: int,
    features: Features,
    groups: Array,
    nodes: Nodes,
    rules: Rules,
    first: int,
    count: int,
    paired: bool,
    scales: Array,
    noise: Array,
    pool: Array,
    all_words: Array,
    all_scores: Array,
    best: Array,
) -> None:
    """best[node, part] is the best split among one of `parts` runs of features."""
    words, scores = all_words[task * SCRATCH : (task + 1) * SCRATCH], all_scores[task * CHUNK : (task + 1) * CHUNK]
    family, score_bits = 2 if paired else 1, scores.view(np.int64)
    for item in range(task, count // family * parts, tasks):
        part = item % parts
        for index in range(first + item // parts * family, first + (item // parts + 1) * family):
            node, found = nodes[index], best[(index - first) * parts + part]
            found.score, found.feature, found.choice = NO_SCORE, -1, 0
            g_unit, h_unit = 1.0 / scales[2 * node.tree], 1.0 / scales[2 * node.tree + 1]
            least, node_g, node_h = least_hessian(settings, scales[2 * node.tree + 1]), node.g, node.h
            sibling = nodes[lighter_child(rules, node.parent)].slot if paired else node.slot
            for number in range(
                part * settings.features // parts, (part + 1) * settings.features // parts if node_h >= 2 * least else 0
            ):
                feature = features[number]
                at, bins = 2 * (node.slot * settings.cells + feature.cell), np.int64(feature.bins)
                if sibling != node.slot:
                    lighter = np.uint64(2 * (sibling * settings.cells + feature.cell))
                    for i in range(np.uint64(2 * bins + 2)):
                        pool[np.uint64(at) + i] -= pool[lighter + i]
                if not (
                    is_drawn(settings, boosting_round, node.tree, depth, index, number)
                    and may_interact(settings, nodes, index, number, groups)
                ):
                    continue
                rest_g, rest_h = 0, 0  # of the implicit bin
                if feature.lane < 0 and feature.entry >= 0 and feature.kind == NUMBER:
                    rest_g, rest_h = sum_cells(pool, at, bins + 1)
                    rest_g, rest_h = node_g - rest_g, node_h - rest_h
                missing_g = pool[at + 2 * bins] + (rest_g if feature.implicit == bins else 0)
                missing_h = pool[at + 2 * bins + 1] + (rest_h if feature.implicit == bins else 0)
                sum_g, sum_h, sign, implicit = 0, 0, np.int64(feature.monotone), np.int64(feature.implicit)
                for start in range(0, 2 * CHUNK if feature.kind == SUBSET else bins, CHUNK):
                    listed = np.uint64(0)
                    if feature.kind == NUMBER:
                        for code in range(start, min(start + CHUNK, bins)):
                            h = pool[np.uint64(at + 2 * code + 1)] + (rest_h if code == implicit else 0)
                            sum_g += pool[np.uint64(at + 2 * code)] + (rest_g if code == implicit else 0)
                            sum_h += h
                            listed = note(words, listed, sum_g, sum_h, code) + np.uint64(h > 0)
                    elif feature.kind == ONE_HOT:
                        for code in range(start, min(start + CHUNK, bins)):
                            g, h = pool[np.uint64(at + 2 * code)], pool[np.uint64(at + 2 * code + 1)]
                            listed = note(words, listed, node_g - g, node_h - h, code) + np.uint64(h >= least)
                    else:
                        sum_g, sum_h = node_g, node_h
                        for member in range(
                            rank_members(
                                settings, scales, node, pool, at, bins, start // CHUNK, scores, words[2 * CHUNK :]
                            )
                        ):
                            sum_g -= pool[at + 2 * words[2 * CHUNK + member]]
                            sum_h -= pool[at + 2 * words[2 * CHUNK + member] + 1]
                            listed = note(words, listed, sum_g, sum_h, member + 1) + np.uint64(1)
                    for side in range(2 if feature.kind == NUMBER and missing_h > 0 else 1):
                        for i in range(listed):
                            g, h = words[i] + side * missing_g, words[np.uint64(CHUNK) + i] + side * missing_h
                            score = slot(
                                settings,
                                node,
                                sign,
                                g * g_unit,
                                h * h_unit,
                                (node_g - g) * g_unit,
                                (node_h - h) * h_unit,
                            )
                            scores[i] = score if (h >= least) & (node_h - h >= least) else NO_SCORE
                        if feature.kind == SUBSET:
                            for i in range(listed):
                                scores[i] -= member_charge(settings, noise[node.tree], np.int64(i) + 1)
                        top = NO_KEY
                        for i in range(listed):
                            top = max(top, ordered(score_bits[i]))
                        if top >= ordered(bits_of(found.score)) and top > NO_KEY:
                            i = np.uint64(0)
                            while ordered(score_bits[i]) != top:
                                i += np.uint64(1)
                            choice = 2 * words[np.uint64(2 * CHUNK) + i] + (
                                start // CHUNK if feature.kind == SUBSET else side
                            )
                            if is_better(scores[i], number, choice, found):
                                found.score, found.feature, found.choice = scores[i], number, choice
                                found.left_g, found.left_h = (
                                    words[i] + side * missing_g,
                                    words[np.uint64(CHUNK) + i] + side * missing_h,
                                )


def note(words: Array, at: int, left_g: int, left_h: int, code: int) -> int:
    words[at], words[np.uint64(CHUNK) + at], words[np.uint64(2 * CHUNK) + at] = left_g, left_h, code
    return at


def ordered(bits: int) -> int:
    """A float's bits as an integer of the same order, whose maximum vectorises."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


NO_KEY = ordered(bits_of(NO_SCORE))


def choose(
    task: int,
    parts: int,
    settings: Settings,
    features: Features,
    nodes: Nodes,
    first: int,
    count: int,
    scales: Array,
    pool: Array,
    best: Array,
    words: Array,
    scores: Array,
    members: Array,
) -> None:
    for index in range(first, first + count):
        node, at = nodes[index], (index - first) * parts
        found: Split = best[at]
        for other in range(at + 1, at + parts):
            found = (
                best[other] if is_better(best[other].score, best[other].feature, best[other].choice, found) else found
            )
        offer(settings, scales, features, node, found)
        if node.feature >= 0 and node.size > 0:
            feature = features[node.feature]
            rank_members(
                settings,
                scales,
                node,
                pool,
                2 * (node.slot * settings.cells + feature.cell),
                feature.bins,
                node.bin,
                scores,
                words,
            )
            sort_members(words, node.size, members, index * MAX_MEMBERS)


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
