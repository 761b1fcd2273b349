"""Decides whether a new version takes the `champion` alias."""

from dataclasses import dataclass, replace
from typing import Any, Self

import mlflow

from gpuboost.errors import DataError
from gpuboost.learning.metrics import higher_is_better
from gpuboost.model import Model
from gpuboost.registry import load_model, versions
from gpuboost.workflows.holdout import Holdout
from gpuboost.workflows.settings import Data, Workflow

MIN_SHARED_ROWS = 50


@dataclass(frozen=True)
class Entrant:
    """A registered version, with what a workflow stored about its training."""

    version: str
    run_id: str | None
    model: Model
    task: dict[str, Any] | None
    holdout: Holdout | None

    @classmethod
    def champion(cls, name: str) -> Self | None:
        registered = versions.champion(name)
        if registered is None:
            return None
        uri = f"models:/{name}/{registered.version}"
        stored = mlflow.models.get_model_info(uri).metadata or {}
        holdout = Holdout.from_dict(stored["holdout"]) if "holdout" in stored else None
        return cls(str(registered.version), registered.run_id, load_model(uri), stored.get("task"), holdout)

    @property
    def columns(self) -> list[Any]:
        """All that is needed to judge it."""
        return [*(column.name for column in self.model.columns), *(self.holdout.kinds if self.holdout else ())]


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    figures: dict[str, Any]  # for the version's tags


def task_of(model: Model, data: Data) -> dict[str, Any]:
    """What the model answers. Two models can be compared only if this is the same."""
    return {
        "target": data.target,
        "task": model.task,
        "classes": None if model.classes is None else model.classes.tolist(),
        "group": data.group,
        "quantile": model.params["quantile_alpha"] if model.objective == "reg:quantileerror" else None,
    }


def judge(workflow: Workflow, challenger: Entrant, champion: Entrant | None, held_out: Any) -> Verdict:
    """Compare on the rows of `held_out`, the challenger's holdout, that the champion did not see either."""
    data, metric = workflow.data, workflow.promote.metric or challenger.model.default_metric
    rival = f"version {champion.version}" if champion else "the constant predictor"
    figures: dict[str, Any] = {"metric": metric, "rival": champion.version if champion else "constant"}

    def refuse(obstacle: str) -> Verdict:
        by_hand = f"gpuboost promote {workflow.name} {challenger.version}"
        return Verdict(
            False, f"it cannot be compared with {rival}: {obstacle}. To promote it anyway: {by_hand}", figures
        )

    if obstacle := _obstacle(challenger, champion, held_out, data):
        return refuse(obstacle)
    shared = champion.holdout.split.apply(held_out)[1] if champion and champion.holdout else held_out
    figures["rows"] = rows = len(shared)
    if rows < MIN_SHARED_ROWS and rows < len(held_out):
        return refuse(f"only {rows} rows were held out from both")
    # Parameters such as huber_slope shape a metric, so both are measured by the challenger's.
    other = replace(champion.model, params=challenger.model.params) if champion else challenger.model.constant()
    try:
        ours = evaluate(shared, challenger.model, data, [metric])[metric]
        theirs = evaluate(shared, other, data, [metric])[metric]
    except DataError as error:
        return refuse(str(error))

    gain = ours - theirs if higher_is_better(metric) else theirs - ours
    passed = gain > workflow.promote.min_gain
    reason = f"{metric} {ours:.5g} against {theirs:.5g} for {rival}, on {rows:,} held-out rows"
    if gain > 0 and not passed:
        reason += f"; the gain is not above min_gain = {workflow.promote.min_gain:g}"
    return Verdict(passed, reason, {**figures, "score": ours, "rival_score": theirs})


def evaluate(df: Any, model: Model, data: Data, metrics: list[str] | None) -> dict[str, float]:
    return df.gpuboost.evaluate(model, data.target, weight=data.weight, group=data.group, metrics=metrics)


def _obstacle(challenger: Entrant, champion: Entrant | None, df: Any, data: Data) -> str | None:
    assert challenger.task and challenger.holdout
    if challenger.holdout.continued:
        return "the new model continues an init_model, whose training rows are unknown"
    if champion is None:
        return None
    if champion.task is None or champion.holdout is None:
        return "it was not trained by a workflow, so the rows that it saw are unknown"
    for aspect, now in challenger.task.items():
        if (before := champion.task[aspect]) != now:
            return f"the task has changed ({aspect}: {before!r:.80}, now {now!r:.80})"
    return champion.holdout.obstacle(df, data)
