"""One worker's part in a fit. It runs as a Dask task, and reads its partitions from the worker's own store."""

import asyncio
import dataclasses
import gc
import os
import socket
import traceback
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dask.typing import Key
from distributed import Worker, get_worker, secede
from distributed.core import Status
from distributed.utils_comm import gather_from_workers

from gpuboost import learning
from gpuboost.collective import Collective, Solo
from gpuboost.data.rows import Rows
from gpuboost.device import resolve
from gpuboost.learning.boosting import Progress
from gpuboost.model import Model
from gpuboost.params import Params
from gpuboost.pipeline.collectives.host import HostCollective
from gpuboost.pipeline.collectives.links import Links, event_loop
from gpuboost.pipeline.collectives.turns import take_turn
from gpuboost.pipeline.errors import Interrupted
from gpuboost.pipeline.roles import Roles
from gpuboost.pipeline.training.reporting import Reporter, Round


@dataclass
class Job:
    """What every worker of an attempt is told."""

    session: str
    topic: str  # where the client listens for news
    addresses: list[str]  # sorted; a worker's place here is its rank
    roles: Roles
    params: Params
    resume: Model | None
    timeout: float


@dataclass
class Outcome:
    """How a worker's part ended. An error is returned, not raised, so that only the client reports it."""

    error: BaseException | None = None
    rounds: list[Round] = field(default_factory=list)
    snapshot: Model | None = None  # the finished rounds, which early stopping has not cut
    model: Model | None = None  # from rank 0
    trace: str = ""


_snapshots: dict[str, bytes] = {}


def take_snapshot(session: str) -> bytes | None:
    """Run by the client on rank 0, when told that there is one."""
    return _snapshots.pop(session, None)


def run(job: Job, share: list[dict[int, Key]]) -> Outcome:
    """`share` holds this worker's training partitions, then any validation partitions."""
    secede()  # waiting for the peers must not take the thread that their tasks, or another fit, need
    outcome = Rank(job).train(share)
    if outcome.error is not None:
        gc.collect()  # a failed fit's arrays may hang in cycles
    return outcome


class Rank:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.worker = get_worker()
        self.task = self.worker.get_current_task()
        self.links = Links(self.worker, job.session, job.addresses, job.timeout, self._cancelled)
        self.leads = self.links.rank == 0

    def train(self, share: list[dict[int, Key]]) -> Outcome:
        reporter = Reporter(partial(self._tell, "rounds"), self._offer) if self.leads else Reporter(None, None)
        try:
            model = self._fit(share, reporter)
            if not self.leads:
                return Outcome()
            return Outcome(None, reporter.rounds, reporter.snapshot() if self.job.params.checkpoint else None, model)
        except Interrupted as error:
            return Outcome(Interrupted(str(error), error.late), reporter.rounds, reporter.snapshot())
        except Exception as error:
            trace = traceback.format_exc()
            error.__cause__ = error.__context__ = None  # their frames would keep the device's arrays alive
            return Outcome(error.with_traceback(None), rounds=reporter.rounds, trace=trace)
        finally:
            if self.leads:
                take_snapshot(self.job.session)

    def _fit(self, share: list[dict[int, Key]], reporter: Reporter) -> Model:
        train, valid = ({number: partial(self._load, key) for number, key in keys.items()} for keys in [*share, {}][:2])

        def on_round(progress: Progress) -> None:
            reporter(progress)
            self.links.check()

        with self.links, ExitStack() as stack:
            device, collective = self._join(stack)
            params = dataclasses.replace(
                self.job.params,
                device=device,
                n_jobs=self.job.params.n_jobs or self.worker.state.nthreads,
            )
            try:
                return learning.fit(
                    train,
                    valid,
                    params,
                    collective=collective,
                    resume=self.job.resume,
                    resumable=True,
                    on_binned=partial(self._tell, "binned", self.worker.address),
                    on_round=on_round,
                    warn=partial(self._tell, "warning"),
                )
            except Exception:
                self.links.check()  # after a failure elsewhere, an error here is only its echo
                raise

    def _join(self, stack: ExitStack) -> tuple[str, Collective]:
        """Agree on the device, and make the collective that suits it."""
        host = HostCollective(self.links)
        gpus = host.allgather(_gpu_identity() if resolve(self.job.params.device) == "cuda" else None)
        if not all(gpus):
            return "cpu", host if host.size > 1 else Solo()
        stack.enter_context(take_turn(host))
        if host.size == 1:
            return "cuda", Solo()
        if len(set(gpus)) < host.size:  # NCCL refuses two ranks on one GPU
            return "cuda", host
        from gpuboost.pipeline.collectives.nccl import NcclCollective

        return "cuda", stack.enter_context(NcclCollective(host))

    def _load(self, key: Key) -> Rows:
        self.links.check()
        loading = asyncio.run_coroutine_threadsafe(_partition(self.worker, key), event_loop(self.worker))
        return self.job.roles.rows(loading.result())

    def _cancelled(self) -> bool:
        """Dask cancels the task when the client lets go of it, is interrupted or dies."""
        task = self.worker.state.tasks.get(self.task)
        return task is None or task.state == "cancelled" or self.worker.status in (Status.closing, Status.closed)

    def _offer(self, snapshot: Model) -> None:
        # Not sent as news, since the scheduler keeps a log of that.
        _snapshots[self.job.session] = snapshot.to_bytes()
        self._tell("snapshot", self.worker.address)

    def _tell(self, kind: str, news: Any) -> None:
        self.worker.log_event(self.job.topic, [self.job.session, kind, news])


async def _partition(worker: Worker, key: Key) -> Any:
    if key in worker.data:
        return worker.data[key]
    # There were two copies, and Dask's memory manager has dropped this one.
    found, *_ = await gather_from_workers(await worker.scheduler.who_has(keys=[key]), worker.rpc)
    if key not in found:
        raise Interrupted(f"partition {key} was lost")
    return found[key]


def _gpu_identity() -> tuple[str, str]:
    import cupy

    return os.environ.get("NCCL_HOSTID", socket.gethostname()), cupy.cuda.Device().pci_bus_id
