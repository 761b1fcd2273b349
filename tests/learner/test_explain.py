"""SHAP values against their definition, and the other views of a model's trees."""

import dataclasses
import itertools
import math
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from mixed import mixed_table

import gpuboost
from gpuboost.device import move, to_host
from gpuboost.model import shap

TABLE, SIGNAL = mixed_table()
GRADES = np.array(["low", "mid", "top"])[np.digitize(SIGNAL, [0.5, 2])]


def train(X, y, **params):
    return gpuboost.train(X, y, **{"n_estimators": 4, "device": "cpu"} | params)


def numbers(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns)).astype(np.float32)
    y = np.sin(X.sum(axis=1)) + X[:, 0] * X[:, 1]
    X[random.random(X.shape) < 0.1] = np.nan
    return X, y


def members_of(forest, node):
    return forest.members[forest.member_starts[node] : forest.member_starts[node + 1]].tolist()


def child(forest, node, row):
    x, members = row[forest.feature[node]], members_of(forest, node)
    right = x in members if members else not forest.missing_left[node] if x != x else x > forest.threshold[node]
    return forest.children[node] + right


def encoded_rows(model, X):
    matrix = model.encoding.encode(X)
    return np.column_stack([matrix.column(j) for j in range(matrix.width)]).astype(np.float64)


def by_definition(model, row):
    """Shapley's sum over every coalition, where each level of a one-hot column is a player."""
    forest, values = model.forest, np.zeros((model.forest.outputs, len(row) + 1))
    values[:, -1] = model.base_margin

    def player(node):
        is_one_hot = model.params["categorical_split"] == "one_hot"
        return forest.feature[node], *(members_of(forest, node) if is_one_hot else ())

    def expected(node, known):
        if forest.feature[node] < 0:
            return forest.value[node]
        if player(node) in known:
            return expected(child(forest, node, row), known)
        both = forest.children[node] + np.arange(2)
        return sum(forest.cover[c] * expected(c, known) for c in both) / forest.cover[both].sum()

    for tree, (root, end) in enumerate(itertools.pairwise(forest.starts)):
        players = {player(node) for node in range(root, end) if forest.feature[node] >= 0}
        coalitions = [frozenset(c) for n in range(len(players) + 1) for c in itertools.combinations(players, n)]
        worth = {known: expected(root, known) for known in coalitions}
        values[tree % forest.outputs, -1] += worth[frozenset()]
        for known in coalitions:
            for newcomer in players - known:
                weight = 1 / (len(players) * math.comb(len(players) - 1, len(known)))
                values[tree % forest.outputs, newcomer[0]] += weight * (worth[known | {newcomer}] - worth[known])
    return values.squeeze()


CASES = {
    "repeated columns": (*numbers(500, 3), dict(max_depth=8)),
    "more players than one walk serves": (*numbers(500, 8), dict(max_depth=12, n_estimators=1)),
    "leafwise": (*numbers(500, 5), dict(max_depth=0, max_leaves=20, grow_policy="lossguide")),
    "one-hot": (TABLE, SIGNAL, dict(max_depth=4)),
    "subsets": (TABLE, SIGNAL, dict(max_depth=5, categorical_split="subset")),
    "classes": (TABLE, GRADES, dict(max_depth=3, n_estimators=2)),
    "some trees are stumps": (TABLE, SIGNAL, dict(max_depth=2, gamma=100, n_estimators=8)),
}


@pytest.mark.parametrize("case", CASES)
def test_values_are_shapleys(case):
    X, y, params = CASES[case]
    model = train(X, y, **params)
    found = model.explain(X)
    np.testing.assert_allclose(found.sum(axis=-1), model.predict_margin(X), atol=1e-11)
    for at, row in enumerate(encoded_rows(model, X[:4])):
        np.testing.assert_allclose(found[at], by_definition(model, row), atol=1e-11)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_the_gpu_gives_the_same_bits(case):
    X, y, params = CASES[case]
    model = train(X, y, **params)
    rows = move(X[:150], "cuda") if isinstance(X, np.ndarray) else {"size": move(X["size"].to_numpy()[:150], "cuda")}
    rows = rows if isinstance(X, np.ndarray) else dict(X[:150].items()) | rows
    for method in (model.explain, model.apply):
        np.testing.assert_array_equal(method(rows).get(), method(X[:150]))


@pytest.mark.gpu
def test_sparse_rows_on_the_gpu():
    sparse = pytest.importorskip("cupyx.scipy.sparse")
    X = scipy.sparse.random_array((300, 40), density=0.2, format="csr", rng=0)
    model, rows = train(X, X.sum(axis=1)), sparse.csr_matrix(scipy.sparse.csr_matrix(X))
    np.testing.assert_array_equal(model.explain(rows).get(), model.explain(X))
    np.testing.assert_array_equal(model.explain(rows, sparse=True).get().toarray(), model.explain(X))


def test_chunks_batches_and_threads_change_nothing(device, monkeypatch):
    X, y = numbers(400, 8)
    model = train(X, y, max_depth=9)
    whole = model.explain(X)
    np.testing.assert_array_equal(model.explain(X[7:8], n_jobs=1), whole[7:8])
    monkeypatch.setattr(shap, "PART_BYTES", 50_000)
    np.testing.assert_array_equal(to_host(gpuboost.Model.from_bytes(model.to_bytes()).explain(move(X, device))), whole)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_precision_follows_the_scale_of_the_labels(scale):
    X, y = numbers(300, 4)
    model = train(X, y * scale)
    np.testing.assert_allclose(model.explain(X).sum(axis=1), model.predict_margin(X), atol=1e-12 * scale)


def test_a_chain_of_a_hundred_splits():
    X, y = np.eye(120), 1.5 ** np.arange(120) % 7
    model = train(X, y, max_depth=0, max_leaves=110, grow_policy="lossguide", n_estimators=1, reg_lambda=0)
    assert model.forest.depths.max() > 100
    rows = np.vstack([X, np.ones(120)])
    np.testing.assert_allclose(model.explain(rows).sum(axis=1), model.predict_margin(rows), atol=1e-10)


def test_leaves_without_cover_stay_finite():
    X, y = numbers(300, 4)
    model = train(X, y)
    model.forest = dataclasses.replace(
        model.forest, cover=model.forest.cover * (np.arange(len(model.forest.cover)) % 3)
    )
    np.testing.assert_allclose(model.explain(X).sum(axis=1), model.predict_margin(X), atol=1e-11)


def test_unseen_levels_and_infinities():
    model = train(TABLE, SIGNAL, categorical_split="subset")
    rows = TABLE[:30].assign(city="Atlantis", size=[np.inf, -np.inf, np.nan] * 10)
    np.testing.assert_allclose(model.explain(rows).sum(axis=1), model.predict_margin(rows), atol=1e-11)


@pytest.mark.parametrize("missing", [np.nan, 0])
def test_sparse_rows_are_explained_as_dense_ones(missing):
    X = scipy.sparse.random_array((300, 40), density=0.2, format="csr", rng=0)
    model = train(X, np.array(["a", "b", "c"])[np.digitize(X[:, :9].sum(axis=1), [0.5, 1])], missing=missing)
    dense = model.explain(X.toarray())
    np.testing.assert_array_equal(model.explain(X), dense)
    np.testing.assert_array_equal(model.explain(X, sparse=True).toarray(), dense.reshape(300, -1))


def test_wide_sparse_rows_get_a_sparse_result():
    X = scipy.sparse.random_array((2000, 100_000), density=2e-4, format="csr", rng=0)
    model = train(X, X[:, :5000].sum(axis=1), n_estimators=2)
    model.explain(X[:1])
    tracemalloc.start()
    found = model.explain(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.shape == (2000, 100_001) and peak < 10e6
    np.testing.assert_allclose(found.sum(axis=1), model.predict_margin(X), atol=1e-11)


def test_no_rows_and_no_trees():
    model = train(TABLE, GRADES)
    assert model.explain(TABLE[:0]).shape == (0, 3, 7)
    assert model.apply(TABLE[:0]).shape == (0, 12) and model.constant().apply(TABLE).shape == (len(TABLE), 0)
    assert [len(column) for column in model.explain_columns(TABLE[:0]).values()] == [0] * 21
    np.testing.assert_array_equal(model.constant().explain(TABLE[:1])[0], np.c_[np.zeros((3, 6)), model.base_margin])


def test_columns_are_named_and_none_is_lost():
    table = TABLE.rename(columns={"size": "bias"})
    assert train(table, SIGNAL).shap_names() == [*table.columns, "bias_"]
    model = train(TABLE, GRADES)
    columns, values = model.explain_columns(TABLE), model.explain(TABLE)
    np.testing.assert_array_equal(columns["visits_mid"], values[:, 1, 2])
    np.testing.assert_array_equal(columns["bias_top"], values[:, 2, -1])


def test_importance_of_a_known_tree():
    table = pd.DataFrame({"idle": 0, "big": [0, 0, 1, 1] * 5, "small": [0, 1] * 10})
    model = train(
        table, 4.5 * table["big"] + table["small"], objective="reg:squarederror", n_estimators=1, reg_lambda=0
    )
    assert model.feature_importance() == pytest.approx({"idle": 0, "big": 5 * 4.5**2, "small": 5}, rel=1e-3)
    assert model.feature_importance("cover") == pytest.approx({"idle": 0, "big": 20, "small": 20})
    assert model.feature_importance("count") == {"idle": 0, "big": 1, "small": 2}
    with pytest.raises(gpuboost.ParameterError, match="'gain', 'cover', 'count'"):
        model.feature_importance("weight")


@pytest.mark.parametrize("split", ["one_hot", "subset"])
def test_apply_finds_the_leaves_that_the_dump_shows(split):
    model = train(TABLE, SIGNAL, categorical_split=split)
    leaves, margins = model.apply(TABLE), np.full(len(TABLE), model.base_margin[0])
    for tree in range(4):
        shown = {int(n): float(value) for n, value in re.findall(r"\[(\d+)\] .*: leaf (\S+),", model.dump(tree))}
        margins += [shown[leaf] for leaf in leaves[:, tree]]
    np.testing.assert_allclose(margins, model.predict_margin(TABLE), atol=1e-5)


def test_the_dump_speaks_of_raw_columns():
    text = train(TABLE, GRADES, n_estimators=10).dump()
    for phrase in ("tree 4, for 'mid'", "city == 'Oslo'", "day <= 2024-01-31T12:00:00", "visits > 1.5", " or missing"):
        assert phrase in text
    assert re.search(r"city in \{'[^']+', '", train(TABLE, SIGNAL, categorical_split="subset").dump())
    with pytest.raises(gpuboost.ParameterError, match="no tree 4"):
        train(TABLE, SIGNAL).dump(4)
