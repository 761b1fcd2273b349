"""The exact method's map from rows to nodes: homes[trees, rows], plus IDLE for a row that has no say in the tree.

sides[trees, step] says which way each row last went, for the histogram builder to follow.
"""

from gpuboost.formulas.hashing import is_sampled, round_key
from gpuboost.formulas.intrinsics import Array
from gpuboost.formulas.records import NUMBER, Bins, Features, Nodes, Rules, Settings
from gpuboost.formulas.routing import bin_of, side_of
from gpuboost.formulas.sorting import first_above

IDLE = 1 << 30
LEAST_HESSIAN = 2.0**-126  # of a float32


def start_row(
    row: int, settings: Settings, boosting_round: Array, numbers: Array, gradients: Array, homes: Array
) -> None:
    """A row with a gradient is given some hessian, so that a sum of zero means no rows, and every slope is finite."""
    key = round_key(settings.seed, boosting_round[0])
    is_drawn = settings.subsample == 1.0 or is_sampled(key, numbers[row], settings.subsample)
    for tree in range(settings.trees):
        at = tree * settings.rows + row
        if gradients[2 * at] != 0.0 and gradients[2 * at + 1] < LEAST_HESSIAN:
            gradients[2 * at + 1] = LEAST_HESSIAN
        homes[at] = tree if is_drawn and gradients[2 * at + 1] > 0.0 else tree + IDLE


def move_by_bin(
    row: int,
    settings: Settings,
    bins: Bins,
    features: Features,
    rules: Rules,
    members: Array,
    homes: Array,
    step: int,
    sides: Array,
) -> None:
    """This settles missing values, categories and all numbers but those in the threshold's bin, which go left."""
    for tree in range(settings.trees):
        home = homes[tree * settings.rows + row]
        rule = rules[home & ~IDLE]
        if rule.children != 0:
            side = side_of(rule, members, home & ~IDLE, bin_of(bins, features, rule, row))
            homes[tree * settings.rows + row] = (home & IDLE) + (rule.children >> 1) + side
            sides[tree * step + row] = side


def move_by_value(
    task: int,
    parts: int,
    settings: Settings,
    features: Features,
    nodes: Nodes,
    rules: Rules,
    level: Array,
    spans: Array,
    rows: Array,
    values: Array,
    homes: Array,
    step: int,
    sides: Array,
) -> None:
    """Mend that bin from its tile, for a node of the level before. The node's rule is then to follow `sides`."""
    index = level[2] + task // parts
    if index >= level[0] or nodes[index].left == 0:
        return
    node = nodes[index]
    if task % parts == 0:
        rules[index].column = node.tree
        rules[index].low = 1
        rules[index].span = 1
    if features[node.feature].kind == NUMBER:
        cell = features[node.feature].cell + node.bin
        first = first_above(values, spans[2 * cell], spans[2 * cell + 1], node.threshold) + task % parts
        for i in range((spans[2 * cell + 1] - first + parts - 1) // parts):
            row = rows[first + i * parts]
            if homes[node.tree * settings.rows + row] & ~IDLE == node.left:
                homes[node.tree * settings.rows + row] += 1
                sides[node.tree * step + row] = 1


def add_home(i: int, nodes: Nodes, homes: Array, margins: Array) -> None:
    margins[i] += nodes[homes[i] & ~IDLE].value
