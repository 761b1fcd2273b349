"""Lets a tracker follow every fit, without the learner importing it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from gpuboost.data.rows import Rows

if TYPE_CHECKING:
    from gpuboost.model import Model
    from gpuboost.params import Params


@dataclass
class Fit:
    """A fit that is about to start, as its caller sees it."""

    params: "Params"
    data: Any  # the training table, matrix or Dask frame
    target: str | None
    sample: Callable[[int], Rows]  # up to that many validation rows (training rows if there are none), on the host


class Watcher(Protocol):
    def round(self, rounds: int, metrics: dict[str, float]) -> None:
        """`rounds` are finished, with these validation metrics."""

    def finish(self, model: "Model") -> None: ...

    def fail(self, error: BaseException) -> None: ...


trackers: list[Callable[[Fit], Watcher]] = []


@contextmanager
def watch(fit: Fit) -> Iterator[list[Watcher]]:
    """One watcher a tracker, told of any failure. The caller reports rounds and the model."""
    watchers = [tracker(fit) for tracker in trackers]
    try:
        yield watchers
    except BaseException as error:
        for watcher in watchers:
            watcher.fail(error)
        raise
