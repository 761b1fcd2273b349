"""Prediction with 100 trees, on the same trees where the peer can load them.

python benchmarks/prediction.py cuda      against nvForest and XGBoost, on device data
python benchmarks/prediction.py cpu       against XGBoost
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xgboost
from contenders import DEFAULTS
from shapes import MILLION, SHAPES

import gpuboost
from gpuboost.device import open_device


def best_ms(work: Callable[[Any], Any], X: Any, wait: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        work(X)
        wait()
        times.append(time.perf_counter() - began)
    return 1e3 * min(times[1:])


def main(device: str) -> None:
    xp = open_device(device).xp
    wait = xp.cuda.runtime.deviceSynchronize if device == "cuda" else lambda: None
    cases = {name: SHAPES[name] for name in ("higgs", "higgs-12", "bosch")} if device == "cuda" else {"1Mx28": MILLION}
    for name, case in cases.items():
        data = case.make(xp)
        model = gpuboost.train(data.X, data.y, device=device, **DEFAULTS | case.params)
        with tempfile.TemporaryDirectory() as folder:
            model.to_xgboost(path := Path(folder) / "model.json")
            booster = xgboost.Booster({"device": device}, model_file=path)
            booster.set_param({"device": device})
            ways = {"gpuboost": model.predict_proba, "xgboost": booster.inplace_predict}
            if device == "cuda":
                import nvforest

                forest = nvforest.load_model(path, device="gpu").optimize(
                    batch_size=100_000, unique_batches=2, timeout=0.02
                )
                ways |= {"nvforest": forest.predict_proba, "reading it once": xp.ndarray.sum}
        for rows in [len(data.X)] if device == "cuda" else [1, 1000, len(data.X)]:
            times = {way: best_ms(work, data.X[:rows], wait, 3 if rows > 1000 else 300) for way, work in ways.items()}
            figures = (f"{way} {ms:.3g} ms ({ms / times['gpuboost']:.2f}x)" for way, ms in times.items())
            print(f"{name}, {rows:,} rows:", ", ".join(figures), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
