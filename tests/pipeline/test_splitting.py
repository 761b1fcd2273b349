import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask_clusters import in_pieces, queries, spread, table
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuboost.errors import DataError, ParameterError
from gpuboost.pipeline import Split
from gpuboost.pipeline.hashing import hash_rows


def held(frame, partitions=3, **options):
    return list(spread(frame, partitions).gpuboost.split(**options)[1].index.compute())


def hashes(values, dtype=None):
    return hash_rows(pd.DataFrame({"x": pd.Series(values, dtype=dtype)}), ["x"])


def test_the_sides_share_out_the_rows():
    frame = table()
    train, valid = (side.compute() for side in spread(frame, 4).gpuboost.split(0.25))
    assert len(valid) / len(frame) == pytest.approx(0.25, abs=0.025)
    pd.testing.assert_frame_equal(pd.concat([train, valid]).sort_index(), spread(frame, 4).compute())


def test_a_row_keeps_its_side_however_the_data_grows_or_is_laid_out():
    frame = table()
    side = held(frame)
    assert held(frame, partitions=11) == side
    assert held(frame[:1000]) == [row for row in side if row < 1000]
    assert sorted(held(frame.iloc[::-1, ::-1])) == side
    assert held(frame.astype({"city": "category", "count": float}).rename(columns=str.upper)) == side
    assert set(held(frame, fraction=0.1)) < set(side)
    assert len(set(held(frame, seed=1)) & set(side)) == pytest.approx(0.2 * len(side), rel=0.25)


def test_the_hash_never_changes():
    frame = pd.DataFrame({"a": [7, 2**60 + 1], "b": [0.1, None], "c": ["é", "007"]})
    assert hash_rows(frame, frame.columns, seed=3).tolist() == [18093613350047590017, 5054540293179066484]


def test_the_hash_goes_by_meaning():
    expected = hashes([7, 0, None], "Int64")
    for values, dtype in [([7.0, -0.0, np.nan], "float32"), (["7", "0", None], "str"), ([7, 0, None], "category")]:
        np.testing.assert_array_equal(hashes(values, dtype), expected)
    np.testing.assert_array_equal(hashes([0.1, 1e-3, 52.37], "float32"), hashes([0.1, 1e-3, 52.37]))


def test_a_parser_that_is_off_in_the_last_bits_moves_no_row():
    rng = np.random.default_rng(0)
    short = [
        rng.uniform(-(10**size), 10**size, 20_000).round(places) for size in (1, 4, 7, 9) for places in (0, 1, 2, 5)
    ]
    values = np.concatenate([*short, rng.lognormal(0, 5, 300_000), 2.0 ** np.arange(-30, 30), [2**24 + 1, 4194304.25]])
    values = values[values != 0]
    for step in (-2, -1, 1, 2):
        np.testing.assert_array_equal(hashes((values.view(np.int64) + step).view(np.float64)), hashes(values))


@pytest.mark.parametrize("first", [0, 1_700_000_000, 1_700_000_000_000_000, 2**62])
@pytest.mark.parametrize("dtype", ["int64", "UInt64", "int64[pyarrow]", "str"])
def test_neighbouring_ids_hash_apart(first, dtype):
    assert len(set(hashes(pd.Series(first + np.arange(2000)).astype(dtype)))) == 2000


def test_swapping_values_between_columns_changes_the_hash():
    assert len(set(hash_rows(pd.DataFrame(np.eye(50)), range(50)))) == 50


def test_sparse_rows_are_hashed_by_their_entries():
    lists = pd.ArrowDtype(pa.list_(pa.float64()))
    found = hashes([[1, 2], [], [2, 1], [1, 2], [1]], lists)
    assert found[0] == found[3] and len(set(found)) == 4
    np.testing.assert_array_equal(hashes([[2, 1], [1, 2]], lists), found[2:4])


@pytest.mark.parametrize("option", [{"group": "query"}, {"key": ["query"]}])
def test_a_key_or_query_stays_on_one_side(option):
    train, valid = (set(side["query"].compute()) for side in spread(queries(), 5).gpuboost.split(0.3, **option))
    assert train and valid and not train & valid


def test_the_latest_rows_are_held_out(client):
    frame = table()
    frame.loc[:9, "day"] = pd.NaT
    train, valid = (side.compute() for side in spread(frame, 5).gpuboost.split(0.2, time="day"))
    assert train["day"].max() < valid["day"].min()
    assert len(valid) / len(frame) == pytest.approx(0.2, abs=0.005)
    assert train["day"].isna().sum() == 10


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([-1e9, -2.5, 0, 1e-9, 3, 4, 2e18]), min_size=2, max_size=30), st.floats(0.01, 0.99))
def test_the_cutoff_is_the_nearest_that_leaves_both_sides_rows(times, fraction):
    times = np.array([*times, -3.0])
    frame = pd.DataFrame({"t": times})
    cutoff = Split.plan(in_pieces([frame[:2], frame[:0], frame[2:]]), fraction, time="t").cutoff
    misses = {time: abs((times >= time).mean() - fraction) for time in np.unique(times)[1:]}
    assert misses[cutoff] == pytest.approx(min(misses.values()))


@pytest.mark.parametrize("option", [{}, {"key": "count", "seed": 5}, {"time": "day"}])
def test_a_stored_split_applies_to_later_data_with_more_columns(option):
    frame = table()
    stored = json.dumps(Split.plan(spread(frame, 3), 0.2, **option).to_dict())
    later = pd.concat([frame, table(500, seed=1)]).assign(new=1.5)
    assert list(np.flatnonzero(Split(**json.loads(stored)).held_out(later)[: len(frame)])) == held(frame, **option)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"fraction": 20}, ParameterError, "between 0 and 1"),
        ({"key": []}, ParameterError, "at least one column"),
        ({"key": "city", "time": "day"}, ParameterError, "key and time"),
        ({"key": ["citty"]}, DataError, "'citty'; did you mean 'city'"),
        ({"time": "city"}, DataError, "'city'"),
        ({"time": "same"}, DataError, "fewer than two"),
    ],
)
def test_a_bad_split_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        spread(table(50).assign(same=1), 2).gpuboost.split(**options)
