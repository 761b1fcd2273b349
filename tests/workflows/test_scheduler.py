import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from churn import customers, write_workflow
from filelock import FileLock
from stores import GPUBOOST, wait_until

from gpuboost.errors import ParameterError
from gpuboost.workflows import run, scheduler, settings
from gpuboost.workflows.history import History
from gpuboost.workflows.status import status


class FakeClock(scheduler.Clock):
    """Sleeping moves the time on, and the clock stops itself at `end`."""

    def __init__(self, start, end):
        super().__init__()
        self.time, self.end = (datetime.fromisoformat(moment).replace(tzinfo=UTC) for moment in (start, end))

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += timedelta(seconds=seconds)
        if self.time >= self.end:
            self.stop.set()


@pytest.fixture(autouse=True)
def long_sleeps(monkeypatch):
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 600)


def fire_times(workflow, start, end, script="true", each_run=lambda clock: None):
    """The UTC times at which a scheduler that is up from `start` to `end` starts `script`, in place of a run."""
    clock, times = FakeClock(start, end), []

    class Recording(scheduler.Timetable):
        def _run(self):
            times.append(f"{clock.now():%d %H:%M}")
            each_run(clock)
            return super()._run()

    Recording(workflow, clock, ["sh", "-c", script]).keep()
    return times


def scheduled(name, line, more=""):
    return write_workflow(name, top=f'schedule = "{line}"\ntimezone = "Europe/Paris"\nplots = false\n{more}')


@pytest.mark.parametrize(
    "line, start, end, expected",
    [
        ("0 3 * * 1", "2026-01-03", "2026-01-13", ["05 02:00", "12 02:00"]),  # 1 is Monday
        ("30 2 * * *", "2026-03-28", "2026-03-31", ["28 01:30", "29 01:00", "30 00:30"]),  # 02:30 does not exist
        ("30 2 * * *", "2026-10-24", "2026-10-27", ["24 00:30", "25 00:30", "26 01:30"]),  # 02:30 comes twice
        ("30 2 * * *", "2026-10-25 01:10", "2026-10-27", ["26 01:30"]),  # started between the two
        ("0 * * * *", "2026-10-24 23:30", "2026-10-25 02:30", ["25 00:00", "25 01:00", "25 02:00"]),
    ],
)
def test_slots_follow_cron_through_both_clock_changes(name, line, start, end, expected):
    assert fire_times(scheduled(name, line), start, end) == expected


def test_slots_missed_while_down_run_once(name):
    workflow = scheduled(name, "0 3 * * *")
    assert fire_times(workflow, "2026-01-01 12:00", "2026-01-01 13:00") == []
    assert fire_times(workflow, "2026-01-05 12:00", "2026-01-06 12:00") == ["05 12:00", "06 02:00"]
    assert fire_times(workflow, "2026-01-06 13:00", "2026-01-06 14:00") == []


def test_a_slot_is_still_due_if_the_scheduler_stopped_during_its_run(name):
    workflow = scheduled(name, "0 3 * * *")
    assert fire_times(workflow, "2026-01-01", "2026-01-02", "exec sleep 60", lambda clock: clock.stop.set())
    assert fire_times(workflow, "2026-01-01 05:00", "2026-01-01 06:00") == ["01 05:00"]


def test_a_failure_is_retried_with_backoff_then_recorded(name):
    workflow = scheduled(name, "0 3 * * *", "retries = 3")
    times = fire_times(workflow, "2026-01-01", "2026-01-03", "echo >> tries; [ $(wc -l < tries) -gt 5 ] || kill -9 $$")
    assert times == ["01 02:00", "01 02:01", "01 02:03", "01 02:07", "02 02:00", "02 02:01"]
    assert len(History(name).runs(10)) == 1
    assert "attempt 4 was killed by signal 9" in status(settings.load(workflow), 10)


def test_a_run_that_hangs_is_ended(name):
    workflow = scheduled(name, "0 3 * * *", "retries = 0\ntimeout_seconds = 60")
    fire_times(
        workflow, "2026-01-01", "2026-01-02", "exec sleep 60", lambda c: threading.Timer(0.3, c.sleep, [61]).start()
    )
    assert "took longer than 60 s" in status(settings.load(workflow), 10)


def test_a_broken_edit_pauses_the_schedule_until_it_is_mended(name, caplog):
    workflow, clock = scheduled(name, "0 3 * * *"), FakeClock("2026-01-01", "2026-01-01 04:00")
    timetable = scheduler.Timetable(workflow, clock, ["sh", "-c", "echo >> runs"])
    scheduled(name, "0 3 * * *", "retrys = 1")
    timetable.keep()
    assert "did you mean 'retries'" in caplog.text and not Path("runs").exists()
    assert fire_times(scheduled(name, "0 3 * * *"), "2026-01-01 04:00", "2026-01-01 05:00") == ["01 04:00"]


def test_two_schedulers_run_a_slot_once(name):
    workflow = scheduled(name, "0 3 * * *")
    command = ["sh", "-c", "echo >> runs; sleep 0.3"]
    pair = [scheduler.Timetable(workflow, FakeClock("2026-01-01", "2026-01-02"), command) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(scheduler.Timetable.keep, pair))
    assert Path("runs").read_text() == "\n"


def test_a_run_waits_for_the_one_before(name):
    workflow, lines = write_workflow(name, customers()), []
    with ThreadPoolExecutor(1) as pool:
        with FileLock(settings.load(workflow).folder / "run.lock"):
            second = pool.submit(run, workflow, say=lines.append)
            assert "Waiting" in wait_until(lambda: lines)[0]
            assert History(name).runs(10) == []
        assert second.result().outcome == "promoted"


def test_a_workflow_needs_a_schedule_and_a_name_of_its_own(name):
    with pytest.raises(ParameterError, match="schedule: this key is required"):
        scheduler.schedule([write_workflow(name)], scheduler.Clock())
    with pytest.raises(ParameterError, match="two of the workflows"):
        scheduler.schedule([scheduled(name, "0 3 * * *")] * 2, scheduler.Clock())


@pytest.mark.slow
def test_it_fires_twice_on_the_real_clock(name):
    workflow = write_workflow(name, customers(), top='schedule = "* * * * *"')

    def outcomes():
        finished = [run for run in History(name).runs(10) if run.info.status == "FINISHED"]
        return [run.data.tags["gpuboost.outcome"] for run in finished] if len(finished) > 1 else None

    History(name).experiment_id()
    with subprocess.Popen([*GPUBOOST, "schedule", workflow]) as process:
        try:
            assert wait_until(outcomes, 400, pause=2) == ["skipped", "promoted"]
        finally:
            process.terminate()
    assert process.returncode == 0
