"""A model applied to each partition where it lies."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import dask
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from distributed import get_worker

from gpuboost.data.inputs import SPARSE_LISTS, Table
from gpuboost.errors import DataError
from gpuboost.model import Model
from gpuboost.params import listed
from gpuboost.pipeline.hashing import holds_lists
from gpuboost.pipeline.roles import Roles, require_columns


def predict(df: Any, model: Model, keep: list[Hashable], base_margin: Any) -> Any:
    roles = _roles(df, model, {"base_margin": base_margin}, used=["base_margin"])
    example: dict[str, Any] = dict.fromkeys(model.prediction_names(), 0.0)
    if model.classes is not None:
        example["prediction"] = model.classes.tolist()[0]
    return _apply(df, model, roles, keep, _predict, example)


def explain(df: Any, model: Model, keep: list[Hashable]) -> Any:
    return _apply(df, model, _roles(df, model, {}, used=[]), keep, _explain, dict.fromkeys(model.shap_names(), 0.0))


def evaluate(df: Any, model: Model, given: dict[str, Any], metrics: list[Any] | None) -> dict[str, float]:
    roles = _roles(df, model, given, used=list(given))
    if roles.y is None:
        raise DataError("the model does not know the name of its label column; pass target=")
    if roles.group is None and model.task == "ranking":
        raise DataError("the model does not know the name of its query column; pass group=")
    shared, parts = _shared(model), roles.prepare(df).to_delayed()
    summaries = [dask.delayed(_summarise)(part, shared, roles, metrics, len(parts)) for part in parts]
    return dask.delayed(Model.report)(shared, summaries).compute()


def _roles(df: Any, model: Model, given: dict[str, Any], used: list[str]) -> Roles:
    """The frame's columns for this model. A role that is not given is as in the fit, though weights may be absent."""
    by_text = {str(column): column for column in df.columns}
    roles = {
        role: [by_text.get(part, part) for part in name] if isinstance(name, list) else by_text.get(name, name)
        for role, name in model.roles.items()
        if role != "weight" or name in by_text
    }
    roles |= {role: name for role, name in given.items() if name is not None}
    if all(name in by_text and holds_lists(df._meta[name]) for name in SPARSE_LISTS):
        features: list[Hashable] = list(SPARSE_LISTS)
    else:
        others = [] if model.encoding.is_named else [part for name in roles.values() for part in listed(name)]
        labels = [column for column in df.columns if column not in others]
        features = [labels[i] for i in model.encoding.places(Table(0, list(map(str, labels)), labels.__getitem__))]
    return Roles(features, **{role: name for role, name in roles.items() if role in used})


def _shared(model: Model) -> Delayed:
    """One task that all the others depend on, so the model travels once to each worker, and again if one is lost."""
    data = model.to_bytes()
    return dask.delayed(Model.from_bytes)(data, dask_key_name=f"model-{hashlib.sha256(data).hexdigest()[:32]}")


def _apply(
    df: Any, model: Model, roles: Roles, keep: list[Hashable], method: Callable[..., Any], example: dict[str, Any]
) -> Any:
    require_columns(df, [*roles.columns(), *keep])
    for name in set(keep) & example.keys():
        raise DataError(f"column {name!r} cannot be kept, since the result has a column of that name")
    meta = _beside(df._meta, keep, type(df._meta)({name: [value] for name, value in example.items()}).head(0))
    # Not narrowed: Dask would then merge the smaller partitions of a Parquet read, and these must match the frame's.
    return df.map_partitions(
        _score, _shared(model), method, roles, keep, df.npartitions, meta=meta, enforce_metadata=False
    )


def _score(partition: Any, model: Model, method: Any, roles: Roles, keep: list[Hashable], partitions: int) -> Any:
    return _beside(partition, keep, method(partition, model, roles, _threads(partitions)))


def _predict(partition: Any, model: Model, roles: Roles, threads: int) -> Any:
    rows = roles.rows(partition)
    return model.predict_frame(rows.X, rows.base_margin, n_jobs=threads)


def _explain(partition: Any, model: Model, roles: Roles, threads: int) -> Any:
    return type(partition)(model.explain_columns(roles.rows(partition).X, n_jobs=threads))


def _summarise(partition: Any, model: Model, roles: Roles, metrics: list[Any] | None, partitions: int) -> Any:
    return model.summarise(roles.rows(partition), metrics, n_jobs=_threads(partitions))


def _beside(partition: Any, keep: list[Hashable], scores: Any) -> Any:
    """The scores after the kept columns, with the partition's index. By position, as an index may repeat."""
    if keep:
        scores = scores.reset_index(drop=True)
        for place, name in enumerate(keep):
            scores.insert(place, name, partition[name].reset_index(drop=True))
    scores.index = partition.index
    return scores


def _threads(partitions: int) -> int:
    """This task's share of the cores."""
    try:
        state = get_worker().state
    except ValueError:
        return max(1, CPU_COUNT // partitions)
    return max(1, state.nthreads // max(1, state.executing_count))
