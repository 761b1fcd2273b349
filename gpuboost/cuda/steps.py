"""A forest's nodes, packed for the prediction kernels."""

from typing import TYPE_CHECKING

import cupy
import numpy as np

from gpuboost.formulas.records import record

if TYPE_CHECKING:
    from gpuboost.model.forest import Forest


class Steps:
    """`is_single` asks for 8-byte nodes, which serve float32 input. Very large trees get 16 bytes all the same."""

    def __init__(self, forest: "Forest", is_single: bool) -> None:
        is_split, is_listed, starts = forest.feature >= 0, forest.member_counts > 0, forest.starts
        is_single = is_single and len(forest.used[0]) <= 1 << 12 and np.diff(starts).max() <= 1 << 18
        self.value, word = map(np.dtype, ("f4", "u4") if is_single else ("f8", "u8"))
        column_bits = 12 if is_single else 28
        self.macros = {"VALUE": self.value, "WORD": word, "COLUMN_BITS": column_bits}
        threshold = np.where(is_listed, np.append(forest.members, 0)[forest.member_starts[:-1]], forest.threshold)
        with np.errstate(over="ignore"):
            rounded = threshold.astype(self.value)  # rounded down, it parts values of this type as the threshold does
        self.thresholds = np.where(
            is_split, np.where(rounded > threshold, np.nextafter(rounded, -np.inf), rounded), np.nan
        )
        steps = np.empty(len(threshold), record(threshold=self.value.str, word=word.str))
        left = np.where(is_split, forest.left, np.arange(len(steps)) - np.repeat(starts[:-1], np.diff(starts)))
        steps["threshold"] = self.thresholds
        steps["word"] = (
            (left << column_bits | forest.used[1]) << 2 | is_listed << 1 | (is_split & (forest.missing_left == 0))
        )
        trees = np.stack([starts[:-1], forest.depths], axis=1).astype(np.int32)
        self.trees = tuple(map(cupy.asarray, (trees, steps.view(np.uint8), forest.value)))
        self.members = cupy.asarray(forest.member_starts), cupy.asarray(forest.members)
        self.is_uneven = bool(2.0 ** forest.depths.mean() > 4 * len(steps) / len(forest))
        self.has_subsets = len(forest.members) > np.count_nonzero(is_listed)
