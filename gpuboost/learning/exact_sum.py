"""Sums that are the same on any device and for any partitioning, because they are never rounded."""

from fractions import Fraction
from typing import Any

import numpy as np

from gpuboost.device import Device, to_host
from gpuboost.formulas.sums import LIMBS, sum_limb, sum_slice

MAX_PARTS = 1 << 14


def exact_sum(device: Device, values: Any, weights: Any = None) -> Fraction:
    xp, count = device.xp, len(values)
    parts = max(1, min(device.threads, MAX_PARTS, count // 32))
    limbs = xp.zeros(parts * LIMBS, np.int64)
    factors = (values, False) if weights is None else (weights, True)
    device.for_each(sum_slice, parts, -(-count // parts), count, values, *factors, limbs)
    while parts > 1:  # limbs[a, b, LIMBS] summed over a
        kept = 1 if parts <= 128 else 128
        limbs, before = xp.empty(kept * LIMBS, np.int64), limbs
        device.for_each(sum_limb, len(limbs), len(limbs), len(before), before, limbs)
        parts = kept
    return Fraction(sum(limb << 32 * place for place, limb in enumerate(to_host(limbs).tolist())), 1 << 1075)


def total_weight(device: Device, weights: Any, rows: int) -> Fraction:
    return Fraction(rows) if weights is None else exact_sum(device, weights)
