"""Moving arrays between the host and the device."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import cupy
import numpy as np

STAGE_BYTES, STAGES = 1 << 21, 8
ONE_AT_A_TIME = threading.Lock()
THREADS = ThreadPoolExecutor(STAGES, "gpuboost-upload")


@cache
def stages(device: int) -> list[tuple[np.ndarray, Any]]:
    """Each thread's pinned buffer and stream."""
    memory = cupy.cuda.alloc_pinned_memory(STAGES * STAGE_BYTES)
    buffers = np.frombuffer(memory, np.uint8, STAGES * STAGE_BYTES).reshape(STAGES, -1)
    return [(buffer, cupy.cuda.Stream(non_blocking=True)) for buffer in buffers]


def to_device(array: np.ndarray) -> Any:
    """One thread cannot fill the bus from pageable memory, so several stage a large array through pinned buffers."""
    if array.ndim == 2 and array.strides[0] < array.strides[1]:
        return to_device(array.T).T
    array = np.ascontiguousarray(array)
    out = cupy.empty(array.shape, array.dtype)
    if array.nbytes < 4 * STAGE_BYTES:
        out.set(array)
        return out
    source, device = array.reshape(-1).view(np.uint8), cupy.cuda.Device()
    cupy.cuda.get_current_stream().synchronize()  # the allocator may hand out memory that queued work still reads

    def copy(stage: int) -> None:
        buffer, stream = staging[stage]
        with cupy.cuda.Device(device.id):
            for first in range(stage * STAGE_BYTES, len(source), STAGES * STAGE_BYTES):
                part = source[first : first + STAGE_BYTES]
                buffer[: len(part)] = part
                (out.data + first).copy_from_host_async(buffer.ctypes.data, len(part), stream)
                stream.synchronize()

    with ONE_AT_A_TIME:
        staging = stages(device.id)
        copies = [THREADS.submit(copy, stage) for stage in range(STAGES)]
        try:
            for each in copies:
                each.result()
        finally:
            wait(copies)  # even on Ctrl-C, as they write to `out`
    return out


def host_array(size: int) -> Any:
    """Pinned host memory, as a CuPy array: kernels reach it across the bus."""
    pinned = cupy.cuda.PinnedMemory(max(size, 1))
    memory = cupy.cuda.UnownedMemory(pinned.ptr, size, pinned, cupy.cuda.runtime.getDevice())
    return cupy.ndarray((size,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))
