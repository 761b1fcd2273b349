"""News of a running fit: the training side sends it, and the caller's side shows, tracks and keeps it."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gpuboost.learning.boosting import Progress
from gpuboost.learning.checkpoint import Checkpoint
from gpuboost.model import Model
from gpuboost.watching import Watcher

Round = tuple[int, int, dict[str, float]]  # rounds finished, rounds in all, validation metrics

BATCH_SECONDS = 0.1
SNAPSHOT_SECONDS = 1.0, 60.0  # between these, the gap from one snapshot to the next is a share of the time so far
SNAPSHOT_SHARE = 0.05
LONG_FIT_SECONDS = 1.0


class Reporter:
    """Called after each round. Hands on rounds in batches, and a snapshot now and then."""

    def __init__(
        self, on_rounds: Callable[[list[Round]], None] | None, on_snapshot: Callable[[Model], None] | None
    ) -> None:
        self.rounds: list[Round] = []
        self._on_rounds = on_rounds
        self._on_snapshot = on_snapshot
        self._progress: Progress | None = None
        self._sent = 0
        self._next_batch = 0.0
        self._began = time.monotonic()
        self._next_snapshot = self._began + SNAPSHOT_SECONDS[0]

    def __call__(self, progress: Progress) -> None:
        self._progress = progress
        self.rounds.append((progress.rounds, progress.total, {k: float(v) for k, v in progress.metrics.items()}))
        now = time.monotonic()
        if self._on_rounds and now >= self._next_batch:
            self._on_rounds(self.rounds[self._sent :])
            self._sent, self._next_batch = len(self.rounds), now + BATCH_SECONDS
        if self._on_snapshot and now >= self._next_snapshot:
            self._on_snapshot(progress.model())
            gap = np.clip(SNAPSHOT_SHARE * (now - self._began), *SNAPSHOT_SECONDS)
            self._next_snapshot = now + max(gap, 50 * (time.monotonic() - now))  # a huge model is slow to copy

    def snapshot(self) -> Model | None:
        """The rounds finished so far, also after a failure."""
        return None if self._progress is None else self._progress.model()


class Monitor:
    """The caller's view of one fit, over all its attempts. It hears of some rounds twice, and passes each on once."""

    def __init__(self, watchers: list[Watcher], checkpoint: Checkpoint | None, progress: bool | None) -> None:
        self.snapshot = checkpoint.load() if checkpoint else None
        self.rounds = 0
        self._watchers = watchers
        self._checkpoint = checkpoint
        self._bar = _progress_bar(progress)

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *error: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def report(self, rounds: Iterable[Round]) -> None:
        for finished, total, metrics in rounds:
            if finished <= self.rounds:
                continue
            self.rounds = finished
            for watcher in self._watchers:
                watcher.round(finished, metrics)
            if self._bar is not None:
                self._bar.total = total
                self._bar.set_postfix({name: f"{value:.5g}" for name, value in metrics.items()}, refresh=False)
                self._bar.update(finished - self._bar.n)

    def keep(self, snapshot: Model) -> None:
        self.snapshot = snapshot
        if self._checkpoint:
            self._checkpoint.save(snapshot)

    def start_over(self) -> None:
        """The rounds heard so far were of other data."""
        self.rounds = 0


def _progress_bar(wanted: bool | None) -> Any:
    """By default there is a bar for a fit that turns out long, if someone is there to see it."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    if not (watched if wanted is None else wanted):
        return None
    from tqdm.auto import tqdm

    return tqdm(desc="Training", unit="round", delay=0 if wanted else LONG_FIT_SECONDS)
