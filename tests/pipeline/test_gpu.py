"""The accessor on Dask-cuDF, and NCCL between two ranks that share a GPU. The CPU is the reference throughout."""

import gc
import logging
import os
import threading

import numpy as np
import pandas as pd
import pytest
from dask_clusters import PARAMS, die, eventually, in_memory, in_round, nccl_threads, queries, spread, table
from distributed import Client, LocalCluster, get_worker

from gpuboost.pipeline import ClusterError, Split, connect
from gpuboost.pipeline.clusters import LOCAL

pytestmark = pytest.mark.gpu

TABLE = table(20_000)
VALID = table(4000, seed=1)
ON_GPU = PARAMS | {"device": "cuda"}


@pytest.fixture(scope="module")
def reference():
    return in_memory(TABLE, VALID, **PARAMS)


def on_device(frame, partitions):
    cudf = pytest.importorskip("cudf")
    return pytest.importorskip("dask_cudf").from_cudf(cudf.from_pandas(frame), npartitions=partitions, sort=False)


def same(model, reference):
    return (model.fingerprint(), model.history) == (reference.fingerprint(), reference.history)


def test_the_gpu_in_process(reference):
    assert same(in_memory(TABLE, VALID, **ON_GPU), reference)
    assert same(on_device(TABLE, 3).gpuboost.fit("label", valid=on_device(VALID, 2), **ON_GPU), reference)


class TestDaskCuda:
    @pytest.fixture(scope="class", autouse=True)
    def gpu_client(self):
        pytest.importorskip("dask_cuda")
        with connect() as client:
            assert type(client.cluster).__name__ == "LocalCUDACluster"
            yield client

    def test_fit(self, reference):
        options = PARAMS | {"device": "auto"}
        assert same(on_device(TABLE, 7).gpuboost.fit("label", valid=on_device(VALID, 2), **options), reference)
        assert on_device(TABLE, 2).persist().gpuboost.fit("label", **options).fingerprint() == reference.fingerprint()

    def test_ranking(self):
        frame = queries()
        expected = in_memory(frame, group="query", **PARAMS)
        model = on_device(frame, 3).gpuboost.fit("label", group="query", **ON_GPU)
        assert model.fingerprint() == expected.fingerprint()
        assert on_device(frame, 3).gpuboost.evaluate(model) == model.evaluate(
            frame, frame["label"], group=frame["query"]
        )

    @pytest.mark.parametrize("method", ["predict", "explain"])
    def test_scores_stay_on_the_device(self, reference, method):
        frame = VALID.set_axis(np.random.default_rng(0).integers(0, 100, len(VALID)))
        lazy = getattr(on_device(frame, 3).gpuboost, method)(reference, keep=["count"] if method == "predict" else None)
        scores = lazy.compute()
        assert lazy.npartitions == 3 and type(scores).__module__.startswith("cudf")
        assert list(lazy.dtypes) == list(scores.dtypes)
        with_pandas = getattr(spread(frame, 1).gpuboost, method)(reference).compute(scheduler="sync")
        pd.testing.assert_frame_equal(scores.to_pandas()[with_pandas.columns], with_pandas, check_dtype=False)

    def test_evaluate(self, reference):
        assert on_device(VALID, 3).gpuboost.evaluate(reference, "label") == reference.evaluate(VALID, VALID["label"])

    @pytest.mark.parametrize("options", [{}, {"key": "id"}, {"time": "day"}], ids=str)
    def test_split(self, options):
        frame = VALID.assign(id=2**60 + np.arange(len(VALID)), flag=VALID["count"] > 9)
        train, valid = on_device(frame, 3).gpuboost.split(0.3, **options)
        expected = Split.plan(spread(frame, 1), 0.3, **options).held_out(frame)
        assert valid.compute().index.to_numpy().tolist() == np.flatnonzero(expected).tolist()
        assert len(train) == (~expected).sum()

    def test_one_hot(self):
        blocks, names = on_device(VALID, 3).gpuboost.one_hot(["city", "count"])
        matrix = blocks.compute()
        assert type(matrix).__module__.startswith("cupyx")
        expected = pd.get_dummies(VALID[["city", "count"]], columns=["city", "count"], prefix_sep="=")
        np.testing.assert_array_equal(matrix.get().toarray(), expected[names])

    def test_a_failed_fit_frees_the_device(self, gpu_client):
        def held():
            import cupy

            return sum(item.nbytes for item in gc.get_objects() if type(item) is cupy.ndarray)

        def fail(progress):
            raise KeyError("oops")

        df = on_device(TABLE, 2)
        df.gpuboost.fit("label", **ON_GPU)
        before = gpu_client.run(held)
        with pytest.raises(ClusterError, match="oops"):
            df.gpuboost.fit("label", callbacks=[fail], **ON_GPU)
        assert all(used <= before[worker] for worker, used in gpu_client.run(held).items())


class TestTwoRanks:
    @pytest.fixture(scope="class")
    def pair(self):
        options = LOCAL | {"silence_logs": logging.CRITICAL}
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
            yield client

    @pytest.fixture
    def ranks(self, pair):
        """NCCL takes the two workers for separate hosts."""
        pair.wait_for_workers(2, timeout=30)
        pair.run(lambda dask_worker: os.environ.update(NCCL_HOSTID=dask_worker.address))
        return sorted(pair.nthreads())

    def fit(self, *callbacks, timeout=30):
        # pandas partitions, as a restarted worker would take seconds to import cuDF.
        df, valid = spread(TABLE, 6), spread(VALID, 2)
        return df.gpuboost.fit("label", valid=valid, callbacks=list(callbacks), timeout=timeout, **ON_GPU)

    def test_workers_that_share_a_gpu_sum_through_the_host(self, pair, reference):
        assert same(self.fit(), reference)

    def test_nccl_gives_the_same_model(self, pair, ranks, reference):
        assert same(self.fit(lambda _: setattr(get_worker(), "communicators", nccl_threads())), reference)
        assert pair.run(lambda dask_worker: dask_worker.communicators) == dict.fromkeys(ranks, 1)

    def test_a_stalled_rank_is_named_and_nccl_is_aborted(self, pair, ranks):
        def stall_before_a_sum():
            from gpuboost.pipeline.collectives.nccl import NcclCollective

            original = NcclCollective.allreduce

            def stall(self, array):
                NcclCollective.allreduce = original
                get_worker().wake.wait(30)

            NcclCollective.allreduce = stall

        pair.run(lambda dask_worker: setattr(dask_worker, "wake", threading.Event()))
        try:
            with pytest.raises(ClusterError, match=f"^worker {ranks[1]} did not answer"):
                self.fit(in_round(3, ranks[1], stall_before_a_sum), timeout=4)
        finally:
            pair.run(lambda dask_worker: dask_worker.wake.set())
        eventually(lambda: not any(pair.run(nccl_threads).values()), 10)

    def test_a_rank_killed_in_a_sum(self, ranks, reference, notices):
        def die_in_next_sum():
            from gpuboost.pipeline.collectives.nccl import NcclCollective

            NcclCollective.allreduce = lambda self, array: die()

        assert same(self.fit(in_round(5, ranks[1], die_in_next_sum)), reference)
        assert notices == [f"gpuboost: lost worker {ranks[1]}; going on from round 5"]
