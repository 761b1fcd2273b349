"""One MLflow run a fit: parameters, metrics by round, provenance, plots and the model."""

import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from gpuboost import watching
from gpuboost.model import Model
from gpuboost.registry import provenance
from gpuboost.registry.flavor import log_model
from gpuboost.urls import without_secrets
from gpuboost.watching import Fit, Watcher

FLUSH_SECONDS = 5.0
PLOT_ROWS = 10_000
MAX_TEXT = 5_000  # MLflow refuses longer parameters and tags
FINGERPRINT_TAG = "gpuboost.fingerprint"
ERROR_TAG = "gpuboost.error"
FIT_TAG = "gpuboost.target"  # marks a run that already holds a fit

Tracker = Callable[[Fit], Watcher]
_autolog: Tracker | None = None
_redirected: ContextVar[Tracker | None] = ContextVar("redirected", default=None)


class TrackingError(RuntimeError):
    """The store failed after a model was trained. The message says where the model is kept."""


def autolog(
    *, plots: bool = True, log_models: bool = True, registered_model_name: str | None = None, disable: bool = False
) -> None:
    """Log every later fit of this process as a run of the active experiment."""
    global _autolog
    options = {"plots": plots, "log_models": log_models, "registered_model_name": registered_model_name}
    _autolog = None if disable else partial(_AutoRun, **options)  # type: ignore[arg-type]
    _install()


@contextmanager
def redirect(tracker: Tracker) -> Iterator[None]:
    """Report the fits of this block to `tracker`, and not to `autolog`."""
    _install()
    token = _redirected.set(tracker)
    try:
        yield
    finally:
        _redirected.reset(token)


class RunLog:
    """Writes one fit to a run. Rounds are sent in batches by a thread, so a slow store never holds up training."""

    def __init__(self, run_id: str, fit: Fit) -> None:
        self.run_id, self.fit = run_id, fit
        self._client = MlflowClient()
        self._metrics: list[Metric] = []
        self._sent = 0
        self._done = threading.Event()
        self._sender = threading.Thread(target=self._send_until_done, daemon=True)
        self._sender.start()

    def round(self, rounds: int, metrics: dict[str, float]) -> None:
        self._metrics += as_metrics("valid", metrics, step=rounds)

    def finish(self, model: Model) -> None:
        self._done.set()

    def fail(self, error: BaseException) -> None:
        self._done.set()

    def log_fit(self, model: Model, sources: list[str], digest: str) -> None:
        """Send the remaining rounds, the parameters and the provenance."""
        self._sender.join()
        seen = {metric.step for metric in self._metrics}
        for name, values in model.history.items():  # the rounds before a resume
            for step, value in enumerate(values, 1):
                self._metrics += [] if step in seen else as_metrics("valid", {name: value}, step=step)
        self._metrics += as_metrics("model", {"rounds": model.n_rounds, "rows": model.n_rows})
        self._send()

        params = {**self.fit.params.to_dict(), "objective": model.objective}
        tags = provenance.environment(self.fit.params.device)
        tags |= {FIT_TAG: str(self.fit.target), FINGERPRINT_TAG: model.fingerprint()}
        taken = self._client.get_run(self.run_id).data.params  # the user's own, which MLflow will not overwrite
        self._client.log_batch(
            self.run_id,
            params=[Param(k, as_text(v)) for k, v in params.items() if v is not None and k not in taken],
            tags=[RunTag(key, value) for key, value in tags.items()],
        )
        data = DatasetInput(provenance.dataset(model, sources, digest), [InputTag("mlflow.data.context", "training")])
        self._client.log_inputs(self.run_id, [data])

    def log_plots(self, model: Model) -> None:
        from gpuboost.registry import plots

        for name, figure in plots.draw(model, self.fit.sample(PLOT_ROWS)):
            self._client.log_figure(self.run_id, figure, f"plots/{name}.png")

    def _send_until_done(self) -> None:
        while not self._done.wait(FLUSH_SECONDS):
            with suppress(Exception):  # the batch waits for the next try; `log_fit` reports a lasting failure
                self._send()

    def _send(self) -> None:
        if batch := self._metrics[self._sent :]:
            self._client.log_batch(self.run_id, metrics=batch)
            self._sent += len(batch)


@contextmanager
def keeping(model: Model, path: Path) -> Iterator[None]:
    """Save `model` to `path` if the block, which writes to the store, fails or is interrupted."""
    try:
        yield
    except BaseException as error:
        model.save(path)
        note = f"The trained model is kept in {path.absolute()}"
        if not isinstance(error, Exception):
            error.add_note(note)
            raise
        raise TrackingError(f"Logging to MLflow failed: {as_text(error, 500)}\n{note}") from error


def end_run(error: BaseException | None = None) -> None:
    """End the active run. A store that is down must not hide `error`."""
    if error is None:
        return mlflow.end_run()
    with suppress(MlflowException):
        try:
            mlflow.set_tag(ERROR_TAG, as_text(str(error) or type(error).__name__))
        finally:
            mlflow.end_run("FAILED" if isinstance(error, Exception) else "KILLED")


def as_metrics(prefix: str, values: dict[str, float], step: int = 0) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(metric_key(prefix, name), float(value), now, step) for name, value in values.items()]


def metric_key(prefix: str, name: str) -> str:
    """MLflow allows few characters in a key: `ndcg@10` becomes `valid_ndcg_at_10`."""
    return re.sub(r"[^\w.-]", "_", f"{prefix}_{name}".replace("@", "_at_"))


def as_text(value: Any, limit: int = MAX_TEXT) -> str:
    return without_secrets(str(value))[:limit]


class _AutoRun(RunLog):
    """Uses the active run if that has no fit yet; otherwise opens a run, as the active one's child if there is one."""

    def __init__(self, fit: Fit, *, plots: bool, log_models: bool, registered_model_name: str | None) -> None:
        self.plots, self.log_models, self.registered_model_name = plots, log_models, registered_model_name
        active = mlflow.active_run()
        self.owns_run = active is None or FIT_TAG in mlflow.get_run(active.info.run_id).data.tags
        run = mlflow.start_run(nested=active is not None) if self.owns_run or active is None else active
        super().__init__(run.info.run_id, fit)

    def finish(self, model: Model) -> None:
        super().finish(model)
        try:
            with keeping(model, Path(f"model-{self.run_id}.gpuboost")):
                self.log_fit(model, *self._origin(model))
                if self.log_models:
                    log_model(model, registered_model_name=self.registered_model_name)
                if self.plots:
                    self.log_plots(model)
                self._end()
        except (TrackingError, OSError) as error:  # the caller must still get the model
            warnings.warn(str(error), stacklevel=2)
            self._end(error)

    def fail(self, error: BaseException) -> None:
        super().fail(error)
        self._end(error)

    def _end(self, error: BaseException | None = None) -> None:
        if self.owns_run:
            self.owns_run = False
            end_run(error)

    def _origin(self, model: Model) -> tuple[list[str], str]:
        data = self.fit.data
        in_memory = [f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}"]
        if hasattr(data, "__dask_tokenize__"):
            return data.gpuboost.source_files() or in_memory, model.data_digest or data.__dask_tokenize__()[-32:]
        return in_memory, provenance.digest_of(model, data)


class _Unwatched:
    def round(self, rounds: int, metrics: dict[str, float]) -> None: ...

    def finish(self, model: Model) -> None: ...

    def fail(self, error: BaseException) -> None: ...


def _track(fit: Fit) -> Watcher:
    tracker = _redirected.get() or _autolog
    return tracker(fit) if tracker else _Unwatched()


def _install() -> None:
    if _track not in watching.trackers:
        watching.trackers.append(_track)
