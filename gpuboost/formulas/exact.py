"""The exact search, which tries the splits inside tiles once a histogram has given each tile's sums.

It works on `count` nodes of the level, from its `start`-th on; a node's `place` is its rank among those. `marks` and
`trails` are [cells, count]. `homes` is [trees, rows]: each row's node, plus IDLE if it has no say in the tree.
"""

import numpy as np

from gpuboost.formulas.binning import count_below
from gpuboost.formulas.elementary import INFINITY, NAN
from gpuboost.formulas.gain import (
    NO_SCORE,
    bounded_score,
    is_drawn,
    leaf_score,
    least_hessian,
    may_interact,
    plain_score,
)
from gpuboost.formulas.intrinsics import Array
from gpuboost.formulas.nodes import offer, weight_of
from gpuboost.formulas.quanta import gradient_quanta, hessian_quanta
from gpuboost.formulas.records import NUMBER, Feature, Features, Node, Nodes, Settings, Trail, Trails
from gpuboost.formulas.subsets import member_charge

EMPTY, CLOSED, OPEN = 0, 1, 2  # marks: the node has no rows in the tile; none can beat its split; one might
SLACK = 1e-10  # of a score or a slope: far more than rounding can move either
LARGEST = 1.7976931348623157e308


def split_score(
    settings: Settings,
    is_bounded: bool,
    node: Node,
    sign: int,
    g_unit: float,
    h_unit: float,
    g: float,
    h: float,
    other_g: float,
    other_h: float,
) -> float:
    """From each side's sums in quanta."""
    if is_bounded:
        return bounded_score(settings, node, sign, g * g_unit, h * h_unit, other_g * g_unit, other_h * h_unit)
    return plain_score(settings, node, sign, g * g_unit, h * h_unit, other_g * g_unit, other_h * h_unit)


def allowed_score(
    settings: Settings,
    is_bounded: bool,
    node: Node,
    sign: int,
    g_unit: float,
    h_unit: float,
    least: int,
    g: int,
    h: int,
) -> float:
    """From the left side's sums, to the same bits as the histogram search."""
    if h < least or node.h - h < least:
        return NO_SCORE
    return split_score(settings, is_bounded, node, sign, g_unit, h_unit, g, h, node.g - g, node.h - h)


def start_search(
    place: int,
    settings: Settings,
    is_bounded: bool,
    nodes: Nodes,
    level: Array,
    start: int,
    scales: Array,
    noise: Array,
    floors: Array,
    slopes: Array,
) -> None:
    """A node's floor is the score of its best split between tiles, or else the least that any split needs."""
    slopes[2 * place] = 0.0
    slopes[2 * place + 1] = 0.0
    if start + place >= level[1]:
        return
    node = nodes[level[0] + start + place]
    g_unit = 1.0 / scales[2 * node.tree]
    h_unit = 1.0 / scales[2 * node.tree + 1]
    if node.feature < 0:
        weight = weight_of(settings, scales, node, node.g, node.h)
        floors[place] = leaf_score(settings, node.g * g_unit, node.cover, weight) + settings.gamma
    else:
        charge = member_charge(settings, noise[node.tree], node.size) if node.size > 0 else 0.0
        floors[place] = (
            allowed_score(settings, is_bounded, node, 0, g_unit, h_unit, 0, node.left_g, node.left_h) - charge
        )


def slope_of(gradients: Array, scales: Array, tree: int, at: int) -> float:
    """A row's gradient for each quantum of its hessian."""
    g = gradient_quanta(np.float64(gradients[2 * at]), scales[2 * tree])
    return g / hessian_quanta(np.float64(gradients[2 * at + 1]), scales[2 * tree + 1])


def may_reach(
    settings: Settings,
    is_bounded: bool,
    node: Node,
    g_unit: float,
    h_unit: float,
    least: int,
    floor: float,
    up: float,
    down: float,
    before_g: int,
    before_h: int,
    g: int,
    h: int,
) -> bool:
    """Whether a split inside a tile that sums to (g, h), after `before`, could score `floor`.

    No row's slope is outside -down..up, so the running sum stays in a parallelogram. The score is convex, so it is
    highest at a corner.
    """
    after_g = node.g - before_g - g
    after_h = node.h - before_h - h
    if before_h + h <= least or after_h + h <= least:
        return False
    if before_h == 0 or after_h == 0:
        return True
    for corner in range(4):
        part_h = 1.0 * h * corner
        part_g = 1.0 * g * corner
        if corner > 1 and up + down > 0.0:
            reach = down * h + g if corner == 2 else up * h - g
            part_h = min(max(reach / (up + down), 0.0), 1.0 * h)
            part_g = (up if corner == 2 else -down) * part_h
        elif corner > 1:
            return False
        score = split_score(
            settings,
            is_bounded,
            node,
            0,
            g_unit,
            h_unit,
            before_g + part_g,
            before_h + part_h,
            after_g + (g - part_g),
            after_h + (h - part_h),
        )
        if not score < floor:
            return True
    return False


def open_tiles(
    task: int,
    settings: Settings,
    is_bounded: bool,
    nodes: Nodes,
    level: Array,
    start: int,
    count: int,
    scales: Array,
    features: Features,
    groups: Array,
    boosting_round: Array,
    depth: int,
    pool: Array,
    is_mixed: Array,
    floors: Array,
    slopes: Array,
    marks: Array,
    trails: Trails,
) -> None:
    """Scan one feature's tile sums for one node: mark each tile, and start a trail in those that are open."""
    place = task % count
    if start + place >= level[1] or features[task // count].kind != NUMBER:
        return
    index = level[0] + start + place
    node = nodes[index]
    first = np.int64(features[task // count].cell)
    bins = np.int64(features[task // count].bins)
    implicit = np.int64(features[task // count].implicit)
    least = least_hessian(settings, scales[2 * node.tree + 1])
    if not (
        node.h >= 2 * least
        and is_drawn(settings, boosting_round[0], node.tree, depth, node.path, task // count)
        and may_interact(settings, nodes, index, task // count, groups)
    ):
        for cell in range(first, first + bins):
            marks[cell * count + place] = EMPTY
        return
    at = 2 * (node.slot * settings.cells + first)
    rest_g = node.g  # what no cell holds belongs to the bin that is not stored
    rest_h = node.h
    for code in range(bins + 1):
        rest_g -= pool[at + 2 * code]
        rest_h -= pool[at + 2 * code + 1]
    missing_g = pool[at + 2 * bins] + (rest_g if implicit == bins else 0)
    missing_h = pool[at + 2 * bins + 1] + (rest_h if implicit == bins else 0)
    g_unit = 1.0 / scales[2 * node.tree]
    h_unit = 1.0 / scales[2 * node.tree + 1]
    floor = floors[place] - SLACK * abs(floors[place])
    up = slopes[2 * place] * (1.0 + SLACK)
    down = slopes[2 * place + 1] * (1.0 + SLACK)
    sum_g = 0
    sum_h = 0
    for code in range(bins):
        g = pool[at + 2 * code] + (rest_g if code == implicit else 0)
        h = pool[at + 2 * code + 1] + (rest_h if code == implicit else 0)
        mark = CLOSED if h > 0 else EMPTY
        if h > 1 and is_mixed[first + code]:
            for side in range(2 if missing_h > 0 else 1):
                before_g = sum_g + side * missing_g
                before_h = sum_h + side * missing_h
                if may_reach(
                    settings, is_bounded, node, g_unit, h_unit, least, floor, up, down, before_g, before_h, g, h
                ):
                    mark = OPEN
        marks[(first + code) * count + place] = mark
        if mark == OPEN:
            trail = trails[(first + code) * count + place]
            trail.g = sum_g
            trail.h = sum_h
            trail.missing_g = missing_g
            trail.missing_h = missing_h
            trail.last = NAN
            trail.score = floor
            trail.threshold = NAN
        sum_g += g
        sum_h += h


def midway(low: float, high: float) -> float:
    """A t with low <= t < high."""
    point = 0.5 * max(low, -LARGEST) + 0.5 * min(high, LARGEST)
    return (point if low <= point and point < high else low) + 0.0


def note_split(
    trails: Trails, at: int, score: float, missing_left: int, g: int, h: int, low: float, high: float
) -> None:
    """(g, h) sums the node's values up to `low`, and `high` is its next value."""
    trail = trails[at]
    trail.score = score
    trail.missing_left = missing_left
    trail.left_g = g + missing_left * trail.missing_g
    trail.left_h = h + missing_left * trail.missing_h
    trail.threshold = midway(low, high)


def adopt(
    settings: Settings,
    scales: Array,
    features: Features,
    node: Node,
    floor: float,
    trail: Trail,
    cell: int,
    feature: int,
    scratch: Array,
) -> None:
    """Give the node a trail's split, unless its own wins by the tie rule. `scratch` has room for a Split."""
    code = cell - features[feature].cell
    is_earlier = feature < node.feature or (feature == node.feature and code <= node.bin)
    if node.feature < 0 or trail.score > floor or (trail.score == floor and is_earlier):
        best = scratch[0]
        best.score = trail.score
        best.left_g = trail.left_g
        best.left_h = trail.left_h
        best.feature = feature
        best.choice = 2 * code + trail.missing_left
        node.feature = -1
        offer(settings, scales, features, node, best)
        node.threshold = trail.threshold if node.feature >= 0 else NAN


def next_cell(feature: Feature, code: int, marks: Array, count: int, place: int) -> int:
    """The first cell past a bin in which the node has rows, or -1."""
    for cell in range(feature.cell + code + 1, feature.cell + feature.bins):
        if marks[cell * count + place] != EMPTY:
            return cell
    return -1


def extreme(
    part: int,
    parts: int,
    sign: float,
    cell: int,
    spans: Array,
    rows: Array,
    values: Array,
    homes: Array,
    offset: int,
    index: int,
) -> float:
    """The largest of sign * value among a node's rows in every `parts`-th entry of a tile that has some."""
    begin = spans[2 * cell]
    end = spans[2 * cell + 1]
    if begin == end:
        return 0.0  # the bin of the zeros
    if values[begin] == values[end - 1]:
        return sign * values[begin]
    top = -INFINITY
    for step in range((end - begin - part + parts - 1) // parts):
        at = begin + part + step * parts
        if homes[offset + rows[at]] == index:
            top = max(top, sign * values[at])
    return top


def set_threshold(node: Node, feature: Feature, edges: Array, threshold: float) -> None:
    """Rows that had no say may lie between the neighbours, so the node's bin is the one that holds the threshold."""
    node.threshold = threshold
    node.bin = count_below(edges, int(feature.edge), feature.bins - 1, threshold)
