"""The card's sizes, from which every launch is shaped."""

import os
from dataclasses import dataclass
from functools import cache

from gpuboost.cuda.compiler import current_device


@dataclass(frozen=True)
class Limits:
    processors: int
    shared_bytes: int  # that one block may have
    threads: int  # that one processor holds


def limits() -> Limits:
    """GPUBOOST_SHARED_BYTES lowers the shared memory, to run as a smaller card would."""
    return limits_of(current_device(), int(os.environ.get("GPUBOOST_SHARED_BYTES", 1 << 30)))


@cache
def limits_of(device: int, cap: int) -> Limits:
    import cupy

    facts = cupy.cuda.Device(device).attributes
    shared = min(facts["MaxSharedMemoryPerBlockOptin"], cap)
    return Limits(facts["MultiProcessorCount"], shared, facts["MaxThreadsPerMultiProcessor"])
