"""One step of the ROC or precision-recall curve for each distinct score."""

import numpy as np

from gpuboost.formulas.binning import count_below
from gpuboost.formulas.elementary import log1p
from gpuboost.formulas.intrinsics import Array


def rank_row(
    i: int,
    rows: int,
    order: Array,
    scores: Array,
    labels: Array,
    positive: int,
    weights: Array,
    weighted: bool,
    ranked: Array,
    hits: Array,
    misses: Array,
) -> None:
    """Lay the rows out best score first. `ranked` holds negated scores, so that it rises."""
    row = order[rows - 1 - i]
    weight = weights[row] if weighted else 1
    ranked[i] = -scores[row]
    hits[i] = weight if (labels[row] > 0 if positive < 0 else labels[row] == positive) else 0
    misses[i] = weight - hits[i]


def curve_step(i: int, rows: int, roc: bool, ranked: Array, hits: Array, misses: Array, steps: Array) -> None:
    """The area that a run of equal scores adds, written at its last row. `hits` and `misses` are running sums."""
    steps[i] = 0.0
    if (i + 1 < rows and ranked[i + 1] == ranked[i]) or hits[rows - 1] == 0 or misses[rows - 1] == 0:
        return
    first = count_below(ranked, 0, i, ranked[i]) if i > 0 and ranked[i - 1] == ranked[i] else i
    hit = hits[first - 1] if first > 0 else 0
    miss = misses[first - 1] if first > 0 else 0
    more_hits = np.float64(hits[i] - hit)
    more_misses = np.float64(misses[i] - miss)
    if roc:
        steps[i] = more_misses / misses[rows - 1] * ((hit + 0.5 * more_hits) / hits[rows - 1])
    elif more_hits > 0.0:  # precision integrated along the straight line between the two ROC points
        slope = 1.0 + more_misses / more_hits
        offset = miss - (slope - 1.0) * hit
        bend = offset / slope * log1p((more_hits + more_misses) / (hit + miss)) if hit + miss > 0 else 0.0
        steps[i] = (more_hits - bend) / slope / hits[rows - 1]
