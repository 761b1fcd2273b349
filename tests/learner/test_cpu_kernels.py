"""The CPU's vector paths against plain loops, at sizes on both sides of where each takes over."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import gpuboost
from gpuboost.device import open_device
from gpuboost.learning.queries import Queries


def walked(model, row):
    forest, margin = model.forest, model.base_margin[0]
    for node in forest.starts[:-1]:
        while (column := forest.feature[node]) >= 0:
            members = forest.members[forest.member_starts[node] : forest.member_starts[node + 1]]
            if len(members):
                right = row[column] in [float(model.columns[column].levels[member]) for member in members]
            else:
                right = not forest.missing_left[node] if np.isnan(row[column]) else row[column] > forest.threshold[node]
            node = forest.children[node] + right
        margin += forest.value[node]
    return margin


def ids_and_numbers(rows=6000):
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(0, 300, rows), random.normal(size=(rows, 3))])
    y = np.sin(X[:, 0] * 7) + X[:, 1] * (X[:, 2] > 0) + random.normal(0, 0.1, rows)
    return np.where(random.random(X.shape) < 0.1, np.nan, X), y


SUBSETS = {"categorical": [0], "categorical_split": "subset", "cat_penalty": 0, "cat_smooth": 0}


@pytest.mark.parametrize(
    "params",
    [
        {"gamma": 1e9},
        {"max_depth": 1},
        {"max_depth": 2},
        {"max_depth": 3, "categorical": [0]},
        {"max_depth": 0, "max_leaves": 5, "grow_policy": "lossguide"},
        {"max_depth": 7, "max_bin": 2000},
        SUBSETS,
    ],
    ids=str,
)
def test_a_row_scores_as_a_plain_walk_in_any_batch(params):
    X, y = ids_and_numbers()
    model = gpuboost.train(X, y, n_estimators=6, device="cpu", **params)
    expected = [walked(model, row) for row in X[:200]]
    for rows in (1, 15, 16, 64, 65, 200):
        np.testing.assert_array_equal(model.predict_margin(X[:rows]), expected[:rows])


def test_a_file_may_list_64_members_and_no_more():
    model = gpuboost.train(*ids_and_numbers(), n_estimators=1, max_depth=1, device="cpu", **SUBSETS)
    assert model.forest.member_counts.tolist() == [64, 0, 0]
    longer = replace(model, forest=replace(model.forest, member_counts=[65, 0, 0], members=np.arange(65)))
    with pytest.raises(gpuboost.ModelFileError, match="more than 64"):
        gpuboost.Model.from_bytes(longer.to_bytes())


def test_queries_of_any_length_sort_stably():
    random, device = np.random.default_rng(0), open_device("cpu")
    codes = random.permutation(np.repeat(np.arange(9), [1, 2, 63, 64, 65, 128, 129, 300, 1500]))
    scores = random.choice([-np.inf, -1.5, -0.0, 0.0, 2.0, *random.normal(size=40), np.inf], len(codes))
    np.testing.assert_array_equal(device.rank(Queries.of(device, codes, None), scores), np.lexsort([-scores, codes]))


@pytest.mark.parametrize("min_child_weight", [0, 1, 4, 5])
def test_rare_sparse_columns_split_as_dense_ones(min_child_weight):
    random = np.random.default_rng(min_child_weight)
    X = scipy.sparse.random_array(
        (800, 300), density=0.006, rng=random, data_sampler=lambda size: random.normal(size=size)
    ).tocsr()
    y = X @ random.normal(size=300)
    params = {"n_estimators": 4, "min_child_weight": min_child_weight, "device": "cpu"}
    assert gpuboost.train(X, y, **params).fingerprint() == gpuboost.train(X.toarray(), y, **params).fingerprint()


@pytest.mark.parametrize("share", [1, 0.6])
@pytest.mark.parametrize("rows, columns", [(10_000, 20), (9000, 33), (40_000, 9), (3000, 150)])
def test_the_work_of_16_threads_gives_the_model_of_one(rows, columns, share, monkeypatch):
    monkeypatch.setattr("gpuboost.cpu.MAX_THREADS", 16)  # the tasks run on whatever cores there are
    X = np.random.default_rng(columns).normal(size=(rows, columns))
    y, params = X[:, 0] * X[:, -1] + X.sum(axis=1), {"n_estimators": 3, "colsample_bytree": share, "device": "cpu"}
    alone, shared = (gpuboost.train(X, y, n_jobs=jobs, **params) for jobs in (1, 16))
    assert shared.fingerprint() == alone.fingerprint()
