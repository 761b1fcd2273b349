"""tree_method="exact": the paper's examples, two independent growers, and one fingerprint in every mode."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from naive import Naive, assert_same_trees

import gpuboost
from gpuboost.data import sorted as sorted_columns
from gpuboost.data.rows import Rows
from gpuboost.device import move, to_host
from gpuboost.errors import ModelFileError, ParameterError
from gpuboost.learning import exact, fit
from gpuboost.learning.exact_builder import ExactBuilder
from gpuboost.params import Params

NAN, ROWS = np.nan, 2000
INTERLEAVED, SORTED = 1000, 0


def train(X, y, weight=None, *, levels=INTERLEAVED, tile=sorted_columns.LEAST_TILE, **params):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ExactBuilder, "interleaved_levels", levels)
        patch.setattr(sorted_columns, "LEAST_TILE", tile)
        return gpuboost.train(X, y, weight, **{"tree_method": "exact", "device": "cpu", "n_estimators": 3} | params)


def test_table_2_enumerates_the_splits(device):
    values, g = np.array([0.1, 0.4, 0.5, 0.6, 0.9, 1.1]), np.array([0.1, 0.8, 0.2, -1.1, -0.2, -0.5])
    left_g, left_h = np.array([0.0, 0.1, 0.9, 1.1, 0.0, -0.2]), np.arange(6.0)
    gains = left_g**2 / (left_h + 1) + (g.sum() - left_g) ** 2 / (6 - left_h + 1) - g.sum() ** 2 / 7
    params = {"objective": "reg:squarederror", "base_score": 0, "learning_rate": 1, "n_estimators": 1, "max_depth": 1}
    forest = train(values[:, None], -g, device=device, **params).forest
    assert (gains.argmax(), forest.threshold[0]) == (3, pytest.approx(0.55))
    assert forest.gain[0] == pytest.approx(gains.max(), rel=1e-5)
    assert forest.value[1:] == pytest.approx([-1.1 / 4, 1.8 / 4], rel=1e-5)
    for at in range(1, 6):  # with the values on each side tied, only one split is left
        forest = train((values >= values[at])[:, None] + 1.0, -g, device=device, reg_lambda=0, **params).forest
        assert (-forest.value[1] * at, forest.cover[1]) == pytest.approx((left_g[at], left_h[at]), abs=1e-5)


def test_tables_14_to_18_move_the_rows(device, monkeypatch):
    """The paper's four rows. A third column, two more rows and a constraint make its splits the best ones."""
    X = pd.DataFrame(
        {"f0": [0.75, 0.9, 0.5, NAN, NAN, 0.85], "f1": [4.1, 3.6, 3.9, 2.7, NAN, NAN], "half": [1.0, 2, 2, 1, 2, 1]}
    )
    homes, entries, expand = [], [], ExactBuilder.expand

    def watched(builder):
        expand(builder)
        homes.append(to_host(builder.homes)[:4].tolist())
        columns = zip(*(to_host(array)[:8].tolist() for array in builder.grouped[:3]), strict=True)
        entries.append([(home, row, value) for row, value, home in columns if row < 4])

    monkeypatch.setattr(ExactBuilder, "expand", watched)
    params = {"max_depth": 2, "n_estimators": 1, "reg_lambda": 0, "monotone_constraints": {"f0": 1}}
    model = train(X, [0.5, 10, 11, 1.5, 10, 1.5], levels=SORTED, device=device, **params)
    nodes, rows, values = zip(*entries[1], strict=True)
    assert (nodes, rows) == ((1, 2, 2, 1, 1, 2, 2), (0, 2, 1, 3, 0, 1, 2))  # Table 14
    assert values == (0.75, 0.5, 0.9, 2.7, 4.1, 3.6, 3.9)
    assert homes[0] == [1, 2, 2, 1]  # Table 15
    assert model.forest.threshold[1:3] == pytest.approx([0.8, 3.75])
    by_default = model.predict_margin(X[:4].assign(f0=NAN, f1=NAN)) - model.base_margin
    assert by_default == pytest.approx(model.forest.value[[4, 5, 5, 4]])  # Table 16
    assert homes[1] == [3, 5, 6, 4]  # Table 17
    assert [homes[1][row] for row in rows] == [3, 6, 5, 4, 3, 5, 6]  # Table 18


CONTROLS = [
    {},
    {"reg_lambda": 3.0, "reg_alpha": 0.4, "gamma": 0.3, "min_child_weight": 2.3},
    {"reg_lambda": 0.0, "min_child_weight": 0.0, "gamma": 1e-6, "max_depth": 2},
    {"max_leaves": 5},
    {"grow_policy": "lossguide", "max_leaves": 7, "max_depth": 0},
    {"monotone_constraints": {"gaps": 1, "signed": -1}},
    {"interaction_constraints": [["few", "gaps"], ["gaps", "signed", "colour"]]},
]


def check_against_naive(seed, device, rows=100):
    random, objective = np.random.default_rng(seed), ["reg:squarederror", "binary:logistic", "multi:softprob"][seed % 3]
    X = pd.DataFrame(
        {
            "few": random.integers(0, 4, rows),
            "gaps": np.where(random.random(rows) < 0.25, NAN, random.lognormal(size=rows)),
            "signed": random.normal(size=rows).round(1) * (random.random(rows) < 0.7),
            "colour": random.choice(["red", "green", "blue", None], rows),
        }
    )
    signal = X["few"] % 2 * X["gaps"].fillna(1.5) - X["signed"] + (X["colour"] == "red")
    y = signal.to_numpy(float) + random.normal(size=rows)
    y = [y, np.digitize(y, [1.0]), np.digitize(y, [0.3, 1.7])][seed % 3]
    weight = random.lognormal(0, 0.7, rows) * (random.random(rows) > 0.05)
    params = {"objective": objective, "n_estimators": 2, "max_depth": 3, **CONTROLS[seed % len(CONTROLS)]}
    naive = Naive(tree_method="exact", **params).fit(X, y, weight)
    for levels, tile in (INTERLEAVED, 5), (SORTED, 30), (1, 1000):
        model = train(X, y, weight, levels=levels, tile=tile, device=device, **params)
        assert_same_trees(model, naive)
        np.testing.assert_allclose(model.predict_margin(X), naive.margins.squeeze(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(len(CONTROLS)))
def test_trees_equal_the_naive_growers(seed, device):
    check_against_naive(seed, device)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 163))
def test_trees_equal_the_naive_growers_for_many_seeds(seed):
    check_against_naive(seed, "cpu", rows=200)


def dense(relabel=lambda y: y, dtype=np.float32):
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, 5)).astype(dtype)
    X[:, 1], X[:, 3] = np.round(X[:, 1] * 2), np.clip(X[:, 3], -0.5, 9)
    y = X[:, 0] * X[:, 1] + np.sin(3 * X[:, -1]) + X[:, 3] + random.normal(size=ROWS)
    X[:, ::2][random.random(X[:, ::2].shape) < 0.2] = NAN
    return X, relabel(y)


def table():
    X, y = dense(dtype=np.float64)
    shop = np.random.default_rng(1).zipf(1.2, ROWS) % 300
    return pd.DataFrame(X).add_prefix("x").assign(shop=shop.astype(str)), y + shop % 5


def sparse():
    parts = [scipy.sparse.random(ROWS, count, share, rng=count) for count, share in [(20, 0.06), (2, 0.5)]]
    X = scipy.sparse.hstack(parts).tocsr()
    X.data = np.round(X.data * 200 - 70)
    y = X @ np.random.default_rng(0).normal(size=X.shape[1])
    X.data[::11] = NAN
    return X, y


def extremes():
    X, y = dense(dtype=np.float64)
    X[:, 1] = np.array([-np.inf, -1e308, -5e-324, -0.0, 5e-324, 1.0, np.nextafter(1, 2), 1e308, np.inf])[
        np.argsort(np.argsort(y)) * 9 // ROWS
    ]
    return X, y


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_ten_rounds_predict_as_xgboosts_exact(objective, device):
    """Weights keep gains from tying. No value is missing, since XGBoost tries those sides in another order."""
    X, y = dense(lambda y: y > 0.5 if objective == "binary:logistic" else y)
    X, weight = np.nan_to_num(X), np.random.default_rng(1).lognormal(0, 0.3, ROWS).astype(np.float32)
    params = {"objective": objective, "max_depth": 5, "tree_method": "exact"}
    theirs = xgboost.train(params | {"nthread": 1}, xgboost.DMatrix(X, y, weight=weight), 10)
    ours = train(X, y, weight, n_estimators=10, device=device, **params).predict_margin(X)
    np.testing.assert_allclose(ours, theirs.inplace_predict(X, predict_type="margin"), rtol=1e-4, atol=1e-4)


JOBS = {
    "squared": (dense, {}),
    "logistic": (lambda: dense(lambda y: y > 1), {"learning_rate": 1.0}),
    "softmax": (lambda: dense(lambda y: np.digitize(y, [-1, 1])), {"objective": "multi:softprob", "max_depth": 3}),
    "ndcg": (lambda: dense(lambda y: np.digitize(y, [0, 1, 2])), {"group": np.arange(ROWS) // 20}),
    "quantiles": (dense, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9], "subsample": 0.8}),
    "deep": (dense, {"max_depth": 14, "min_child_weight": 0, "reg_lambda": 0, "gamma": 2, "n_estimators": 1}),
    "weights": (dense, {"weight": 10.0 ** np.linspace(-8, 8, ROWS) * (np.arange(ROWS) % 9 > 0)}),
    "sampling": (dense, {"subsample": 0.3, "colsample_bytree": 0.8, "colsample_bynode": 0.8}),
    "constraints": (dense, {"monotone_constraints": {"f3": 1}, "interaction_constraints": [[0, 1], [3, 4]]}),
    "clipped": (dense, {"reg_alpha": 2, "max_delta_step": 1.5}),
    "lossguide": (dense, {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0}),
    "one-hot": (table, {}),
    "subsets": (table, {"categorical_split": "subset"}),
    "only categories": (lambda: (table()[0][["shop"]], table()[1]), {}),
    "sparse": (sparse, {}),
    "sparse, zeros missing": (sparse, {"missing": 0}),
    "extremes": (extremes, {}),
    "own loss": (dense, {"objective": lambda y, margin: (margin - y, (y > -1) * 1.0)}),
}


@pytest.mark.parametrize("job", JOBS)
def test_modes_tiles_and_devices_agree(job, device):
    """With one tile a sign, no split is ever ruled out by a bound."""
    (X, y), params = JOBS[job][0](), {"max_depth": 4} | JOBS[job][1]
    expected = train(X, y, tile=ROWS + 1, **params)
    assert (expected.forest.feature >= 0).sum() >= 9
    for levels, tile in (INTERLEAVED, 64), (SORTED, 700), (2, 150):
        assert train(X, y, levels=levels, tile=tile, device=device, **params).fingerprint() == expected.fingerprint()


@pytest.mark.parametrize("job", ["sampling", "softmax", "subsets", "sparse", "extremes", "lossguide", "quantiles"])
def test_margins_in_training_are_the_models(job, device, monkeypatch):
    (X, y), params, margins = JOBS[job][0](), {"max_depth": 4} | JOBS[job][1], []
    boost = exact.ExactBooster.boost
    monkeypatch.setattr(exact.ExactBooster, "boost", lambda self: (boost(self), margins.append(self.margins))[0])
    model = train(X[:1500], y[:1500], valid=(X[1500:], y[1500:]), device=device, **params)
    np.testing.assert_array_equal(np.hstack(list(map(to_host, margins[-1]))).T.squeeze(), model.predict_margin(X))
    assert {name: values[-1] for name, values in model.history.items()} == model.evaluate(
        X[1500:], y[1500:], metrics=list(model.history)
    )


@pytest.mark.parametrize("missing", [NAN, 0])
def test_dense_rows_and_batches_give_the_sparse_model(missing, device):
    X, y = sparse()
    params = {"missing": missing, "device": device, "tree_method": "exact", "n_estimators": 2, "max_depth": 4}
    expected = train(X, y, **params).fingerprint()
    assert train(move(X.toarray(), device), y, **params).fingerprint() == expected
    for rows in X, X.toarray():
        parts = {at: lambda at=at, rows=rows: Rows(rows[at : at + 1100], y[at : at + 1100]) for at in (0, 1100)}
        assert fit(parts, {}, Params.of(**params)).fingerprint() == expected


@pytest.mark.parametrize(("levels", "sorted_depths"), [(INTERLEAVED, set()), (SORTED, {0, 1, 2, 3, 4}), (None, {4})])
def test_a_wide_level_is_searched_in_batches_and_sorted(levels, sorted_depths, device, monkeypatch):
    X, y = dense()
    expected, search, seen = train(X, y, max_depth=5).fingerprint(), ExactBuilder.search, set()

    def watched(builder, batch):
        search(builder, batch)
        seen.update([batch.depth] * builder.is_sorted)

    monkeypatch.setattr(ExactBuilder, "search", watched)
    monkeypatch.setattr(exact, "TABLE_BYTES", 35_000)  # two nodes a batch
    assert train(X, y, max_depth=5, levels=levels, device=device).fingerprint() == expected
    assert seen == sorted_depths


def test_a_fit_goes_on_from_a_model_or_a_checkpoint(tmp_path):
    X, y = dense(dtype=np.float64)
    whole = train(X, y, n_estimators=4).fingerprint()
    assert train(X, y, n_estimators=2, init_model=train(X, y, n_estimators=2)).fingerprint() == whole
    train(X, y, n_estimators=2, checkpoint=tmp_path)
    rounds = []
    resumed = train(X, y, n_estimators=4, checkpoint=tmp_path, callbacks=[lambda at: rounds.append(at.rounds)])
    assert (resumed.fingerprint(), rounds) == (whole, [3, 4])
    X[np.nanargmax(X[:, 0]), 0] += 1  # which leaves it in its bin
    with pytest.warns(UserWarning, match="starts over"):
        train(X, y, n_estimators=4, checkpoint=tmp_path)


def test_export_refuses_only_what_float32_cannot_part(tmp_path):
    X = np.array([[-1.0, 2.0**40], [1.0, 2.0**40 + 1], [1.0, 2.0**40 + 2], [-1.0, 2.0**40 + 4]] * 2)
    model = train(X, X[:, 0] / 3, objective="reg:squarederror")
    model.to_xgboost(tmp_path / "model.json")
    theirs = xgboost.Booster(model_file=tmp_path / "model.json").inplace_predict(X, validate_features=False)
    np.testing.assert_allclose(theirs, model.predict(X), rtol=1e-5)
    with pytest.raises(ModelFileError, match="collide in float32"):
        train(X, [0.5, 0.7, 9, 9.5] * 2).to_xgboost(tmp_path / "model.json")


def test_columns_without_entries_grow_no_split(device):
    X = np.array([[0.0, NAN]] * 5)
    assert (train(X, np.arange(5) / 2, device=device).forest.feature < 0).all()


def test_a_fit_frees_its_arrays_at_once(monkeypatch):
    builders, plant = [], ExactBuilder.plant
    monkeypatch.setattr(ExactBuilder, "plant", lambda self: (builders.append(weakref.ref(self)), plant(self)))
    train(*dense())  # compiling keeps frames alive
    gc.disable()
    try:
        train(*dense())
        assert builders[-1]() is None
    finally:
        gc.enable()


def test_several_workers_are_refused():
    with pytest.raises(ParameterError, match=r"3 workers.*all of the rows in one place"):
        fit({0: lambda: Rows(*dense())}, {}, Params.of(tree_method="exact"), collective=SimpleNamespace(size=3))


@pytest.mark.gpu
def test_too_little_memory_is_refused():
    with pytest.raises(ParameterError, match=r"needs at least [\d,]+ bytes.*memory_budget is 100,000"):
        train(*dense(), device="cuda", memory_budget=100_000)
