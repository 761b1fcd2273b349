"""What users hold after training."""

import hashlib
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuboost.data.columns import Column
from gpuboost.data.edges import Ragged
from gpuboost.data.encoding import Encoding
from gpuboost.data.matrices import Matrix, slices
from gpuboost.data.rows import Rows
from gpuboost.data.tables import level_text
from gpuboost.device import Device, array_module, device_of, move, open_device, to_host
from gpuboost.errors import ParameterError
from gpuboost.files import atomic
from gpuboost.formulas.losses import OBJECTIVES
from gpuboost.learning import labels
from gpuboost.learning.metrics import NAMES, Scorer, Targets, predictions
from gpuboost.learning.queries import Queries, read_groups
from gpuboost.model import file
from gpuboost.model.forest import DECIDING, Forest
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
        matrix = self.encoding.encode(X)
        device = open_device("cuda" if "cuda" in (device_of(X), *map(device_of, matrix.arrays)) else "cpu", n_jobs)
        runs = list(slices(matrix, device.name, limit=1 << 62))
        return device, runs[0]

    def margins(self, X: Any, base_margin: Any, n_jobs: int | None) -> tuple[Device, Any]:
        """[outputs, rows]."""
        device, matrix = self.encoded(X, n_jobs)
        margins = device.xp.empty((self.forest.outputs, matrix.rows))
        start = (
            self.base_margin[:, None] if base_margin is None else labels.read_margins(base_margin, *margins.shape[::-1])
        )
        margins[:] = move(start, device.name)
        device.add_trees(self.forest, matrix, margins)
        return device, margins

    def values(self, X: Any, base_margin: Any, n_jobs: int | None) -> Any:
        """[outputs, rows], or [classes, rows]."""
        device, margins = self.margins(X, base_margin, n_jobs)
        values = predictions(device, self.objective, margins)
        return device.xp.concatenate([1 - values, values]) if self.task == "binary" else values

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
            return ["prediction", *(f"probability_{class_text(label)}" for label in self.classes.tolist())]
        alphas = listed(self.params["quantile_alpha"])
        return ["prediction"] if self.forest.outputs == 1 else [f"prediction_{alpha}" for alpha in alphas]

    def predict_columns(self, X: Any, base_margin: Any = None, n_jobs: int | None = None) -> dict[str, Any]:
        values = self.values(X, base_margin, n_jobs)
        columns = [*([] if self.classes is None else [self.labels(values)]), *values]
        return dict(zip(self.prediction_names(), columns, strict=True))

    def predict_frame(self, X: Any, base_margin: Any = None, n_jobs: int | None = None) -> Any:
        """`prediction` and each class's probability, with X's index: cuDF for cuDF, and otherwise pandas."""
        if not type(X).__module__.startswith("cudf"):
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

    # Evaluation

    def scorer(self, device: Device, metrics: Any) -> Scorer:
        trained = [name for name in listed(self.params["eval_metric"]) if name.partition("@")[0] in NAMES]
        usual = dict.fromkeys([self.default_metric, *USUAL_METRICS[self.task], *trained])
        return Scorer(device, self.objective, self.params, listed(metrics) or list(usual))

    def summarise(self, rows: Rows, metrics: Any = None, n_jobs: int | None = None) -> "Summary":
        """What `report` needs to know of these rows."""
        device, margins = self.margins(rows.X, rows.base_margin, n_jobs)
        count, name = margins.shape[1], labels.role_name(rows.y, "y")
        y = labels.encode_labels(labels.read_labels(rows.y, count), name, self.objective, self.classes)
        weights = labels.read_weights(rows, count)
        y, weights = (None if x is None else device.xp.array(move(x, device.name), order="C") for x in (y, weights))
        queries = None if rows.group is None else Queries.of(device, read_groups(rows.group, count), weights)
        scorer = self.scorer(device, metrics)
        return Summary(scorer.metrics, device.name, scorer.summarise(margins, Targets(y, weights, queries)))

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


def class_text(label: Any) -> str:
    return str(label) if isinstance(label, bool) else level_text(label)
