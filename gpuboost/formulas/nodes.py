"""The life of a node: planted or born, given its best split, and expanded. `scales` is [trees, 2]."""

import numpy as np

from gpuboost.formulas.elementary import INFINITY, NAN
from gpuboost.formulas.gain import leaf_score, leaf_weight
from gpuboost.formulas.intrinsics import Array
from gpuboost.formulas.records import NUMBER, ONE_HOT, SUBSET, Features, Node, Nodes, Rules, Settings, Split


def weight_of(settings: Settings, scales: Array, node: Node, g: int, h: int) -> float:
    return leaf_weight(settings, g / scales[2 * node.tree], h / scales[2 * node.tree + 1], node.lower, node.upper)


def set_sums(settings: Settings, scales: Array, node: Node, g: int, h: int) -> None:
    node.g = g
    node.h = h
    node.cover = h / scales[2 * node.tree + 1]
    node.value = settings.learning_rate * weight_of(settings, scales, node, g, h)


def start_node(nodes: Nodes, rules: Rules, index: int, parent: int, tree: int, lower: float, upper: float) -> None:
    node = nodes[index]
    node.parent = parent
    node.tree = tree
    node.lower = lower
    node.upper = upper
    node.feature = -1
    node.left = 0
    node.gain = 0.0
    node.threshold = NAN  # binned splits take theirs from the bin edges
    rules[index].children = 0


def plant(nodes: Nodes, rules: Rules, tree: int) -> None:
    start_node(nodes, rules, tree, -1, tree, -INFINITY, INFINITY)
    nodes[tree].path = 0


def offer(settings: Settings, scales: Array, features: Features, node: Node, best: Split) -> None:
    """Record the best candidate, if it gains enough. The floor is relative, so the label's unit does not matter."""
    g = node.g / scales[2 * node.tree]
    gain = best.score - leaf_score(settings, g, node.cover, weight_of(settings, scales, node, node.g, node.h))
    if best.feature >= 0 and gain > 1e-12 * abs(best.score) and gain >= settings.gamma:
        node.gain = gain
        node.feature = best.feature
        node.left_g = best.left_g
        node.left_h = best.left_h
        is_subset = features[best.feature].kind == SUBSET
        node.bin = best.choice & 1 if is_subset else best.choice >> 1
        node.missing_left = best.choice & 1 if features[best.feature].kind == NUMBER else 1
        node.size = best.choice >> 1 if is_subset else 0


def expand(
    settings: Settings, scales: Array, features: Features, nodes: Nodes, rules: Rules, index: int, left: int
) -> None:
    """Give a node with a split its children, at `left` and the place after."""
    node = nodes[index]
    feature = features[node.feature]
    right_g = node.g - node.left_g
    right_h = node.h - node.left_h
    middle = 0.5 * (
        weight_of(settings, scales, node, node.left_g, node.left_h)
        + weight_of(settings, scales, node, right_g, right_h)
    )
    for side in range(2):
        sign = feature.monotone * (2 * side - 1)
        lower = middle if sign > 0 else node.lower
        upper = middle if sign < 0 else node.upper
        start_node(nodes, rules, left + side, index, node.tree, lower, upper)
        nodes[left + side].path = node.path << 1 | side
    set_sums(settings, scales, nodes[left], node.left_g, node.left_h)
    set_sums(settings, scales, nodes[left + 1], right_g, right_h)
    node.left = left
    rule = rules[index]
    rule.column = feature.lane if feature.lane >= 0 else ~node.feature
    rule.children = 2 * left + (1 if right_h < node.left_h else 0)
    rule.low = node.bin + 1 if feature.kind == NUMBER else node.bin
    if feature.kind == NUMBER:
        rule.span = feature.bins - node.bin - node.missing_left
    else:
        rule.span = 1 if feature.kind == ONE_HOT else -node.size


def lighter_child(rules: Rules, parent: int) -> int:
    return np.int64((rules[parent].children >> 1) + (rules[parent].children & 1))


def job_node(nodes: Nodes, rules: Rules, first: int, job: int, paired: bool) -> int:
    """The node whose rows a histogram job sums: of each pair only the lighter, or else every node."""
    return lighter_child(rules, np.int64(nodes[first + 2 * job].parent)) if paired else first + job
