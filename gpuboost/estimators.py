"""scikit-learn estimators over `train`, with the arguments of XGBoost's."""

import inspect
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from gpuboost.data.inputs import Table, open_input
from gpuboost.data.rows import Rows
from gpuboost.device import device_of, to_host
from gpuboost.errors import DataError, ParameterError
from gpuboost.formulas.losses import OBJECTIVES
from gpuboost.learning import labels
from gpuboost.learning.boosting import Progress
from gpuboost.learning.metrics import higher_is_better, name_of
from gpuboost.model import Model
from gpuboost.model.curve import Curve
from gpuboost.params import Params, listed
from gpuboost.training import train

NAMES = [*(entry.name for entry in fields(Params)), "importance_type"]
# XGBoost's kinds of importance, as a total and what it is divided by.
IMPORTANCES = {
    "gain": ("gain", "count"),
    "cover": ("cover", "count"),
    "weight": ("count", None),
    "total_gain": ("gain", None),
    "total_cover": ("cover", None),
}


class Estimator(BaseEstimator):
    """Takes every parameter of `train`, where None means the default. The fitted `gpuboost.Model` is `model_`."""

    tasks: tuple[str, ...]
    model_: Model
    eval_metric: Any
    importance_type: str | None
    n_jobs: int | None

    def __init__(self, **params: Any) -> None:
        for name in NAMES:
            setattr(self, name, params.pop(name, None))
        self._other_params = params  # XGBoost's other spellings, or mistakes; `fit` tells which

    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in NAMES]
    )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self._other_params

    def set_params(self, **params: Any) -> Self:
        others = {name: params.pop(name) for name in params.keys() - self._get_param_names()}
        Params.of(**dict.fromkeys(others))
        self._other_params = self._other_params | others
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        xgb_model: Any = None,
        verbose: bool | int = False,
    ) -> Self:
        """`eval_set` is a list of (X, y), and early stopping follows the last. `xgb_model` is a model to add to."""
        held_out = eval_rows(eval_set, sample_weight_eval_set, None, base_margin_eval_set)
        return self._fit(Rows(X, y, sample_weight, None, base_margin), held_out, xgb_model, verbose)

    def _fit(self, rows: Rows, held_out: list[Rows], start: Any, verbose: bool | int) -> Self:
        params = {name: getattr(self, name) for name in NAMES[:-1]} | self._other_params
        start = params["init_model"] if start is None else start
        curves = [Curve(other, params["eval_metric"]) for other in held_out[:-1]]
        printer = [Printer(int(verbose))] if verbose else []
        params["init_model"] = start.model_ if isinstance(start, Estimator) else start
        params["callbacks"] = [*curves, *printer, *listed(params["callbacks"])]
        X, y = checked_features(rows.X), one_column(rows.y)
        objective, usual = labels.named_objective(Params.of(**params | {"init_model": None})), self._usual_objective(y)
        if objective is None and start is None:
            params["base_objective" if callable(params["objective"]) else "objective"] = usual
        elif objective is not None and OBJECTIVES[objective].task not in self.tasks:
            raise ParameterError(f"{type(self).__name__} cannot use {objective!r}, a {OBJECTIVES[objective].task} loss")
        valid = held_out[-1] if held_out else None
        model = self.model_ = train(X, y, rows.weight, rows.group, valid, rows.base_margin, **params)
        histories = [*(curve.history for curve in curves), model.history] if held_out else []
        self.evals_result_ = {f"validation_{number}": history for number, history in enumerate(histories)}
        self._label_type = getattr(y, "dtype", None)
        return self

    def _usual_objective(self, y: Any) -> str:
        raise NotImplementedError

    def _scoring(self, X: Any, iteration_range: tuple[int, int] | None = None) -> Model:
        """The model, or its first rounds, once X is known to have the right width."""
        check_is_fitted(self)
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2 and shape[1] != self.n_features_in_ and not hasattr(X, "columns"):
            raise DataError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} features "
                "as input"
            )
        first, end = iteration_range or (0, 0)
        if first:
            raise ParameterError(f"iteration_range must start at 0, not {first}")
        return self.model_.first_rounds(end) if end else self.model_

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
    ) -> Any:
        model = self._scoring(X, iteration_range)
        return (model.predict_margin if output_margin else model.predict)(X, base_margin, self.n_jobs)

    def apply(self, X: Any) -> Any:
        return self._scoring(X).apply(X, self.n_jobs)

    def explain(self, X: Any) -> Any:
        return self._scoring(X).explain(X, self.n_jobs)

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        check_is_fitted(self)
        return self.evals_result_

    @property
    def _model(self) -> Model:
        check_is_fitted(self)  # its error is also an AttributeError, as `hasattr` needs
        return self.model_

    @property
    def n_features_in_(self) -> int:
        return len(self._model.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self._model.encoding.is_named:
            raise AttributeError("the training columns had no names")
        return np.array(self._model.encoding.names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Shares that sum to 1. As in XGBoost, the default `importance_type` is "gain", the mean gain of a split."""
        model, kind = self._model, self.importance_type or "gain"
        if kind not in IMPORTANCES:
            raise ParameterError(f"importance_type must be one of {', '.join(map(repr, IMPORTANCES))}, not {kind!r}")
        total, count = (np.array(list(model.feature_importance(k).values())) if k else 1 for k in IMPORTANCES[kind])
        amounts = total / np.maximum(count, 1)
        return amounts / (amounts.sum() or 1)

    @property
    def best_iteration(self) -> int:
        return self._model.best_iteration

    @property
    def best_score(self) -> float:
        """The last metric on the last `eval_set`, at `best_iteration`."""
        model = self._model
        if not model.history or not model.params["early_stopping_rounds"]:
            raise AttributeError("best_score needs early stopping")
        return (max if higher_is_better(self._metric) else min)(model.history[name_of(self._metric)])

    @property
    def _metric(self) -> Any:
        """The one that early stopping follows."""
        return (listed(self.eval_metric) or [self._model.default_metric])[-1]


class GPUBoostRegressor(RegressorMixin, Estimator):
    tasks = ("regression",)

    def _usual_objective(self, y: Any) -> str:
        return "reg:squarederror"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return r2_score(on_host(y), to_host(self.predict(X)), sample_weight=on_host(sample_weight))


class GPUBoostClassifier(ClassifierMixin, Estimator):
    """Labels may be numbers, text or booleans, and come back as they were written."""

    tasks = ("binary", "multiclass")

    def _usual_objective(self, y: Any) -> str:
        if y is None:
            return "binary:logistic"  # for `train` to refuse
        survey = labels.survey_labels(y, labels.read_labels(y, len(y)), Params(objective="multi:softprob"))
        levels = survey.levels or ()
        if not survey.is_category and len(levels) > 2 and not all(map(labels.is_integer, levels)):
            raise DataError(f"Unknown label type: continuous. The label {survey.name!r} suits GPUBoostRegressor")
        return "binary:logistic" if 0 < len(levels) <= 2 else "multi:softprob"

    @property
    def classes_(self) -> np.ndarray:
        return self._as_given(self._model.classes)

    def _as_given(self, found: Any) -> Any:
        """A model holds whole numbers as int64 and text as objects, whatever y's type was."""
        is_plain = isinstance(self._label_type, np.dtype) and self._label_type.kind in "fiu"
        return found.astype(self._label_type, copy=False) if is_plain and found.dtype != object else found

    def predict(self, X: Any, *, output_margin: bool = False, **options: Any) -> Any:
        found = super().predict(X, output_margin=output_margin, **options)
        return found if output_margin else self._as_given(found)

    def predict_proba(self, X: Any, *, base_margin: Any = None, iteration_range: tuple[int, int] | None = None) -> Any:
        return self._scoring(X, iteration_range).predict_proba(X, base_margin, self.n_jobs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return accuracy_score(on_host(y), to_host(self.predict(X)), sample_weight=on_host(sample_weight))


class GPUBoostRanker(Estimator):
    """Queries come as `qid` (an id a row, in any order), as a column of X named "qid", or as `group` (run lengths)."""

    tasks = ("ranking",)

    def _usual_objective(self, y: Any) -> str:
        return "rank:ndcg"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        group: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        eval_group: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        xgb_model: Any = None,
        verbose: bool | int = False,
    ) -> Self:
        """A weight belongs to a query. Give one a row, or one a query in the order of the sorted ids."""
        held_out = eval_rows(eval_set, sample_weight_eval_set, eval_qid, base_margin_eval_set)
        sizes = one_each(eval_group, len(held_out))
        rows = with_queries(Rows(X, y, sample_weight, qid, base_margin), group)
        held_out = list(map(with_queries, held_out, sizes))
        if any(other.group is None for other in held_out):
            raise ParameterError("eval_set needs its queries too; pass eval_qid or eval_group")
        if rows.group is None and y is not None:
            warnings.warn("with neither qid nor group, all rows are ranked as one query, of one weight", stacklevel=2)
            count = len(one_column(y))
            weights = None if sample_weight is None else np.full(count, float(labels.read_weights(rows, count).mean()))
            rows = Rows(X, y, weights, np.zeros(count, np.int32), base_margin)
        return self._fit(rows, held_out, xgb_model, verbose)

    def score(self, X: Any, y: Any, qid: Any = None, sample_weight: Any = None) -> float:
        """The last `eval_metric`, or else the objective's own; negated if it is a loss."""
        model, rows = self._scoring(X), with_queries(Rows(X, y, sample_weight, qid), None)
        if rows.group is None:  # as in `fit`
            rows = Rows(X, y, group=np.zeros(len(y), np.int32))
        metric = self._metric
        value = model.evaluate(rows.X, y, rows.weight, rows.group, [metric])[name_of(metric)]
        return value if higher_is_better(metric) else -value


def on_host(values: Any) -> Any:
    return values if device_of(values) == "cpu" else values.to_pandas() if hasattr(values, "iloc") else values.get()


def checked_features(X: Any) -> Any:
    """scikit-learn's own checks, and so its messages, for what is not a table or on the GPU."""
    if device_of(X) == "cuda" or hasattr(X, "columns") or isinstance(X, dict | list):
        return X
    X = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)
    if X.dtype == object and not all(isinstance(value, Hashable) for value in X.flat):
        raise TypeError("each value in the argument must be a string, a date or a number, and X has nested ones")
    return X


def one_column(y: Any) -> Any:
    is_column = y is None or device_of(y) == "cuda" or hasattr(y, "name") or hasattr(y, "columns")
    return y if is_column else column_or_1d(y, warn=True)


def one_each(values: Any, count: int) -> list[Any]:
    if values is not None and len(values) != count:
        raise ParameterError(f"eval_set has {count} sets, so the lists that go with it must too, not {len(values)}")
    return [None] * count if values is None else list(values)


def eval_rows(pairs: Any, weights: Any, qids: Any, margins: Any) -> list[Rows]:
    pairs = [pairs] if isinstance(pairs, tuple) and not isinstance(pairs[0], tuple) else listed(pairs)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ParameterError("eval_set must be a list of (X, y)")
    extras = (one_each(values, len(pairs)) for values in (weights, qids, margins))
    return [Rows(*pair, *others) for pair, *others in zip(pairs, *extras, strict=True)]


def with_queries(rows: Rows, sizes: Any) -> Rows:
    """With a query id and any weight for each row, and no "qid" among the features."""
    X, ids, weights = rows.X, rows.group, rows.weight
    if sizes is not None and ids is not None:
        raise ParameterError("give qid or group, not both")
    if sizes is not None:
        ids = np.repeat(np.arange(len(sizes)), on_host(sizes))
    table = open_input(X) if hasattr(X, "columns") else None
    if isinstance(table, Table) and "qid" in table.names:
        ids = table.column(table.names.index("qid")) if ids is None else ids
        X = X.drop(columns=["qid"]) if hasattr(X, "iloc") else X.drop(["qid"])
    if ids is not None and weights is not None and len(weights) != len(ids):
        queries, of_row = np.unique(on_host(ids), return_inverse=True)
        weights = np.asarray(on_host(weights))[of_row] if len(weights) == len(queries) else weights
    return Rows(X, rows.y, weights, ids, rows.base_margin)


@dataclass
class Printer:
    period: int

    def __call__(self, progress: Progress) -> None:
        if progress.metrics and (progress.rounds - 1) % self.period == 0:
            print(f"[{progress.rounds - 1}]", *(f"{name}={value:.6g}" for name, value in progress.metrics.items()))
