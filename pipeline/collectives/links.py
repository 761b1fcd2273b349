"""Ordered messages between the workers of one fit.

They ride on Dask's own comms, so no port is opened and the cluster's TLS applies. A link runs one way, from the
worker that dials it. A worker that fails drops its links, which fails its peers, and so on through the whole fit.
"""

import asyncio
import pickle
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect
from distributed.core import Status, send_recv
from distributed.protocol import to_serialize

from gpuboost.pipeline.errors import Interrupted

OPERATION = "gpuboost-link"
POLL_SECONDS = 0.05


def event_loop(node: Any) -> asyncio.AbstractEventLoop:
    """Of a Dask worker or client."""
    return node.loop.asyncio_loop


class Mailbox:
    """What has arrived for one worker of one fit. The event loop fills it and the training thread empties it."""

    def __init__(self) -> None:
        self.messages: defaultdict[str, deque[Any]] = defaultdict(deque)
        self.failure: tuple[str, list[str] | None] | None = None
        self.changed = threading.Condition()

    def put(self, sender: str, message: Any) -> None:
        with self.changed:
            self.messages[sender].append(message)
            self.changed.notify()

    def fail(self, reason: str, late: list[str] | None = None) -> None:
        with self.changed:
            self.failure = self.failure or (reason, late)
            self.changed.notify()


# A peer may dial before the local worker has started, so either side makes the mailbox. It goes with its last user.
_mailboxes: weakref.WeakValueDictionary[tuple[str, str], Mailbox] = weakref.WeakValueDictionary()
_mailboxes_lock = threading.Lock()


def _mailbox(session: str, owner: str) -> Mailbox:
    with _mailboxes_lock:
        return _mailboxes.setdefault((session, owner), Mailbox())


def _install(dask_worker: Worker) -> None:
    dask_worker.handlers[OPERATION] = _listen


async def _listen(comm: Comm, session: str, sender: str, receiver: str) -> Status:
    mailbox = _mailbox(session, receiver)
    try:
        while (message := await comm.read()) is not None:
            mailbox.put(sender, message["data"])
    except OSError:
        mailbox.fail(f"the link from {sender} broke")
    return Status.dont_reply


class Links:
    """One worker's end of the links, used from its training thread."""

    def __init__(
        self, worker: Worker, session: str, addresses: list[str], timeout: float, cancelled: Callable[[], bool]
    ) -> None:
        self.addresses = addresses
        self.rank = addresses.index(worker.address)
        self.size = len(addresses)
        self.timeout = timeout
        self._worker = worker
        self._loop = event_loop(worker)
        self._session = session
        self._mailbox = _mailbox(session, worker.address)
        self._outboxes: dict[int, asyncio.Queue[Any]] = {}
        self._writers: list[asyncio.Task[None]] = []
        self._closed = False
        self._supervisor = asyncio.run_coroutine_threadsafe(self._supervise(cancelled), self._loop)

    def __enter__(self) -> "Links":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None:
            self.fail("this worker failed")
        else:
            self._loop.call_soon_threadsafe(self._hang_up)

    def send(self, peer: int, data: Any) -> None:
        """Queue a NumPy array, which the caller must not change afterwards."""
        self.check()
        self._loop.call_soon_threadsafe(self._post, peer, {"data": to_serialize(data)})

    def receive(self, peer: int) -> Any:
        sender = self.addresses[peer]
        with self._mailbox.changed:
            messages = self._mailbox.messages[sender]
            if not self._mailbox.changed.wait_for(lambda: messages or self.failed, self.timeout):
                self.fail(f"{sender} sent nothing in time", late=[sender])
            self.check()
            return messages.popleft()

    @property
    def failed(self) -> bool:
        return self._mailbox.failure is not None

    def fail(self, reason: str, late: list[str] | None = None) -> None:
        self._mailbox.fail(reason, late)

    def check(self) -> None:
        if self._mailbox.failure is not None:
            raise Interrupted(*self._mailbox.failure)

    # The rest runs on the worker's event loop.

    def _post(self, peer: int, message: Any) -> None:
        if self.failed:
            return
        if peer not in self._outboxes:
            self._outboxes[peer] = asyncio.Queue()
            self._writers.append(asyncio.create_task(self._write(self.addresses[peer], self._outboxes[peer])))
        self._outboxes[peer].put_nowait(message)

    def _hang_up(self) -> None:
        for outbox in self._outboxes.values():
            outbox.put_nowait(None)
        self._closed = True

    async def _write(self, address: str, outbox: asyncio.Queue[Any]) -> None:
        comm = None
        try:
            comm = await connect(address, **self._worker.connection_args)
            await send_recv(comm, op="run", function=pickle.dumps(_install))
            await comm.write(
                {"op": OPERATION, "session": self._session, "sender": self._worker.address, "receiver": address}
            )
            while (message := await outbox.get()) is not None:
                await comm.write(message)
            await comm.write(None)
            await comm.close()
        except Exception as error:
            self.fail(f"the link to {address} broke: {error}")
        finally:
            if comm is not None:
                comm.abort()

    async def _supervise(self, cancelled: Callable[[], bool]) -> None:
        """Drop the links on a failure or a cancellation, even while the training thread is busy or stuck."""
        while not self.failed:
            await asyncio.sleep(POLL_SECONDS)
            if self._closed:
                if all(writer.done() for writer in self._writers):
                    return
            elif cancelled():
                self.fail("the fit was cancelled")
        for writer in self._writers:
            writer.cancel()
