"""The model file: it keeps everything, stays readable, and is refused when damaged."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost
from gpuboost import Model, ModelFileError

STORED = Path(__file__).with_name("version-1.gpuboost")
ROWS = {
    "size": [1.5, None, 7.25, 3.0],
    "shop": ["s1", "s4", None, "new"],
    "member": [True, None, False, True],
    "joined": ["2020-01-03", "2020-01-25", None, "2021-06-01"],
}


def rewritten(change):
    """The stored file after change(header, arrays)."""
    with zipfile.ZipFile(STORED) as archive:
        arrays = {name: bytearray(archive.read(name)) for name in archive.namelist()}
    header, buffer = json.loads(arrays.pop("model.json")), io.BytesIO()
    change(header, arrays)
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"model.json": json.dumps(header), **arrays}.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def margins_by_the_documented_format(row):
    with zipfile.ZipFile(STORED) as archive:
        header = json.loads(archive.read("model.json"))
        types = {"starts": "<i8", "threshold": "<f8", "value": "<f8", "missing_left": "u1"}
        types |= dict.fromkeys(["feature", "left", "member_counts", "members"], "<i4")
        tree = {name: np.frombuffer(archive.read(f"{name}.bin"), dtype) for name, dtype in types.items()}
    members, margins = np.split(tree["members"], np.cumsum(tree["member_counts"])), header["base_margin"]
    for number, start in enumerate(tree["starts"][:-1]):
        node = start
        while tree["feature"][node] >= 0:
            column = header["columns"][tree["feature"][node]]
            value = row[column["name"]]
            if value is None:
                right = not tree["missing_left"][node]
            elif column["kind"] == "category":
                right = str(value).lower() in [column["levels"][member] for member in members[node]]
            else:
                right = (pd.Timestamp(value).timestamp() if column["kind"] == "date" else value) > tree["threshold"][
                    node
                ]
            node = start + tree["left"][node] + right
        margins[number % len(margins)] += tree["value"][node]
    return margins


def test_a_stored_version_1_file_still_loads_and_scores():
    model = gpuboost.load(STORED)
    assert model.fingerprint() == "2c3a7ac8035118599eab018405a98b77c360bf4107d3d54ede1869a915b6188e"
    assert model.predict(ROWS).tolist() == ["high", "high", "mid", "high"]
    expected = [margins_by_the_documented_format({name: ROWS[name][row] for name in ROWS}) for row in range(4)]
    np.testing.assert_array_equal(model.predict_margin(ROWS), expected)


def test_saving_and_pickling_keep_everything(tmp_path):
    X, y = (
        pd.DataFrame({"größe": [1.0, 2, 3, np.inf] * 9, "名": list('é\0"') * 12}),
        pd.Series([True, False] * 18, name="y"),
    )
    model = gpuboost.train(X, y, valid=(X[::2], y[::2]), eval_metric=["auc", "error"], missing=-1, n_estimators=2)
    model.save(tmp_path / "model")
    for copy in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (copy.to_bytes(), copy.columns, copy.params) == (model.to_bytes(), model.columns, model.params)
        assert (copy.roles, copy.classes.dtype) == ({"y": "y"}, bool)
        np.testing.assert_equal(copy.history, model.history)
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


def test_a_truncated_file_is_refused_by_name(tmp_path):
    data = STORED.read_bytes()
    for size in [*range(0, len(data), 97), len(data) - 1]:
        (tmp_path / "cut").write_bytes(data[:size])
        with pytest.raises(ModelFileError, match="cut is damaged"):
            gpuboost.load(tmp_path / "cut")


def test_a_flipped_bit_is_refused_or_harmless():
    data, fingerprint, refused = STORED.read_bytes(), gpuboost.load(STORED).fingerprint(), 0
    for at in range(0, len(data), 13):
        try:
            flipped = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
            assert Model.from_bytes(flipped).fingerprint() == fingerprint
        except ModelFileError:
            refused += 1
    assert refused > len(data) / 13 * 0.8


def test_a_newer_format_is_refused():
    with pytest.raises(ModelFileError, match=r"version 2.*upgrade"):
        Model.from_bytes(rewritten(lambda header, _: header.update(version=2)))


@pytest.mark.parametrize("name", ["starts", "feature", "left", "member_counts", "members"])
@pytest.mark.parametrize("value", [-5, 10**6])
def test_indices_that_point_outside_are_refused(name, value):
    def change(_, arrays):
        np.frombuffer(arrays[f"{name}.bin"], "<i4")[0] = value

    with pytest.raises(ModelFileError, match="damaged"):
        Model.from_bytes(rewritten(change))


@pytest.mark.parametrize(
    "fields", [{"objective": "os.system"}, {"classes": ["a"]}, {"base_margin": []}, {"columns": []}, {"history": 1}]
)
def test_a_header_that_makes_no_sense_is_refused(fields):
    with pytest.raises(ModelFileError, match="damaged"):
        Model.from_bytes(rewritten(lambda header, _: header.update(fields)))


def test_a_pickle_is_refused_and_not_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with pytest.raises(ModelFileError, match="not a gpuboost model"):
        Model.from_bytes(pickle.dumps(Marker()))
    assert not (tmp_path / "ran").exists()
