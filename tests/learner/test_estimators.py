"""The scikit-learn estimators."""

import pickle

import numpy as np
import pytest
import sklearn
from mixed import mixed_table
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import gpuboost
from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.device import device_of, move, to_host

TABLE, SIGNAL = mixed_table()
HELD_OUT, HELD_SIGNAL = mixed_table(200, seed=1)
NUMBERS = TABLE[["size", "visits", "member"]].to_numpy(np.float32)
GRADES, QUERIES = np.digitize(SIGNAL, [0.5, 2]), np.arange(len(TABLE)) // 20
SMALL = {"n_estimators": 8, "device": "cpu"}
UNEQUAL = {
    f"check_sample_weight_equivalence_on_{form}_data": "bin edges ignore weights, and a ranker weighs whole queries"
    for form in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [GPUBoostClassifier, GPUBoostRegressor, GPUBoostRanker])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(**SMALL), expected_failed_checks=UNEQUAL)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_an_estimator_holds_the_model_that_train_gives():
    weights = np.linspace(0.5, 2, len(TABLE))
    fitted = GPUBoostRegressor(max_depth=3, **SMALL).fit(TABLE, SIGNAL, sample_weight=weights)
    assert fitted.model_.fingerprint() == gpuboost.train(TABLE, SIGNAL, weights, max_depth=3, **SMALL).fingerprint()
    assert list(fitted.feature_names_in_) == list(TABLE) and fitted.n_features_in_ == 6
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(TABLE), fitted.predict(TABLE))


@pytest.mark.parametrize("classes", [["b", "c", "a"], [7, -1, 3], [2.0, 1.0, 1.0], [True, False, True]])
def test_labels_come_back_as_written(classes):
    y = np.array(classes)[GRADES]
    fitted = GPUBoostClassifier(**SMALL).fit(TABLE, y)
    np.testing.assert_array_equal(fitted.classes_, np.unique(y))
    np.testing.assert_array_equal(fitted.predict(TABLE), fitted.classes_[fitted.predict_proba(TABLE).argmax(axis=1)])
    assert fitted.score(TABLE, y) > 0.9


def test_a_regressor_takes_few_integers_as_amounts():
    assert GPUBoostRegressor(**SMALL).fit(TABLE, GRADES // 2).model_.objective == "reg:squarederror"


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(SimpleImputer(), GPUBoostClassifier(enable_categorical=True, **SMALL))
    grid = {"gpuboostclassifier__max_depth": [1, 4], "gpuboostclassifier__eta": [0.001, 0.5]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss").fit(NUMBERS, GRADES)
    assert list(search.best_params_.values()) == [0.5, 4]


def test_eval_sets_and_early_stopping(capsys):
    y, held_y, weights = SIGNAL > 1, HELD_SIGNAL > 1, np.linspace(1, 3, 200)
    fitted = GPUBoostClassifier(learning_rate=1, early_stopping_rounds=3, device="cpu")
    fitted.fit(TABLE, y, eval_set=[(TABLE, y), (HELD_OUT, held_y)], sample_weight_eval_set=[None, weights], verbose=2)
    own, held = (fitted.evals_result()[f"validation_{n}"]["logloss"] for n in range(2))
    assert len(own) == len(held) == fitted.best_iteration + 4 < 100
    assert fitted.best_score == pytest.approx(log_loss(held_y, fitted.predict_proba(HELD_OUT), sample_weight=weights))
    for rounds in (1, fitted.best_iteration + 1):
        assert own[rounds - 1] == pytest.approx(log_loss(y, fitted.predict_proba(TABLE, iteration_range=(0, rounds))))
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[:2]] == ["[0]", "[2]"]


def test_going_on_from_another_estimator():
    half = GPUBoostClassifier(n_estimators=4, device="cpu").fit(TABLE, GRADES)
    both = clone(half).fit(TABLE, GRADES, xgb_model=half)
    assert both.model_.fingerprint() == GPUBoostClassifier(**SMALL).fit(TABLE, GRADES).model_.fingerprint()


def test_a_users_own_loss_keeps_the_estimators_task():
    def squared(labels, margins):
        return margins - labels, np.ones_like(margins)

    fitted = GPUBoostRegressor(objective=squared, **SMALL).fit(TABLE, GRADES)
    assert fitted.model_.task == "regression" and fitted.score(TABLE, GRADES) > 0.8


@pytest.mark.parametrize("kind", [None, "cover", "weight", "total_gain", "total_cover"])
def test_importances_mean_what_xgboosts_do(kind, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    fitted, theirs = GPUBoostRegressor(importance_type=kind, **SMALL), xgboost.XGBRegressor(importance_type=kind)
    fitted.fit(NUMBERS, SIGNAL).model_.to_xgboost(tmp_path / "model.json")
    theirs.load_model(tmp_path / "model.json")
    np.testing.assert_allclose(fitted.feature_importances_, theirs.feature_importances_, rtol=1e-5)


def test_every_way_to_give_queries():
    weights = np.linspace(1, 2, 30)
    expected = gpuboost.train(TABLE, GRADES, weights[QUERIES], QUERIES, **SMALL).fingerprint()
    for X, options in [
        (TABLE, dict(qid=QUERIES, sample_weight=weights[QUERIES])),
        (TABLE, dict(group=[20] * 30, sample_weight=weights)),
        (TABLE.assign(qid=QUERIES), dict(sample_weight=weights)),
    ]:
        assert GPUBoostRanker(**SMALL).fit(X, GRADES, **options).model_.fingerprint() == expected
    with pytest.warns(UserWarning, match="one query"):
        GPUBoostRanker(**SMALL).fit(TABLE, GRADES)


def test_a_ranker_is_validated_by_query():
    ranker = GPUBoostRanker(eval_metric="ndcg@5", **SMALL)
    ranker.fit(TABLE, GRADES, qid=QUERIES, eval_set=[(TABLE, GRADES)] * 2, eval_qid=[QUERIES] * 2)
    first, last = ranker.evals_result().values()
    assert first == last and ranker.score(TABLE, GRADES, QUERIES) == last["ndcg@5"][-1]
    folds = list(GroupKFold(2).split(TABLE, groups=QUERIES))
    by_column = cross_val_score(ranker, TABLE.assign(qid=QUERIES), GRADES, cv=folds)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = clone(ranker).set_fit_request(qid=True).set_score_request(qid=True)
        np.testing.assert_array_equal(
            cross_val_score(routed, TABLE, GRADES, cv=folds, params={"qid": QUERIES}), by_column
        )
    untrained = clone(ranker).set_params(n_estimators=0)
    assert by_column.min() > cross_val_score(untrained, TABLE.assign(qid=QUERIES), GRADES, cv=folds).max() + 0.2


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (GPUBoostRegressor(max_dept=3), {}, "did you mean 'max_depth'"),
        (GPUBoostRegressor(objective="multi:softprob"), {}, "GPUBoostRegressor cannot use 'multi:softprob'"),
        (GPUBoostClassifier(), {}, "continuous"),
        (GPUBoostRegressor(), dict(eval_set=[TABLE]), r"list of \(X, y\)"),
        (GPUBoostRegressor(), dict(eval_set=[(TABLE, SIGNAL)], sample_weight_eval_set=[]), "eval_set has 1 set"),
        (GPUBoostRanker(), dict(qid=QUERIES, group=[600]), "not both"),
        (GPUBoostRanker(), dict(qid=QUERIES, eval_set=[(TABLE, SIGNAL)]), "eval_qid"),
    ],
)
def test_mistakes_are_named(estimator, options, message):
    with pytest.raises(gpuboost.GPUBoostError, match=message):
        estimator.fit(TABLE, SIGNAL, **options)


@pytest.mark.gpu
def test_device_arrays_stay_on_the_device():
    X, y = move(NUMBERS, "cuda"), move(GRADES, "cuda")
    fitted = GPUBoostClassifier(n_estimators=3).fit(X, y, eval_set=[(X, y), (X, y)])
    on_cpu = GPUBoostClassifier(n_estimators=3, device="cpu").fit(NUMBERS, GRADES)
    assert device_of(fitted.predict(X)) == "cuda" and fitted.score(X, y) == on_cpu.score(NUMBERS, GRADES)
    np.testing.assert_array_equal(to_host(fitted.predict_proba(X)), on_cpu.predict_proba(NUMBERS))
    assert fitted.evals_result()["validation_0"] == fitted.evals_result()["validation_1"]
