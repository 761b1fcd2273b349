"""Real worker processes for tests, and a table to train on."""

import itertools
import logging
import multiprocessing
import os
import pkgutil
import signal
import threading
import time
from contextlib import contextmanager

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, get_worker
from distributed.utils import get_mp_context

import gpuboost
from gpuboost.pipeline.clusters import KEEP_RESTARTING, LOCAL

PARAMS = {"n_estimators": 10, "max_depth": 4, "subsample": 0.7, "colsample_bytree": 0.8, "device": "cpu"}


@contextmanager
def quick_cluster(**options):
    """Its workers fork from a process that has done the imports, so one starts in a fraction of a second."""
    with dask.config.set(KEEP_RESTARTING | {"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context()
        multiprocessing.set_forkserver_preload(["gpuboost.pipeline", "pytest"])
        options = LOCAL | {"threads_per_worker": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL} | options
        with LocalCluster(**options) as cluster:
            yield cluster


def resize(client: Client, count: int) -> list[str]:
    client.cluster.scale(count)
    eventually(lambda: len(client.nthreads()) == count)
    return sorted(client.nthreads())


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def table(rows=3000, seed=0):
    """Numbers with gaps, text with rare levels and nulls, a date, and a noisy label in words."""
    rng = np.random.default_rng(seed)
    city = rng.zipf(1.5, rows) % 60
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(size=rows)),
            "count": rng.integers(0, 50, rows),
            "city": pd.Series([f"city {n}" for n in city], dtype="str").mask(rng.random(rows) < 0.05),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 365, rows), unit="D"),
        }
    )
    signal_ = np.log(frame["size"].fillna(2)) + (city % 3 == 0) - frame["count"] / 40
    return frame.assign(label=np.where(signal_ + rng.logistic(size=rows) / 2 > 0, "yes", "no"))


def queries(rows=1500, seed=0):
    """Ranking data whose queries lie scattered."""
    rng = np.random.default_rng(seed)
    frame = table(rows, seed).assign(query=rng.integers(0, rows // 15, rows))
    return frame.assign(label=(frame["label"] == "yes") * 2 + rng.integers(0, 2, rows))


def spread(frame, partitions):
    return dd.from_pandas(frame, npartitions=partitions, sort=False)


def in_pieces(pieces):
    """A Dask frame with just these partitions, whatever their categories."""
    return dd.from_delayed([dask.delayed(piece) for piece in pieces], meta=pieces[0].iloc[:0], verify_meta=False)


def in_memory(frame, valid=None, *, weight=None, group=None, base_margin=None, **params):
    """The reference: `gpuboost.train` on the whole table."""
    roles = {"weight": weight, "group": group, "base_margin": base_margin}
    roles = {role: name for role, name in roles.items() if name is not None}
    features = [name for name in frame.columns if name != "label" and name not in roles.values()]
    if valid is not None:
        params["valid"] = (valid[features], valid["label"])
    return gpuboost.train(frame[features], frame["label"], **{r: frame[name] for r, name in roles.items()}, **params)


def die():
    """End the test's own worker process at once, as a crash would."""
    os.kill(os.getpid(), signal.SIGKILL)


def in_round(number, address, action):
    """A callback that calls `action` on one worker after that round."""

    def callback(progress):
        if progress.rounds == number and get_worker().address == address:
            action()

    return callback


def nccl_threads():
    return sum(thread.name == "gpuboost-nccl" for thread in threading.enumerate())


def die_in(place, call, delay):
    """Make this worker die `delay` seconds into that call of the function with this dotted name."""
    owner_name, _, name = place.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    original, calls = getattr(owner, name), itertools.count(1)

    def doomed(*args, **kwargs):
        if next(calls) != call:
            return original(*args, **kwargs)
        threading.Timer(delay, die).start()
        original(*args, **kwargs)
        time.sleep(60)

    setattr(owner, name, doomed)


def read_slice(number):
    return table()[250 * number : 250 * (number + 1)]
