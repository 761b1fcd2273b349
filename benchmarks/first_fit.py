"""The first fit in a new process, with empty and then warm kernel caches. Starting CuPy is not counted.

python benchmarks/first_fit.py cuda|cpu
"""

import os
import subprocess
import sys
import tempfile

FIT = """
import sys, time, numpy
X = numpy.random.default_rng(0).normal(size=(100_000, 20)).astype("f4")
y = X[:, 0] * X[:, 1] > 0
if sys.argv[1] == "cuda":
    import cupy
    cupy.empty(1)
began = time.perf_counter()
import gpuboost
imported = time.perf_counter()
gpuboost.train(X, y, n_estimators=10, device=sys.argv[1])
print(f"{time.perf_counter() - began:.2f} s, of which importing gpuboost {imported - began:.2f} s")
"""

with tempfile.TemporaryDirectory() as folder:
    environment = os.environ | {"CUPY_CACHE_DIR": folder, "NUMBA_CACHE_DIR": folder, "CUDA_CACHE_PATH": folder}
    for cache in ("empty", "warm"):
        print(f"{sys.argv[1]}, {cache} cache: ", end="", flush=True)
        subprocess.run([sys.executable, "-c", FIT, sys.argv[1]], env=environment, check=True)
