"""A client for the cluster that a job should run on."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

from gpuboost.device import resolve
from gpuboost.errors import ParameterError

# Threads of one worker share their histograms for free, but beyond this many, reading waits on the GIL.
THREADS_A_WORKER = 8

LOCAL: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": logging.ERROR,
}
# By default a local cluster drops a worker for good if it is absent 15 s after a death, even while it is restarting.
KEEP_RESTARTING = {"distributed.deploy.lost-worker-timeout": "1d"}


@contextmanager
def connect(address: str | None = None, device: str = "auto") -> Iterator[Client]:
    """The scheduler at `address`, else a new local cluster: a worker for each GPU, or workers over all the cores."""
    if address is not None:
        with Client(address) as client:
            yield client
    else:
        with dask.config.set(KEEP_RESTARTING), _local_cluster(device) as cluster, Client(cluster) as client:
            yield client


def _local_cluster(device: str) -> LocalCluster:
    if device not in ("auto", "cpu", "cuda"):
        raise ParameterError(f'device must be "auto", "cpu" or "cuda", not {device!r}')
    if resolve(device) == "cuda":
        from dask_cuda import LocalCUDACluster

        # Without a pool, each temporary column of cuDF costs a cudaMalloc and a cudaFree.
        return LocalCUDACluster(rmm_async=True, rmm_release_threshold=0.25, **LOCAL)
    workers = math.ceil(CPU_COUNT / THREADS_A_WORKER)
    return LocalCluster(n_workers=workers, threads_per_worker=CPU_COUNT // workers, **LOCAL)
