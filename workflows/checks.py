"""Settings that the files contradict. Each is refused with its key before training starts."""

from typing import Any

import dask

from gpuboost.errors import DataError, ParameterError
from gpuboost.learning import labels, metrics
from gpuboost.model import load
from gpuboost.params import Params
from gpuboost.workflows import sources
from gpuboost.workflows.settings import Workflow


def check_columns(workflow: Workflow, df: Any) -> None:
    data, score = workflow.data, workflow.score
    for key in ("features", "categorical", "key"):
        sources.require_columns(df, f"data.{key}", getattr(data, key) or [])
    for key in ("target", "weight", "group", "time"):
        sources.require_columns(df, f"data.{key}", [getattr(data, key)])
    # A training column may get its name from the model when the files are scored. Any other must be named in them.
    if score and (others := [name for name in score.keep or [] if name not in df.columns]):
        try:
            scored = sources.Files(score.path, score.read_options()).read(device=workflow.device)
        except DataError:  # they may need the model's types
            return
        sources.require_columns(scored, "score.keep", others)


def check_metric(workflow: Workflow, df: Any) -> None:
    """Whether the gate's metric suits the objective, which the labels may be left to choose."""
    metric, data, params = workflow.promote.metric, workflow.data, Params.of(**workflow.train)
    if metric is None:
        return
    if isinstance(params.init_model, str):
        params = Params.of(**workflow.train | {"init_model": load(params.init_model)})
    parts = dask.compute(*(dask.delayed(_survey)(y, params) for y in df[data.target].to_delayed()))
    if not (parts := tuple(filter(None, parts))):
        return
    surveys, lows, highs = zip(*parts, strict=True)
    objective, classes = labels.choose_objective(list(surveys), params, data.group is not None)
    try:
        metrics.check_suited([metric], objective)
    except ParameterError as error:
        raise ParameterError(f"promote.metric: {error}") from None
    if metric in metrics.CURVES and classes is None and not min(lows) <= 0 < max(highs):
        raise ParameterError(f"promote.metric: {metric} needs classes, but {data.target!r} is a number to predict")


def _survey(y: Any, params: Params) -> tuple[labels.LabelSurvey, float, float] | None:
    if not len(y):
        return None
    raw = labels.read_labels(y, len(y))
    return labels.survey_labels(y, raw, params), *labels.extremes(raw.values)
