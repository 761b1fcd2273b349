"""One try at a fit, from the client: start a task on each worker, follow them, and judge how they ended."""

import asyncio
import queue
import time
import uuid
import warnings
import weakref
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any

from distributed import Client, KilledWorker

from gpuboost.errors import GPUBoostError
from gpuboost.model import Model
from gpuboost.params import Params
from gpuboost.pipeline.collectives.links import event_loop
from gpuboost.pipeline.errors import ClusterError, Interrupted
from gpuboost.pipeline.roles import Roles
from gpuboost.pipeline.training import rank
from gpuboost.pipeline.training.partitions import Partitions
from gpuboost.pipeline.training.reporting import Monitor

POLL_SECONDS = 0.25
GRACE_SECONDS = 2.0  # for healthy workers to answer once one has missed a deadline
PRIORITY = 1000  # ahead of other queued tasks, as the peers wait


class Setback(Exception):
    """The attempt failed in a way that another one may not."""


# Each client has one topic, since the scheduler never forgets one, and its news is sorted here by session.
_inboxes: weakref.WeakValueDictionary[str, queue.Queue[tuple[str, Any]]] = weakref.WeakValueDictionary()


def _sort_news(event: tuple[float, list[Any]]) -> None:
    session, kind, news = event[1]
    if (inbox := _inboxes.get(session)) is not None:
        inbox.put((kind, news))


class Attempt:
    def __init__(self, client: Client, monitor: Monitor, timeout: float) -> None:
        self.client = client
        self.monitor = monitor
        self.timeout = timeout
        self.session = uuid.uuid4().hex
        self.inbox = _inboxes[self.session] = queue.Queue()
        self.cleanup = ExitStack()
        self.addresses: list[str] = []
        self.outcomes: dict[str, rank.Outcome] = {}
        self.binned: set[str] = set()
        self.warned: set[str] = set()
        self.trained = False
        self.kept_rounds = 0

    def run(self, frames: list[Any], roles: Roles, params: Params, device: str) -> Model:
        """However this ends, the tasks are let go, which stops the workers."""
        with self.cleanup:
            self.partitions = Partitions(self.client, frames, self.timeout)
            self.cleanup.callback(self.partitions.release)
            shares = self.partitions.share_out(params.n_estimators, device)
            self.addresses = list(shares)
            topic = f"gpuboost-{self.client.id}"
            self.client.subscribe_topic(topic, _sort_news)
            job = rank.Job(self.session, topic, self.addresses, roles, params, self.monitor.snapshot, self.timeout)
            for address, share in shares.items():
                self._start(address, job, share)
            return self._follow()

    def _start(self, address: str, job: rank.Job, share: list[dict[int, Any]]) -> None:
        # Closed over, since Dask would take keys among a task's arguments for dependencies and load them all at once.
        key = f"gpuboost-fit-{uuid.uuid4().hex}"
        future = self.client.submit(lambda: rank.run(job, share), key=key, workers=[address], priority=PRIORITY)
        loop = event_loop(self.client)

        async def outcome() -> tuple[str, rank.Outcome]:
            try:
                return address, await future
            except KilledWorker:
                return address, rank.Outcome(Interrupted(f"lost worker {address}"))
            except Exception as error:
                return address, rank.Outcome(error)
            finally:
                future.release()

        def let_go() -> None:
            # A result that is being fetched is left to arrive, or Dask would log its loss.
            loop.call_later(GRACE_SECONDS if future.done() else 0, future.release)

        self.cleanup.callback(loop.call_soon_threadsafe, let_go)
        self._await("outcome", outcome)

    def _await(self, kind: str, fetch: Callable[[], Awaitable[Any]]) -> None:
        """Fetch on the client's event loop and into the inbox, so that a dead worker never blocks this thread.

        A fetch is never cancelled: that would also cancel the client's other gathers, which share one request.
        """

        async def deliver() -> None:
            self.inbox.put((kind, await fetch()))

        asyncio.run_coroutine_threadsafe(deliver(), event_loop(self.client))

    def _follow(self) -> Model:
        deadline = None
        while True:
            self._read_news()
            if (model := self._result()) is not None:
                return model
            gone = sorted(set(self.addresses) - self.client.nthreads().keys())
            interruptions = [o.error for o in self.outcomes.values() if isinstance(o.error, Interrupted)]
            if not gone and not self.outcomes:
                continue
            silent = [address for address in self.addresses if address not in self.outcomes and address not in gone]
            late = [error.late for error in interruptions if error.late]
            patience = time.monotonic() + (min(GRACE_SECONDS, self.timeout) if late else self.timeout)
            deadline = min(deadline or patience, patience)
            overdue = time.monotonic() > deadline
            # A survivor's outcome is worth waiting for, as it holds every finished round.
            if gone and (interruptions or not silent or not self.trained or overdue):
                self._refuse_to_repeat_memory_kills(gone)
                raise Setback(f"lost worker {', '.join(gone)}")
            if not silent and not late:
                raise Setback("; ".join(dict.fromkeys(map(str, interruptions))))
            if not silent or overdue:
                raise ClusterError(
                    f"worker {', '.join(silent or late[0])} did not answer within {self.timeout:g} s; it has stalled "
                    "or cannot be reached. If it is only slow, raise fit's timeout"
                )

    def _read_news(self) -> None:
        """Handle news for a moment, or until a worker ends."""
        until = time.monotonic() + POLL_SECONDS
        while (left := until - time.monotonic()) > 0:
            try:
                kind, news = self.inbox.get(timeout=left)
            except queue.Empty:
                return
            getattr(self, f"_on_{kind}")(news)
            if kind == "outcome":
                return

    def _on_binned(self, address: str) -> None:
        self.binned.add(address)
        if len(self.binned) == len(self.addresses):
            self.partitions.release()

    def _on_rounds(self, rounds: list[Any]) -> None:
        if rounds and not self.trained:
            self.trained = True
            if rounds[0][0] == 1 and self.monitor.snapshot is not None:
                self.monitor.start_over()
        self.monitor.report(rounds)

    def _on_warning(self, message: str) -> None:
        if message not in self.warned:
            self.warned.add(message)
            warnings.warn(message, stacklevel=1)

    def _on_snapshot(self, address: str) -> None:
        self._await(
            "fetched", lambda: self.client.run(rank.take_snapshot, self.session, workers=[address], on_error="ignore")
        )

    def _on_fetched(self, replies: dict[str, bytes | None]) -> None:
        for data in filter(None, replies.values()):
            self._keep(Model.from_bytes(data))

    def _on_outcome(self, news: tuple[str, rank.Outcome]) -> None:
        address, outcome = news
        self.outcomes[address] = outcome
        self._on_rounds(outcome.rounds)
        self._keep(outcome.snapshot)
        if outcome.error is not None and not isinstance(outcome.error, Interrupted):
            raise _explained(address, outcome)

    def _keep(self, snapshot: Model | None) -> None:
        if snapshot is not None and snapshot.n_rounds > self.kept_rounds:  # they may come out of order
            self.kept_rounds = snapshot.n_rounds
            self.monitor.keep(snapshot)

    def _result(self) -> Model | None:
        first = self.outcomes.get(self.addresses[0])
        return first.model if first is not None and first.error is None else None

    def _refuse_to_repeat_memory_kills(self, gone: list[str]) -> None:
        for _, event in self.client.get_events("worker-restart-memory"):
            if event["worker"] in gone:
                raise ClusterError(_out_of_memory(event["worker"], "its nanny stopped it at the memory limit"))


def _explained(address: str, outcome: rank.Outcome) -> BaseException:
    """An error raised on a worker would be raised again, so the fit ends with it."""
    error = outcome.error
    if isinstance(error, GPUBoostError):
        return error
    if isinstance(error, MemoryError):
        return ClusterError(_out_of_memory(address, str(error) or "MemoryError"))
    explained = ClusterError(f"worker {address} failed: {type(error).__name__}: {error}")
    explained.__cause__ = error
    if outcome.trace:
        explained.add_note(f"On the worker:\n{outcome.trace}")
    return explained


def _out_of_memory(address: str, detail: str) -> str:
    return f"worker {address} ran out of memory ({detail}); add workers or memory, or use smaller partitions"
