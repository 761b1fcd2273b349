"""The collective between GPUs.

NCCL has no deadlines, and a sum that misses a rank spins on the device for ever. So a watchdog thread owns the
communicator: it makes it, follows the queued sums, and aborts it on any failure, which frees the training thread.
"""

import os
import threading
import time
from collections import deque
from typing import Any, TypeVar

import cupy
from cupy.cuda import nccl
from distributed.comm import get_address_host

from gpuboost.pipeline.collectives.host import HostCollective
from gpuboost.pipeline.collectives.links import POLL_SECONDS

T = TypeVar("T")

ABORT_SECONDS = 5


class NcclCollective:
    """See `gpuboost.collective.Collective`. Host objects go through `host`."""

    def __init__(self, host: HostCollective) -> None:
        self.rank = host.rank
        self.size = host.size
        self._host = host
        self._links = host.links
        self._communicator: Any = None
        self._queued: deque[cupy.cuda.Event] = deque()
        self._calling = threading.Lock()  # an abort frees the communicator, so none may begin inside a call
        self._connected = threading.Event()
        self._finished = threading.Event()

    def __enter__(self) -> "NcclCollective":
        # Connect at once: by default NCCL does it inside the first sum of each size, and waits on the host for it.
        os.environ.setdefault("NCCL_RUNTIME_CONNECT", "0")
        if all(get_address_host(address) == "127.0.0.1" for address in self._links.addresses):
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        identifier = self.allgather(nccl.get_unique_id() if self.rank == 0 else None)[0]
        self._watchdog = threading.Thread(
            target=self._own, args=(identifier, cupy.cuda.Device().id), name="gpuboost-nccl", daemon=True
        )
        self._watchdog.start()
        deadline = time.monotonic() + self._links.timeout
        while not self._connected.wait(POLL_SECONDS):
            if time.monotonic() > deadline:
                self._miss_deadline("NCCL did not connect in time")
            self._links.check()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            if error is None:
                self.wait()
                self.allgather(None)  # no rank leaves while another is still summing
        finally:
            self._finished.set()
            self._watchdog.join(ABORT_SECONDS)

    def allreduce(self, array: Any) -> None:
        if not isinstance(array, cupy.ndarray):
            return self._host.allreduce(array)
        if array.dtype != cupy.int64 or not array.flags.c_contiguous:
            raise TypeError("allreduce takes a contiguous int64 array")
        stream = cupy.cuda.get_current_stream()
        pointer = array.data.ptr
        self._call("allReduce", pointer, pointer, array.size, nccl.NCCL_INT64, nccl.NCCL_SUM, stream.ptr)
        self._queued.append(stream.record(cupy.cuda.Event(disable_timing=True)))

    def allgather(self, item: T) -> list[T]:
        return self._host.allgather(item)

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()
        self._call("check_async_error")

    def _call(self, method: str, *arguments: Any) -> None:
        with self._calling:
            self._links.check()
            try:
                getattr(self._communicator, method)(*arguments)
            except nccl.NcclError as error:
                self._links.fail(f"NCCL failed: {error}")
        self._links.check()

    def _miss_deadline(self, reason: str) -> None:
        self._links.fail(reason, late=[peer for rank, peer in enumerate(self._links.addresses) if rank != self.rank])

    def _own(self, identifier: Any, device: int) -> None:
        try:
            cupy.cuda.Device(device).use()
            self._communicator = nccl.NcclCommunicator(self.size, identifier, self.rank)
            self._connected.set()
            self._follow()
        except Exception as error:
            self._links.fail(f"NCCL failed: {error}")
        if self._communicator is not None:
            # A call that keeps the lock this long is blocked on the missing rank, and only the abort ends it.
            if self._calling.acquire(timeout=1):
                self._calling.release()  # later calls see the failure and stop short of NCCL
            self._communicator.abort()  # also after success: unlike destroy(), it waits for no peer

    def _follow(self) -> None:
        """Return when the fit ends or fails, or when the oldest queued sum misses its deadline."""
        moved = time.monotonic()
        while not self._finished.wait(POLL_SECONDS) and not self._links.failed:
            self._communicator.check_async_error()
            while self._queued and self._queued[0].done:
                self._queued.popleft()
                moved = time.monotonic()
            if not self._queued:
                moved = time.monotonic()
            elif time.monotonic() - moved > self._links.timeout:
                self._miss_deadline("an NCCL sum did not end in time")
