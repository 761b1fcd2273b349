"""exp and log from basic operations, because each device's own differ in the last bit."""

import numpy as np

from gpuboost.formulas.intrinsics import bits_of, from_bits

LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # ln 2, split so that k * LN2_HIGH is exact
LOG2_E = 1.4426950408889634
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
INFINITY = float("inf")
NAN = float("nan")


def power_of_two(exponent: int) -> float:
    return from_bits((exponent + 1023) << 52)


def exp(x: float) -> float:
    x = min(max(x, -700.0), 700.0)
    k = np.rint(x * LOG2_E)
    r = x - k * LN2_HIGH - k * LN2_LOW
    tail = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))))
    return (1.0 + r * (1.0 + r * (0.5 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * tail)))))) * power_of_two(int(k))


def log(x: float) -> float:
    bits = bits_of(max(x, 1e-300))
    k = (bits - SQRT_HALF_BITS) >> 52
    m = from_bits(bits - k * (1 << 52))
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    tail = 1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19)))))
    return k * LN2_HIGH + (k * LN2_LOW + 2.0 * s * (1.0 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * tail)))))


def log1p(x: float) -> float:
    u = 1.0 + x
    return x if u == 1.0 else log(u) * x / (u - 1.0)


def log_factorial(x: float) -> float:
    """Stirling's series, taken eight steps up where it has converged."""
    z = x + 9.0
    steps = 1.0
    for k in range(1, 9):
        steps *= x + k
    w = 1.0 / (z * z)
    return (z - 0.5) * log(z) - z + 0.9189385332046728 + (1 / 12 - w * (1 / 360 - w * (1 / 1260))) / z - log(steps)


def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


def identity(x: float) -> float:
    return x
