"""Labels, weights and base margins: their checks, the classes, and the objective that they imply."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.data.columns import Column
from gpuboost.data.rows import Rows
from gpuboost.data.tables import RawColumn, category, level_text, read_column, type_of_levels
from gpuboost.device import array_module, to_host
from gpuboost.errors import DataError, ParameterError
from gpuboost.formulas.losses import OBJECTIVES
from gpuboost.params import Params

MAX_CLASSES = 10_000
AMBIGUOUS = 32  # up to this many distinct integers could be classes or amounts
LARGEST = 1e30


@dataclass
class LabelSurvey:
    name: str
    is_category: bool
    level_type: str
    is_integer: bool
    levels: list[str] | None  # None if there are too many to be classes


def role_name(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else default


def flattened(values: Any) -> Any:
    if getattr(values, "ndim", 1) == 2 and values.shape[1] == 1:
        return values.iloc[:, 0] if hasattr(values, "iloc") else array_module(values).asarray(values)[:, 0]
    return values


def extremes(values: Any) -> tuple[float, float]:
    """NaN if any value is."""
    return (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)


def read_labels(y: Any, rows: int) -> RawColumn:
    if y is None:
        raise DataError("training requires y to be passed, but the target y is None")
    name = role_name(y, "y")
    raw = read_column(flattened(y), name)
    if len(raw.values) != rows:
        raise DataError(f"the label {name!r} has {len(raw.values)} rows, but X has {rows}")
    low, high = extremes(raw.values)
    if low != low or (raw.kind == "category" and low < 0):
        raise DataError(f"the label {name!r} has null (NaN) values; drop or fill those rows")
    if max(-low, high) > LARGEST:
        raise DataError(
            f"the label {name!r} has an infinite value or one beyond {LARGEST:g}: {low if -low > high else high}"
        )
    return raw


def read_numbers(values: Any, rows: int, role: str, low_limit: float = -LARGEST) -> Any:
    name = role_name(values, role)
    numbers = Column(name).encode(read_column(flattened(values), name))
    if len(numbers) != rows:
        raise DataError(f"the {role} {name!r} has {len(numbers)} rows, but X has {rows}")
    low, high = extremes(numbers)
    if not low_limit <= low <= high <= LARGEST:
        fault = (
            "a null"
            if low != low
            else f"a negative value, {low}"
            if low < 0 == low_limit
            else "an infinite or huge value"
        )
        raise DataError(f"the {role} {name!r} has {fault}")
    return numbers


def read_weights(batch: Rows, rows: int) -> Any:
    return None if batch.weight is None else read_numbers(batch.weight, rows, "weight", 0.0)


def read_margins(margin: Any, rows: int, outputs: int) -> Any:
    """[outputs, rows]."""
    if getattr(flattened(margin), "ndim", 1) == 1:
        columns = [margin] * outputs
    elif margin.shape[1] == outputs:
        columns = [margin.iloc[:, k] if hasattr(margin, "iloc") else margin[:, k] for k in range(outputs)]
    else:
        raise DataError(f"base_margin has {margin.shape[1]} columns, but the model has {outputs} outputs")
    numbers = [read_numbers(column, rows, "base_margin") for column in columns]
    return array_module(numbers[0]).stack(numbers).astype(np.float64)


def distinct_labels(values: Any, limit: int) -> np.ndarray | None:
    """The sorted distinct values, or None if there are more than `limit`. The first rows usually show them all."""
    known = np.unique(to_host(values[: 4 * limit + 1000]))
    xp = array_module(values)
    if 0 < len(known) <= limit and len(values) > 4 * limit + 1000:
        if len(known) <= 2:
            others = (values != known[0]) & (values != known[-1])
        else:
            table = xp.asarray(known)
            others = table[xp.searchsorted(table[:-1], values)] != values
        if others.any():
            known = np.union1d(known, to_host(xp.unique(values[others])))
    return known if len(known) <= limit else None


def survey_labels(y: Any, raw: RawColumn, params: Params) -> LabelSurvey:
    name, objective = role_name(y, "y"), named_objective(params)
    if raw.kind == "category":
        return LabelSurvey(
            name, True, raw.level_type, raw.is_integer, raw.levels if len(raw.levels) <= MAX_CLASSES else None
        )
    limit = AMBIGUOUS if objective is None else MAX_CLASSES * (OBJECTIVES[objective].task in ("binary", "multiclass"))
    known = distinct_labels(raw.values, limit) if limit else None
    return LabelSurvey(
        name, False, "number", raw.is_integer, None if known is None else list(map(level_text, known.tolist()))
    )


def named_objective(params: Params) -> str | None:
    if isinstance(params.objective, str):
        return params.objective
    return params.base_objective or (params.init_model.objective if params.init_model else None)


def choose_objective(surveys: list[LabelSurvey], params: Params, has_groups: bool) -> tuple[str, np.ndarray | None]:
    """The objective, and the classes if it has any."""
    name, objective = surveys[0].name, named_objective(params)
    levels = None if any(s.levels is None for s in surveys) else {level for s in surveys for level in s.levels or ()}
    is_category = any(s.is_category for s in surveys)
    if objective is None:
        objective = implied_objective(name, levels, is_category, has_groups)
    task = OBJECTIVES[objective].task
    if has_groups != (task == "ranking"):
        raise ParameterError(f"objective {objective!r} {'takes no' if has_groups else 'needs a'} group")
    if task not in ("binary", "multiclass"):
        return objective, None
    if params.init_model is not None and params.init_model.classes is not None:
        return objective, params.init_model.classes
    if levels is None or len(levels) > MAX_CLASSES:
        raise DataError(f"the label {name!r} has more than {MAX_CLASSES:,} classes; is it a continuous value?")
    if len(levels) < 2:
        raise DataError(f"the label {name!r} has only one class, {levels.pop()!r}")
    if task == "binary" and len(levels) > 2:
        raise DataError(
            f"{objective} needs two classes, but the label {name!r} has {len(levels)}; use multi:softprob, or reg:logistic for shares"
        )
    types = {s.level_type for s in surveys}
    if types == {"boolean"}:
        return objective, np.array([False, True])
    if types == {"number"}:
        parse = int if all(s.is_integer for s in surveys) else float
        return objective, np.array(sorted(map(parse, levels)))
    return objective, np.array(sorted(levels), object)


def implied_objective(name: str, levels: set[str] | None, is_category: bool, has_groups: bool) -> str:
    if has_groups:
        return "rank:ndcg"
    if levels is not None and len(levels) <= 2:
        return "binary:logistic"
    if is_category:
        return "multi:softprob"
    if levels is not None and len(levels) <= AMBIGUOUS and all(level.lstrip("-").isdigit() for level in levels):
        raise ParameterError(
            f"the label {name!r} has {len(levels)} distinct integers, which could be classes or amounts; "
            'set objective="multi:softprob" or objective="reg:squarederror"'
        )
    return "reg:squarederror"


def encode_labels(raw: RawColumn, name: str, objective: str, classes: np.ndarray | None) -> Any:
    """Class numbers, or floats."""
    xp = array_module(raw.values)
    if classes is None:
        labels = Column(name).conform(raw) if raw.kind == "category" else raw.values
        (low, high), (least, most) = extremes(labels), OBJECTIVES[objective].labels
        if len(labels) and not least <= low <= high <= most:
            wanted = "above 0" if 0 < least < 1e-9 else f"from {least:g}" + f" to {most:g}" * (most < np.inf)
            raise DataError(f"{objective} needs labels {wanted}, but {name!r} has {high if low >= least else low}")
        return labels
    values = classes.tolist()
    if raw.kind != "category" and classes.dtype.kind in "if":
        table = xp.asarray(classes.astype(np.float64))
        codes = (
            (raw.values == float(values[1])).view(np.uint8)
            if len(values) == 2
            else xp.searchsorted(table[:-1], raw.values)
        )
        unknown = (
            (raw.values != float(values[0])) != codes.view(np.bool_) if len(values) == 2 else table[codes] != raw.values
        )
    else:
        if raw.kind != "category":
            known = xp.unique(raw.values)
            raw = category(xp.searchsorted(known, raw.values), to_host(known).tolist())
        codes = Column(name, "category", list(map(level_text, values)), type_of_levels(values)).conform(raw)
        unknown = codes < 0
    if unknown.any():
        value = to_host(raw.values[unknown][:1])[0]
        shown = raw.levels[value] if raw.kind == "category" else level_text(value)
        raise DataError(f"the label {name!r} has {shown!r}, which is not among the training classes")
    return codes.astype(np.uint8 if len(values) <= 256 else np.int32, copy=False)
