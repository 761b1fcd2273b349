"""The training half of a run: split, fit, register, report drift, and let the gate decide."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from gpuboost.errors import DataError
from gpuboost.model import Model
from gpuboost.model.model import USUAL_METRICS
from gpuboost.pipeline.reading import describe
from gpuboost.registry import log_model, tracking, versions
from gpuboost.watching import Fit
from gpuboost.workflows import checks, drift, gate, holdout, sources
from gpuboost.workflows.gate import Entrant, Verdict
from gpuboost.workflows.settings import Data, Workflow

PROFILE = "data/profile.json"
FINDINGS_SHOWN = 5
COLUMNS_SHOWN = 60

Say = Callable[[str], None]


@dataclass(frozen=True)
class Result:
    version: str
    verdict: Verdict
    metrics: dict[str, float]  # on the new version's own holdout
    drift: list[str]


def retrain(workflow: Workflow, files: sources.Files, digest: str, run_id: str, say: Say) -> Result:
    data = workflow.data
    champion = Entrant.champion(workflow.name)
    df = _read(workflow, files, champion)
    checks.check_columns(workflow, df)
    features = _features(df, data)
    plan = holdout.plan(df, workflow, features, champion.holdout if champion else None)
    needed = {
        *features,
        data.target,
        data.weight,
        data.group,
        *plan.split.columns,
        *(champion.columns if champion else ()),
    }
    df = files.cached(df[[name for name in df.columns if name in needed]])
    say(str(describe(df[[*features, data.target]], data.target)))
    checks.check_metric(workflow, df)
    train, held_out = plan.split.apply(df)
    say(f"Holdout: {plan}")
    model, log = _fit(workflow, features, train, held_out, plan, run_id)

    task = gate.task_of(model, data)
    with tracking.keeping(model, workflow.folder / f"model-{run_id}.gpuboost"):
        log.log_fit(model, files.paths, digest)
    metrics = gate.evaluate(held_out, model, data, _metrics(workflow, model))
    say(f"Trained on {model.n_rows:,} rows, to round {model.n_rounds}. Holdout: {_figures(metrics)}")
    columns = [name for name in [*features, data.target] if not sources.is_sparse(df, name)]
    seen, unseen = drift.tally([train, held_out], columns, data.categorical)

    with tracking.keeping(model, workflow.folder / f"model-{run_id}.gpuboost"):
        MlflowClient().log_batch(run_id, metrics=tracking.as_metrics("holdout", metrics))
        mlflow.log_dict(drift.profile(seen), PROFILE)
        version = _register(workflow.name, model, run_id, {"task": task, "holdout": plan.to_dict()})
    if workflow.plots:
        log.log_plots(model)
    findings = _report_drift(champion, drift.merge(seen, unseen), say) if champion else []

    verdict = gate.judge(workflow, Entrant(version, run_id, model, task, plan), champion, held_out)
    verdict = _carry_out(workflow.name, version, champion, verdict)
    shutil.rmtree(workflow.folder / "checkpoint", ignore_errors=True)
    return Result(version, verdict, metrics, findings)


def _read(workflow: Workflow, files: sources.Files, champion: Entrant | None) -> Any:
    """All columns, since the split may need the ids; but one that nothing uses must not stop the run."""
    data = workflow.data
    options = {"target": data.target, "device": workflow.device}
    try:
        df = files.read(**options)
    except DataError:
        roles = [data.weight, data.group, data.time, *(data.key or []), *(champion.columns if champion else [])]
        used = list(filter(None, roles))
        columns = [*data.features, *used] if data.features else None
        return files.read(**options, columns=columns, drop=[name for name in data.drop if name not in used])
    sources.require_columns(df, "data.drop", data.drop)
    return df


def _features(df: Any, data: Data) -> list[str]:
    others = {data.target, data.weight, data.group, *data.drop}
    return data.features or [name for name in df.columns if name not in others]


def _fit(
    workflow: Workflow, features: list[str], train: Any, held_out: Any, plan: holdout.Holdout, run_id: str
) -> tuple[Model, tracking.RunLog]:
    data, params = workflow.data, dict(workflow.train)
    if data.categorical:
        params["categorical"] = [*params.get("categorical", []), *data.categorical]
    # Curves may come from the holdout only while they decide nothing.
    valid = held_out
    if params.get("early_stopping_rounds"):
        train, valid = holdout.stopping_split(train, plan, data.validation).apply(train)
    logs = []

    def tracker(fit: Fit) -> tracking.RunLog:
        logs.append(tracking.RunLog(run_id, fit))
        return logs[-1]

    roles = {"features": features, "weight": data.weight, "group": data.group}
    with tracking.redirect(tracker):
        model = train.gpuboost.fit(
            data.target, valid=valid, checkpoint=workflow.folder / "checkpoint", **roles, **params
        )
    return model, logs[-1]


def _metrics(workflow: Workflow, model: Model) -> list[str]:
    usual = USUAL_METRICS[model.task]
    return list(dict.fromkeys([workflow.promote.metric or model.default_metric, *model.history, *usual]))


def _figures(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.5g}" for name, value in metrics.items())


def _register(name: str, model: Model, run_id: str, metadata: dict[str, Any]) -> str:
    """The version is created last, so every version in the registry is whole."""
    logged = log_model(model, metadata=metadata)
    client = MlflowClient()
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags = {"gpuboost.decision": "undecided"}
    # Indented and quoted, so that MLflow's page shows a column's name as code and never as markup.
    columns = "".join(f"\n    {column.kind:9}{column.name!r:.60}" for column in model.columns[:COLUMNS_SHOWN])
    text = f"Input columns ({len(model.columns):,}):\n{columns}"
    version = client.create_model_version(
        name, logged.model_uri, run_id, tags, description=text, model_id=logged.model_id
    )
    return str(version.version)


def _report_drift(champion: Entrant, now: dict[str, drift.Tally], say: Say) -> list[str]:
    try:
        before = json.loads(mlflow.artifacts.load_text(f"runs:/{champion.run_id}/{PROFILE}"))
    except (MlflowException, OSError):
        say(f"Drift: unknown, as version {champion.version} has no profile of its data")
        return []
    findings = drift.compare(before, champion.model, now)
    mlflow.log_dict({"against_version": champion.version, "findings": findings}, "data/drift.json")
    mlflow.log_metric("drift_findings", len(findings))
    lines = [finding["text"] for finding in findings]
    more = [f"and {len(lines) - FINDINGS_SHOWN} more in data/drift.json"] * (len(lines) > FINDINGS_SHOWN)
    heading = f"Drift since version {champion.version}:{'' if lines else ' none'}"
    say("\n  ".join([heading, *lines[:FINDINGS_SHOWN], *more]))
    return lines


def _carry_out(name: str, version: str, rival: Entrant | None, verdict: Verdict) -> Verdict:
    client = MlflowClient()
    for key, value in verdict.figures.items():
        client.set_model_version_tag(name, version, f"gpuboost.{key}", value)
    current = versions.champion(name)
    if verdict.passed and (current and str(current.version)) != (rival and rival.version):
        verdict = Verdict(False, "the champion was changed by hand during the run", verdict.figures)
    client.set_model_version_tag(name, version, "gpuboost.reason", tracking.as_text(verdict.reason))
    if verdict.passed:
        versions.crown(name, version)
    client.set_model_version_tag(name, version, "gpuboost.decision", "promoted" if verdict.passed else "not promoted")
    return verdict
