"""Subset splits, searched after the others. `keys` and `codes` have MAX_MEMBERS places a node."""

import numpy as np

from gpuboost.formulas.gain import NO_SCORE, is_better, least_hessian
from gpuboost.formulas.intrinsics import Array, slot
from gpuboost.formulas.records import MAX_MEMBERS, SUBSET, Feature, Features, Node, Nodes, Settings
from gpuboost.formulas.subsets import insert_member, member_charge, sort_members, standing


def rank_members(
    settings: Settings,
    scales: Array,
    node: Node,
    feature: Feature,
    pool: Array,
    direction: int,
    keys: Array,
    codes: Array,
) -> int:
    count, g_scale, h_scale = np.int64(0), scales[2 * node.tree], scales[2 * node.tree + 1]
    at, mean = 2 * (node.slot * settings.cells + feature.cell), node.g / g_scale / node.cover
    for code in range(feature.bins):
        if pool[at + 2 * code + 1] > 0:
            key = standing(settings, pool[at + 2 * code] / g_scale, pool[at + 2 * code + 1] / h_scale, mean, direction)
            if key > 0.0:
                count = insert_member(settings, keys, codes, count, key, code)
    return count


def search(
    place: int,
    parts: int,
    settings: Settings,
    features: Features,
    allowed: Array,
    nodes: Nodes,
    first: int,
    scales: Array,
    noise: Array,
    pool: Array,
    keys: Array,
    codes: Array,
    best: Array,
) -> None:
    node, found = nodes[first + place], best[place * parts]
    g_unit, h_unit = 1.0 / scales[2 * node.tree], 1.0 / scales[2 * node.tree + 1]
    least, own_keys, own_codes = (
        least_hessian(settings, 1.0 / h_unit),
        keys[place * MAX_MEMBERS :],
        codes[place * MAX_MEMBERS :],
    )
    for number in range(settings.features if node.h >= 2 * least else 0):
        feature = features[number]
        if feature.kind != SUBSET or (len(allowed) and not allowed[place * settings.features + number]):
            continue
        for direction in range(2):
            g, h = node.g, node.h
            for member in range(rank_members(settings, scales, node, feature, pool, direction, own_keys, own_codes)):
                at = 2 * (node.slot * settings.cells + feature.cell + own_codes[member])
                g, h, choice = g - pool[at], h - pool[at + 1], 2 * (member + 1) + direction
                score = slot(settings, node, 0, g * g_unit, h * h_unit, (node.g - g) * g_unit, (node.h - h) * h_unit)
                score -= member_charge(settings, noise[node.tree], member + 1)
                if min(h, node.h - h) >= least and score > NO_SCORE and is_better(score, number, choice, found):
                    found.score, found.feature, found.choice, found.left_g, found.left_h = score, number, choice, g, h


def list_members(
    place: int,
    settings: Settings,
    features: Features,
    nodes: Nodes,
    first: int,
    scales: Array,
    pool: Array,
    keys: Array,
    codes: Array,
    members: Array,
) -> None:
    node, own_keys, own_codes = nodes[first + place], keys[place * MAX_MEMBERS :], codes[place * MAX_MEMBERS :]
    if node.feature >= 0 and node.size > 0:
        rank_members(settings, scales, node, features[node.feature], pool, np.int64(node.bin), own_keys, own_codes)
        sort_members(own_codes, node.size, members, (first + place) * MAX_MEMBERS)
