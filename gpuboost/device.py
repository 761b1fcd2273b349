"""Which device does the work, and what each must be able to do."""

import importlib
import importlib.util
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from gpuboost.errors import ParameterError
from gpuboost.formulas.intrinsics import Formula

if TYPE_CHECKING:
    from gpuboost.learning.queries import Queries
    from gpuboost.learning.state import Builder, State
    from gpuboost.model.forest import Forest


class Device(Protocol):
    """A back end: `gpuboost.cpu.CPU` or `gpuboost.cuda.gpu.GPU`."""

    name: str
    xp: Any  # NumPy or CuPy
    threads: int  # how many slices of a job keep it busy

    def for_each(self, formula: Formula, count: int, *arguments: Any) -> None:
        """Call formula(i, *arguments) for every i under count, in any order."""

    def upload(self, records: np.ndarray) -> Any: ...

    def download(self, records: Any, dtype: np.dtype) -> np.ndarray: ...

    def host_array(self, size: int) -> Any:
        """Bytes in host memory that kernels can reach."""

    def sort_rows(self, matrix: Any) -> None:
        """In place, with NaN last."""

    def free_bytes(self) -> int: ...

    def session(self) -> AbstractContextManager[Any]:
        """The stream and the allocator of one fit."""

    def trim(self) -> None:
        """Give back the memory that the fit has finished with."""

    def after_queued(self) -> AbstractContextManager[Any]:
        """Within this, reads wait for the work queued by now, and not for what is queued later."""

    def bin_bytes(self, rows: int, lanes: int, *arguments: Any) -> None:
        """`formulas.binning.bin_bytes` for every row, with bytes as its last argument."""

    def builder(self, state: "State") -> "Builder": ...

    def rank(self, queries: "Queries", scores: Any) -> Any:
        """Each query's rows, best score first and ties in row order."""

    def sum_pairs(self, queries: "Queries", order: Any, *arguments: Any) -> None:
        """LambdaRank's sums; see `gpuboost.cpu.ranking`."""

    def add_trees(self, forest: "Forest", matrix: Any, margins: Any) -> None:
        """Add the forest's leaves to margins[outputs, rows], tree by tree."""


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


def open_device(device: str, n_jobs: int | None = None) -> Device:
    if resolve(device) == "cuda":
        from gpuboost.cuda.gpu import GPU

        return GPU()
    from gpuboost.cpu import CPU

    return CPU(n_jobs)


def device_of(data: Any) -> str:
    return "cuda" if type(data).__module__.partition(".")[0] in ("cupy", "cupyx", "cudf") else "cpu"


def array_module(data: Any) -> Any:
    """NumPy or CuPy, whichever works where `data` lives."""
    return importlib.import_module("cupy") if device_of(data) == "cuda" else np


def pooled(data: Any) -> AbstractContextManager[Any]:
    """Importing cuDF sends each of CuPy's allocations to the driver, which is slow for many small ones."""
    if not type(data).__module__.startswith("cudf"):
        return nullcontext()
    cupy = array_module(data)
    return cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc)


def to_host(array: Any) -> np.ndarray:
    return array.get() if device_of(array) == "cuda" else np.asarray(array)


def move(array: Any, device: str) -> Any:
    if device_of(array) == device:
        return array
    if device == "cpu":
        return array.get()
    from gpuboost.cuda.transfer import to_device

    return to_device(array)


def address(array: Any) -> int:
    return array.data.ptr if device_of(array) == "cuda" else array.__array_interface__["data"][0]
