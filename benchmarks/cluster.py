"""From a Dask frame in memory to a model and its predictions: gpuboost beside `categorize` and `xgboost.dask`.

    python benchmarks/cluster.py cuda    # 10M rows of cuDF on every local GPU
    python benchmarks/cluster.py cpu     # 1M rows of pandas on two workers with a thread each

Both sides run on one warm cluster, with one-hot splits, and the best of their runs counts.
"""

import argparse
import cProfile
import io
import pstats
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import xgboost.collective
import xgboost.dask
from distributed import Client, LocalCluster, futures_of, wait

from gpuboost.pipeline import connect
from gpuboost.pipeline.clusters import LOCAL

LEVELS = [2, 3, 4, 5, 7, 12, 16, 24, 31, 57, 100, 400, 1000, 2500]  # 4,161 in all
TEXT = [f"text{i}" for i in range(len(LEVELS))]
FLOATS = [f"float{i}" for i in range(12)]
PARAMS = {"max_depth": 8, "learning_rate": 0.1, "max_bin": 255, "objective": "binary:logistic"}


def partition(seed: int, rows: int, device: str) -> Any:
    """Skewed levels and floats, and a noisy label that depends on all of them."""
    if device == "cuda":
        import cudf as tables
        import cupy as xp
    else:
        tables, xp = pd, np
    rng, effects = xp.random.default_rng(seed), np.random.default_rng(0)
    columns, margin = {}, 0
    for name, count in zip(TEXT, LEVELS, strict=True):
        codes = (count * rng.random(rows) ** 2).astype(np.int32)
        columns[name] = tables.Series([f"level {i}" for i in range(count)]).take(codes).reset_index(drop=True)
        margin = margin + xp.asarray(effects.normal(0, 0.4, count))[codes]
    normals = rng.standard_normal((len(FLOATS), rows))
    columns |= {name: xp.exp(z) if i % 2 else z.copy() for i, (name, z) in enumerate(zip(FLOATS, normals, strict=True))}
    margin = margin + 0.5 * (xp.sin(2 * normals[::2]) * normals[1::2] + 0.5 * normals[::2]).sum(axis=0)
    return tables.DataFrame(columns | {"label": (rng.random(rows) * (1 + xp.exp(-margin)) < 1).astype(np.int32)})


@contextmanager
def timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[step] = time.perf_counter() - start


def ours(client: Client, df: Any, device: str, rounds: int) -> tuple[dict[str, float], Any]:
    seconds: dict[str, float] = {}
    with timed(seconds, "fit"):
        model = df.gpuboost.fit("label", n_estimators=rounds, device=device, progress=False, **PARAMS)
    with timed(seconds, "plan predict"):
        scores = df.gpuboost.predict(model).persist()
    with timed(seconds, "predict"):
        wait(scores)
    return seconds, scores["probability_1"]


def theirs(client: Client, df: Any, device: str, rounds: int) -> tuple[dict[str, float], Any]:
    seconds: dict[str, float] = {}
    with timed(seconds, "categorize"):
        X = df[TEXT + FLOATS].categorize(TEXT).persist()
        wait(X)
    with timed(seconds, "train"):
        matrix = xgboost.dask.DaskQuantileDMatrix(client, X, df["label"], max_bin=255, enable_categorical=True)
        params = PARAMS | {"device": device, "max_cat_to_onehot": max(LEVELS) + 1}
        loopback = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
        booster = xgboost.dask.train(client, params, matrix, rounds, coll_cfg=loopback)["booster"]
    with timed(seconds, "predict"):
        scores = xgboost.dask.inplace_predict(client, booster, X).persist()
        wait(scores)
    return seconds, scores


def training_loss(df: Any, scores: Any) -> float:
    """On the first partition."""
    y, p = (np.asarray(series.partitions[0].compute().to_numpy(), float) for series in (df["label"], scores))
    return -np.log(np.where(y == 1, p, 1 - p)).mean()


def calls(profiler: cProfile.Profile, pattern: str, count: int) -> str:
    pstats.Stats(profiler, stream=(text := io.StringIO())).sort_stats("cumulative").print_stats(pattern, count)
    return text.getvalue()


def profile_prediction(client: Client, df: Any, options: argparse.Namespace) -> None:
    def score(partition: Any, model: Any) -> str:
        model.predict_frame(partition)
        with cProfile.Profile() as profiler:
            model.predict_frame(partition)
        return calls(profiler, "", 35)

    model = df.gpuboost.fit("label", n_estimators=options.rounds, device=options.device, progress=False, **PARAMS)
    with cProfile.Profile() as profiler:
        scores = df.gpuboost.predict(model).persist()
    wait(scores)
    print("planning the predictions:", calls(profiler, "", 40))
    print("scoring one partition:", client.submit(score, futures_of(df)[0], model).result())


def instrument(dask_worker: Any, profile: bool) -> None:
    """From here on, the worker times the stages of a fit and counts what it sends."""
    from gpuboost import learning
    from gpuboost.pipeline.collectives.host import HostCollective
    from gpuboost.pipeline.collectives.links import Links

    fit, allreduce, send = learning.fit, HostCollective.allreduce, Links.send
    counts = dask_worker.counts = Counter()

    def timed_fit(*args: Any, on_binned: Any, **kwargs: Any) -> Any:
        start, profiler = time.perf_counter(), cProfile.Profile()

        def binned() -> None:
            counts.clear()
            counts["binning"] = time.perf_counter() - start
            on_binned()

        model = (profiler.runcall if profile else lambda f, *a, **k: f(*a, **k))(fit, *args, on_binned=binned, **kwargs)
        counts["rounds"] = time.perf_counter() - start - counts["binning"]
        if profile:
            dask_worker.profile_text = calls(profiler, "gpuboost", 45)
        return model

    def counted_allreduce(self: Any, array: Any) -> None:
        start = time.perf_counter()
        allreduce(self, array)
        counts.update(sums=1, summed=array.nbytes, summing=time.perf_counter() - start)

    def counted_send(self: Any, peer: int, data: Any) -> None:
        counts.update(sent=data.nbytes, messages=1)
        send(self, peer, data)

    learning.fit, HostCollective.allreduce, Links.send = timed_fit, counted_allreduce, counted_send


def break_down(client: Client, df: Any, options: argparse.Namespace) -> None:
    client.run(instrument, profile=options.profile)
    seconds, _ = ours(client, df, options.device, options.rounds)
    worker, counts = min(client.run(lambda dask_worker: dask_worker.counts).items())
    outside = seconds["fit"] - counts["binning"] - counts["rounds"]
    print(
        f"one more fit: encoding and binning {counts['binning']:.3f} s, rounds {counts['rounds']:.3f} s, "
        f"scheduling and the model's return {outside:.3f} s"
    )
    if counts["sums"]:
        each = {name: count / options.rounds for name, count in counts.items()}
        print(
            f"a round: {each['sums']:.1f} sums of {each['summed'] / 1e6:.2f} MB as int64, sent as "
            f"{each['sent'] / 1e6:.2f} MB in {each['messages']:.1f} messages; {each['summing'] * 1e3:.1f} ms in all"
        )
    if options.profile:
        print(client.run(lambda dask_worker: dask_worker.profile_text)[worker])
        profile_prediction(client, df, options)


@contextmanager
def cluster(device: str) -> Iterator[Client]:
    if device == "cuda":
        with connect(device="cuda") as client:
            yield client
    else:
        with LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as local, Client(local) as client:
            yield client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--partitions", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--profile", action="store_true", help="also print the calls of a fit and a prediction")
    options = parser.parse_args()
    rows = options.rows or {"cuda": 10_000_000, "cpu": 1_000_000}[options.device]

    with cluster(options.device) as client:
        meta = partition(0, 10, options.device).head(0)
        seeds = range(options.partitions)
        df = dd.from_map(partition, seeds, args=(rows // len(seeds), options.device), meta=meta).persist()
        wait(df)
        print(f"{rows:,} rows, {df.npartitions} partitions, {len(client.nthreads())} {options.device} workers")
        best = {}
        for name, job in {"gpuboost": ours, f"XGBoost {xgboost.__version__}": theirs}.items():
            job(client, df, options.device, 2)  # loads libraries and kernels
            runs = []
            for _ in range(options.runs):
                seconds, scores = job(client, df, options.device, options.rounds)
                runs.append(seconds)
                loss = training_loss(df, scores)
                del scores
            seconds = min(runs, key=lambda seconds: sum(seconds.values()))
            best[name] = sum(seconds.values())
            steps = ", ".join(f"{step} {value:.3f}" for step, value in seconds.items())
            print(f"{name}: {best[name]:.3f} s ({steps}); training logloss {loss:.4f}", flush=True)
        print(f"gpuboost is {best.popitem()[1] / best['gpuboost']:.2f}x as fast")
        break_down(client, df, options)


if __name__ == "__main__":
    main()
