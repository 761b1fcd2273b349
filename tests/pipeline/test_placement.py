from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuboost.pipeline.training.placement import place

GB = 10**9
TWO = {"a": 1, "b": 1}


def all_on_a(count, size):
    return dict.fromkeys(range(count), size), {key: ["a"] for key in range(count)}


def test_even_partitions_stay():
    holders = {0: ["a"], 1: ["b"], 2: ["b"], 3: ["a"], 4: ["a"]}
    owners = place(dict.fromkeys(holders, GB), holders, TWO, 1000, "cpu")
    assert owners == {key: worker for key, [worker] in holders.items()}


def test_partitions_move_only_when_the_rounds_repay_it():
    sizes, holders = all_on_a(8, GB)
    assert Counter(place(sizes, holders, TWO, 100, "cpu").values()) == {"a": 4, "b": 4}
    assert set(place(sizes, holders, TWO, 1, "cpu").values()) == {"a"}
    assert set(place(sizes, holders, TWO, 100, "cuda").values()) == {"a"}
    assert set(place(sizes, holders, TWO, 10_000, "cuda").values()) == {"a", "b"}


def test_a_worker_with_more_threads_takes_more():
    assert Counter(place(*all_on_a(8, GB), {"a": 1, "b": 3}, 1000, "cpu").values()) == {"a": 2, "b": 6}


def test_a_second_copy_is_a_free_move():
    sizes, holders = all_on_a(2, GB)
    assert place(sizes, holders | {0: ["a", "b"]}, TWO, 1, "cuda") == {0: "b", 1: "a"}


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, GB), st.sampled_from("abcd")), max_size=30), st.integers(1, 1000))
def test_no_placement_is_less_even_than_the_start(partitions, rounds):
    sizes = {key: size for key, (size, _) in enumerate(partitions)}
    before = {key: worker for key, (_, worker) in enumerate(partitions)}
    after = place(sizes, {key: [worker] for key, worker in before.items()}, dict.fromkeys("abcd", 1), rounds, "cpu")

    def heaviest(owners):
        return max(sum(sizes[key] for key in owners if owners[key] == worker) for worker in "abcd")

    assert after.keys() == sizes.keys()
    assert heaviest(after) <= heaviest(before)
