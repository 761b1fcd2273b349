"""Which device does the work."""

import importlib
import importlib.util
from functools import cache
from typing import Any

import numpy as np

from gpuboost.errors import ParameterError


@cache
def has_gpu() -> bool:
    if importlib.util.find_spec("cupy") is None:
        return False
    import cupy

    try:
        return cupy.cuda.runtime.getDeviceCount() > 0
    except cupy.cuda.runtime.CUDARuntimeError:
        return False


def resolve(device: str) -> str:
    """Turn the `device` parameter into "cpu" or "cuda"."""
    if device == "cpu":
        return device
    if device == "cuda" and not has_gpu():
        raise ParameterError('device="cuda", but there is no usable GPU or CuPy; install the cuda12 or cuda13 extra')
    return "cuda" if has_gpu() else "cpu"


def backend(device: str) -> Any:
    """The package of primitives for "cpu" or "cuda"."""
    return importlib.import_module(f"gpuboost.{device}")


def device_of(data: Any) -> str:
    return "cuda" if type(data).__module__.partition(".")[0] in ("cupy", "cupyx", "cudf") else "cpu"


def array_module(data: Any) -> Any:
    """NumPy or CuPy, whichever works where `data` lives."""
    return importlib.import_module("cupy") if device_of(data) == "cuda" else np


def to_host(array: Any) -> np.ndarray:
    return array.get() if device_of(array) == "cuda" else np.asarray(array)
