import cloudpickle
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dask_clusters import PARAMS, in_pieces, spread, table
from sklearn.metrics import log_loss, roc_auc_score

import gpuboost
from gpuboost.errors import DataError
from gpuboost.model import Model

TABLE = table()
FEATURES = ["size", "count", "city", "day"]
SHUFFLED = TABLE.set_axis(pd.Index(np.random.default_rng(0).integers(0, 500, len(TABLE)), name="id"))
PIECES = [SHUFFLED[:700], SHUFFLED[:0], SHUFFLED[700:]]


@pytest.fixture(scope="module")
def model():
    return spread(TABLE, 2).gpuboost.fit("label", **PARAMS)


def partitions(df):
    return [part.compute() for part in df.to_delayed()]


def test_predictions_keep_index_order_and_partitions(client, model):
    lazy = in_pieces(PIECES).gpuboost.predict(model, keep="count")
    assert list(lazy.columns) == ["count", "prediction", "probability_no", "probability_yes"]
    for scores, piece in zip(partitions(lazy), PIECES, strict=True):
        pd.testing.assert_index_equal(scores.index, piece.index)
        pd.testing.assert_series_equal(scores.dtypes, lazy.dtypes)
        assert list(scores["count"]) == list(piece["count"])
        assert list(scores["prediction"]) == list(model.predict(piece))
        np.testing.assert_array_equal(scores.iloc[:, 2:], model.predict_proba(piece))


def test_predictions_line_up_with_their_frame(model, tmp_path):
    spread(TABLE.assign(padding="x" * 200), 6).to_parquet(tmp_path)
    df = dd.read_parquet(tmp_path, calculate_divisions=True)
    scores = df.gpuboost.predict(model)
    assert scores.divisions == df.divisions
    both = df.assign(score=scores["probability_yes"]).compute()
    np.testing.assert_array_equal(both["score"], model.predict_proba(TABLE)[:, 1])
    assert [len(part) for part in partitions(scores)] == [len(part) for part in partitions(df)]
    assert df.gpuboost.one_hot("city")[0].chunks[0] == (500,) * 6


def test_scoring_is_lazy_and_its_graph_holds_the_model_once(model):
    def unreadable(partition):
        raise AssertionError("computed")

    df = spread(TABLE, 20).map_partitions(unreadable, meta=TABLE[:0])
    for lazy in (df.gpuboost.predict(model), df.gpuboost.explain(model)):
        tasks = lazy.optimize().__dask_graph__().values()
        assert sum(model.to_bytes() in cloudpickle.dumps(task) for task in tasks) == 1


def test_shap_values_sum_to_the_margin(client, model):
    shap = in_pieces(PIECES).gpuboost.explain(model).compute()
    assert list(shap.columns) == [*FEATURES, "bias"]
    pd.testing.assert_index_equal(shap.index, SHUFFLED.index)
    np.testing.assert_allclose(shap.sum(axis=1), model.predict_margin(SHUFFLED), atol=1e-5)


def test_several_classes_are_scored_and_explained():
    df = spread(TABLE.assign(label=TABLE["count"] % 3), 3)
    model = df.gpuboost.fit("label", objective="multi:softprob", **PARAMS)
    assert list(df.gpuboost.predict(model).compute()["prediction"]) == list(model.predict(TABLE))
    shap = df.gpuboost.explain(model).compute()
    np.testing.assert_allclose(shap.sum(axis=1), model.predict_margin(TABLE).sum(axis=1), atol=1e-5)


def test_evaluate_uses_the_columns_of_the_fit_even_after_saving(client):
    frame = TABLE.assign(mass=np.linspace(0.1, 3, len(TABLE)))
    model = Model.from_bytes(spread(frame, 3).gpuboost.fit("label", weight="mass", **PARAMS).to_bytes())
    truth, probability = frame["label"] == "yes", model.predict_proba(frame)[:, 1]
    for rows, weight in [(frame, frame["mass"]), (TABLE, None)]:
        found = in_pieces([rows[:10], rows[:0], rows[10:]]).gpuboost.evaluate(model)
        assert found["auc"] == pytest.approx(roc_auc_score(truth, probability, sample_weight=weight), rel=1e-6)
        assert found["logloss"] == pytest.approx(log_loss(truth, probability, sample_weight=weight), rel=1e-6)


def test_a_base_margin_column_is_applied_in_scoring():
    frame = TABLE.assign(label=TABLE["count"] + 0.5, offset=np.linspace(-20, 20, len(TABLE)))
    df = spread(frame, 3)
    model = df.gpuboost.fit("label", base_margin="offset", valid=df, **PARAMS)
    errors = df.gpuboost.predict(model).compute()["prediction"] - frame["label"]
    assert (
        df.gpuboost.evaluate(model)["rmse"] == model.history["rmse"][-1] == pytest.approx(np.sqrt((errors**2).mean()))
    )
    with pytest.raises(DataError, match="'offset'"):
        df.drop(columns="offset").gpuboost.predict(model)


def test_columns_named_by_numbers():
    frame = TABLE.set_axis(range(5), axis=1)
    model = spread(frame, 2).gpuboost.fit(4, **PARAMS)
    assert spread(frame, 3).gpuboost.evaluate(model) == model.evaluate(frame.iloc[:, :4], frame[4])
    assert list(spread(frame, 3).gpuboost.predict(model).compute()["prediction"]) == list(
        model.predict(frame.iloc[:, :4])
    )


def test_a_missing_column_is_named_before_anything_runs(model):
    df = spread(TABLE.rename(columns={"city": "citty"}), 2)
    for method in (df.gpuboost.predict, df.gpuboost.explain, df.gpuboost.evaluate):
        with pytest.raises(DataError, match="'city'"):
            method(model)
    with pytest.raises(DataError, match="'prediction'"):
        spread(TABLE.assign(prediction=1), 2).gpuboost.predict(model, keep="prediction")
    unnamed = gpuboost.train(TABLE[FEATURES], TABLE["label"].to_numpy(), **PARAMS)
    with pytest.raises(DataError, match="target"):
        spread(TABLE, 2).gpuboost.evaluate(unnamed)


def test_one_hot_matches_pandas(client):
    frame = TABLE.sort_values("city")
    unused = pd.CategoricalDtype(["nowhere", *frame["city"].dropna().unique()[::-1]])
    pieces = [frame[:1500].astype({"city": unused, "count": float}), frame[:0], frame[1500:2950], frame[2950:]]
    blocks, names = in_pieces(pieces).gpuboost.one_hot(["city", "count"])
    expected = pd.get_dummies(frame[["city", "count"]], columns=["city", "count"], prefix_sep="=")
    assert sorted(names) == sorted(expected.columns)
    assert blocks.chunks == ((1500, 0, 1450, 50), (len(names),))
    assert all(scipy.sparse.issparse(b.compute()) and b.compute().format == "csr" for b in blocks.to_delayed().flat)
    np.testing.assert_array_equal(blocks.compute().toarray(), expected[names])
