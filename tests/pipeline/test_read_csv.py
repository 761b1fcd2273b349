"""A file as people save it gives the clean table, or a message that names the cause."""

import csv
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
from saved_files import assert_same, loaded, saved, shop, write

from gpuboost.errors import DataError, ParameterError
from gpuboost.pipeline.reading import dialect, list_files, read, records

SHOP = shop()
CLEAN = saved(SHOP)
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = str.maketrans(",.", ".,")

SAME_TABLE = {
    "clean": CLEAN,
    "semicolons": saved(SHOP, sep=";"),
    "tabs": saved(SHOP, sep="\t"),
    "bars": saved(SHOP, sep="|"),
    "decimal commas": saved(SHOP, sep=";", number=lambda x: repr(x).replace(".", ",")),
    "quoted decimal commas": saved(SHOP, number=lambda x: repr(x).replace(".", ",")),
    "thousands commas": saved(SHOP, number="{:,}".format),
    "thousands points": saved(SHOP, sep=";", number=lambda x: f"{x:,}".translate(EUROPEAN)),
    "thousands spaces": saved(SHOP, sep=";", number=lambda x: f"{x:,}".replace(",", "\u00a0").replace(".", ",")),
    "exponents": saved(SHOP, number="{:.16E}".format),
    "minus sign": saved(SHOP, number=lambda x: repr(x).replace("-", "\u2212")),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9),
    "no last line end": CLEAN[:-1],
    "all quoted": saved(SHOP, quoting=csv.QUOTE_ALL),
    "backslash escapes": CLEAN.replace('""NY""', '\\"NY\\"'),
    "spaces after separators": saved(SHOP, sep="|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "spaces round values": saved(SHOP, sep="|").replace("|", "  ,  "),
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,,,,,\n,,,,,,\n" + CLEAN,
    "export details": "Exported,2024-05-01\nRows,40\n\n" + CLEAN,
    "padded details": "Exported,2024-05-01,,,,,\nRows,40,,,,,\n" + CLEAN,
    "group names": "money,place,,,,,outcome\n" + CLEAN,
    "separator line": "sep=;\n" + saved(SHOP, sep=";"),
    "comments": f"# from the till\n{saved(SHOP[:9])}# afternoon\n{saved(SHOP[9:], header=False)}",
    "empty rows": f'\n{saved(SHOP[:9])}\n   \n,,,,,,\n"","","","","","",""\n{saved(SHOP[9:], header=False)},,,,,,\n\n',
    "row of dashes": f"{HEADER}\n-,,,,,-,\n{BODY}",
    "empty last column": CLEAN.replace("\n", ",\n").replace("two,", "two"),
    "separator after rows only": HEADER + "\n" + BODY.replace("\n", ",\n").replace("two,", "two"),
    "spaces in header": HEADER.replace(",", " ,") + "\n" + BODY,
    "upper-case booleans": saved(SHOP, truth=lambda truth: str(truth).upper()),
    "one Yes among yes": CLEAN.replace("yes", "Yes", 1),
    "separate accent": CLEAN.replace("São", unicodedata.normalize("NFD", "São"), 1),
    "no-break space": CLEAN.replace("New York", "New\u00a0York", 1),
    **{
        f"null as {word}": saved(SHOP, null=word) for word in ("NA", "n/a", "NULL", "None", "?", " NaN ", "#N/A", "\\N")
    },
    **{
        f"dates as {form}": saved(SHOP, date=form)
        for form in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%b %d, %Y", "%m/%d/%Y %I:%M %p")
    },
    "dates with Z": saved(SHOP, date="%Y-%m-%dT00:00:00Z"),
    "dates with offsets": saved(SHOP[:9], date="%Y-%m-%d 05:30+05:30") + saved(SHOP[9:], header=False),
}


@pytest.mark.parametrize("way", SAME_TABLE)
def test_a_file_saved_another_way_gives_the_same_table(tmp_path, way):
    assert_same(loaded(write(tmp_path / "shop.csv", SAME_TABLE[way])), SHOP)


@pytest.mark.parametrize("way", ["padded details", "crlf", "cr", "byte-order mark", "backslash escapes", "empty rows"])
def test_small_partitions_give_the_same_table(tmp_path, way):
    assert_same(loaded(write(tmp_path / "shop.csv", SAME_TABLE[way]), target="churn", blocksize=170), SHOP)


@pytest.mark.parametrize("seed", range(6))
def test_no_partition_border_cuts_a_quoted_value(tmp_path, monkeypatch, seed):
    """Values are made of what confuses a reader that starts midway. Python's csv module is the oracle."""
    monkeypatch.setattr(records, "_LOOKBACK", 64)
    random = np.random.default_rng(seed)
    bits = ["\n", ",", '""', " ", "a", "\n1,2\n"] if seed % 2 else ["\n", ",", '""']

    def cell():
        quoted = '"' + "".join(random.choice(bits, random.integers(0, 6))) + '"'
        return random.choice([quoted, quoted, '5" disk', "plain"]) if seed > 1 else quoted

    text = "".join(f"{cell()},{row},{cell()}\n" for row in range(60))
    [file] = list_files(write(tmp_path / "tricky.csv", text))
    for blocksize in (1, 37):
        spans = records.split(records.Span(file, "utf-8", records.Quoting(",", '"')), blocksize)
        rows = [row for span in spans for chunk in span.chunks(9) for row in csv.reader(io.StringIO(chunk))]
        assert rows == list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize("above", ["", "|1x3 Cross validator\n", "Sales report,,,,,,\n\n", "sep=,\n"])
def test_without_a_header_columns_are_numbered(tmp_path, above):
    path = write(tmp_path / "shop.csv", above + BODY)
    assert_same(loaded(path), SHOP.set_axis([f"column{at}" for at in range(7)], axis=1))
    assert_same(loaded(path, names=SHOP.columns), SHOP)


@pytest.mark.parametrize(
    ("text", "options", "names", "rows"),
    [
        ("Letter,1,2,3,4\nT,2,8,3,5\nI,5,12,3,7\n", {}, ["Letter", "1", "2", "3", "4"], 2),
        ("Letter,10,25\nT,2,8\nI,5,12\n", {"target": "letter"}, ["letter", "10", "25"], 2),
        ("Letter,10,25\nT,2,8\nI,5,12\n", {"header": True}, ["Letter", "10", "25"], 2),
        ("0,1,2,3\n.5,.1,.2,1\n.3,.2,.4,0\n", {}, ["0", "1", "2", "3"], 2),
        ("?,a,2\n2,b,3\n4,b,3\n", {}, ["column0", "column1", "column2"], 3),
        ("inf,\u22121.5,2\n2,1,3\n4,1,3\n", {}, ["column0", "column1", "column2"], 3),
        ("1,5;2,5\n3,5;4,5\n", {"sep": ";"}, ["column0", "column1"], 2),
        ("a;b\n1,5;2,5\n3,5;4,5\n", {}, ["a", "b"], 2),
        ("p,x,s\ne,x,s\np,b,y\n", {}, ["column0", "column1", "column2"], 3),
        ("p,x\ne,b\n", {"target": "column0"}, ["column0", "column1"], 2),
        ("p,x\ne,b\n", {"header": None}, ["column0", "column1"], 2),
        ("colour,size\nred,big\nblue,small\n", {}, ["colour", "size"], 2),
        ("x,y\n1,2\n", {"names": ["a", "b"]}, ["a", "b"], 1),
        ("p,q\nx,y\n1,2\n", {"header": 1}, ["x", "y"], 1),
        (",x\n0,2\n1,5\n", {}, ["column0", "x"], 2),
        ("x\n1\n2\n", {}, ["x"], 2),
        ("x,y\n", {}, ["x", "y"], 0),
        ("Total Rooms,Y\n1,2\n", {"target": "y", "columns": ["total_rooms"]}, ["total_rooms", "y"], 1),
        ("colour,n\n#ff0000,1\nred,2\n#00ff00,3\n", {}, ["colour", "n"], 3),
        ("word,n\n'tis,1\nsingin',2\n", {}, ["word", "n"], 2),
        ('word\tn\n"open\t1\nshut\t2\n', {"quote": ""}, ["word", "n"], 2),
    ],
)
def test_no_row_is_taken_for_a_header_or_lost(tmp_path, text, options, names, rows):
    found = loaded(write(tmp_path / "data.csv", text), **options)
    assert (list(found), len(found)) == (names, rows)


def numbered(values):
    return "n,x\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (numbered([*range(30), "about 5"]), r"column 'x' holds numbers, but also 'about 5'.*dtype"),
        (numbered([*range(15), *["pending"] * 15]), "column 'x' holds numbers, but also 'pending'"),
        (numbered([f"{n} kg" for n in range(30)]), "column 'x' holds numbers, but also '0 kg'"),
        (numbered([f"({n}.5)" if n % 2 else n for n in range(30)]), r"also '\(1.5\)'"),
        (numbered([f"2024-01-{n}" for n in range(10, 33)]), "column 'x' holds dates, but also '2024-01-32'"),
        (numbered(["01/02/2024", "03/04/2024"]), "'01/02/2024' in column 'x' can be read as two dates.*date_format"),
        (numbered(['"1,234"', "12"]), "decimal mark from '1,234' in column 'x'.*decimal="),
        ("n;x\n1;1.234\n2;12\n", "decimal mark from '1.234'"),
        ("n;x\n1.5;1,5\n2.5;2,5\n", "decimal mark from '1.5'.* and '1,5'"),
        ("1,5;2,5\n3,5;4,5\n", "both ',' and ';'; give `sep`"),
        ("about 39,7,1,5\n" + "40,8,2,6\n41,8,2,6\n" * 20, "also 'about 39'"),
        (numbered(range(30)) + "1,2,3\n", "Expected 2 columns, got 3: 1,2,3"),
        (numbered(range(30)) + "1\n2,3\n", "Expected 2 columns, got 1"),
        ("```csv\n" + numbered(range(9)) + "```\n", "got 1: ```"),
        ("x,y\nr1,1,2\nr2,3,4\nr3,5,6\n", "line 1 of .* has 2 values, but later ones have 3"),
        (numbered(["a", "b", '"c', "d"]), 'never closed.*quote=""'),
        (numbered(["a", '"b', "c", '"d', "e"]), "quote"),
        ("shop,x\na,1\nb,2\nTotal,3\n", "ends in a row of totals"),
        ("x,x\n1,2\n", "two columns called 'x'"),
        ("city,n\nSão Paulo,1\n".encode("cp1252"), "not utf-8 text; give its `encoding`"),
        ("city,n\nLyon,1\n".encode("utf-16"), "give its `encoding`"),
        ("city,n\nLyon,1\n".encode("utf-16-le"), "give its `encoding`"),
        ("\n \n", "is empty"),
    ],
)
def test_doubt_and_damage_are_named(tmp_path, content, message):
    with pytest.raises(DataError, match=message) as raised:
        loaded(write(tmp_path / "data.csv", content))
    assert "data.csv" in str(raised.value)


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["01/02/2024"], {"date_format": "%d/%m/%Y"}, [pd.Timestamp("2024-02-01")]),
        (["20240102"], {"date_format": {"x": "%Y%m%d"}}, [pd.Timestamp("2024-01-02")]),
        (['"1,234"'], {"decimal": ","}, [1.234]),
        (['"1,234"'], {"decimal": "."}, [1234]),
        ([7, "seven", -999], {"na_values": ["seven", -999]}, [7, None, None]),
        (["a", "?"], {"na_values": "?"}, ["a", None]),
        ([7, "7.0"], {"dtype": {"x": str}}, ["7", "7.0"]),
        (["07", "10"], {"dtype": {"x": "number"}}, [7, 10]),
        (["NA", "None", "FR", ""], {}, ["NA", "None", "FR", None]),
        (["TRUE", "NA", "false"], {}, [True, None, False]),
        (["9007199254740993", "9007199254740992"], {}, ["9007199254740993", "9007199254740992"]),
        (["0", "1", "2", "3+"] * 3, {}, ["0", "1", "2", "3+"] * 3),
        (["36 months", "60 months"] * 3, {}, ["36 months", "60 months"] * 3),
        (["1.2.3", "1.2.10"], {}, ["1.2.3", "1.2.10"]),
    ],
)
def test_what_a_column_becomes(tmp_path, values, options, expected):
    found = loaded(write(tmp_path / "data.csv", numbered(values)), **options).x
    assert [None if pd.isna(value) else value for value in found] == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding(tmp_path, encoding):
    assert_same(loaded(write(tmp_path / "shop.csv", CLEAN.encode(encoding)), encoding=encoding, blocksize=200), SHOP)


def test_floats_are_exact(tmp_path):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=2000) * 10.0 ** np.arange(-100, 100).repeat(10)})
    table["y"] = table.x
    assert_same(loaded(write(tmp_path / "floats.csv", saved(table))), table)


@pytest.mark.parametrize("slip", ["LEAVE", "leave.", "\uff4ceave"])
def test_a_slip_in_a_label_does_not_become_a_class(tmp_path, slip):
    path = write(tmp_path / "data.csv", numbered(["stay", "leave", slip]))
    with pytest.raises(DataError, match=f"the target 'x' has both 'leave' and '{slip}'"):
        read(path, target="x")
    assert loaded(path, target="x", dtype={"x": "category"}).x.nunique() == 3


def test_a_dropped_column_is_not_judged(tmp_path):
    path = write(tmp_path / "data.csv", numbered([*range(30), "oops"]))
    assert list(loaded(path, drop=["x"])) == ["n"]


def test_selecting_columns_keeps_every_row(tmp_path):
    frame = read(write(tmp_path / "shop.csv", CLEAN), device="cpu")
    assert len(frame) == len(frame.price.compute()) == len(SHOP)
    assert_same(frame[["zip", "price"]].compute(), SHOP[["zip", "price"]])


def test_limits(tmp_path):
    with pytest.raises(DataError, match="limit of 100,000 columns"):
        read(write(tmp_path / "wide.csv", "1," * dialect.MAX_COLUMNS + "1\n"))
    with pytest.raises(DataError, match="limit of 33,554,432 characters"):
        read(write(tmp_path / "long.csv", "x,y\n1," + "a" * records.MAX_RECORD))


@pytest.mark.parametrize(
    "option", [{"sep": "::"}, {"decimal": ";"}, {"format": "xls"}, {"encoding": "utf-9"}, {"dtype": {"zip": "numbr"}}]
)
def test_a_bad_option_is_named(tmp_path, option):
    with pytest.raises(ParameterError, match=next(iter(option))):
        read(write(tmp_path / "shop.csv", CLEAN), **option)
