"""Gradients as integers, whose sums ignore order.

Each tree has one power-of-two scale for gradients and one for hessians. Nearly all values are then "narrow", at most
2^narrow_bits, and are summed in 32 bits; the rare larger ones take a 64-bit path. So an outlier costs neither the
other rows their precision nor itself its size.
"""

import numpy as np

from gpuboost.formulas.elementary import power_of_two
from gpuboost.formulas.intrinsics import Array, atomic_add, bits_of
from gpuboost.formulas.records import Settings

EXPONENTS = 256  # of a float32
# A tree's tally has, for gradients and then for hessians, three counts by exponent that workers can add together:
# a sample's say in the scale, the workers whose largest value is there, and the sample's mass.
SAY, PEAK, MASS = 0, EXPONENTS, 2 * EXPONENTS
TALLY = 6 * EXPONENTS
SAMPLED_ROWS = 1024
LARGEST = 1e38
LOW_PERCENT, HIGH_PERCENT = 10, 99


def weighted_pair(gradient: float, hessian: float, weight: float) -> tuple[float, float]:
    return min(max(gradient * weight, -LARGEST), LARGEST), min(max(hessian * weight, 0.0), LARGEST)


def exponent_of(x: float) -> int:
    """float32's biased exponent e: |x| < 2^(e - 126)."""
    return max(((bits_of(x) >> 52) & 0x7FF) - 896, 0)


def tally_row(tally: Array, at: int, gradient: float, hessian: float) -> None:
    """Count a sampled row in the tally that starts at `at`."""
    say = max(int(min(hessian, 1.0) * 65536.0), 1)  # saturated rows have almost none, heavy rows no more than others
    for part in range(2):
        value = gradient if part == 0 else hessian
        if value != 0.0:
            exponent = exponent_of(value)
            fraction = abs(value) * power_of_two(126 - exponent)
            cell = at + part * 3 * EXPONENTS + exponent
            atomic_add(tally, cell + SAY, say)
            atomic_add(tally, cell + MASS, int(65536.0 * (fraction * fraction if part == 0 else fraction)))


def noise_of(tally: Array, at: int) -> float:
    """The sample's sum of squared gradients over its sum of hessians."""
    squares = 0.0
    hessians = 0.0
    for exponent in range(EXPONENTS):
        squares += tally[at + MASS + exponent] * power_of_two(2 * (exponent - 126))
        hessians += tally[at + 3 * EXPONENTS + MASS + exponent] * power_of_two(exponent - 126)
    return squares / hessians if hessians > 0.0 else 0.0


def choose_scale(settings: Settings, peak: int, high: int, low: int) -> float:
    """From the exponents of the largest magnitude, and of a sample's HIGH_PERCENT and LOW_PERCENT points."""
    top = min(peak, min(high + 6, low + settings.narrow_bits - 7))  # the low point keeps six bits
    bits = min(settings.narrow_bits - top, 62 - settings.row_bits - peak) + 126  # no sum reaches 2^62
    return power_of_two(min(max(bits, -120), 120))


def gradient_quanta(gradient: float, scale: float) -> int:
    return int(np.rint(gradient * scale))


def hessian_quanta(hessian: float, scale: float) -> int:
    """At least 1 for a row that counts at all, so a sum of zero means an empty bin."""
    return max(int(np.rint(hessian * scale)), 1 if hessian > 0.0 else 0)
