"""Training on data in memory."""

import dataclasses
from typing import Any

from gpuboost.data.rows import Rows
from gpuboost.device import device_of
from gpuboost.errors import ParameterError
from gpuboost.learning.boosting import Progress, fit
from gpuboost.learning.checkpoint import Checkpoint
from gpuboost.model import Model
from gpuboost.params import Params, listed
from gpuboost.watching import Fit, watch

VALID_FIELDS = ("X", "y", "weight", "group", "base_margin")


def train(
    X: Any, y: Any, weight: Any = None, group: Any = None, valid: Any = None, base_margin: Any = None, **params: Any
) -> Model:
    """Fit boosted trees to an array, a sparse matrix or a table.

    `valid` is (X, y), or a dict with those keys and any of weight, group and base_margin. When ranking, (X, y, group)
    will do; otherwise a third item is the weight.
    """
    settings, rows = Params.of(**params), Rows(X, y, weight, group, base_margin)
    held_out = validation_rows(valid, is_ranking=group is not None)
    checkpoint = None if settings.checkpoint is None else Checkpoint(settings.checkpoint)
    subject = Fit(settings, X, getattr(y, "name", None), lambda count: head(held_out or rows, count))
    with watch(subject) as watchers:

        def report(progress: Progress) -> None:
            for watcher in watchers:
                watcher.round(progress.rounds, progress.metrics)
            if settings.verbosity:
                print(f"[{progress.rounds}]", *(f"{name}={value:.6g}" for name, value in progress.metrics.items()))

        callbacks = [*listed(checkpoint), report, *listed(settings.callbacks)]
        model = fit(
            {0: lambda: rows},
            {} if held_out is None else {0: lambda: held_out},
            dataclasses.replace(settings, callbacks=callbacks),
            resume=checkpoint.load() if checkpoint else None,
            resumable=checkpoint is not None,
        )
        model.params["callbacks"] = settings.to_dict()["callbacks"]
        for watcher in watchers:
            watcher.finish(model)
    return model


def validation_rows(valid: Any, is_ranking: bool) -> Rows | None:
    if valid is None or isinstance(valid, Rows):
        return valid
    if isinstance(valid, list) and valid and all(isinstance(item, tuple) for item in valid):  # XGBoost's eval_set
        if len(valid) > 1:
            raise ParameterError(f"valid takes one (X, y), not {len(valid)}; model.evaluate scores any others")
        valid = valid[0]
    if isinstance(valid, tuple | list) and len(valid) in (2, 3):
        valid = dict(zip(("X", "y", "group" if is_ranking else "weight"), valid, strict=False))
    if not isinstance(valid, dict) or not {"X", "y"} <= valid.keys() <= set(VALID_FIELDS):
        raise ParameterError(f"valid must be (X, y), or a dict with keys among {', '.join(VALID_FIELDS)}")
    return Rows(**valid)


def head(rows: Rows, count: int) -> Rows:
    """Up to `count` evenly spaced rows, on the host."""
    step = max(1, -(-len(rows.y) // max(count, 1)))

    def taken(data: Any) -> Any:
        if data is None or isinstance(data, dict):
            return data and {name: taken(column) for name, column in data.items()}
        part = (
            data.iloc[::step] if hasattr(data, "iloc") else (data.tocsr() if hasattr(data, "tocsr") else data)[::step]
        )
        return part if device_of(part) == "cpu" else part.to_pandas() if hasattr(part, "to_pandas") else part.get()

    return Rows(*(taken(getattr(rows, name)) for name in VALID_FIELDS))
