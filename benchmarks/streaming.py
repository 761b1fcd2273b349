"""A round on 10M x 400 when only a quarter of the binned rows fit the device, beside XGBoost's external memory.

python benchmarks/streaming.py
"""

import time
from typing import Any
from unittest.mock import patch

import cupy
import xgboost
from contenders import DEFAULTS
from shapes import features

import gpuboost
from gpuboost.cuda.transfer import host_array
from gpuboost.learning import memory

ROWS, COLUMNS, ROUNDS, BATCHES = 10_000_000, 400, 5, 8
STATE_BYTES = 40  # a row, as docs/gpu.md counts them


class Clock(xgboost.callback.TrainingCallback):
    """Milliseconds a round, after the second."""

    def __init__(self) -> None:
        self.marks: list[float] = []

    def after_iteration(self, *_: Any) -> bool:
        cupy.cuda.runtime.deviceSynchronize()
        self.marks.append(time.perf_counter())
        return False

    @property
    def ms(self) -> float:
        return 1e3 * (self.marks[-1] - self.marks[1]) / (len(self.marks) - 2)


class Batches(xgboost.DataIter):
    def __init__(self, X: Any, y: Any) -> None:
        super().__init__(cache_prefix="cache", on_host=True, min_cache_page_bytes=0)  # a lone page would stay resident
        self.X, self.y, self.at = X, y, 0

    def next(self, give: Any) -> bool:
        if self.at < ROWS:
            give(data=self.X[self.at : self.at + ROWS // BATCHES], label=self.y[self.at : self.at + ROWS // BATCHES])
        self.at += ROWS // BATCHES
        return self.at <= ROWS

    def reset(self) -> None:
        self.at = 0


def copy_ms(size: int) -> float:
    source, target = host_array(1 << 29), cupy.empty(1 << 29, "u1")
    cupy.cuda.runtime.deviceSynchronize()
    began = time.perf_counter()
    for _ in range(4):
        target.data.copy_from_host(source.data.ptr, 1 << 29)
    return 1e3 * (time.perf_counter() - began) * size / (1 << 31)


def main() -> None:
    X, signal = features(cupy, ROWS, COLUMNS)
    y, params = (signal > 0).astype("f4"), DEFAULTS | {"n_estimators": ROUNDS}
    whole, streamed, theirs, plans, plan = Clock(), Clock(), Clock(), [], memory.plan
    expected = gpuboost.train(X, y, callbacks=[whole.after_iteration], **params)
    with patch.object(memory, "plan", lambda *given: plans.append(plan(*given)) or plans[-1]):
        budget = ROWS * (STATE_BYTES + COLUMNS // 4)
        model = gpuboost.train(X, y, callbacks=[streamed.after_iteration], memory_budget=budget, **params)
    copying = params["max_depth"] * copy_ms((ROWS - plans[0].resident) * COLUMNS)
    print(f"in memory {whole.ms:.1f} ms; streamed {streamed.ms:.1f} ms with {plans[0].resident / ROWS:.0%} resident")
    print(f"copying the rest once a level {copying:.1f} ms, so {streamed.ms / max(copying, whole.ms):.2f}x the floor")
    print("same fingerprint:", model.fingerprint() == expected.fingerprint(), flush=True)
    params.pop("n_estimators")
    free = cupy.cuda.runtime.memGetInfo()[0]
    with xgboost.config_context(use_cuda_async_pool=True):
        matrix = xgboost.ExtMemQuantileDMatrix(Batches(X, y), max_bin=255, cache_host_ratio=0.75)
        xgboost.train(params | {"device": "cuda"}, matrix, ROUNDS, callbacks=[theirs])
        held = free - cupy.cuda.runtime.memGetInfo()[0]
    ratio = theirs.ms / streamed.ms
    print(f"XGBoost with 75% on the host {theirs.ms:.1f} ms: {ratio:.2f}x ours; it holds {held / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
