"""A fit on any cluster and any partitioning gives the model of `gpuboost.train` on the whole table."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import scipy.sparse
from dask_clusters import PARAMS, eventually, in_memory, in_pieces, queries, resize, spread, table
from distributed import Client, Event, get_worker, wait
from sklearn.metrics import ndcg_score, roc_auc_score

import gpuboost
from gpuboost import watching
from gpuboost.errors import DataError, ParameterError
from gpuboost.pipeline import connect

TABLE = table()
VALID = table(800, seed=1)


@pytest.fixture(scope="module")
def reference():
    return in_memory(TABLE, **PARAMS).fingerprint()


def fingerprint(df, **options):
    return df.gpuboost.fit("label", **PARAMS | options).fingerprint()


def workers_that_took_part(client):
    return sum(client.run(lambda dask_worker: vars(dask_worker).pop("took_part", False)).values())


@pytest.mark.parametrize("partitions", [1, 7])
def test_with_no_client_the_fit_runs_in_this_process(partitions, reference):
    assert fingerprint(spread(TABLE, partitions)) == reference


@pytest.mark.parametrize("workers", [1, 2, 3, 8])
def test_one_fingerprint_for_any_workers_and_partitions(client, workers, reference):
    resize(client, workers)
    for partitions in (1, 7, 32) if workers < 8 else (32,):
        assert fingerprint(spread(TABLE, partitions)) == reference
    everything_on_one = client.persist(spread(TABLE, 16), workers=[min(client.nthreads())])
    assert fingerprint(everything_on_one, callbacks=[lambda _: setattr(get_worker(), "took_part", True)]) == reference
    assert workers_that_took_part(client) == workers


@pytest.mark.parametrize("declared", [False, True])
def test_partitions_with_different_categories_make_one_vocabulary(client, declared):
    frame = TABLE.sort_values("city")
    pieces = [frame[:1200], frame[1200:2400], frame[2400:2950], frame[2950:]]  # the last has only nulls
    model = in_pieces([p.astype({"city": "category"}) if declared else p for p in pieces]).gpuboost.fit(
        "label", **PARAMS
    )
    assert set(model.columns[2].levels) == set(frame["city"].dropna())
    assert model.fingerprint() == in_memory(frame, **PARAMS).fingerprint()


def test_lopsided_layouts_give_the_same_model_and_history(client):
    resize(client, 3)
    frame = TABLE.sort_values("label")
    options = PARAMS | {"n_estimators": 60, "learning_rate": 0.8, "early_stopping_rounds": 3, "eval_metric": "auc"}
    expected = in_memory(frame, VALID, **options)
    assert expected.best_iteration < 55
    empty, cut = frame[:0], (frame["label"] == "no").sum()
    for pieces in ([empty, frame[:cut], empty, frame[cut:], empty], [frame[:5], frame[5:]], [frame]):
        model = in_pieces(pieces).gpuboost.fit("label", valid=in_pieces([VALID, VALID[:0]]), **options)
        assert (model.fingerprint(), model.history) == (expected.fingerprint(), expected.history)


def test_auc_is_of_the_whole_when_one_worker_has_all_the_positives(client):
    valid = VALID.sort_values("label")
    sides = [valid[valid["label"] == label] for label in ("no", "yes")]
    futures = [client.scatter(side, workers=[worker]) for side, worker in zip(sides, client.nthreads(), strict=False)]
    df = dask.dataframe.from_delayed(futures, meta=valid[:0])
    model = spread(TABLE, 4).gpuboost.fit("label", valid=df, eval_metric="auc", **PARAMS)
    expected = roc_auc_score(valid["label"] == "yes", model.predict_proba(valid)[:, 1])
    assert model.history["auc"][-1] == pytest.approx(expected, abs=1e-9)
    assert df.gpuboost.evaluate(model)["auc"] == pytest.approx(expected, abs=1e-9)


def test_scattered_queries_give_the_model_and_ndcg_of_one_worker(client):
    frame, valid = queries(), queries(600, seed=1)
    options = PARAMS | {"group": "query", "eval_metric": "ndcg@5"}
    pieces = [frame[:400], frame[:0], frame[400:900].astype({"query": float}), frame[900:]]
    model = in_pieces(pieces).gpuboost.fit("label", valid=spread(valid, 3), **options)
    assert model.fingerprint() == in_memory(frame, **options).fingerprint()
    ndcg = model.evaluate(valid, valid["label"], group=valid["query"], metrics=["ndcg@5"])["ndcg@5"]
    assert model.history["ndcg@5"][-1] == ndcg == spread(valid, 5).gpuboost.evaluate(model, metrics="ndcg@5")["ndcg@5"]
    scored = valid.assign(score=model.predict(valid)).groupby("query")
    by_query = [ndcg_score([2 ** q["label"] - 1], [q["score"]], k=5) for _, q in scored]
    assert ndcg == pytest.approx(np.mean(by_query), abs=0.01)  # scikit-learn averages over ties


NUMBERS = TABLE.assign(label=TABLE["count"] * 0.1 + (TABLE["label"] == "yes"), extra=np.linspace(0.5, 2, len(TABLE)))


@pytest.mark.parametrize(
    "options",
    [
        {"weight": "extra"},
        {"base_margin": "extra", "objective": "count:poisson"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
        {"categorical": ["count"], "categorical_split": "subset"},
        {"monotone_constraints": {"size": 1}, "colsample_bynode": 0.5},
        {"objective": lambda y, margin: (margin - y, np.ones_like(y))},
        {"callbacks": [lambda progress: progress.rounds == 4]},
    ],
    ids=lambda options: "+".join(options),
)
def test_the_learners_options_work_on_a_cluster(client, options):
    assert fingerprint(spread(NUMBERS, 5), **options) == in_memory(NUMBERS, **PARAMS | options).fingerprint()


def test_classes_that_lie_on_different_workers(client):
    frame = TABLE.assign(label=pd.cut(TABLE["count"], 3, labels=["low", "mid", "top"]).astype(str)).sort_values("label")
    assert fingerprint(spread(frame, 5)) == in_memory(frame, **PARAMS).fingerprint()


def test_workers_of_unequal_size_agree_on_the_turns_of_many_classes(client):
    """Alone, the worker with the large piece would grow 16 trees at a time, and the other all 21."""
    resize(client, 2)
    x = np.random.default_rng(0).random(300_000)
    frame = pd.DataFrame({"x": x, "label": (x * 21).astype(int)})
    options = {"objective": "multi:softprob", "n_estimators": 2, "max_depth": 2, "subsample": 0.9}
    pieces = [frame[:290_000], frame[290_000:]]
    futures = [client.scatter(piece, workers=[w]) for piece, w in zip(pieces, client.nthreads(), strict=True)]
    df = dd.from_delayed(futures, meta=frame[:0])
    assert df.gpuboost.fit("label", **options).fingerprint() == in_memory(frame, **options).fingerprint()


def test_init_model_adds_rounds(client):
    first = spread(TABLE, 3).gpuboost.fit("label", **PARAMS)
    assert fingerprint(spread(VALID, 4), init_model=first) == in_memory(VALID, init_model=first, **PARAMS).fingerprint()


def test_sparse_rows_stay_sparse(client):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((900, 40), density=0.2, format="csr", rng=rng)
    label = matrix @ rng.normal(size=40)
    lists = {
        name: pd.arrays.ArrowExtensionArray(pa.ListArray.from_arrays(matrix.indptr, flat))
        for name, flat in [("indices", matrix.indices), ("values", matrix.data)]
    }
    df = spread(pd.DataFrame(lists | {"label": label}), 4)
    model = df.gpuboost.fit("label", **PARAMS)
    assert model.fingerprint() == gpuboost.train(matrix, label, **PARAMS).fingerprint()
    np.testing.assert_array_equal(df.gpuboost.predict(model).compute()["prediction"], model.predict(matrix))
    assert df.gpuboost.evaluate(model) == model.evaluate(matrix, label)
    assert sum(len(side) for side in df.gpuboost.split(0.5)) == 900


def test_four_fits_at_once_from_two_clients(client):
    resize(client, 2)
    df = spread(TABLE, 6)
    start = threading.Barrier(4)

    def fit(seed, own_client):
        with own_client.as_current():
            start.wait()
            return fingerprint(df, random_state=seed)

    with dask.config.set(), Client(client.cluster, set_as_default=False) as other, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit, range(4), [client, client, other, other]))
    assert found == [in_memory(TABLE, random_state=seed, **PARAMS).fingerprint() for seed in range(4)]


def test_raw_partitions_are_released_once_binned(client):
    def pause(progress):
        Event("resume-after-release").wait(150)

    def held():
        return [key for keys in client.has_what().values() for key in keys]

    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(fingerprint, spread(TABLE, 6).assign(more=1), callbacks=[pause])
        eventually(lambda: any("gpuboost-fit" in str(keys) for keys in client.processing().values()))
        eventually(lambda: not held())
        Event("resume-after-release").set()
        fitting.result()


def test_a_persisted_frame_stays_and_may_lose_a_spare_copy(client, reference):
    df = spread(TABLE, 4).persist()
    wait(df)
    client.replicate(df)
    assert fingerprint(df) == reference
    assert len(df.compute()) == len(TABLE)


def test_memory_follows_rows_not_levels(client):
    def piece(seed):
        codes = np.random.default_rng(seed).integers(0, 100_000, 250_000)
        return pd.DataFrame({"id": pd.Series(codes).astype(str).radd("u"), "label": codes % 7 + 0.5})

    def peak():
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    df = dask.dataframe.from_map(piece, range(4), meta=TABLE[["city", "size"]].set_axis(["id", "label"], axis=1)[:0])
    before = client.run(peak)
    model = df.gpuboost.fit("label", n_estimators=2, device="cpu")
    assert len(model.columns[0].levels) > 99_900
    assert max(after - before[worker] for worker, after in client.run(peak).items()) < 600e6  # dense would be 100 GB


class Log:
    def __init__(self, fit):
        self.fit, self.rounds, self.ends = fit, [], []

    def round(self, rounds, metrics):
        self.rounds.append((rounds, metrics))

    def finish(self, model):
        self.ends.append(model)

    def fail(self, error):
        self.ends.append(error)


@pytest.fixture
def logs(monkeypatch):
    logs = []
    monkeypatch.setattr(watching, "trackers", [lambda fit: logs.append(Log(fit)) or logs[-1]])
    return logs


def test_a_fit_on_three_workers_is_tracked_once_and_shows_its_metrics(client, logs, capsys):
    resize(client, 3)
    model = spread(TABLE, 6).gpuboost.fit("label", valid=spread(VALID, 3), progress=True, **PARAMS)
    [log] = logs
    assert log.ends == [model] and log.fit.target == "label"
    assert log.rounds == [(n + 1, {"logloss": value}) for n, value in enumerate(model.history["logloss"])]
    sample = log.fit.sample(100)
    assert len(sample.X) == len(sample.y) == 100 and set(sample.X["size"].dropna()) < set(VALID["size"])
    shown = capsys.readouterr().err
    assert "10/10" in shown and f"logloss={model.history['logloss'][-1]:.5g}" in shown


def test_bad_data_on_one_worker_is_reported_once_and_the_next_fit_works(client, logs, reference, notices):
    with pytest.raises(DataError, match="label") as caught:
        fingerprint(spread(TABLE.assign(label=TABLE["label"].mask(TABLE.index == 2900)), 6))
    assert [log.ends for log in logs] == [[caught.value]]
    assert not notices
    assert fingerprint(spread(TABLE, 6)) == reference


def test_an_error_in_reading_is_raised_as_it_is(client):
    def unreadable(partition):
        raise DataError("row 7 is damaged")

    with pytest.raises(DataError, match="row 7 is damaged"):
        fingerprint(spread(TABLE, 3).map_partitions(unreadable, meta=TABLE[:0]))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"target": "lable"}, DataError, "'lable'; did you mean 'label'"),
        ({"features": ["size", "label"]}, DataError, "also among the features"),
        ({"features": ["size", "size"]}, DataError, "'size' is listed twice"),
        ({"features": []}, DataError, "no feature"),
        ({"weight": "mass"}, DataError, "'mass'"),
        ({"valid": VALID}, DataError, "Dask DataFrame"),
        ({"valid": spread(VALID.drop(columns="city"), 1)}, DataError, "'city'"),
        ({"timeout": 0}, ParameterError, "timeout"),
        ({"max_dept": 3}, ParameterError, "max_depth"),
    ],
)
def test_bad_arguments_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        spread(TABLE, 2).gpuboost.fit(**{"target": "label"} | options)


def test_connect_starts_a_quiet_cluster_on_loopback(reference, capfd):
    def listeners():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {c.laddr for p in processes if p.is_running() for c in p.net_connections() if c.status == "LISTEN"}

    before = listeners()
    with connect(device="cpu") as client:
        assert {address.ip for address in listeners() - before} == {"127.0.0.1"}
        with connect(client.scheduler.address) as second:
            assert second.nthreads() == client.nthreads()
            assert fingerprint(spread(TABLE, 3)) == reference
    assert capfd.readouterr() == ("", "")
