"""The boosting loop and its controls: stopping, going on, sampling, constraints and a user's own loss."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.special
from naive import trees_of

import gpuboost
from gpuboost import DataError, ParameterError
from gpuboost.collective import Solo
from gpuboost.data.rows import Rows
from gpuboost.learning import fit, memory
from gpuboost.params import Params

random, ROWS = np.random.default_rng(3), 1500
X = np.where(random.random((2 * ROWS, 8)) < 0.1, np.nan, random.normal(size=(2 * ROWS, 8)).round(1))
Y = np.nansum(np.sin(2 * X), axis=1) + np.nan_to_num(X[:, 0] - X[:, 1]) + random.normal(size=2 * ROWS)
(X, HELD), (Y, TRUTH) = np.split(X, 2), np.split(Y, 2)
LOSSGUIDE = {"grow_policy": "lossguide", "max_leaves": 20}
SAMPLING = {"subsample": 0.6, "colsample_bytree": 0.8, "colsample_bylevel": 0.8, "colsample_bynode": 0.8}


def test_an_early_stopped_model_is_its_best_round_everywhere(device, tmp_path):
    given = {"valid": [(HELD, TRUTH > 0)], "eval_metric": ["logloss", "auc"], "learning_rate": 0.8, "device": device}
    model = gpuboost.train(X, Y > 0, early_stopping_rounds=4, **given)
    scores = model.history["auc"]
    assert model.best_iteration == np.argmax(scores) == len(scores) - 5
    assert model.evaluate(HELD, TRUTH > 0)["auc"] == max(scores)
    model.save(tmp_path / "model")
    short = gpuboost.train(X, Y > 0, n_estimators=model.best_iteration + 1, **given)
    assert gpuboost.load(tmp_path / "model").fingerprint() == model.fingerprint() == short.fingerprint()


def test_early_stopping_on_an_undefined_metric_is_refused():
    with pytest.raises(DataError, match="auc is undefined"):
        gpuboost.train(X, Y > 0, valid=(HELD, TRUTH > 99), eval_metric="auc", early_stopping_rounds=2)


def test_a_callback_sees_each_round_and_can_stop_the_fit(device):
    seen = []

    def watch(progress):
        seen.append((progress.metrics["rmse"], progress.model()))
        return progress.rounds == 3

    model = gpuboost.train(X, Y, valid=(HELD, TRUTH), callbacks=[watch], device=device)
    assert [snapshot.evaluate(HELD, TRUTH)["rmse"] for _, snapshot in seen] == model.history["rmse"]
    assert [rmse for rmse, _ in seen] == model.history["rmse"] and model.n_rounds == 3


def test_ten_rounds_and_ten_more_in_a_new_process_are_twenty(device, tmp_path):
    params = {"random_state": 5, "device": device, **SAMPLING}
    gpuboost.train(X, Y, n_estimators=10, **params).save(tmp_path / "first")
    np.savez(tmp_path / "rows", X=X, y=Y)
    script = f"""import gpuboost, numpy
print(gpuboost.train(**numpy.load("rows.npz"), n_estimators=10, init_model="first", **{params}).fingerprint())"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == gpuboost.train(X, Y, n_estimators=20, **params).fingerprint()


def test_more_rounds_learn_new_levels_and_ranges(device):
    old = pd.DataFrame({"shop": ["m", "z"] * 40, "size": [0, 0, 1, 1] * 20})
    new = pd.DataFrame({"shop": ["a", "m", "z"] * 40, "size": [0, 1, 5, 9] * 30})
    old_y, new_y = (rows["shop"].map({"a": -9, "m": 0.5, "z": 3}) + rows["size"] for rows in (old, new))
    first = gpuboost.train(old, old_y, n_estimators=10, device=device)
    second = gpuboost.train(new, new_y, n_estimators=30, init_model=first, device=device)
    np.testing.assert_allclose(second.predict(new), new_y, atol=0.02)
    np.testing.assert_array_equal(second.first_rounds(10).predict(new), first.predict(new))
    with pytest.raises(ParameterError, match="cannot go on as count:poisson"):
        gpuboost.train(old, old_y, init_model=first, objective="count:poisson")


def test_a_checkpoint_resumes_the_same_fit_and_no_other(device, tmp_path):
    params, rounds = {"valid": (HELD, TRUTH), "checkpoint": tmp_path, "device": device, **SAMPLING}, []
    gpuboost.train(X, Y, n_estimators=4, **params)
    model = gpuboost.train(X, Y, n_estimators=7, callbacks=[lambda now: rounds.append(now.rounds)], **params)
    unbroken = gpuboost.train(X, Y, n_estimators=7, **params | {"checkpoint": None})
    assert (rounds, model.fingerprint(), model.history) == ([5, 6, 7], unbroken.fingerprint(), unbroken.history)
    with pytest.warns(UserWarning, match="starts over"):
        other = gpuboost.train(X[::-1], Y, n_estimators=7, **params)
    assert (
        other.fingerprint() == gpuboost.train(X[::-1], Y, n_estimators=7, **params | {"checkpoint": None}).fingerprint()
    )


@pytest.mark.parametrize(
    "more", [{}, LOSSGUIDE, {"objective": "reg:absoluteerror"}, {"objective": "reg:quantileerror", **LOSSGUIDE}]
)
def test_monotone_constraints_hold_with_missing_values_and_sampling(more, device):
    model = gpuboost.train(
        X, Y, monotone_constraints={"f0": 1, "f1": -1}, n_estimators=30, device=device, **SAMPLING, **more
    )
    grid = np.linspace(-4, 4, 81)
    for column, sign in enumerate((1, -1)):
        rows = np.repeat(HELD[:200], len(grid), axis=0)
        rows[:, column] = np.tile(grid, 200)
        steps = sign * np.diff(model.predict(rows).reshape(200, -1))
        assert steps.min() >= 0 < steps.max()
    assert model.evaluate(HELD, TRUTH)["rmse"] < 0.8 * TRUTH.std()


def test_sampling_draws_its_share_afresh_for_each_tree(device):
    model = gpuboost.train(X, Y, subsample=0.3, colsample_bytree=0.5, n_estimators=20, device=device)
    forest = model.forest
    used = [frozenset(features) - {-1} for features in np.split(forest.feature, forest.starts[1:-1])]
    assert max(map(len, used)) == 4 and len(set(used)) > 10 and len(frozenset.union(*used)) == 8
    drawn = forest.cover[forest.starts[:-1]]
    assert drawn.mean() == pytest.approx(0.3 * ROWS, rel=0.03) and drawn.std() > 5


def test_columns_are_drawn_by_level_or_by_node(device):
    def widest_level(**sampling):
        level, widest = trees_of(gpuboost.train(X, Y, n_estimators=1, device=device, **sampling)), 0
        while level := [child for node in level for child in node.children if child.children]:
            widest = max(widest, len({node.feature for node in level}))
        return widest

    assert widest_level(colsample_bylevel=0.25) <= 2 < widest_level(colsample_bynode=0.25)


def test_only_the_seed_changes_a_sampled_model():
    runs = [{"n_jobs": 1}, {"n_jobs": 2}, {"random_state": 1}]
    one, two, other = (gpuboost.train(X, Y, n_estimators=3, **SAMPLING, **run).fingerprint() for run in runs)
    assert one == two != other


def test_depth_twenty_fits_every_row(device):
    model = gpuboost.train(X, Y, max_depth=20, n_estimators=3, learning_rate=1, reg_lambda=0, device=device)
    assert model.forest.depths.max() == 20 and np.abs(model.predict(X) - Y).max() < 0.01


@pytest.mark.parametrize("weighted", [False, True])
def test_quantile_leaves_are_quantiles_of_their_rows(weighted, device):
    weight = random.integers(1, 5, ROWS) if weighted else None
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.25, 0.875], "max_depth": 2, "learning_rate": 1}
    predicted = gpuboost.train(X, Y, weight, n_estimators=1, device=device, **params).predict(X)
    for alpha, values in zip(params["quantile_alpha"], predicted.T, strict=True):
        assert len(np.unique(values)) == 4
        for value in np.unique(values):
            rows = values == value
            expected = np.quantile(Y[rows], alpha, weights=weight[rows] if weighted else None, method="inverted_cdf")
            assert value == pytest.approx(expected, abs=1e-6)


def own_softmax(y, margins):
    p = scipy.special.softmax(margins, axis=1)
    error = p - np.eye(p.shape[1])[y.astype(int)]
    return error, abs(error)


@pytest.mark.parametrize(
    ("objective", "y", "own"),
    [
        ("reg:squarederror", Y, lambda y, margins: (margins - y, np.ones(len(y)))),
        ("multi:softprob", np.digitize(Y, [-1, 1]), own_softmax),
    ],
    ids=["squared error", "softmax"],
)
def test_a_users_loss_trains_as_the_built_in_one(objective, y, own, device):
    params = {"weight": np.linspace(1, 2, ROWS), "n_estimators": 3, "max_depth": 3, "device": device}
    theirs = gpuboost.train(X, y, objective=own, base_objective=objective, **params)
    built_in = gpuboost.train(X, y, objective=objective, **params)
    np.testing.assert_allclose(theirs.predict_margin(X), built_in.predict_margin(X), atol=1e-5)


@pytest.mark.parametrize("trees", [1, 3])
@pytest.mark.parametrize(
    "more",
    [
        {},
        SAMPLING,
        LOSSGUIDE,
        {"objective": own_softmax, "base_objective": "multi:softprob"},
        {"categorical": [7], "categorical_split": "subset"},
    ],
    ids=["plain", "sampled", "lossguide", "own loss", "subsets"],
)
def test_classes_grown_in_turns_give_the_same_model(more, trees, device, monkeypatch):
    rows, y = np.c_[X[:, :7], np.round(abs(X[:, 7]) * 5)], np.digitize(Y, [-3, -2, -1, 0, 1, 2])
    params = {"objective": "multi:softprob", "n_estimators": 4, "max_depth": 4, "valid": (rows[:500], y[:500])} | more
    expected = gpuboost.train(rows, y, device="cpu", **params)
    monkeypatch.setattr(memory, "TURN_TREES", trees)
    monkeypatch.setattr(memory, "TURN_ROWS", 0)
    model = gpuboost.train(rows, y, device=device, **params)
    assert (model.fingerprint(), model.history) == (expected.fingerprint(), expected.history)


def test_a_round_that_fails_between_turns_leaves_no_trees(monkeypatch):
    class Failing(Solo):
        def allreduce(self, array):
            sums.append(array)
            if len(sums) == 9:  # two a turn, and three turns a round
                raise ConnectionError

    y, sums, seen = np.digitize(Y, [-1, 1]), [], []
    params = {"objective": "multi:softprob", "max_depth": 1, "device": "cpu"}
    monkeypatch.setattr(memory, "TURN_TREES", 1)
    monkeypatch.setattr(memory, "TURN_ROWS", 0)
    with pytest.raises(ConnectionError):
        fit({0: lambda: Rows(X, y)}, {}, Params.of(**params), collective=Failing(), on_round=seen.append)
    assert seen[-1].model().fingerprint() == gpuboost.train(X, y, n_estimators=1, **params).fingerprint()


def test_a_users_loss_must_give_finite_gradients():
    with pytest.raises(DataError, match="gradient must be finite"):
        gpuboost.train(X, Y, objective=lambda y, margins: (y * np.nan, np.ones(len(y))))


def test_subsets_find_many_levels_at_once_and_pass_over_noise(device):
    draws = np.random.default_rng(0)
    table = pd.DataFrame({"real": draws.integers(0, 40, 8000), "noise": draws.integers(0, 800, 8000)})
    signal = (table["real"] % 2) * 1.0
    y, params = signal + draws.normal(size=8000), {"categorical": list(table), "n_estimators": 15, "device": device}

    def error(**more):
        return gpuboost.train(table, y, max_depth=2, **params, **more).evaluate(table, signal)["rmse"]

    firm, default, lax = (error(categorical_split="subset", cat_penalty=penalty) for penalty in (5, None, 0))
    assert max(2 * firm, default) < min(error(), lax)
