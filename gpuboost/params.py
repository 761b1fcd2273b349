"""Training parameters: their names, defaults and ranges."""

import difflib
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gpuboost.errors import ParameterError
from gpuboost.formulas.losses import OBJECTIVES
from gpuboost.formulas.records import MAX_MEMBERS
from gpuboost.spellings import ALIASES, FIXED, NAME_ADVICE, SYNONYMS, VALUE_ADVICE

# These say how a fit is run, and never change its model.
EXECUTION = ("device", "n_jobs", "callbacks", "checkpoint", "memory_budget", "verbosity")


def ranged(default: Any, kind: type, low: float = 0, high: float = math.inf, *, above: bool = False) -> Any:
    """A number from low (or from just above it) to high."""
    return field(default=default, metadata={"kind": kind, "low": low, "high": high, "above": above})


def choice(*options: Any) -> Any:
    return field(default=options[0], metadata={"options": options})


@dataclass(frozen=True)
class Params:
    objective: str | Callable[..., Any] | None = None
    base_objective: str | None = None
    num_class: int | None = ranged(None, int, 2)
    n_estimators: int = ranged(100, int)
    learning_rate: float = ranged(0.3, float)
    max_depth: int = ranged(6, int, 0, 1000)
    max_leaves: int = ranged(0, int, 0, 1 << 24)
    grow_policy: str = choice("depthwise", "lossguide")
    tree_method: str = choice("hist", "exact", "auto")
    max_bin: int = ranged(255, int, 2, 65536)
    reg_lambda: float = ranged(1.0, float)
    reg_alpha: float = ranged(0.0, float)
    gamma: float = ranged(0.0, float)
    min_child_weight: float = ranged(1.0, float)
    max_delta_step: float | None = ranged(None, float)
    scale_pos_weight: float = ranged(1.0, float, above=True)
    base_score: float | None = ranged(None, float, -math.inf)
    subsample: float = ranged(1.0, float, 0, 1, above=True)
    colsample_bytree: float = ranged(1.0, float, 0, 1, above=True)
    colsample_bylevel: float = ranged(1.0, float, 0, 1, above=True)
    colsample_bynode: float = ranged(1.0, float, 0, 1, above=True)
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    categorical: Any = ()
    categorical_split: str = choice("one_hot", "subset")
    max_cat_to_onehot: int = ranged(4, int, 1)
    max_cat_threshold: int = ranged(MAX_MEMBERS, int, 1, MAX_MEMBERS)
    cat_smooth: float = ranged(100.0, float)
    cat_penalty: float = ranged(3.0, float)
    missing: float = math.nan
    softmax_hessian: str = choice("absolute", "variance")
    huber_slope: float = ranged(1.0, float, above=True)
    quantile_alpha: Any = 0.5
    tweedie_variance_power: float = ranged(1.5, float, 1, 1.999999, above=True)
    lambdarank_num_pair_per_sample: int = ranged(32, int, 1)
    ndcg_exp_gain: bool = choice(True, False)
    eval_metric: Any = None
    early_stopping_rounds: int | None = ranged(None, int, 1)
    random_state: int = ranged(0, int, 0, (1 << 63) - 1)
    init_model: Any = None
    callbacks: Any = ()
    checkpoint: str | os.PathLike[str] | None = None
    device: str = choice("auto", "cpu", "cuda")
    n_jobs: int | None = ranged(None, int, -1)
    memory_budget: int | None = ranged(None, int, 1)
    verbosity: int = ranged(0, int, 0, 3)

    @classmethod
    def of(cls, **given: Any) -> "Params":
        """Checked parameters. None means the default, as in XGBoost."""
        known = {entry.name: entry for entry in fields(cls)}
        params = cls(**{k: checked(k, v, known[k].metadata) for k, v in in_our_words(given, known).items()})
        params.check_together()
        return params

    def check_together(self) -> None:
        for name in (self.objective, self.base_objective):
            if name is not None and not callable(name) and (not isinstance(name, str) or name not in OBJECTIVES):
                raise ParameterError(f"unknown objective {name!r}{advice(name) or nearest(str(name), OBJECTIVES)}")
        if self.max_depth == 0 and self.max_leaves == 0:
            raise ParameterError("max_depth=0 lifts the limit on depth, so max_leaves must be set")
        if not self.alphas or not all(isinstance(alpha, numbers.Real) and 0 < alpha < 1 for alpha in self.alphas):
            raise ParameterError(f"quantile_alpha must be between 0 and 1, not {self.quantile_alpha!r}")
        if not isinstance(self.missing, numbers.Real):
            raise ParameterError(f"missing must be a number, not {self.missing!r}")
        if not all(callable(callback) for callback in listed(self.callbacks)):
            raise ParameterError("callbacks must be functions that take the fit's progress")
        if not isinstance(self.init_model, str | os.PathLike | None) and not hasattr(self.init_model, "forest"):
            raise ParameterError(f"init_model must be a gpuboost Model or its file, not {type(self.init_model)}")
        if not isinstance(self.checkpoint, str | os.PathLike | None) or "://" in str(self.checkpoint):
            raise ParameterError("checkpoint must be the path of a local or mounted folder")
        from gpuboost.learning.metrics import check_names  # here, because the metrics need Params

        check_names(listed(self.eval_metric))

    @property
    def softmax_by_variance(self) -> bool:
        return self.softmax_hessian == "variance"

    @property
    def alphas(self) -> list[float]:
        return listed(self.quantile_alpha)

    def to_dict(self) -> dict[str, Any]:
        """Every parameter, in values that JSON can hold."""
        return {entry.name: plain(getattr(self, entry.name)) for entry in fields(self)}


def in_our_words(given: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """Without the Nones, and with XGBoost's other names and values replaced."""
    found: dict[str, Any] = {}
    for written, value in given.items():
        name = ALIASES.get(written, written)
        if name not in known and name not in FIXED and (value is not None or name not in NAME_ADVICE):
            hint = f"; {NAME_ADVICE[name]}" if name in NAME_ADVICE else nearest(name, known)
            raise ParameterError(f"unknown parameter {name!r}{hint}")
        if value is None:
            continue
        if name in found:
            raise ParameterError(f"{name} is given twice, under two of its names")
        if name in FIXED:
            if value not in FIXED[name]:
                raise ParameterError(f"{name}={value!r} is not supported; only {FIXED[name][0]!r} is")
        elif name == "random_state" and isinstance(value, np.random.RandomState | np.random.Generator):
            found[name] = int.from_bytes(value.bytes(4))
        else:
            found[name] = SYNONYMS.get((name, value), value) if isinstance(value, str | numbers.Real) else value
    return found


def advice(value: Any) -> str:
    if str(value).startswith("cuda:"):
        return "; choose the GPU with CUDA_VISIBLE_DEVICES"
    return f"; {VALUE_ADVICE[str(value)]}" if str(value) in VALUE_ADVICE else ""


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def nearest(name: str, options: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(options), n=1, cutoff=0.5)
    return f"; did you mean {close[0]!r}?" if close else ""


def checked(name: str, value: Any, rule: Mapping[str, Any]) -> Any:
    if "options" in rule:
        options = rule["options"]
        if value not in options:
            raise ParameterError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}{advice(value)}")
        return options[options.index(value)]
    if "kind" not in rule:
        return value
    kind, low, high, above = (rule[key] for key in ("kind", "low", "high", "above"))
    is_number = (
        isinstance(value, numbers.Real)
        and not isinstance(value, bool)
        and value not in (-math.inf, math.inf)
        and value == value
    )
    if not is_number or kind(value) != value or not low <= value <= high or (above and value == low):
        wanted = "an integer" if kind is int else "a number"
        wanted += f" {'above' if above else 'from'} {low}" if low > -math.inf else ""
        wanted += f" up to {high}" if high < math.inf else ""
        raise ParameterError(f"{name} must be {wanted}, not {value!r}")
    return kind(value)


def plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)  # so that another process finds the same parameters in a checkpoint
    if isinstance(value, Iterable):
        return [plain(entry) for entry in value]
    if hasattr(value, "fingerprint"):
        return value.fingerprint()
    return getattr(value, "__name__", type(value).__name__)
