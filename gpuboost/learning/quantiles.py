"""Exact weighted quantiles of residuals, by leaf, over all workers."""

from typing import Any

import numpy as np

from gpuboost.collective import Collective
from gpuboost.device import Device
from gpuboost.formulas import selection
from gpuboost.formulas.selection import DIGIT_BITS, DIGITS, KEY_BITS
from gpuboost.formulas.sums import sum_limb
from gpuboost.learning.curves import whole_weights
from gpuboost.learning.metrics import Targets

COUNTERS = 1 << 21  # spread over copies, so that threads seldom add to the same one


class Selector:
    def __init__(self, device: Device, collective: Collective, targets: Targets, total_rows: int, alphas: Any) -> None:
        self.device, self.collective, self.labels = device, collective, targets.labels
        self.alphas, self.rows = device.xp.asarray(np.array(alphas, np.float64)), len(targets.labels)
        if targets.weights is None:
            self.weights = device.xp.ones(self.rows, np.int8)
        else:
            largest = max(collective.allgather(float(targets.weights.max()) if self.rows else 0.0))
            self.weights = whole_weights(targets.weights, total_rows << 9, largest)  # so that sums are exact as floats

    def set_leaves(self, nodes: Any, count: int, leaves: Any, margins: Any, learning_rate: float) -> None:
        """Give each of `count` nodes that holds rows the quantile of its tree, times the learning rate."""
        device, xp, total = self.device, self.device.xp, len(leaves)
        keys, found, wanted = xp.empty(total, np.int64), xp.zeros(count, np.int64), xp.zeros(count, np.int64)
        device.for_each(selection.residual_key, total, self.rows, self.labels, margins.ravel(), keys)
        size, is_atomic = count * DIGITS, device.name == "cuda"
        copies = max(1, min(device.threads, 64, COUNTERS // size))
        parts = total if is_atomic else copies
        for shift in range(KEY_BITS - DIGIT_BITS, -1, -DIGIT_BITS):
            spread, counts = xp.zeros(copies * size, np.int64), xp.empty(size, np.int64)
            rows = total, self.rows, leaves, keys, self.weights
            device.for_each(selection.count_digits, parts, parts, copies, *rows, count, shift, found, spread)
            device.for_each(sum_limb, size, size, len(spread), spread, counts)
            self.collective.allreduce(counts)
            is_first = shift == KEY_BITS - DIGIT_BITS
            device.for_each(selection.choose_digit, count, is_first, nodes, self.alphas, counts, wanted, found)
        device.for_each(selection.set_leaf, count, nodes, wanted, found, learning_rate)
