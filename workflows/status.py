"""`gpuboost status`: the champion, the next run and the recent ones."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from mlflow.entities import Run

from gpuboost.registry import versions
from gpuboost.registry.tracking import ERROR_TAG
from gpuboost.workflows import history
from gpuboost.workflows.scheduler import next_slot
from gpuboost.workflows.settings import Workflow


def status(workflow: Workflow, count: int) -> str:
    zone, past = ZoneInfo(workflow.timezone), history.History(workflow.name)
    runs = [_run(run, zone) for run in past.runs(count)]
    lines = [f"Champion: {_champion(workflow.name)}", f"Next run: {_next_run(workflow, past, zone)}"]
    return "\n".join([*lines, f"Recent runs ({zone}):" if runs else "No runs yet", *runs])


def _champion(name: str) -> str:
    champion = versions.champion(name)
    if champion is None:
        return "none"
    by_gate = champion.tags.get("gpuboost.decision") == "promoted"
    return (
        f"version {champion.version} of {name} ({champion.tags[history.REASON_TAG] if by_gate else 'promoted by hand'})"
    )


def _next_run(workflow: Workflow, past: history.History, zone: ZoneInfo) -> str:
    if workflow.schedule is None:
        return "not scheduled"
    now, mark = datetime.now(UTC), past.scheduled_until()
    slot = next_slot(workflow, mark or now)
    note = ", once `gpuboost schedule` is started" if mark is None else ", which is due" if slot <= now else ""
    return f"{slot.astimezone(zone):%Y-%m-%d %H:%M %Z}{note}"


def _run(run: Run, zone: ZoneInfo) -> str:
    tags, info = run.data.tags, run.info
    outcome = tags.get(history.OUTCOME_TAG, "") if info.status == "FINISHED" else info.status.lower()
    version = f"v{tags[history.VERSION_TAG]}" if history.VERSION_TAG in tags else ""
    took = f"{(info.end_time - info.start_time) / 1000:.0f} s" if info.end_time and info.status != "KILLED" else ""
    detail = " ".join((tags.get(ERROR_TAG) or tags.get(history.REASON_TAG, "")).split())
    started = datetime.fromtimestamp(info.start_time / 1000, zone)
    return f"  {started:%Y-%m-%d %H:%M:%S}  {took:>6}  {version:<4}  {outcome:<12}  {detail}"
