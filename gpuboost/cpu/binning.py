"""Binning byte features. A block of rows takes each step of the binary search together, so the steps overlap."""

import numpy as np

from gpuboost.formulas.binning import value_at
from gpuboost.formulas.intrinsics import Array, flag
from gpuboost.formulas.records import NUMBER, Features, Sources

BLOCK = 128


def bin_bytes(
    task: int,
    tasks: int,
    values: Array,
    places: Array,
    rows: int,
    lanes: int,
    sources: Sources,
    features: Features,
    edges: Array,
    stride: int,
    out: Array,
) -> None:
    """As `formulas.binning.bin_bytes`, into bytes. `values` and `places` are scratch, [tasks, BLOCK]."""
    x, at, stop = values[task * BLOCK :], places[task * BLOCK :], (task + 1) * rows // tasks
    for first in range(task * rows // tasks, stop, BLOCK):
        count = np.uint64(min(BLOCK, stop - first))
        for i in range(np.uint64(first * stride), np.uint64(first * stride) + count * np.uint64(stride)):
            out[i] = 0
        for lane in range(lanes):
            source, feature = sources[lane], features[lane]
            is_number, edge, bins = feature.kind == NUMBER, np.int64(feature.edge), np.int64(feature.bins)
            for i in range(count):
                x[i], at[i] = value_at(source, first + np.int64(i)), edge
            left = bins if is_number else 1  # bins that a row may still be in
            while left > 1:
                half = left >> 1
                for i in range(count):
                    at[i] += half & -flag(edges[np.uint64(at[i] + half - 1)] < x[i])
                left -= half
            for i in range(count):
                code = at[i] - edge if is_number else np.int64(x[i] if x[i] == x[i] else 0.0)
                out[np.uint64((first + np.int64(i)) * stride + lane)] = code + ((bins - code) & -flag(x[i] != x[i]))
