"""Lost, failing and stalled workers, and a client that is interrupted or dies."""

import _thread
import os
import random
import signal
import subprocess
import sys
import threading
import time

import dask
import dask.dataframe as dd
import dask_clusters
import numpy as np
import pytest
from dask_clusters import PARAMS, die, die_in, eventually, in_memory, in_round, quick_cluster, resize, spread, table
from distributed import Client, get_worker

from gpuboost.learning.checkpoint import Checkpoint
from gpuboost.pipeline import ClusterError, connect

TABLE = table()
VALID = table(800, seed=1)


@pytest.fixture(scope="module")
def reference():
    return in_memory(TABLE, VALID, **PARAMS)


def fit(df=None, **options):
    df = spread(TABLE, 6) if df is None else df
    return df.gpuboost.fit("label", **PARAMS | {"valid": spread(VALID, 3)} | options)


def same(model, reference):
    return (model.fingerprint(), model.history) == (reference.fingerprint(), reference.history)


def training_threads(client):
    def count():
        import traceback

        stacks = [traceback.extract_stack(frame) for frame in sys._current_frames().values()]
        return sum(any(line.filename.endswith("rank.py") for line in stack) for stack in stacks)

    return sum(client.run(count).values())


@pytest.mark.parametrize("victim", [0, 2])
def test_a_worker_killed_in_round_five(client, reference, victim, notices):
    workers = resize(client, 3)
    assert same(fit(callbacks=[in_round(5, workers[victim], die)]), reference)
    [message] = notices
    assert f"lost worker {workers[victim]}" in message
    assert message.endswith(("from round 4", "from round 5"))


def test_the_only_worker_is_killed_and_its_successor_goes_on(client, reference, notices):
    [worker] = resize(client, 1)
    slow = [in_round(number, worker, lambda: time.sleep(0.6)) for number in (1, 2, 3)]
    assert same(fit(callbacks=[*slow, in_round(5, worker, die)]), reference)
    assert len(notices) == 1 and "lost worker" in notices[0] and "from round 0" not in notices[0]


def test_a_lost_partition_that_comes_back_with_other_rows(client, tmp_path):
    workers = resize(client, 2)
    changed = TABLE.assign(count=TABLE["count"].mask(TABLE.index == 1234, 77))
    marker = tmp_path / "changed"

    def read(number):
        return (changed if marker.exists() else TABLE)[500 * number : 500 * (number + 1)]

    def change_and_die():
        marker.touch()
        die()

    with pytest.warns(UserWarning, match="start"):
        model = fit(dd.from_map(read, range(6)), callbacks=[in_round(5, workers[1], change_and_die)])
    assert same(model, in_memory(changed, VALID, **PARAMS))


def test_lost_scattered_data_is_a_clear_error(client):
    workers = resize(client, 2)
    halves = [client.scatter(half, workers=[w]) for half, w in zip([TABLE[:1500], TABLE[1500:]], workers, strict=True)]
    with pytest.raises(ClusterError, match="cannot be computed again"):
        fit(dd.from_delayed(halves, meta=TABLE[:0]), callbacks=[in_round(2, workers[1], die)])


def test_retries_are_bounded(client):
    resize(client, 1)
    with pytest.raises(ClusterError, match=r"gave up after 4 .* lost worker"):
        fit(objective=lambda y, margin: die(), df=spread(TABLE.assign(label=TABLE["count"] + 0.5), 2), valid=None)


@pytest.mark.parametrize(("error", "words"), [(KeyError("oops"), "KeyError: 'oops'"), (MemoryError(), "out of memory")])
def test_a_worker_that_raises_is_named_once(client, reference, error, words, notices):
    workers = resize(client, 3)

    def fail():
        raise error

    with pytest.raises(ClusterError, match=f"worker {workers[1]} .*{words}"):
        fit(callbacks=[in_round(3, workers[1], fail)])
    assert not notices
    assert same(fit(), reference)


def test_a_worker_killed_for_its_memory_is_not_tried_again():
    def hoard(progress):
        get_worker().hoard = np.ones(10**9, np.uint8)
        time.sleep(120)

    with quick_cluster(n_workers=1, memory_limit="900MB") as cluster, Client(cluster) as client:
        [worker] = client.nthreads()
        with pytest.raises(ClusterError, match=f"worker {worker} ran out of memory"):
            fit(callbacks=[hoard])


def test_a_stalled_worker_is_named_and_the_next_fit_works(client, reference):
    workers = resize(client, 3)
    fit()  # a first fit loads the kernels, which a short timeout would not allow

    def stall():
        get_worker().wake.wait(300)

    client.run(lambda dask_worker: setattr(dask_worker, "wake", threading.Event()))
    with pytest.raises(ClusterError, match=f"^worker {workers[2]} did not answer within 5 s"):
        fit(callbacks=[in_round(3, workers[2], stall)], timeout=5)
    assert same(fit(), reference)
    assert training_threads(client) == 1
    client.run(lambda dask_worker: dask_worker.wake.set())
    eventually(lambda: not training_threads(client))


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_frees_the_workers(client, reference, workers, request):
    resize(client, workers)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt():
        eventually(lambda: training_threads(client) == workers)
        _thread.interrupt_main()

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        fit(n_estimators=100_000)
    eventually(lambda: not training_threads(client) and not any(client.has_what().values()))
    assert same(fit(), reference)


CRASHING_CLIENT = """
import sys, time
from dask_clusters import *
with Client(sys.argv[1]):
    slow = [lambda progress: time.sleep(0.6 if progress.rounds < 4 else 5)]
    valid = spread(table(800, seed=1), 2)
    spread(table(), 4).gpuboost.fit("label", valid=valid, checkpoint=sys.argv[2], callbacks=slow, **PARAMS)
"""


def test_a_checkpoint_outlives_the_client(client, reference, tmp_path):
    script = f"import sys; sys.path = {sys.path!r}\n{CRASHING_CLIENT}"
    with subprocess.Popen([sys.executable, "-c", script, client.scheduler.address, tmp_path]) as process:
        try:
            eventually(lambda: Checkpoint(tmp_path).load() is not None)
        finally:
            process.kill()
    saved = Checkpoint(tmp_path).load().n_rounds
    assert 0 < saved < 10

    def no_round_twice(progress):
        assert progress.rounds > saved

    assert same(fit(checkpoint=tmp_path, callbacks=[no_round_twice]), reference)
    eventually(lambda: not training_threads(client))


def test_a_checkpoint_of_other_data_starts_over(client, reference, tmp_path):
    fit(spread(TABLE[1:], 3), checkpoint=tmp_path)
    with pytest.warns(UserWarning, match="start"):
        assert same(fit(checkpoint=tmp_path), reference)
    assert same(Checkpoint(tmp_path).load(), reference)


def test_a_checkpoint_with_no_cluster(reference, tmp_path):
    def crash(progress):
        if progress.rounds == 6:
            raise OSError("power cut")

    with pytest.raises(OSError, match="power cut"):
        fit(checkpoint=tmp_path, callbacks=[crash])
    assert 0 < Checkpoint(tmp_path).load().n_rounds <= 6
    assert same(fit(checkpoint=tmp_path), reference)


# Where each stage's trial strikes, and how many calls a worker is sure to make there.
STAGES = {
    "reading": ("dask_clusters.read_slice", 1),
    "binning": ("gpuboost.pipeline.roles.Roles.rows", 6),
    "collective": ("gpuboost.pipeline.collectives.links.Links.receive", 70),
    "validating": ("gpuboost.learning.metrics.Scorer.summarise", 10),
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_a_kill_at_a_random_moment(client, reference, seed):
    rng = random.Random(seed)
    place, calls = list(STAGES.values())[seed % len(STAGES)]
    victim = rng.choice(resize(client, rng.choice([2, 3])))
    client.run(die_in, place, call=rng.randint(1, calls), delay=rng.random() / 1000, workers=[victim])
    df = dd.from_map(lambda number: dask_clusters.read_slice(number), range(12), meta=TABLE[:0])
    assert same(fit(df), reference)
    assert victim not in client.nthreads()


def test_a_local_worker_that_is_slow_to_restart_is_not_dropped():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}), connect(device="cpu") as client:
        before = client.run(os.getpid)
        os.kill(min(before.values()), signal.SIGKILL)
        eventually(lambda: client.nthreads().keys() - before.keys())
