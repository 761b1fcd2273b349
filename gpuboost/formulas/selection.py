"""A weighted quantile of each leaf's residuals, found one digit at a time from integer counts."""

import numpy as np

from gpuboost.formulas.intrinsics import Array, atomic_add, bits_of, from_bits
from gpuboost.formulas.records import Nodes

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
KEY_BITS = 40  # sign, exponent and 28 bits of the mantissa: finer than float32
SIGN = 1 << (KEY_BITS - 1)


def residual_key(i: int, rows: int, labels: Array, margins: Array, keys: Array) -> None:
    """Keys sort as the residuals do."""
    bits = bits_of(np.float64(labels[i % rows]) - margins[i] + 0.0)
    size = (bits >> (64 - KEY_BITS)) & (SIGN - 1)
    keys[i] = SIGN - 1 - size if bits < 0 else SIGN + size


def key_value(key: int) -> float:
    size = from_bits((key - SIGN if key >= SIGN else SIGN - 1 - key) << (64 - KEY_BITS))
    return size if key >= SIGN else -size


def count_digits(
    part: int,
    parts: int,
    copies: int,
    total: int,
    rows: int,
    leaves: Array,
    keys: Array,
    weights: Array,
    nodes: int,
    shift: int,
    found: Array,
    counts: Array,
) -> None:
    """counts[copy, leaf, digit] += weight, over the rows whose higher digits are the leaf's `found` ones."""
    size = (total + parts - 1) // parts
    for i in range(part * size, min(total, (part + 1) * size)):
        leaf = leaves[i]
        if leaf >= 0 and keys[i] >> (shift + DIGIT_BITS) == found[leaf]:
            digit = (keys[i] >> shift) & (DIGITS - 1)
            atomic_add(counts, (part % copies * nodes + leaf) * DIGITS + digit, weights[i % rows])


def choose_digit(
    node: int, first: bool, nodes: Nodes, alphas: Array, counts: Array, wanted: Array, found: Array
) -> None:
    """Append the digit that holds the wanted weight, which is then counted from that digit's start."""
    if first:
        total = 0
        for digit in range(DIGITS):
            total += counts[node * DIGITS + digit]
        alpha = np.float64(alphas[max(nodes[node].tree, 0)])
        wanted[node] = min(max(int(np.ceil(alpha * total)), 1), total)
    chosen = 0
    while chosen < DIGITS - 1 and counts[node * DIGITS + chosen] < wanted[node]:
        wanted[node] -= counts[node * DIGITS + chosen]
        chosen += 1
    found[node] = found[node] * DIGITS + chosen


def set_leaf(node: int, nodes: Nodes, wanted: Array, found: Array, learning_rate: float) -> None:
    if wanted[node] > 0:
        nodes[node].value = learning_rate * key_value(found[node]) + 0.0
