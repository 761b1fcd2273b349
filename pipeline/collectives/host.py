"""The collective between worker processes, by recursive doubling: log2(size) exchanges a call."""

import pickle
from collections.abc import Iterator
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from gpuboost.device import device_of
from gpuboost.pipeline.collectives.links import Links
from gpuboost.pipeline.collectives.packing import add_packed, pack

T = TypeVar("T")

SEND, MERGE, REPLACE = range(3)


def schedule(rank: int, size: int) -> Iterator[tuple[int, int]]:
    """The (action, peer) steps of one call. Ranks beyond the largest power of two go through a partner below it."""
    core = 1 << (size.bit_length() - 1)
    if rank >= core:
        yield from ((SEND, rank - core), (REPLACE, rank - core))
        return
    if rank + core < size:
        yield MERGE, rank + core
    for bit in range(core.bit_length() - 1):
        yield from ((SEND, rank ^ (1 << bit)), (MERGE, rank ^ (1 << bit)))
    if rank + core < size:
        yield SEND, rank + core


class HostCollective:
    """See `gpuboost.collective.Collective`. It sums CuPy arrays too, for workers that share a GPU."""

    def __init__(self, links: Links) -> None:
        self.links = links
        self.rank = links.rank
        self.size = links.size
        self._steps = list(schedule(self.rank, self.size))

    def allreduce(self, array: Any) -> None:
        on_device = device_of(array) == "cuda"
        host = array.get() if on_device else array
        if host.dtype != np.int64 or not host.flags.c_contiguous:
            raise TypeError("allreduce takes a contiguous int64 array")
        total = host.reshape(-1)
        for action, peer in self._steps:
            if action == SEND:
                self.links.send(peer, pack(total))
                continue
            if action == REPLACE:
                total[:] = 0
            add_packed(self.links.receive(peer), total)
        if on_device:
            array.set(host)

    def allgather(self, item: T) -> list[T]:
        items = {self.rank: item}
        for action, peer in self._steps:
            if action == SEND:
                self.links.send(peer, np.frombuffer(cloudpickle.dumps(items), np.uint8))
            else:
                items = pickle.loads(self.links.receive(peer)) | items
        return [items[rank] for rank in range(self.size)]

    def wait(self) -> None:
        self.links.check()
