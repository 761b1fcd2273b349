"""The records that formulas and kernels share. CUDA's structs are generated from them."""

from typing import Any, TypeAlias

import numpy as np


def record(**fields: str) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


NUMBER, ONE_HOT, SUBSET = 0, 1, 2  # how a feature is split
FLOAT32, FLOAT64, CODES, SHORT_CODES = 0, 1, 2, 3  # how a raw column is stored
STRIP = 16  # byte features that are read together
MAX_MEMBERS = 64  # categories on the listed side of a subset split
END, PRUNED = -2, -1  # values of Node.tree: past the last node; cut off the tree

# Where a raw column is: row r at address + r * step.
SOURCE = record(address="i8", step="i8", storage="i8")

# A feature has `bins` histogram cells from `cell` on, then one for missing values. It is stored as a byte in `lane`, or
# else among the row's entries: at `entry` if rows have equally many, and otherwise left out when in bin `implicit`.
FEATURE = record(cell="i4", bins="i4", implicit="i4", lane="i4", entry="i4", kind="i4", monotone="i4", edge="i4")

# Binned rows. A byte is at bytes + row * row_step + lane * lane_step. An entry is an int32 cell less `first_cell`;
# a row has `width` of them, or those that the int64 `starts` give if that address is not zero.
BINS = record(bytes="i8", row_step="i8", lane_step="i8", entries="i8", starts="i8", width="i8", first_cell="i8")

# The trees of one turn share a table: roots first, then each level, with the right child after the left (0 in a leaf).
# Sums are in quanta. `size` counts a subset's members; `slot` is the histogram's; begin:end are this worker's rows.
# `path` has a bit for each of the last 64 steps from the root.
NODE = record(
    **dict.fromkeys(["g", "h", "left_g", "left_h", "path"], "i8"),
    **dict.fromkeys(["gain", "value", "cover", "lower", "upper", "threshold"], "f8"),
    **dict.fromkeys(["feature", "bin", "missing_left", "size", "left", "parent", "tree", "slot", "begin", "end"], "i4"),
)

# A node's split in 16 bytes. Bins in low:low + span go right; a negative span counts subset members instead.
# `column` is a lane, or ~feature. `children` is 2 * left + (1 if the right child is lighter), and 0 in a leaf.
RULE = record(column="i4", low="i4", span="i4", children="i4")

# A candidate. `choice` is 2 * bin + missing_left, or 2 * members + direction for a subset.
SPLIT = record(score="f8", left_g="i8", left_h="i8", feature="i4", choice="i4")

# A split, as SHAP walks it. Values in (low, high] go right, unless there are several `members`. A root has depth 1
# and is its own parent; `side` is the parent's course to get here. The last fork above on the same player is at
# `earlier_depth` (0 for none), and `share` of the cover follows the path at all such forks. A child that is not a leaf
# has a leaf value of 0. `finishes` counts the forks whose subtrees end here. `column` and `cell` place the fork's
# values and credits.
FORK = record(
    **dict.fromkeys(["low", "high", "share", "left_share", "right_share", "left_leaf", "right_leaf"], "f8"),
    **dict.fromkeys(["first_member", "members", "missing_left", "player", "column", "cell"], "i4"),
    **dict.fromkeys(["parent", "side", "depth", "earlier_depth", "earlier_side", "finishes"], "i4"),
)

# One node's way through one tile of a sorted column: its sums so far, those of its missing values and its last value;
# then the best split yet, whose threshold is NaN while there is none.
TRAIL = record(
    **dict.fromkeys(["g", "h", "missing_g", "missing_h"], "i8"),
    **dict.fromkeys(["last", "score", "threshold"], "f8"),
    **dict.fromkeys(["missing_left", "left_g", "left_h"], "i8"),
)

# The turn's `trees` are for the outputs from `first_output` on.
SETTINGS = record(
    **dict.fromkeys(["reg_lambda", "reg_alpha", "gamma", "min_child_weight", "max_delta_step", "learning_rate"], "f8"),
    **dict.fromkeys(["subsample", "cat_smooth", "cat_penalty"], "f8"),
    **dict.fromkeys(["outputs", "first_output", "trees"], "i8"),
    **dict.fromkeys(["seed", "rows", "cells", "narrow_bits", "row_bits", "max_members"], "i8"),
    **dict.fromkeys(["features", "by_tree", "by_level", "by_node", "interaction_words", "anchor"], "i8"),
)

RECORDS = {
    "Source": SOURCE,
    "Feature": FEATURE,
    "Bins": BINS,
    "Node": NODE,
    "Rule": RULE,
    "Split": SPLIT,
    "Trail": TRAIL,
    "Fork": FORK,
    "Settings": SETTINGS,
}

# Annotations for formulas: one record, or (in the plural) an array of them.
Source: TypeAlias = Any
Sources: TypeAlias = Any
Feature: TypeAlias = Any
Features: TypeAlias = Any
Bins: TypeAlias = Any
Node: TypeAlias = Any
Nodes: TypeAlias = Any
Rule: TypeAlias = Any
Rules: TypeAlias = Any
Split: TypeAlias = Any
Trail: TypeAlias = Any
Trails: TypeAlias = Any
Fork: TypeAlias = Any
Forks: TypeAlias = Any
Settings: TypeAlias = Any


def one(dtype: np.dtype, **fields: Any) -> np.void:
    """A single record, to pass by value."""
    return np.array([tuple(fields[name] for name in dtype.names or ())], dtype)[0]
