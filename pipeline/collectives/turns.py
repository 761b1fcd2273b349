"""Fits take turns on GPUs: each sizes itself by the free memory, and two NCCL groups on one device can deadlock."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gpuboost.pipeline.collectives.host import HostCollective
from gpuboost.pipeline.collectives.links import POLL_SECONDS, Links

_holders: dict[str, Links] = {}  # by worker address
_changed = threading.Condition()


@contextmanager
def take_turn(collective: HostCollective) -> Iterator[None]:
    """Wait until this fit has each of its workers. All claim them in order of address, so none deadlock."""
    links = collective.links
    address = links.addresses[links.rank]
    try:
        for rank in range(collective.size):
            while not collective.allgather(rank == links.rank and _claim(address, links))[rank]:
                links.check()
        yield
    finally:
        with _changed:
            if _holders.get(address) is links:
                del _holders[address]
                _changed.notify_all()


def _claim(address: str, links: Links) -> bool:
    """Gives up soon, so that a long queue is not taken for a stalled worker. A failed fit has lost its turn."""
    with _changed:
        free = _changed.wait_for(lambda: address not in _holders or _holders[address].failed, 4 * POLL_SECONDS)
        if free:
            _holders[address] = links
        return free
