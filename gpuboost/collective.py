"""How the workers of one fit talk to each other."""

from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Collective(Protocol):
    """Every worker makes the same calls in the same order."""

    rank: int
    size: int

    def allreduce(self, array: Any) -> None:
        """Sum a contiguous int64 array in place. A CuPy array's sum is only queued, on the current stream."""

    def allgather(self, item: T) -> list[T]:
        """Every worker's picklable host object, in rank order."""

    def wait(self) -> None:
        """Return once all queued sums have succeeded, or raise. Called before device results are read."""


class Solo:
    """The collective of one worker."""

    rank = 0
    size = 1

    def allreduce(self, array: Any) -> None:
        pass

    def allgather(self, item: T) -> list[T]:
        return [item]

    def wait(self) -> None:
        pass
