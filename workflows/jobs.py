"""`gpuboost train` and `gpuboost predict`: one job from files to a file, with no MLflow store."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gpuboost
from gpuboost.errors import ParameterError
from gpuboost.model import Model
from gpuboost.params import Params
from gpuboost.pipeline.reading import describe
from gpuboost.urls import without_secrets
from gpuboost.workflows import scoring, sources


def train(
    data: Sequence[str],
    *,
    target: str,
    output: str,
    params: dict[str, Any],
    say: Callable[[str], None],
    features: Sequence[str] = (),
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    weight: str | None = None,
    group: str | None = None,
    valid: Sequence[str] = (),
    **read_options: Any,
) -> None:
    params = {**params, "categorical": list(categorical)} if categorical else params
    device = Params.of(**params).device
    if not Path(output).absolute().parent.is_dir():
        raise ParameterError(f"the folder for {output} does not exist")
    files = sources.Files(data, read_options)
    valid_files = sources.Files(valid, read_options) if valid else None
    for inputs in filter(None, [files, valid_files]):
        inputs.refuse_to_overwrite(output)

    columns = [*features, *filter(None, [weight, group])] if features else None
    choice = {"target": target, "columns": columns, "drop": drop, "device": device}
    df = files.read(**choice)
    if group is None and "qid" in df.columns and sources.is_sparse(df, "indices"):
        group = "qid"
    with sources.workers(files.size, device=device):
        df = files.cached(df)
        say(str(describe(df, target)))
        roles = {"features": list(features) or None, "weight": weight, "group": group}
        model = df.gpuboost.fit(target, valid=valid_files.read(**choice) if valid_files else None, **roles, **params)
    model.save(output)
    figures = [f", validation {name} {values[model.best_iteration]:.5g}" for name, values in model.history.items()]
    trained = f"trained on {model.n_rows:,} rows to round {model.n_rounds}"
    say(f"Wrote {output}: {model.objective}, {trained}{''.join(figures)}")


def predict(
    source: str,
    data: Sequence[str],
    *,
    output: str,
    say: Callable[[str], None],
    keep: Sequence[str] = (),
    **read_options: Any,
) -> None:
    if not output.lower().endswith(scoring.FORMATS):
        raise ParameterError(f"the output must be a {' or '.join(scoring.FORMATS)} file, not {output}")
    model, version = _open(source)
    files = sources.Files(data, read_options)
    files.refuse_to_overwrite(output)
    df = files.read(model=model)
    sources.require_columns(df, "--keep", keep)
    with sources.workers(files.size):
        rows = scoring.score(df, model, version, list(keep), output)
    say(f"Wrote {without_secrets(output)}: {rows:,} rows" + (f", scored by version {version}" if version else ""))


def _open(source: str) -> tuple[Model, str | None]:
    if ":" not in source and not os.path.isdir(source):  # a plain file, for which MLflow is not worth importing
        return gpuboost.load(source), None
    from gpuboost.registry.versions import open_model

    return open_model(source)
