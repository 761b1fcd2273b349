"""Columns as they come: every way to hold the same values gives the same model and the same scores."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import gpuboost
from gpuboost import DataError

random, ROWS = np.random.default_rng(2), 300
TABLE = pd.DataFrame(
    {
        "count": random.integers(0, 9, ROWS).astype(float),
        "price": random.integers(-40, 40, ROWS) / 4,
        "city": random.choice(["Oslo", "Lima", "Kyiv", "7"], ROWS),
        "member": pd.array(random.random(ROWS) < 0.5, "boolean"),
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 30, ROWS), "D"),
    }
)
Y = (TABLE["count"] + TABLE["price"] + TABLE["city"].isin(["Oslo", "7"]) * 9 + TABLE["member"] * 5).to_numpy(float)
Y = Y + TABLE["joined"].dt.day.to_numpy() / 2
TABLE = TABLE.mask(random.random(TABLE.shape) < 0.1)


def fit(X, y=Y, **params):
    return gpuboost.train(X, y, **{"n_estimators": 5, "device": "cpu", **params})


def objects(series, convert=lambda value: value):
    return pd.Series([None if pd.isna(value) else convert(value) for value in series], dtype=object)


@pytest.fixture(scope="module")
def model():
    model = fit(TABLE)
    assert len(model.forest.used[0]) == TABLE.shape[1]
    return model


RETYPED = {
    "nullable integers": ("count", lambda s: s.astype("UInt8")),
    "nullable floats": ("price", lambda s: s.astype("Float32")),
    "half floats": ("price", lambda s: s.astype("float16")),
    "pandas sparse": ("count", lambda s: s.astype(pd.SparseDtype(float))),
    "Arrow integers": ("count", lambda s: s.astype("int16[pyarrow]")),
    "Python integers": ("count", lambda s: objects(s, int)),
    "decimals": ("price", lambda s: objects(s, Decimal)),
    "Arrow decimals": ("price", lambda s: objects(s, Decimal).astype(pd.ArrowDtype(pa.decimal128(6, 2)))),
    "durations": ("price", lambda s: pd.to_timedelta(s, "s")),
    "times of day": ("count", lambda s: objects(s, lambda value: datetime.time(second=int(value)))),
    "Python text": ("city", objects),
    "bytes": ("city", lambda s: objects(s, str.encode)),
    "Arrow text": ("city", lambda s: s.astype(pd.ArrowDtype(pa.string()))),
    "unused categories": ("city", lambda s: s.astype(pd.CategoricalDtype(["Rome", "Oslo", "7", "Lima", "Kyiv"]))),
    "Arrow dictionary": ("city", lambda s: s.astype(pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())))),
    "Python booleans": ("member", lambda s: objects(s, bool)),
    "Arrow booleans": ("member", lambda s: s.astype("bool[pyarrow]")),
    "seconds": ("joined", lambda s: s.astype("datetime64[s]")),
    "nanoseconds": ("joined", lambda s: s.astype("datetime64[ns]")),
    "a time zone": ("joined", lambda s: s.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "Python dates": ("joined", lambda s: objects(s, pd.Timestamp.date)),
    "Arrow dates": ("joined", lambda s: s.astype("date32[pyarrow]")),
    "periods": ("joined", lambda s: s.dt.to_period("D")),
}


@pytest.mark.parametrize("case", RETYPED)
def test_a_columns_type_changes_nothing(model, case):
    name, convert = RETYPED[case]
    table = TABLE.assign(**{name: convert(TABLE[name])})
    assert fit(table).fingerprint() == model.fingerprint()
    np.testing.assert_array_equal(model.predict(table), model.predict(TABLE))


def polars(**types):
    pl = pytest.importorskip("polars")
    return pl.from_pandas(TABLE).cast({name: choose(pl) for name, choose in types.items()})


CONTAINERS = {
    "Arrow in chunks": lambda: pa.concat_tables([pa.table(TABLE)[:100], pa.table(TABLE)[100:]]),
    "an Arrow batch": lambda: pa.record_batch(TABLE),
    "Polars": polars,
    "Polars categories": lambda: polars(city=lambda pl: pl.Categorical, count=lambda pl: pl.Int8),
    "Polars enums": lambda: polars(
        city=lambda pl: pl.Enum(["Oslo", "Rome", "Lima", "Kyiv", "7"]),
        price=lambda pl: pl.Decimal(6, 2),
        joined=lambda pl: pl.Date,
    ),
    "lists": lambda: {name: objects(TABLE[name]).tolist() for name in TABLE},
    "a repeated index": lambda: TABLE.set_axis(np.arange(ROWS) % 3),
}


@pytest.mark.parametrize("case", CONTAINERS)
def test_the_table_library_changes_nothing(model, case):
    table = CONTAINERS[case]()
    assert fit(table).fingerprint() == model.fingerprint()
    np.testing.assert_array_equal(model.predict(table), model.predict(TABLE))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case", ["nullable integers", "Arrow decimals", "durations", "unused categories", "a time zone"]
)
def test_cudf_changes_nothing(model, case):
    name, convert = RETYPED[case]
    table = pytest.importorskip("cudf").DataFrame.from_arrow(pa.table(TABLE.assign(**{name: convert(TABLE[name])})))
    assert fit(table, device="cuda").fingerprint() == model.fingerprint()
    np.testing.assert_array_equal(model.predict(table).get(), model.predict(TABLE))


@pytest.mark.parametrize("rows", [1, 20, ROWS])
def test_values_written_as_text_score_the_same(model, rows):
    text = {name: objects(TABLE[name][:rows], str).tolist() for name in TABLE}
    text["joined"] = objects(TABLE["joined"][:rows], lambda date: date.isoformat() + "Z" * (date.day % 2)).tolist()
    np.testing.assert_array_equal(model.predict(text), model.predict(TABLE[:rows]))


def test_a_matrixs_layout_changes_nothing():
    matrix = TABLE[["count", "price"]].to_numpy()
    model, is_null = fit(matrix), np.isnan(matrix)
    hidden = np.ma.array(np.where(is_null, 99, matrix), mask=is_null)
    strided = np.repeat(matrix[::-1], 2, axis=1)[::-1, ::2]
    for form in (np.ascontiguousarray(matrix, "f4"), matrix.astype(">f8"), strided, hidden, matrix.tolist()):
        assert fit(form).fingerprint() == model.fingerprint()
        np.testing.assert_array_equal(model.predict(form), model.predict(matrix))


@pytest.mark.parametrize("missing", [np.nan, 0])
def test_dense_and_sparse_give_one_model(missing, device):
    dense = scipy.sparse.random(ROWS, 30, 0.05, rng=0, data_rvs=lambda size: random.integers(-3, 9, size)).toarray()
    dense[:, 0], dense[::7, 1] = TABLE["count"], np.nan
    y, stored = Y + 5 * dense[:, 2:].sum(axis=1), scipy.sparse.csr_array(np.ones_like(dense))
    stored.data[:] = dense.ravel()
    model = fit(dense, y, missing=missing, device=device)
    for form in (scipy.sparse.csr_array(dense), scipy.sparse.csc_matrix(dense), stored):
        assert fit(form, y, missing=missing, device=device).fingerprint() == model.fingerprint()
        np.testing.assert_array_equal(model.predict(form), model.predict(dense))


def test_a_marker_for_missing_values():
    table = TABLE[["count", "price"]]
    marked = table.fillna(-999)
    model = fit(marked, missing=-999, categorical=["count"])
    np.testing.assert_array_equal(model.predict(marked), fit(table, categorical=["count"]).predict(table))


def test_a_row_scores_the_same_alone_and_among_any_others(model):
    scores = model.predict(TABLE)
    for row in range(10):
        assert model.predict(TABLE[row : row + 1].astype({"city": "category"})) == scores[row]
        assert model.predict({name: objects(TABLE[name][row : row + 1]).tolist() for name in TABLE}) == scores[row]


def test_long_tables_are_read_in_threads_to_the_same_effect(model):
    rows = np.arange(60_000) % ROWS
    long = TABLE.iloc[rows]
    np.testing.assert_array_equal(model.predict(long), model.predict(TABLE)[rows])
    alone, threaded = (gpuboost.train(long, rows, n_estimators=2, n_jobs=jobs) for jobs in (1, 4))
    assert alone.fingerprint() == threaded.fingerprint()
    with pytest.raises(DataError, match="'price' should hold numbers"):
        model.predict(long.assign(price="dear"))


@pytest.mark.parametrize("split", ["one_hot", "subset"])
def test_an_unseen_level_is_in_no_category(split):
    model = fit(TABLE, categorical_split=split, max_cat_to_onehot=1)
    scores = {city: model.predict(TABLE.assign(city=city)) for city in ("Rome", 12, None, "Oslo", "7")}
    np.testing.assert_array_equal(scores["Rome"], scores[None])
    np.testing.assert_array_equal(scores[12], scores[None])
    assert (scores["Oslo"] != scores[None]).any() and (scores["7"] != scores[None]).any()


def test_a_text_column_that_was_all_null_may_later_hold_text(device):
    model = fit(TABLE.assign(note=pd.array([None] * ROWS, "str")), device=device)
    np.testing.assert_array_equal(model.predict(TABLE.assign(note="new")), fit(TABLE).predict(TABLE))


def test_columns_go_by_name(model):
    np.testing.assert_array_equal(model.predict(TABLE.iloc[:, ::-1].assign(extra=[[]] * ROWS)), model.predict(TABLE))


@pytest.mark.parametrize("labels", [[0, 1], [1, 2]])
def test_columns_labelled_by_numbers_also_go_by_name(labels):
    table = TABLE[["count", "price"]].set_axis(labels, axis=1)
    model = fit(table)
    for other in (table.iloc[:, ::-1], table.reindex(columns=range(labels[-1] + 1)), table.assign(extra=1)):
        np.testing.assert_array_equal(model.predict(other), model.predict(table))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(columns="price"), "'price' is absent"),
        (TABLE.rename(columns={"price": "prize"}), "'price' is absent; is it misspelled as 'prize'"),
        (pd.concat([TABLE, TABLE["price"]], axis=1), "'price' appears 2 times"),
        (TABLE.assign(price="12 EUR"), "'price' should hold numbers, but has '12 EUR'"),
        (TABLE.assign(joined="03/04/2020"), "'joined' should hold ISO dates"),
        (TABLE.assign(joined=5), "'joined' should be of kind date"),
        (TABLE.assign(city=[["Oslo"]] * ROWS), "'city' holds lists"),
        (TABLE.assign(price=1j), "'price' holds complex"),
        (TABLE[:1].to_dict("list") | {"price": [10**400]}, "'price'"),
        (np.ones((2, 3)), "3 features, but the model is expecting 5"),
        (np.ones(5), "two dimensions"),
        ([[1, 2], [3]], "differ in length"),
        ("rows.csv", "not a str"),
    ],
)
def test_bad_columns_are_named(model, table, message):
    with pytest.raises(DataError, match=message):
        model.predict(table)


def test_training_refuses_columns_that_it_would_confuse_or_drop():
    with pytest.raises(DataError, match="'price' appears 2 times"):
        fit(pd.concat([TABLE, TABLE["price"]], axis=1))
    with pytest.raises(DataError, match=r"'cuont'.*did you mean 'count'"):
        fit(TABLE, categorical=["cuont"])
    lists = pa.table({"indices": [[0]] * ROWS, "values": [[1.0]] * ROWS}).to_pandas(types_mapper=pd.ArrowDtype)
    with pytest.raises(DataError, match="leave out 'price'"):
        fit(lists.assign(price=1.0))


@pytest.mark.parametrize("trained", [["7", "8"], [7, 8], [7.0, 8.0]])
def test_seven_is_seven_as_text_or_number(trained):
    model = fit({"id": trained * 20}, [1.5, 3.5, 1.0, 3.0] * 10, categorical=["id"])
    expected = model.predict({"id": trained})
    assert expected[0] < expected[1]
    for given in (["7", "8"], [7, 8], [7.0, 8.0], [7.0, "8"]):
        for form in (given, given * 50, pd.Series(given), pd.Series(given, dtype=object)):
            np.testing.assert_array_equal(model.predict({"id": form})[:2], expected)


@pytest.mark.parametrize(
    ("trained", "given"), [(["007", "8"], [7]), (["7", "7.0"], [7]), ([7, 8], ["007"]), (["007", "8"], [7, "8"])]
)
def test_an_ambiguous_seven_is_refused(trained, given):
    model = fit({"id": trained * 20}, [1.5, 3.5, 1.0, 3.0] * 10, categorical=["id"])
    for form in (given, given * 100, pd.Series(given)):
        with pytest.raises(DataError, match=r"'id' was trained as"):
            model.predict({"id": form})


def test_dates_as_categories_match_their_iso_text():
    model = fit(TABLE[["joined"]], categorical=["joined"])
    text = TABLE["joined"].dt.strftime("%Y-%m-%d").to_frame()
    np.testing.assert_array_equal(model.predict(text), model.predict(TABLE))
