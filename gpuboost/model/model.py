"""What users hold after training."""

import hashlib
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.data.columns import Column
from gpuboost.data.edges import Ragged
from gpuboost.data.encoding import Encoding
from gpuboost.data.matrices import Matrix, Sparse, slices
from gpuboost.data.rows import Rows
from gpuboost.device import Device, array_module, device_of, move, open_device, pooled, to_host
from gpuboost.errors import ParameterError
from gpuboost.files import atomic
from gpuboost.formulas.losses import OBJECTIVES
from gpuboost.formulas.outputs import both_chances
from gpuboost.learning import labels
from gpuboost.learning.metrics import NAMES, Scorer, Targets, predictions
from gpuboost.learning.queries import Queries, read_groups
from gpuboost.model import export, file, inspection, shap
from gpuboost.model.forest import DECIDING, Forest
from gpuboost.model.names import class_text, distinct
from gpuboost.params import listed

USUAL_METRICS = {
    "binary": ["auc", "error"],
    "multiclass": ["merror"],
    "regression": ["rmse", "mae"],
    "ranking": ["ndcg@10"],
}


@dataclass(eq=False, repr=False)
class Model:
    """Scores data where it lives: device input gives device output. `n_jobs` limits the threads on the CPU."""

    encoding: Encoding
    objective: str
    classes: np.ndarray | None
    base_margin: np.ndarray  # the constant predictor's, one for each output
    forest: Forest
    edges: Ragged
    params: dict[str, Any]
    roles: dict[str, str]  # the names of the columns that were y, weight, group and base_margin
    n_rows: int
    history: dict[str, list[float]] = field(default_factory=dict)  # each validation metric, round by round
    data_digest: str | None = None
    is_sparse: bool = False  # as the training rows were
    too_fine: list[list[float]] = field(default_factory=list)  # [column, edge] between values that float32 merges

    @property
    def columns(self) -> list[Column]:
        return self.encoding.columns

    @property
    def task(self) -> str:
        return OBJECTIVES[self.objective].task

    @property
    def default_metric(self) -> str:
        return OBJECTIVES[self.objective].metric

    @property
    def n_rounds(self) -> int:
        return len(self.forest) // self.forest.outputs

    @property
    def best_iteration(self) -> int:
        """Counted from 0. An early-stopped model holds no later round."""
        return self.n_rounds - 1

    def first_rounds(self, rounds: int) -> "Model":
        if not 0 <= rounds <= self.n_rounds:
            raise ParameterError(f"the model has {self.n_rounds} rounds, so it has no first {rounds}")
        return replace(self, forest=self.forest.first_trees(rounds * self.forest.outputs))

    def constant(self) -> "Model":
        return self.first_rounds(0)

    def __repr__(self) -> str:
        return f"<gpuboost.Model {self.objective}: {self.n_rounds} rounds, {len(self.columns)} columns>"

    # Prediction

    def encoded(self, X: Any, n_jobs: int | None = None) -> tuple[Device, Matrix]:
        with pooled(X):
            matrix = self.encoding.encode(X, n_jobs=n_jobs)
        device = open_device("cuda" if "cuda" in (device_of(X), *map(device_of, matrix.arrays)) else "cpu", n_jobs)
        runs = list(slices(matrix, device.name, limit=1 << 62))
        return device, runs[0]

    def margins(self, X: Any, base_margin: Any, n_jobs: int | None) -> tuple[Device, Any]:
        """[outputs, rows]."""
        device, matrix = self.encoded(X, n_jobs)
        margins = device.xp.empty((self.forest.outputs, matrix.rows))
        if base_margin is not None:
            margins[:] = move(labels.read_margins(base_margin, *margins.shape[::-1]), device.name)
        elif len(margins) == 1:  # which saves a copy to the device
            margins.fill(self.base_margin[0])
        else:
            margins[:] = move(self.base_margin[:, None], device.name)
        device.add_trees(self.forest, matrix, margins)
        return device, margins

    def values(self, X: Any, base_margin: Any, n_jobs: int | None) -> Any:
        """[outputs, rows], or [classes, rows]."""
        device, margins = self.margins(X, base_margin, n_jobs)
        if self.task != "binary":
            return predictions(device, self.objective, margins)
        chances = device.xp.empty((2, margins.size))
        device.for_each(both_chances, margins.size, margins.size, margins.ravel(), chances.ravel())
        return chances

    def predict_margin(self, X: Any, base_margin: Any = None, n_jobs: int | None = None) -> Any:
        return by_row(self.margins(X, base_margin, n_jobs)[1])

    def predict_proba(self, X: Any, base_margin: Any = None, n_jobs: int | None = None) -> Any:
        if self.classes is None:
            raise ParameterError(f"a model trained for {self.objective} has no classes; use predict")
        return by_row(self.values(X, base_margin, n_jobs))

    def predict(self, X: Any, base_margin: Any = None, n_jobs: int | None = None) -> Any:
        """Labels as they were written, or values. Text labels come back on the host, as CuPy cannot hold them."""
        values = self.values(X, base_margin, n_jobs)
        return by_row(values) if self.classes is None else self.labels(values)

    def labels(self, probabilities: Any) -> Any:
        assert self.classes is not None
        best = likeliest(probabilities)
        return (
            self.classes[to_host(best)]
            if self.classes.dtype == object
            else array_module(best).asarray(self.classes)[best]
        )

    def prediction_names(self) -> list[str]:
        if self.classes is not None:
            return ["prediction", *(f"probability_{name}" for name in self.output_names())]
        return ["prediction"] if self.forest.outputs == 1 else [f"prediction_{name}" for name in self.output_names()]

    def predict_columns(self, X: Any, base_margin: Any = None, n_jobs: int | None = None) -> dict[str, Any]:
        values = self.values(X, base_margin, n_jobs)
        columns = [*([] if self.classes is None else [self.labels(values)]), *values]
        return dict(zip(self.prediction_names(), columns, strict=True))

    def predict_frame(self, X: Any, base_margin: Any = None, n_jobs: int | None = None) -> Any:
        """`prediction` and each class's probability, with X's index: cuDF for cuDF, and otherwise pandas."""
        if not type(X).__module__.startswith("cudf"):
            import pandas as pd

            columns = {name: to_host(column) for name, column in self.predict_columns(X, base_margin, n_jobs).items()}
            frame = pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None, copy=False)
            return (
                frame.astype({"prediction": "str"}) if columns.get("prediction", np.empty(0)).dtype == object else frame
            )
        import cudf

        values = move(self.values(X, base_margin, n_jobs), "cuda")
        frame = cudf.DataFrame(dict(zip(self.prediction_names()[-len(values) :], values, strict=True)))
        if self.classes is not None:
            frame.insert(
                0, "prediction", cudf.Series(self.classes.tolist()).take(likeliest(values)).reset_index(drop=True)
            )
        frame.index = X.index
        return frame

    # Explanation

    @property
    def is_one_hot(self) -> bool:
        """Whether each level of a category counts as a column of its own, to SHAP and to XGBoost."""
        return self.params["categorical_split"] == "one_hot" and self.forest.member_counts.max(initial=0) <= 1

    def explain(self, X: Any, n_jobs: int | None = None, sparse: bool | None = None) -> Any:
        """SHAP values, then the bias: [rows, columns + 1], or [rows, outputs, columns + 1]. They sum to the margin.

        `sparse` gives CSR with the columns of `shap_names()`. That is the default for sparse X of over 4,096 columns.
        """
        device, matrix = self.encoded(X, n_jobs)
        sparse = isinstance(matrix, Sparse) and matrix.width > shap.WIDE if sparse is None else sparse
        values = shap.explain(device, self.forest, self.is_one_hot, self.base_margin, matrix, sparse)
        return values if sparse or self.forest.outputs > 1 else values[:, 0]

    def output_names(self) -> list[str]:
        """The classes, or else the quantiles."""
        if self.classes is not None:
            return [class_text(label) for label in self.classes.tolist()]
        return [str(alpha) for alpha in listed(self.params["quantile_alpha"])]

    def shap_names(self) -> list[str]:
        names = [*self.encoding.names, "bias"]
        if self.forest.outputs > 1:
            names = [f"{name}_{output}" for output in self.output_names() for name in names]
        return distinct(names)

    def explain_columns(self, X: Any, n_jobs: int | None = None) -> dict[str, Any]:
        values, names = self.explain(X, n_jobs, sparse=False), self.shap_names()
        return dict(zip(names, values.reshape(len(values), len(names)).T, strict=True))

    def feature_importance(self, kind: str = "gain") -> dict[str, float]:
        """Each input column's total "gain", "cover" or "count" of splits."""
        totals = inspection.importance(self.forest, len(self.columns), kind)
        return dict(zip(self.encoding.names, totals.tolist(), strict=True))

    def apply(self, X: Any, n_jobs: int | None = None) -> Any:
        """[rows, trees]: the leaves that each row reaches, numbered as in `dump`."""
        device, matrix = self.encoded(X, n_jobs)
        return inspection.leaves(device, self.forest, matrix)

    def dump(self, trees: Any = None) -> str:
        """The chosen trees, or all, as an indented outline."""
        return inspection.dump(self, listed(range(len(self.forest)) if trees is None else trees))

    # Evaluation

    def scorer(self, device: Device, metrics: Any) -> Scorer:
        trained = [name for name in listed(self.params["eval_metric"]) if name.partition("@")[0] in NAMES]
        usual = dict.fromkeys([self.default_metric, *USUAL_METRICS[self.task], *trained])
        return Scorer(device, self.objective, self.params, listed(metrics) or list(usual))

    def targets(self, device: Device, rows: Rows, count: int) -> Targets:
        name = labels.role_name(rows.y, "y")
        y = labels.encode_labels(labels.read_labels(rows.y, count), name, self.objective, self.classes)
        weights = labels.read_weights(rows, count)
        y, weights = (None if x is None else device.xp.array(move(x, device.name), order="C") for x in (y, weights))
        queries = None if rows.group is None else Queries.of(device, read_groups(rows.group, count), weights)
        return Targets(y, weights, queries)

    def summarise(self, rows: Rows, metrics: Any = None, n_jobs: int | None = None) -> "Summary":
        """What `report` needs to know of these rows."""
        device, margins = self.margins(rows.X, rows.base_margin, n_jobs)
        scorer, targets = self.scorer(device, metrics), self.targets(device, rows, margins.shape[1])
        return Summary(scorer.metrics, device.name, scorer.summarise(margins, targets))

    def report(self, summaries: list["Summary"]) -> dict[str, float]:
        device = open_device("auto" if summaries[0].device == "cuda" else "cpu")
        return self.scorer(device, summaries[0].metrics).report([summary.parts for summary in summaries])

    def evaluate(
        self, X: Any, y: Any, weight: Any = None, group: Any = None, metrics: Any = None, base_margin: Any = None
    ) -> dict[str, float]:
        return self.report([self.summarise(Rows(X, y, weight, group, base_margin), metrics)])

    # Storage

    def fingerprint(self) -> str:
        """A hash of everything that decides a prediction."""
        digest = hashlib.sha256(json.dumps(file.deciding(self), sort_keys=True).encode())
        for name in DECIDING:
            digest.update(getattr(self.forest, name))
        return digest.hexdigest()

    def to_bytes(self) -> bytes:
        return file.to_bytes(self)

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "the model") -> "Model":
        return cls(**file.from_bytes(data, source))

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic(path) as draft:
            draft.write_bytes(self.to_bytes())

    def to_xgboost(self, path: str | os.PathLike[str], sparse: bool | None = None) -> None:
        """Write XGBoost's JSON. With `sparse`, the default after sparse training, absent entries score as zeros."""
        content = export.to_json(self, self.is_sparse if sparse is None else sparse)
        with atomic(path) as draft:
            draft.write_bytes(content)

    def xgboost_features(self, X: Any) -> Any:
        """X as the exported model takes it: a SciPy CSR matrix, with categories encoded."""
        return export.features(self, *self.encoded(X))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_bytes, (self.to_bytes(),)


@dataclass
class Summary:
    metrics: list[Any]
    device: str
    parts: list[Any]


def load(path: str | os.PathLike[str]) -> Model:
    return Model.from_bytes(Path(path).read_bytes(), os.fspath(path))


def by_row(values: Any) -> Any:
    return values[0] if len(values) == 1 else values.T


def likeliest(probabilities: Any) -> Any:
    if len(probabilities) == 2:
        return (probabilities[1] > probabilities[0]).view(np.uint8)
    return probabilities.argmax(axis=0)
