"""int64 arrays in as few bytes as hold them exactly.

After the array's length, each block of 64 values is a byte that gives the width of its widest value, then, unless
all are zero, a 64-bit mask of those that are not, and the low `width` bytes of each of these. Little-endian.
"""

import numba
import numpy as np

BLOCK = 64


def pack(values: np.ndarray) -> np.ndarray:
    """The bytes that hold a flat int64 array."""
    packed = np.empty(8 * len(values) + 9 * (len(values) // BLOCK + 1) + 16, np.uint8)
    words = _word_at_each_byte(packed)
    words[0] = len(values)
    end = _pack(values, words)
    words[end] = 0  # the last value is read as a whole word
    return packed[: end + 8]


def add_packed(packed: np.ndarray, total: np.ndarray) -> None:
    """Add the values that `packed` holds to `total`."""
    words = _word_at_each_byte(packed)
    if words[0] != len(total):
        raise RuntimeError(f"the workers are out of step: one summed {words[0]} values and another {len(total)}")
    _add_packed(words, total)


def _word_at_each_byte(packed: np.ndarray) -> np.ndarray:
    """Overlapping words, so that a value of any width takes one load or store and no branch."""
    return np.ndarray(len(packed) - 7, np.int64, packed, strides=1)


@numba.njit(nogil=True, cache=True)
def _pack(values: np.ndarray, words: np.ndarray) -> np.uint64:
    place = np.uint64(8)
    for start in range(0, len(values), BLOCK):
        block = values[start : start + BLOCK]
        magnitude, mask = 0, 0
        for i in range(len(block)):
            magnitude |= block[i] ^ (block[i] >> 63)
            mask |= (block[i] != 0) << i
        width = np.int64(mask != 0)
        while magnitude >= 128:
            magnitude >>= 8
            width += 1
        words[place] = width
        place += np.uint64(1)
        if width:
            words[place] = mask
            place += np.uint64(8)
            for i in range(len(block)):
                words[place] = block[i]
                place += np.uint64(width & -((mask >> i) & 1))
    return place


@numba.njit(nogil=True, cache=True)
def _add_packed(words: np.ndarray, total: np.ndarray) -> None:
    place = np.uint64(8)
    for start in range(0, len(total), BLOCK):
        width = words[place] & 255
        place += np.uint64(1)
        if width:
            mask, spare_bits = words[place], 64 - 8 * width
            place += np.uint64(8)
            block = total[start : start + BLOCK]
            for i in range(len(block)):
                stored = -((mask >> i) & 1)
                block[i] += (words[place] << spare_bits >> spare_bits) & stored
                place += np.uint64(width & stored)
