"""Times SHAP values beside XGBoost's, on the same trees: XGBoost is given the exported model.

python benchmarks/explain.py [--device cuda] [--rows 20000] [--depths 6 12] [--threads 1]

Each time is the best of `--repeats` calls on a newly loaded model, so it includes laying the trees out.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

import gpuboost
from gpuboost.device import move, resolve, to_host


def noisy_rows(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Non-linear labels with noise, so that trees fill their depth."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns), np.float32)
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2:14]).sum(axis=1) + 2 * random.standard_normal(rows) > 0


def best_time(prepare: Callable[[], Callable[[], Any]], repeats: int) -> tuple[float, np.ndarray]:
    times = []
    for _ in range(repeats):
        work, start = prepare(), time.perf_counter()
        values = work()
        float(values[0, 0])  # waits for the GPU
        times.append(time.perf_counter() - start)
    return min(times), to_host(values)


def compare(model: gpuboost.Model, rows: Any, device: str, threads: int, repeats: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        model.to_xgboost(path := Path(folder, "model.json"))
        booster = xgboost.Booster({"device": device, "nthread": threads}, model_file=path)
    saved, matrix = model.to_bytes(), xgboost.DMatrix(rows)
    model.explain(rows[:64])  # compiles
    booster.predict(xgboost.DMatrix(rows[:64]), pred_contribs=True)
    ours, values = best_time(lambda: partial(gpuboost.Model.from_bytes(saved).explain, rows, threads), repeats)
    again, _ = best_time(lambda: partial(model.explain, rows, threads), repeats)
    theirs, expected = best_time(lambda: partial(booster.predict, matrix, pred_contribs=True), repeats)
    return (
        f"{len(model.forest.feature):,} nodes, {len(rows):,} rows: gpuboost {1e3 * ours:.1f} ms "
        f"({1e3 * again:.1f} on a later call), XGBoost {1e3 * theirs:.1f} ms, {theirs / ours:.1f}x; "
        f"largest difference {abs(values - expected).max():.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rows", type=int, help="default: 20,000 on a GPU, 500 on the CPU")
    parser.add_argument("--depths", type=int, nargs="+", default=[6, 12])
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    device = resolve(options.device)
    X, y = (move(array, device) for array in noisy_rows(2_000_000 if device == "cuda" else 100_000, 28))
    rows = X[: options.rows or (20_000 if device == "cuda" else 500)]
    for depth in options.depths:
        model = gpuboost.train(X, y, n_estimators=100, max_depth=depth, learning_rate=0.1, device=device)
        print(f"{device}, depth {depth},", compare(model, rows, device, options.threads, options.repeats), flush=True)


if __name__ == "__main__":
    main()
