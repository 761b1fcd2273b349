"""Sums of floats with no rounding at all, so that their order cannot matter."""

import numpy as np

from gpuboost.formulas.intrinsics import Array, bits_of

LIMBS = 66  # of 32 bits each, which span every float64; an int64 limb holds 2^31 of them
LOW = 0xFFFFFFFF


def sum_slice(part: int, size: int, count: int, values: Array, weights: Array, weighted: bool, limbs: Array) -> None:
    """Add one slice of values * weights to its own row of limbs, in units of 2^-1075."""
    for i in range(part * size, min(count, (part + 1) * size)):
        bits = bits_of(np.float64(values[i]) * (np.float64(weights[i]) if weighted else 1.0))
        exponent = (bits >> 52) & 0x7FF
        mantissa = ((bits & ((1 << 52) - 1)) | (1 << 52)) if exponent > 0 else 0
        sign = -1 if bits < 0 else 1
        shift = exponent & 31
        at = part * LIMBS + (exponent >> 5)
        upper = mantissa >> (32 - shift)
        limbs[at] += sign * ((mantissa & (LOW >> shift)) << shift)
        limbs[at + 1] += sign * (upper & LOW)
        limbs[at + 2] += sign * (upper >> 32)


def sum_limb(first: int, step: int, count: int, limbs: Array, totals: Array) -> None:
    total = 0
    for i in range((count - first + step - 1) // step):
        total += limbs[first + i * step]
    totals[first] = total
