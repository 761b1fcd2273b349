"""Seeded synthetic data in the shapes that the benchmarks time, made with NumPy or CuPy.

Features are normal, skewed or tied, and labels are a noisy sum of interactions and waves, so that trees fill up.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from gpuboost.device import to_host

HELD_OUT = 200_000
LEVELS = [2, 3, 5, 7, 12, 16, 24, 31, 52, 105, 204, 400, 1300, 2000]  # 4,161 in all


@dataclass
class Data:
    X: Any
    y: Any
    X_valid: Any
    y_valid: Any
    group: Any = None
    group_valid: Any = None


@dataclass
class Case:
    make: Callable[[Any], Data]
    params: dict[str, Any] = field(default_factory=dict)
    validates: bool = False

    def but(self, **params: Any) -> "Case":
        return replace(self, params=self.params | params)


def features(xp: Any, rows: int, columns: int) -> tuple[Any, Any]:
    """The matrix, and a signal of unit variance with its noise."""
    random, plan = xp.random.default_rng(columns), np.random.default_rng(columns)
    X = random.standard_normal((rows, columns), dtype=np.float32)
    signal = xp.zeros(rows, np.float32)
    for a, b, c in plan.integers(0, min(columns, 60), (30, 3)) * max(columns // 60, 1):
        signal += float(plan.normal()) * (X[:, a] * (X[:, b] > plan.normal()) + xp.sin(2 * X[:, c]) * xp.tanh(X[:, a]))
    X[:, 1::4] = xp.exp(X[:, 1::4])
    X[:, 2::4] = xp.round(2 * X[:, 2::4])
    return X, (signal - signal.mean()) / signal.std() + 0.6 * random.standard_normal(rows, dtype=np.float32)


def split(X: Any, y: Any, rows: int) -> Data:
    return Data(X[:rows], y[:rows], X[rows:], y[rows:])


def binary(rows: int, columns: int, xp: Any, missing: float = 0, cut: float = 0, dull: bool = False) -> Data:
    X, signal = features(xp, rows + min(rows, HELD_OUT), columns)
    for first in range(0, columns if missing else 0, 44):  # a station's measurements are present together
        X[xp.random.default_rng(first).random(len(X)) < missing, first : first + 44] = np.nan
    if dull:
        X[:, ::3], X[:, 1::3] = 1.0, np.nan
    return split(X, (signal > cut).astype(np.float32), rows)


def classes(rows: int, columns: int, count: int, xp: Any) -> Data:
    X, signal = features(xp, rows + min(rows, HELD_OUT), columns)
    other = xp.tanh(X[:, 0] * X[:, 3] + X[:, 4])
    return split(X, xp.floor((xp.tanh(signal) + 0.2 * other + 1.2) / 2.4001 * count).astype(np.float32), rows)


def queries(rows: int, columns: int, size: int, xp: Any) -> Data:
    X, signal = features(xp, rows + min(rows, HELD_OUT), columns)
    data = split(X, xp.clip(xp.floor(signal + 1.5), 0, 4).astype(np.float32), rows)
    groups = (np.sort(np.random.default_rng(0).integers(0, n // size, n)) for n in (rows, len(data.y_valid)))
    return replace(data, group=next(groups), group_valid=next(groups))


def categories(rows: int, xp: Any, text: bool = False, floats: int = 0) -> Data:
    """As an integer matrix for `categorical`, or as a pandas frame with text."""
    total, random = rows + min(rows, HELD_OUT), xp.random.default_rng(0)
    codes = xp.stack([xp.floor(count * random.random(total, dtype=np.float32) ** 3) for count in LEVELS], axis=1)
    effects = xp.sin(codes * 12.9898 + xp.arange(len(LEVELS), dtype=np.float32))
    signal = (
        effects.sum(axis=1) + 2 * effects[:, 3] * effects[:, 8] + 2 * random.standard_normal(total, dtype=np.float32)
    )
    if not text:
        return split(codes, (signal > signal.mean()).astype(np.float32), rows)
    numbers, more = features(xp, total, floats)
    words = pd.array([f"level {number}" for number in range(max(LEVELS) + 1)], dtype="str")
    frame = pd.DataFrame({f"text{j}": words.take(to_host(codes[:, j]).astype(int)) for j in range(len(LEVELS))})
    frame = pd.concat([frame, pd.DataFrame(to_host(numbers)).add_prefix("number")], axis=1)
    return split(frame, to_host(signal + 3 * more > signal.mean()).astype(np.float32), rows)


def sparse(rows: int, columns: int, filled: int, xp: Any) -> Data:
    """Like word counts: a few columns are common and most are rare."""
    total, random = rows + min(rows, HELD_OUT), np.random.default_rng(0)
    indices = np.sort((columns ** random.random((total, filled))).astype(np.int32) - 1, axis=1).ravel()
    counts = random.geometric(0.4, total * filled).astype(np.float32)
    X = scipy.sparse.csr_matrix((counts, indices, np.arange(total + 1) * filled), (total, columns))
    X.sum_duplicates()
    signal = X.sqrt() @ random.normal(size=columns)
    return split(X, (signal + 0.5 * signal.std() * random.normal(size=total) > signal.mean()).astype(np.float32), rows)


def on_host(make: Callable[[Any], Data], xp: Any) -> Data:
    data = make(xp)
    return Data(*map(to_host, (data.X, data.y, data.X_valid, data.y_valid)))


def flights(xp: Any) -> Data:
    from gpuboost.workflows.example import real_flights

    frame = real_flights().dropna(subset="late").sample(frac=1, random_state=0).drop(columns="date")
    return split(frame.drop(columns="late"), (frame["late"] == "yes").to_numpy(np.float32), len(frame) * 4 // 5)


def letter(xp: Any) -> Data:
    """UCI's letter recognition data (D. Slate 1991), from the CSV file that LETTER_CSV names."""
    frame = pd.read_csv(os.environ["LETTER_CSV"])
    return split(frame.iloc[:, 1:].to_numpy(np.float32), frame.iloc[:, 0].factorize()[0].astype(np.float32), 16_000)


HIGGS = Case(partial(binary, 10_500_000, 28))
MILLION = Case(partial(binary, 1_000_000, 28))
SHAPES = {
    "small": Case(partial(binary, 100_000, 50)),
    "higgs": HIGGS,
    "higgs-12": HIGGS.but(max_depth=12),
    "bosch": Case(partial(binary, 1_070_000, 968, missing=0.8, cut=2.75)),
    "wide": Case(partial(binary, 400_000, 2000)),
    "yahoo": Case(partial(queries, 473_000, 700, 24), {"objective": "rank:ndcg"}),
    "7-classes": Case(partial(classes, 581_000, 54, 7), {"objective": "multi:softprob", "max_depth": 8}),
    "one-hot": Case(partial(categories, 10_000_000), {"max_depth": 8, "categorical": list(range(len(LEVELS)))}),
}
OPTIONS = {
    "validated": replace(HIGGS, validates=True),
    "sampled": HIGGS.but(subsample=0.5, colsample_bytree=0.5),
    "lossguide": HIGGS.but(grow_policy="lossguide", max_leaves=255, max_depth=0),
}
FROM_HOST = {
    "numpy": Case(partial(on_host, HIGGS.make)),
    "pandas": Case(partial(categories, 5_000_000, text=True, floats=12), {"max_depth": 8}),
    "csr": Case(partial(sparse, 1_000_000, 5000, 40)),
}
UNTUNED = {
    "100M-rows": Case(partial(binary, 100_000_000, 13), {"n_estimators": 20}),
    "3-features": Case(partial(binary, 10_000_000, 3)),
    "33-features": Case(partial(binary, 10_000_000, 33)),
    "100-classes": Case(partial(classes, 200_000, 30, 100), {"objective": "multi:softprob", "n_estimators": 10}),
    "depth-3": HIGGS.but(max_depth=3),
    "depth-16": MILLION.but(max_depth=16, n_estimators=20),
    "5000-rounds": Case(partial(binary, 20_000, 20), {"n_estimators": 5000, "max_depth": 4}),
    "100k-sparse": Case(partial(sparse, 500_000, 100_000, 40), {"n_estimators": 30}),
    "one-query": Case(partial(queries, 10_000, 50, 10_000), {"objective": "rank:ndcg"}),
    "dull-columns": Case(partial(binary, 2_000_000, 90, dull=True)),
}
CPU = {
    "1Mx28": MILLION,
    "100kx500": Case(partial(binary, 100_000, 500)),
    "flights": Case(flights),
    "letter": Case(letter, {"objective": "multi:softprob"}),
    "sparse": Case(partial(sparse, 300_000, 20_000, 40)),
    "10kx20": Case(partial(binary, 10_000, 20)),
}
SUITES = {"shapes": SHAPES, "options": OPTIONS, "host": FROM_HOST, "untuned": UNTUNED, "cpu": CPU}
CASES = {name: case for suite in SUITES.values() for name, case in suite.items()}
