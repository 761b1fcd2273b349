"""Runs workflows on their cron lines, each run in a process of its own."""

import logging
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from cronsim import CronSim
from filelock import FileLock, Timeout

from gpuboost.errors import ParameterError
from gpuboost.urls import without_secrets
from gpuboost.workflows import settings
from gpuboost.workflows.history import History
from gpuboost.workflows.settings import Workflow

log = logging.getLogger(__name__)

RUN_COMMAND = (sys.executable, "-P", "-m", "gpuboost.workflows", "run")
POLL_SECONDS = 30.0  # the longest sleep, so that an edited file or a changed clock is noticed
GRACE_SECONDS = 20.0


class Clock:
    """The real time, and a sleep that `stop` cuts short."""

    def __init__(self) -> None:
        self.stop = threading.Event()

    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        self.stop.wait(seconds)


def next_slot(workflow: Workflow, after: datetime) -> datetime:
    """The first time on the cron line that is later than `after`, in UTC."""
    assert workflow.schedule
    local = CronSim(workflow.schedule, after.astimezone(ZoneInfo(workflow.timezone)))
    # In the hour that autumn repeats, the next local time may already have passed.
    return next(slot for time in local if (slot := time.astimezone(UTC)) > after)


def schedule(paths: Sequence[Path], clock: Clock) -> None:
    """Keep every workflow on its schedule until the clock is stopped."""
    timetables = [Timetable(path, clock) for path in paths]
    names = [timetable.workflow.name for timetable in timetables]
    for name in names:
        if names.count(name) > 1:
            raise ParameterError(f"name: two of the workflows are called {name!r}")
    threads = [threading.Thread(target=timetable.keep) for timetable in timetables]
    for thread in threads:
        thread.start()
    try:
        clock.stop.wait()
    finally:
        clock.stop.set()
        for thread in threads:
            thread.join()


class Timetable:
    """One workflow's schedule. Schedulers that share it agree through a lock file and a mark in MLflow."""

    def __init__(self, path: Path, clock: Clock, command: Sequence[str] = RUN_COMMAND) -> None:
        self.path, self.clock, self.command = path, clock, command
        self.workflow = self._load()
        self.done_until = History(self.workflow.name).scheduled_until() or clock.now()
        self._mark()

    def keep(self) -> None:
        announced = None
        while not self.clock.stop.is_set():
            try:
                self.workflow = self._load()
                slot = next_slot(self.workflow, self.done_until)
                wait = (slot - self.clock.now()).total_seconds()
                if wait <= 0:
                    self._take_slot()
                    continue
                if slot != announced:
                    local = slot.astimezone(ZoneInfo(self.workflow.timezone))
                    log.info("%s: next run at %s", self.workflow.name, f"{local:%Y-%m-%d %H:%M:%S %Z}")
                announced = slot
            except Timeout:  # another scheduler has this slot
                wait = POLL_SECONDS
            except Exception as error:  # the store is down, or the file was edited badly: the slot stays due
                log.error("%s: %s", self.workflow.name, without_secrets(str(error)))
                wait = POLL_SECONDS
            self.clock.sleep(min(wait, POLL_SECONDS))

    def _load(self) -> Workflow:
        workflow = settings.load(self.path)
        if workflow.schedule is None:
            raise ParameterError(f'{self.path}: schedule: this key is required here, as in schedule = "0 3 * * 1"')
        return workflow

    def _mark(self) -> None:
        history = History(self.workflow.name)
        if (history.scheduled_until() or datetime.min.replace(tzinfo=UTC)) < self.done_until:
            history.set_scheduled_until(self.done_until)

    def _take_slot(self) -> None:
        """Run once, however many slots are due. The mark moves only afterwards, so a crash leaves them due."""
        with FileLock(self.workflow.folder / "schedule.lock", blocking=False):
            self.done_until = max(self.done_until, History(self.workflow.name).scheduled_until() or self.done_until)
            started = self.clock.now()
            if next_slot(self.workflow, self.done_until) > started:
                return
            failure = self._run_with_retries()
            if self.clock.stop.is_set() and failure:
                return
            self.done_until = started
            if failure:
                self._give_up(failure)
            self._mark()

    def _run_with_retries(self) -> str | None:
        """None after a success; else what went wrong the last time."""
        workflow = self.workflow
        for attempt in range(workflow.retries + 1):
            log.info("%s: starting a run", workflow.name)
            failure = self._run()
            if failure is None or attempt == workflow.retries or self.clock.stop.is_set():
                break
            pause = workflow.retry_seconds * 2**attempt
            log.warning("%s: the run %s; trying again in %g s", workflow.name, failure, pause)
            self.clock.sleep(pause)
            if self.clock.stop.is_set():
                break
        return failure

    def _run(self) -> str | None:
        limit = self.workflow.timeout_seconds
        deadline = self.clock.now() + timedelta(seconds=limit) if limit else None
        with subprocess.Popen([*self.command, str(self.path)], stdin=subprocess.DEVNULL) as process:
            while not self.clock.stop.is_set() and (deadline is None or self.clock.now() < deadline):
                with suppress(subprocess.TimeoutExpired):
                    code = process.wait(0.5)
                    ending = f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
                    return ending if code else None
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()
        return "was stopped" if self.clock.stop.is_set() else f"took longer than {limit:g} s"

    def _give_up(self, failure: str) -> None:
        message = f"gave up until the next slot: attempt {self.workflow.retries + 1} {failure}"
        log.error("%s: %s", self.workflow.name, message)
        history = History(self.workflow.name)
        with suppress(Timeout), FileLock(self.workflow.folder / "run.lock", blocking=False):
            history.close_abandoned_runs()
        history.record_failure(message)
