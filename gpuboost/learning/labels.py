"""Labels, weights and base margins: their checks, the classes, and the objective that they imply."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.data.columns import Column
from gpuboost.data.inputs import SparseInput, Table, open_input
from gpuboost.data.rows import Rows
from gpuboost.data.tables import RawColumn, as_array, category, level_text, read_column, type_of_levels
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
    levels: list[str] | None  # None if there are too many to be classes


def role_name(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else default


def flattened(values: Any) -> Any:
    """A table or matrix of one column, as that column."""
    if getattr(values, "shape", ())[1:] != (1,):
        return values
    data = open_input(values)
    return (
        data.column(0)
        if isinstance(data, Table)
        else values
        if isinstance(data, SparseInput)
        else as_array(values)[:, 0]
    )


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
        raise DataError(f"the {role} {name!r} has {len(numbers)} rows, but X has {rows}; give one for each row")
    low, high = extremes(numbers)
    if not low_limit <= low <= high <= LARGEST:
        if low < 0 == low_limit:
            raise DataError(f"the {role} {name!r} has a negative value, {low}")
        raise DataError(f"the {role} {name!r} has {'a null' if low != low else 'an infinite or huge value'}")
    return numbers


def read_weights(batch: Rows, rows: int) -> Any:
    return None if batch.weight is None else read_numbers(batch.weight, rows, "weight", 0.0)


def read_margins(margin: Any, rows: int, outputs: int) -> Any:
    """[outputs, rows]."""
    margin = np.array(margin) if isinstance(margin, list) else margin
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
        return LabelSurvey(name, True, raw.level_type, raw.levels if len(raw.levels) <= MAX_CLASSES else None)
    limit = AMBIGUOUS if objective is None else MAX_CLASSES * (OBJECTIVES[objective].task in ("binary", "multiclass"))
    known = distinct_labels(raw.values, limit) if limit else None
    return LabelSurvey(name, False, "number", None if known is None else list(map(level_text, known.tolist())))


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
        parameter = "base_objective" if callable(params.objective) else "objective"
        objective = implied_objective(name, levels, is_category, has_groups, parameter)
    task, init = OBJECTIVES[objective].task, params.init_model
    if init is not None and (init.task, OBJECTIVES[init.objective].link) != (task, OBJECTIVES[objective].link):
        raise ParameterError(f"init_model was trained for {init.objective}, and cannot go on as {objective}")
    if has_groups != (task == "ranking"):
        raise ParameterError(f"objective {objective!r} {'takes no' if has_groups else 'needs a'} group")
    if task not in ("binary", "multiclass"):
        return objective, None
    if init is not None:
        return objective, init.classes
    if levels is None or len(levels) > MAX_CLASSES:
        raise DataError(f"the label {name!r} has more than {MAX_CLASSES:,} classes; is it a continuous value?")
    if len(levels) < 2:
        raise DataError(f"the label {name!r} has only one class, {levels.pop()!r}")
    if task == "binary" and len(levels) > 2:
        raise DataError(
            f"{objective} needs two classes, but the label {name!r} has {len(levels)}; "
            "use multi:softprob, or reg:logistic for shares"
        )
    if params.num_class not in (None, len(levels)):
        raise DataError(f"num_class is {params.num_class}, but the label {name!r} has {len(levels)} classes")
    return objective, classes_of(levels, {s.level_type for s in surveys})


def classes_of(levels: set[str], types: set[str]) -> np.ndarray:
    """Whole numbers become integers, so a file that says 0 and 1 gives one model however it was parsed."""
    if types == {"boolean"}:
        return np.array([False, True])
    if types != {"number"}:
        return np.array(sorted(levels), object)
    is_whole = all(is_integer(level) and abs(int(level)) < 1 << 63 for level in levels)
    return np.array(sorted(map(int if is_whole else float, levels)))


def is_integer(level: str) -> bool:
    return level.lstrip("-").isdigit()


def implied_objective(name: str, levels: set[str] | None, is_category: bool, has_groups: bool, parameter: str) -> str:
    if has_groups:
        return "rank:ndcg"
    if levels is not None and len(levels) <= 2:
        return "binary:logistic"
    if is_category:
        return "multi:softprob"
    if levels is not None and len(levels) <= AMBIGUOUS and all(map(is_integer, levels)):
        raise ParameterError(
            f"the label {name!r} has {len(levels)} distinct integers, which could be classes or amounts; "
            f'set {parameter}="multi:softprob" or {parameter}="reg:squarederror"'
        )
    return "reg:squarederror"


def encode_labels(raw: RawColumn, name: str, objective: str, classes: np.ndarray | None) -> Any:
    """Class numbers, or floats."""
    xp = array_module(raw.values)
    if classes is None:
        labels = Column(name).conform(raw) if raw.kind == "category" else raw.values
        (low, high), (least, most) = extremes(labels), OBJECTIVES[objective].labels
        if not -LARGEST <= low <= high <= LARGEST:  # text such as "NA" or "inf"
            raise DataError(f"the label {name!r} has null or infinite values; drop or fill those rows")
        if len(labels) and not least <= low <= high <= most:
            wanted = "above 0" if 0 < least < 1e-9 else f"from {least:g}" + f" to {most:g}" * (most < np.inf)
            raise DataError(f"{objective} needs labels {wanted}, but {name!r} has {high if low >= least else low}")
        return labels
    values = classes.tolist()
    if raw.kind != "category" and classes.dtype.kind in "if":
        table = classes.astype(np.float64)
        if len(table) == 2:  # much quicker than a search
            is_second = raw.values == float(table[1])
            codes, unknown = is_second.view(np.uint8), (raw.values != float(table[0])) != is_second
        else:
            codes = xp.searchsorted(xp.asarray(table[:-1]), raw.values)
            unknown = xp.asarray(table)[codes] != raw.values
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
