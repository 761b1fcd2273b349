import threading
import time
import uuid

import numpy as np
import pytest
from dask_clusters import resize
from distributed import get_worker, secede
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuboost.pipeline.collectives.host import MERGE, REPLACE, SEND, HostCollective, schedule
from gpuboost.pipeline.collectives.links import Links
from gpuboost.pipeline.collectives.packing import add_packed, pack
from gpuboost.pipeline.collectives.turns import take_turn
from gpuboost.pipeline.errors import Interrupted


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 63), st.integers(0, 300), st.floats(0, 1), st.integers(0, 2**32))
def test_packing_is_exact(bits, length, share_of_zeros, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-(2**bits), 2**bits, length)
    values[rng.random(length) < 0.1] = rng.choice([-(2**bits), 2**bits - 1])
    values[rng.random(length) < share_of_zeros] = 0
    total = np.ones(length, np.int64)
    add_packed(pack(values), total)
    np.testing.assert_array_equal(total, values + 1)


def test_packing_spends_bytes_only_on_the_digits_in_use():
    values = np.zeros(64_000, np.int64)
    assert len(pack(values)) < 1100
    values[::4] = -30_000
    assert len(pack(values)) < 16_000 * 2 + 9100


def test_a_sum_of_another_length_is_refused():
    with pytest.raises(RuntimeError, match="out of step"):
        add_packed(pack(np.ones(3, np.int64)), np.zeros(300, np.int64))


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 13, 64])
def test_the_schedule_counts_every_rank_once(size):
    steps = [list(schedule(rank, size)) for rank in range(size)]
    held, sent = [[rank] for rank in range(size)], {}
    for _ in range(size + 20):
        for rank in range(size):
            if steps[rank]:
                action, peer = steps[rank][0]
                if action == SEND:
                    sent[rank, peer] = held[rank]
                elif (peer, rank) not in sent:
                    continue
                else:
                    held[rank] = sent.pop((peer, rank)) + {MERGE: held[rank], REPLACE: []}[action]
                steps[rank].pop(0)
    assert not any(steps) and not sent
    assert all(sorted(ranks) == list(range(size)) for ranks in held)


def start_on_each(client, work, timeout=120):
    addresses, session = sorted(client.nthreads()), uuid.uuid4().hex

    def task():
        secede()
        try:
            with Links(get_worker(), session, addresses, timeout, lambda: False) as links:
                return work(HostCollective(links))
        except Exception as error:
            return error

    return [client.submit(task, workers=[address], pure=False) for address in addresses]


def test_sums_and_gathers_between_processes(client):
    resize(client, 3)

    def work(collective):
        sums = []
        for shape in [(0,), (5,), (300_000, 2)]:
            sums.append(np.random.default_rng(collective.rank).integers(-(2**60), 2**60, shape))
            collective.allreduce(sums[-1])
        return sums, collective.allgather({"from": collective.rank})

    for sums, gathered in client.gather(start_on_each(client, work)):
        assert gathered == [{"from": 0}, {"from": 1}, {"from": 2}]
        for total in sums:
            parts = [np.random.default_rng(rank).integers(-(2**60), 2**60, total.shape) for rank in range(3)]
            np.testing.assert_array_equal(total, sum(parts))


def test_one_failure_interrupts_every_worker(client):
    resize(client, 3)

    def work(collective):
        collective.allgather(None)
        if collective.rank == 2:
            raise KeyError("mine")
        collective.allgather(None)

    *others, failed = client.gather(start_on_each(client, work, timeout=600))
    assert isinstance(failed, KeyError)
    assert all(isinstance(error, Interrupted) and error.late is None for error in others)


def test_groups_take_turns_and_a_queue_misses_no_deadline(client):
    def work(collective):
        with take_turn(collective):
            start = time.time()
            threading.Event().wait(1.5)
            return start, time.time()

    groups = client.gather([start_on_each(client, work, timeout=4) for _ in range(4)])
    for spans in zip(*groups, strict=True):
        moments = [moment for span in sorted(spans) for moment in span]
        assert moments == sorted(moments)
