"""What each back end supplies to formulas, and how one formula is plugged into another."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, TypeAlias

Array: TypeAlias = Any  # flat and contiguous, of any number type
Hash: TypeAlias = Any  # uint64, or an array of them
Formula: TypeAlias = Callable[..., Any]


def bits_of(x: float) -> int:
    return struct.unpack("q", struct.pack("d", x))[0]


def from_bits(bits: int) -> float:
    return struct.unpack("d", struct.pack("q", bits))[0]


def flag(condition: bool) -> int:
    """1 or 0, as a number that the compiler cannot turn back into a branch."""
    return int(condition)


def byte_at(address: int) -> int:
    return ctypes.c_uint8.from_address(address).value


def int16_at(address: int) -> int:
    return ctypes.c_int16.from_address(address).value


def int32_at(address: int) -> int:
    return ctypes.c_int32.from_address(address).value


def int64_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def float32_at(address: int) -> float:
    return ctypes.c_float.from_address(address).value


def float64_at(address: int) -> float:
    return ctypes.c_double.from_address(address).value


def atomic_add(array: Array, index: int, amount: int) -> None:
    """Atomic on the GPU only: CPU threads must each have their own part of the array."""
    array[index] += amount


def slot(*arguments: Any) -> Any:
    """Stands for the formula that `plug` puts in its place."""
    raise TypeError("this formula needs another plugged into it")


@cache
def plug(outer: Any, inner: Formula) -> Formula:
    """`outer`, calling `inner` wherever it calls `slot`."""
    return FunctionType(outer.__code__, {**outer.__globals__, "slot": inner}, f"{outer.__name__}_{inner.__name__}")
