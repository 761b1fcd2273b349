"""One run of a workflow: what the command line, the scheduler, Airflow and Prefect all call."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import fsspec
import mlflow
from filelock import FileLock, Timeout

from gpuboost.errors import GPUBoostError
from gpuboost.model import Model
from gpuboost.registry import load_model, tracking, versions
from gpuboost.urls import without_secrets
from gpuboost.workflows import history, retraining, scoring, settings, sources
from gpuboost.workflows.history import History
from gpuboost.workflows.retraining import Say
from gpuboost.workflows.settings import Data, Score, Workflow


@dataclass
class Summary:
    run_id: str
    outcome: str = "skipped"  # or "promoted", or "not promoted"
    reason: str = ""
    version: int | None = None  # the one that this run registered
    champion: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    drift: list[str] = field(default_factory=list)
    scores: str | None = None  # the file that this run wrote


def run(path: str | os.PathLike[str], *, force: bool = False, say: Say = print) -> Summary:
    """Train, register, promote and score. Unless `force`, a part whose files and settings are unchanged is skipped."""
    workflow = settings.load(path)
    with _alone(workflow, say), _recorded(workflow) as run_id:
        job = _Run(workflow, Summary(run_id), force, say)
        job.train()
        job.score()
        return job.summary


class _Run:
    def __init__(self, workflow: Workflow, summary: Summary, force: bool, say: Say) -> None:
        self.workflow, self.summary, self.force, self.say = workflow, summary, force, say
        self.history = History(workflow.name)
        self.training_files = _files("data.path", workflow.data)
        if workflow.score:
            self.scoring_files = _files("score.path", workflow.score)
            self.output = scoring.output_file(workflow.score.output)
            self.training_files.refuse_to_overwrite(self.output)
            self.scoring_files.refuse_to_overwrite(self.output)

    def train(self) -> None:
        summary, files = self.summary, self.training_files
        digest = files.digest()
        stamp = _stamp(digest, self.workflow.digest("data", "train", "promote"))
        last = self.history.latest(history.TRAINED_TAG)
        if last.get(history.TRAINED_TAG) == stamp and not self.force:
            summary.reason = f"data and settings are unchanged since version {last[history.VERSION_TAG]}"
            self.say(f"Training skipped: {summary.reason}")
            tags = {}
        else:
            with self._workers(files):
                result = retraining.retrain(self.workflow, files, digest, summary.run_id, self.say)
            summary.outcome = "promoted" if result.verdict.passed else "not promoted"
            summary.reason, summary.version = result.verdict.reason, int(result.version)
            summary.metrics, summary.drift = result.metrics, result.drift
            self.say(f"Version {result.version} of {self.workflow.name} is {summary.outcome}: {summary.reason}")
            tags = {history.TRAINED_TAG: stamp, history.VERSION_TAG: result.version}
        reason = tracking.as_text(summary.reason)
        mlflow.set_tags({**tags, history.OUTCOME_TAG: summary.outcome, history.REASON_TAG: reason})
        champion = versions.champion(self.workflow.name)
        summary.champion = int(champion.version) if champion else None

    def score(self) -> None:
        table, data, version = self.workflow.score, self.workflow.data, self.summary.champion
        if table is None:
            return
        if version is None:
            return self.say("Scoring skipped: there is no champion")
        files = self.scoring_files
        stamp = _stamp(files.digest(), self.workflow.digest("score"), data.key, version)
        system, target = fsspec.url_to_fs(self.output, **(table.storage_options or {}))
        is_current = self.history.latest(history.SCORED_TAG).get(history.SCORED_TAG) == stamp and system.exists(target)
        if is_current and not self.force:
            return self.say("Scoring skipped: the files and the champion are unchanged")

        mlflow.set_tag(history.SCORED_TAG, "begun")  # a run killed after writing must not leave an older stamp newest
        scoring.remove_drafts(self.output)
        model = load_model(f"models:/{self.workflow.name}/{version}")
        with self._workers(files):
            df = files.read(model=model, device=self.workflow.device)
            keep = _identifying(df, data, model) if table.keep is None else table.keep
            sources.require_columns(df, "score.keep", keep)
            rows = scoring.score(df, model, str(version), keep, self.output, table.storage_options)
        self.summary.scores = without_secrets(self.output)
        mlflow.set_tags({history.SCORED_TAG: stamp, "gpuboost.scores": self.summary.scores})
        self.say(f"Scored {rows:,} rows with version {version}: {self.summary.scores}")

    def _workers(self, files: sources.Files) -> AbstractContextManager[None]:
        return sources.workers(files.size, self.workflow.cluster.address, self.workflow.device)


def _files(key: str, table: Data | Score) -> sources.Files:
    try:
        return sources.Files(table.path, table.read_options())
    except GPUBoostError as error:
        raise type(error)(f"{key}: {error}") from None


def _identifying(df: Any, data: Data, model: Model) -> list[str]:
    """The key; with none, whatever the model does not use, since the ids will be among that."""
    if data.key:
        return [*data.key, *(name for name in (data.group, data.time) if name and name in df.columns)]
    used = {*model.encoding.names, *model.prediction_names(), "model_version", data.target} - {data.time}
    return [name for name in df.columns if name not in used and not sources.is_sparse(df, name)]


def _stamp(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@contextmanager
def _alone(workflow: Workflow, say: Say) -> Iterator[None]:
    """The system frees this lock when its process ends, however that happens."""
    lock = FileLock(workflow.folder / "run.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another run of {workflow.name} to end")
        lock.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _recorded(workflow: Workflow) -> Iterator[str]:
    past = History(workflow.name)
    past.close_abandoned_runs()
    tags = {history.WORKFLOW_TAG: workflow.name}
    started = mlflow.start_run(experiment_id=past.experiment_id(), nested=mlflow.active_run() is not None, tags=tags)
    try:
        yield started.info.run_id
    except BaseException as error:
        tracking.end_run(error)
        raise
    tracking.end_run()
