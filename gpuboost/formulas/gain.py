"""How good a split is, and which splits are allowed. Conventions are XGBoost's: no factor of one half."""

import numpy as np

from gpuboost.formulas.hashing import extend, round_key, shuffled
from gpuboost.formulas.intrinsics import Array
from gpuboost.formulas.records import Node, Nodes, Settings, Split

NO_SCORE = -1e300


def leaf_weight(settings: Settings, g: float, h: float, lower: float, upper: float) -> float:
    shrunk = max(g - settings.reg_alpha, 0.0) + min(g + settings.reg_alpha, 0.0)
    weight = -shrunk / (h + settings.reg_lambda) if h > 0.0 else 0.0
    if settings.max_delta_step > 0.0:
        weight = min(max(weight, -settings.max_delta_step), settings.max_delta_step)
    return min(max(weight, lower), upper) + 0.0


def leaf_score(settings: Settings, g: float, h: float, weight: float) -> float:
    return -(2.0 * g * weight + (h + settings.reg_lambda) * weight * weight + 2.0 * settings.reg_alpha * abs(weight))


def plain_score(settings: Settings, node: Node, sign: int, lg: float, lh: float, rg: float, rh: float) -> float:
    """Both children's scores when nothing clips a leaf, with a single division."""
    left = lh + settings.reg_lambda
    right = rh + settings.reg_lambda
    return (lg * lg * right + rg * rg * left) / (left * right)


def bounded_score(settings: Settings, node: Node, sign: int, lg: float, lh: float, rg: float, rh: float) -> float:
    """The same under reg_alpha, max_delta_step and a monotone constraint of this sign."""
    left = leaf_weight(settings, lg, lh, node.lower, node.upper)
    right = leaf_weight(settings, rg, rh, node.lower, node.upper)
    score = leaf_score(settings, lg, lh, left) + leaf_score(settings, rg, rh, right)
    return NO_SCORE if sign * (right - left) < 0.0 else score


def least_hessian(settings: Settings, h_scale: float) -> int:
    """min_child_weight in quanta."""
    return max(int(np.ceil(min(settings.min_child_weight * h_scale, 4e18))), 1)


def is_better(score: float, feature: int, choice: int, best: Split) -> bool:
    """Ties go to the lowest feature, then the lowest bin, then missing values on the right."""
    earlier = feature < best.feature or (feature == best.feature and choice < best.choice)
    return score > best.score or (score == best.score and earlier)


def is_drawn(settings: Settings, boosting_round: int, tree: int, depth: int, path: int, feature: int) -> bool:
    """Column sampling: each stage keeps the first places of a shuffle of what the stage before kept."""
    key = extend(round_key(~settings.seed, boosting_round), settings.first_output + tree)
    place = feature
    if settings.by_tree < settings.features:
        place = shuffled(key, place, settings.features)
    if place < settings.by_tree and settings.by_level < settings.by_tree:
        place = shuffled(extend(key, ~depth), place, settings.by_tree)
    if place < settings.by_level and settings.by_node < settings.by_level:
        place = shuffled(extend(extend(key, depth), path), place, settings.by_level)
    return place < settings.by_node


def may_interact(settings: Settings, nodes: Nodes, node: int, feature: int, groups: Array) -> bool:
    """Whether the feature is on the node's path, or one group holds it and the whole path.

    `groups` has interaction_words words a feature, with a bit for each group that it is in.
    """
    if settings.interaction_words == 0 or nodes[node].parent < 0:
        return True
    for word in range(settings.interaction_words):
        shared = groups[feature * settings.interaction_words + word]
        above = np.int64(nodes[node].parent)
        while above >= 0:
            if nodes[above].feature == feature:
                return True
            shared &= groups[nodes[above].feature * settings.interaction_words + word]
            above = np.int64(nodes[above].parent)
        if shared != 0:
            return True
    return False
