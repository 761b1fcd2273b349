"""Folders, globs, URLs and compression; types that hold across files; Parquet and libsvm."""

import bz2
import datetime
import decimal
import functools
import gzip
import http.server
import lzma
import os
import threading
import traceback
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from saved_files import assert_same, loaded, saved, shop, write
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from gpuboost.errors import DataError
from gpuboost.pipeline.reading import delimited, list_files, read, source_files

SHOP = shop()
CLEAN = saved(SHOP).encode()
CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.mark.parametrize("suffix", CODECS)
def test_compressed(tmp_path, suffix):
    packed = CODECS[suffix](CLEAN)
    assert_same(loaded(write(tmp_path / f"SHOP.CSV.{suffix.upper()}", packed), blocksize=100), SHOP)
    with pytest.raises(DataError, match=r"cannot read .*cut\.csv"):
        loaded(write(tmp_path / f"cut.csv.{suffix}", packed[:-20]))


def test_zip_must_hold_one_file(tmp_path):
    path = tmp_path / "shop.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/._shop.csv", "junk")
        archive.writestr("shop.csv", CLEAN)
    assert_same(loaded(path), SHOP)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(DataError, match="holds 2 files"):
        read(path)
    assert_same(loaded(f"zip://shop.csv::{path}"), SHOP)


def test_folder_glob_and_list_give_one_table(tmp_path):
    folder = tmp_path / "sales [2024]"
    shouting = SHOP[10:20].rename(columns=str.upper)
    paths = [
        write(folder / "part2.csv", saved(SHOP[:10])),
        write(folder / "part9.csv", saved(shouting[shouting.columns[::-1]], sep=";")),
        write(folder / "part10.csv", saved(SHOP[20:], header=False)),
        write(folder / "part11.csv", saved(SHOP[:0])),
        write(folder / "part12.csv", ""),
    ]
    for junk in ("_SUCCESS", ".part2.csv.crc", "README.md"):
        write(folder / junk, "junk")
    for path in (folder, paths, tmp_path / "*/part*.csv"):
        assert_same(loaded(path), SHOP)
    frame = read(folder, device="cpu")
    assert source_files(frame[frame.price > 0]) == list(map(str, paths[:4]))


def test_the_listing_shows_a_change(tmp_path):
    path = write(tmp_path / "rank.train.gz", gzip.compress(b"1 1:1\n"))
    sizes = write(tmp_path / "rank.train.query", "1\n")
    before = list_files(path)
    assert [(file.name, file.size) for file in before] == [(str(one), one.stat().st_size) for one in (path, sizes)]
    assert list_files(path) == before
    os.utime(sizes, (1, 1))
    assert list_files(path) != before


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (("b.csv", "x\n1\n"), r"b\.csv has no column 'y'"),
        (("b.csv", "x,y,z\n1,2,3\n"), r"a\.csv has no column 'z'"),
        (("b.csv", "x,y\n3,oops\n"), r"b\.csv: column 'y' holds numbers, but also 'oops'"),
        (("b.parquet", "PAR1"), "several formats"),
        (("b.xlsx", "PK"), r"b\.xlsx is not CSV"),
    ],
)
def test_files_that_do_not_agree(tmp_path, second, message):
    write(tmp_path / "a.csv", "x,y\n1,2\n3,4\n")
    write(tmp_path / second[0], second[1])
    with pytest.raises(DataError, match=message):
        loaded(tmp_path)


def test_a_header_that_changes_after_the_call(tmp_path):
    frame = read(write(tmp_path / "a.csv", "x,y\n1,2\n"), device="cpu")
    write(tmp_path / "a.csv", "y,x\n2,1\n")
    with pytest.raises(DataError, match="has changed"):
        frame.compute(scheduler="sync")


def test_no_file(tmp_path):
    with pytest.raises(DataError, match=r"no file found at .*nothing"):
        read(tmp_path / "nothing*.csv")


@pytest.fixture
def small_sample(monkeypatch):
    """Makes a few kilobytes as much more than the sample as gigabytes really are."""
    monkeypatch.setattr(delimited, "SAMPLE_BYTES", 400)
    monkeypatch.setattr(delimited, "_WINDOW", 100)


def test_what_first_appears_in_the_last_file(tmp_path, small_sample):
    write(tmp_path / "a.csv", "n,x,zip,note\n" + "1,2,75001,\n" * 500)
    write(tmp_path / "b.csv", "n,x,zip,note\n" + "1,2,75001,\n" * 500 + ",2.5,01100,late\n")
    found = loaded(tmp_path, blocksize=2000)
    assert found.tail(1).fillna({"n": -1}).to_numpy().tolist() == [[-1, 2.5, "01100", "late"]]
    assert found.zip[0] == "75001"


def test_what_the_sample_misses(tmp_path, small_sample):
    def read_with(row):
        rows = "1,2,\n" * 300
        return loaded(write(tmp_path / "a.csv", f"n,x,note\n{rows}{row}\n{rows}"), blocksize=2000).loc[300].tolist()

    assert read_with("1.5,2,late") == [1.5, 2, "late"]
    assert np.isnan(read_with("NA,2,")[0])
    for value in ("oops", "01100", '"1,234"'):
        with pytest.raises(DataError, match=rf"a\.csv: column 'x' holds numbers, but also '{value.strip(chr(34))}'"):
            read_with(f"1,{value},")


def test_a_store_other_than_the_disk(tmp_path):
    url = f"memory://{tmp_path.name}"
    with fsspec.open(f"{url}/shop.csv", "wb") as file:
        file.write(CLEAN)
    assert_same(loaded(url, blocksize=500), SHOP)


def test_http_and_its_secrets(tmp_path):
    pytest.importorskip("aiohttp")
    write(tmp_path / "shop.csv.gz", gzip.compress(CLEAN))
    SHOP.to_parquet(tmp_path / "shop.parquet")
    SHOP.to_parquet(tmp_path / "export")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        secret = "hunter" + "2"
        address = f"http://me:{secret}@127.0.0.1:{server.server_port}"
        try:
            for name in ("shop.csv.gz", "shop.parquet", "export"):
                assert_same(loaded(f"{address}/{name}?token={secret}"), SHOP)
            frame = read(f"{address}/shop.csv.gz?token={secret}", device="cpu")
            with pytest.raises(DataError, match=r"absent\.csv") as raised:
                read(f"{address}/absent.csv?token={secret}")
        finally:
            server.shutdown()
    assert secret not in repr([frame.expr, source_files(frame), traceback.format_exception(raised.value)])


def test_parquet_by_row_group(tmp_path):
    SHOP.set_axis(np.arange(len(SHOP)) ** 2).to_parquet(tmp_path / "shop.pq", row_group_size=10)
    assert read(tmp_path, blocksize=1).npartitions == 4
    assert_same(loaded(tmp_path, blocksize=1), SHOP)


def test_partitioned_parquet(tmp_path):
    table = SHOP.assign(year=SHOP.index // 20 + 2023.0)
    folder = tmp_path / "run=7" / "shop"
    table.astype({"year": int}).to_parquet(folder, partition_cols=["year", "zip", "city"])
    assert_same(loaded(folder)[table.columns].sort_values("count", ignore_index=True), table.sort_values("count"))
    assert "run" not in read(folder).columns
    assert set(loaded(folder / "year=2024", columns=["year", "price"]).year) == {2024}


def test_parquet_types_hold_across_files(tmp_path):
    noon = datetime.datetime(2024, 1, 1, 12)
    first = {"x": [1], "id": [2**60 + 1], "note": [None], "money": [decimal.Decimal("0.3")], "when": [noon.date()]}
    second = {"ID": pa.array([None], pa.int32()), "x": [2.5], "note": pa.array(["a"]).dictionary_encode()}
    second |= {"money": [0.5], "when": pa.array([noon], pa.timestamp("ns", "Asia/Tokyo"))}
    pq.write_table(pa.table(first), tmp_path / "a.parquet")
    pq.write_table(pa.table(second), tmp_path / "b.parquet")
    expected = {"x": [1, 2.5], "id": pd.array([2**60 + 1, None]), "note": [None, "a"], "money": [0.3, 0.5]}
    assert_same(loaded(tmp_path), pd.DataFrame(expected | {"when": [noon.replace(hour=0), noon]}))

    pq.write_table(pa.table(first | {"x": ["3"]}), tmp_path / "c.parquet")
    with pytest.raises(DataError, match=r"'x' is double in .*b\.parquet but string in .*c\.parquet"):
        read(tmp_path)
    assert loaded(tmp_path, dtype={"x": "number"}).x.tolist() == [1, 2.5, 3]


def test_damaged_parquet(tmp_path):
    with pytest.raises(DataError, match=r"cannot read .*cut\.parquet"):
        read(write(tmp_path / "cut.parquet", SHOP.to_parquet()[:-50]))


def test_libsvm_equals_scikit_learns(tmp_path):
    matrix = scipy.sparse.random_array((60, 100_000), density=3e-5, format="csr", rng=0)
    path = str(tmp_path / "wide.txt")
    dump_svmlight_file(matrix, np.arange(60) % 3 - 1, path, query_id=np.arange(60) // 7, comment="made up")
    expected, labels, queries = load_svmlight_file(path, query_id=True, zero_based=True)
    found = loaded(path, blocksize=900)
    assert (found.label.tolist(), found.qid.tolist()) == (labels.tolist(), queries.tolist())
    assert found["indices"].list.len().tolist() == np.diff(expected.indptr).tolist()
    assert found["indices"].list.flatten().tolist() == expected.indices.tolist()
    assert found["values"].list.flatten().tolist() == expected.data.tolist()


def test_libsvm_as_people_write_it(tmp_path):
    found = loaded(write(tmp_path / "data", "\ufeff# top\r\n+1\t9:.5  2:1e3 # doc: 7\r\n\r\n-1\r\n3:4 "))
    assert pa.table(found).to_pydict() == {
        "label": [1, -1, None],
        "indices": [[2, 9], [], [3]],
        "values": [[1000, 0.5], [], [4]],
    }


def test_query_files(tmp_path):
    for name, sizes in (("a.txt", "3\n1\n6\n"), ("b.txt", "10\n")):
        write(tmp_path / name, "1 1:0.5\n\n" * 10)
        write(tmp_path / f"{name}.query", sizes)
    assert loaded(tmp_path, blocksize=25).qid.tolist() == [0] * 3 + [1] + [2] * 6 + [3] * 10
    write(tmp_path / "b.txt.query", "9\n")
    with pytest.raises(DataError, match=r"b\.txt\.query counts 9 rows, but .*b\.txt has 10"):
        read(tmp_path / "b.txt")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:x", "'x' is not a number"),
        ("1,2 2:1", "'1,2' is not a label"),
        ("1 2:1 7", "expected index:value, at '7'"),
        ("1 -2:1", "negative"),
        ("1 2:1 2:3", "index twice"),
        ("1 99999999999:1", "is not an index"),
        ("1 qid:3 2:1", "qid"),
    ],
)
def test_damaged_libsvm(tmp_path, line, message):
    with pytest.raises(DataError, match=rf"data\.svm: .*{message}"):
        loaded(write(tmp_path / "data.svm", f"0 1:1\n{line}\n"))
