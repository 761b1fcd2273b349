"""A file to be scored is read with the model's types, and means the same on both devices."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from saved_files import loaded, saved, shop, write

import gpuboost
from gpuboost.errors import DataError
from gpuboost.pipeline.reading import read

SHOP = shop(200)
FEATURES = SHOP.drop(columns="churn")
POSITIONS = [f"column{at}" for at in range(7)]


def fitted(features, **params):
    return gpuboost.train(features, SHOP.churn, n_estimators=5, min_child_weight=0.1, device="cpu", **params)


@pytest.fixture(scope="module")
def model():
    return fitted(FEATURES)


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (SHOP.index, saved(SHOP[SHOP.columns[::-1]].rename(columns=str.upper), sep=";")),
        (SHOP.index, saved(FEATURES, header=False)),
        (SHOP.index, saved(FEATURES, truth=lambda truth: "Yes" if truth else "No")),
        (SHOP.index, saved(FEATURES.assign(remark=[*map(str, range(199)), "oops"]))),
        (SHOP.zip == "75001", saved(FEATURES[SHOP.zip == "75001"])),
        (SHOP.city == "NA", saved(FEATURES[SHOP.city == "NA"])),
        ([3], saved(FEATURES.loc[[3]], header=False)),
    ],
    ids=[
        "reversed in capitals",
        "no header",
        "yes for true",
        "messy extra",
        "codes like numbers",
        "only NA",
        "one row",
    ],
)
def test_scores_equal_those_of_the_table(tmp_path, model, rows, text):
    found = loaded(write(tmp_path / "new.csv", text), model=model)
    assert np.array_equal(model.predict_margin(found), model.predict_margin(FEATURES.loc[rows]))
    assert found.dtypes[FEATURES.columns].tolist() == FEATURES.dtypes.tolist()


@pytest.mark.parametrize("label_too", [True, False])
def test_headerless_training_and_scoring(tmp_path, label_too):
    table = SHOP[["churn", *FEATURES]]
    train = loaded(write(tmp_path / "train", saved(table, header=False)), target="column0")
    model = fitted(train[POSITIONS[1:]])
    path = write(tmp_path / "test", "|junk\n" + saved(table if label_too else FEATURES, header=False))
    assert np.array_equal(model.predict_margin(loaded(path, model=model)), model.predict_margin(train))


def test_labels_are_read_as_in_training(tmp_path):
    labels = pd.Series(np.where(SHOP.paid, "1", "2+"), name="grade")
    model = gpuboost.train(SHOP[["price"]], labels, n_estimators=1, device="cpu")
    assert loaded(write(tmp_path / "new.csv", "Price,Grade\n2.5,1\n"), model=model).grade.tolist() == ["1"]


def test_levels_come_out_as_the_model_spells_them(tmp_path):
    padded = FEATURES.city.map(lambda city: " " + unicodedata.normalize("NFD", city))
    table = pd.DataFrame({"city": padded, "paid": np.where(FEATURES.paid, "Y", "N"), "store": SHOP.index % 3})
    model = fitted(table, categorical=["store"])
    found = loaded(write(tmp_path / "new.csv", saved(table.assign(paid=FEATURES.paid))), model=model)
    assert found.to_numpy().tolist() == table.to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (saved(FEATURES.rename(columns={"price": "prize"})), r"no column 'price' \(did you mean 'prize'"),
        (saved(FEATURES.assign(price="high")), "column 'price' holds numbers, but also 'high'"),
        (saved(FEATURES.assign(day="45292")), "column 'day' holds dates, but also '45292'"),
        (saved(SHOP, header=False), "7 columns and no header, where 6 named ones are expected; give `names`"),
    ],
    ids=["misspelled", "words for numbers", "serial dates", "no header"],
)
def test_a_file_that_does_not_suit_the_model(tmp_path, model, text, message):
    with pytest.raises(DataError, match=rf"new\.csv.*{message}"):
        loaded(write(tmp_path / "new.csv", text), model=model)


def saved_as(folder, form):
    table = SHOP.assign(paid=SHOP.paid.mask(SHOP.index == 5), city=SHOP.city.mask(SHOP.index == 6))
    if form == "parquet":
        table = table.assign(count=table["count"].astype("Int32").mask(SHOP.index == 7))
        return write(folder / "shop.parquet", table.to_parquet(row_group_size=70)), "churn"
    if form == "csv":
        write(folder / "a.csv", saved(table[:0]))
        return write(folder / "b.csv", saved(table)).parent, "churn"
    lines = (f"{n % 2} {n % 5}:{n / 7} {5 + n % 2 * n % 3}:1\n" if n % 9 else "0\n" for n in range(200))
    return write(folder / "data.svm", "".join(lines)), "label"


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["csv", "parquet", "libsvm"])
def test_cudf_partitions_hold_the_same_values(tmp_path, form):
    import cudf
    import dask_cudf

    path, target = saved_as(tmp_path, form)
    on_cpu, on_gpu = (read(path, device=device, blocksize=2000) for device in ("cpu", "auto"))
    assert isinstance(on_gpu, dask_cudf.DataFrame)
    assert on_gpu.npartitions == on_cpu.npartitions > 1
    for ours, theirs in zip(on_gpu.partitions, on_cpu.partitions, strict=True):
        part = ours.compute()
        assert isinstance(part, cudf.DataFrame)
        assert part.dtypes.tolist() == on_gpu.dtypes.tolist()
        assert part.to_arrow(preserve_index=False).to_pydict() == pa.table(theirs.compute()).to_pydict()
    assert len(on_gpu[target].compute()) == len(on_gpu) == 200


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["csv", "parquet", "libsvm"])
def test_one_fingerprint_from_both_readers(tmp_path, form):
    path, target = saved_as(tmp_path, form)
    prints = set()
    for device in ("cpu", "cuda"):
        train, _ = read(path, device=device, blocksize=2000).gpuboost.split(0.2, seed=0)
        prints.add(train.gpuboost.fit(target, n_estimators=3, device=device).fingerprint())
    assert len(prints) == 1
