"""Very long, very wide, and very many fits."""

import gc
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_more_than_two_to_the_32_cells(device):
    """Rows are overlapping windows of one sequence, so only the bins take up room. The signal is in the last rows."""
    xp = pytest.importorskip("cupy") if device == "cuda" else np
    rows, width, tail = 4_400_000, 1024, 100_000
    assert (rows - tail) * width > 2**32
    sequence = np.random.default_rng(0).integers(0, 4, rows + width).astype(np.float32)
    sequence[-tail:] += 4
    X = xp.lib.stride_tricks.as_strided(xp.asarray(sequence), (rows, width), (4, 4))
    y = xp.where(X[:, -1] >= 4, X[:, -1] + 0.5, 0.0)
    model = gpuboost.train(X, y, n_estimators=1, max_depth=3, learning_rate=1, reg_lambda=0, device=device)
    assert model.forest.used[0].tolist() == [width - 1] and model.forest.cover[0] == rows
    assert float(abs(model.predict(X) - y).max()) < 1e-3


@pytest.mark.gpu
def test_device_memory_returns_after_200_fits_and_a_failure():
    import cupy

    def fail(progress):
        if progress.rounds == 2:
            raise RuntimeError("midway")

    def fit(number, **more):
        params = {"max_depth": 3 + number % 4, "subsample": 1 - number % 2 / 2, "n_estimators": 3, "device": "cuda"}
        gpuboost.train(X, y, valid=(X, y), **params, **more).predict(X)

    def held():
        gc.collect()
        cupy.cuda.Device().synchronize()
        pool = cupy.get_default_memory_pool()
        pool.free_all_blocks()
        return pool.used_bytes(), cupy.cuda.runtime.memGetInfo()[0]

    X = cupy.asarray(np.random.default_rng(0).normal(size=(50_000, 20)), np.float32)
    y = X[:, 0] * X[:, 1]
    for number in range(4):  # loads the kernels, which stay
        fit(number)
    used, free = held()
    for number in range(200):
        if number == 100:
            with pytest.raises(RuntimeError, match="midway"):
                fit(number, callbacks=[fail])
        fit(number)
    used_after, free_after = held()
    assert used_after <= used
    assert free - free_after <= 16 << 20  # the driver takes memory in blocks; a fit's arrays come to 5 MB


def peak_bytes(work):
    work()  # compiles
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sparse_columns_cost_memory_by_their_entries():
    rows, width = 20_000, 100_000  # 2 GB as bytes
    X = scipy.sparse.random_array((rows, width), density=5e-5, rng=0, format="csr")
    y = np.arange(rows) % 50 == 0
    X = scipy.sparse.hstack([X, y[:, None] * 1.0], format="csr")
    predicted, peak = peak_bytes(
        lambda: gpuboost.train(X, y, n_estimators=5, max_depth=2, learning_rate=1, device="cpu").predict(X)
    )
    assert (predicted == y).all() and peak < 150e6


def test_levels_cost_memory_by_the_row():
    codes = np.random.default_rng(0).integers(0, 50_000, 50_000)  # 2.5 GB as one-hot bytes
    codes[::50] = 77
    X, y = pd.DataFrame({"id": codes}), codes == 77
    params = {"categorical": ["id"], "n_estimators": 5, "max_depth": 2, "learning_rate": 1, "device": "cpu"}
    predicted, peak = peak_bytes(lambda: gpuboost.train(X, y, **params).predict(X))
    assert (predicted == y).all() and peak < 50e6
