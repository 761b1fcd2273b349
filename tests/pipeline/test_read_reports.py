"""What `describe` says of a frame, and text that stays text in a spreadsheet."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from saved_files import saved, shop, write

from gpuboost.pipeline.reading import describe, read, spreadsheet_safe

SHOP = shop(200)


def test_each_column_is_accounted_for(tmp_path, device):
    frame = read(write(tmp_path / "shop.csv", saved(SHOP)), blocksize=4000, device=device)
    assert str(describe(frame, "churn")).splitlines() == [
        "200 rows, 7 columns",
        "  price  number, 1 missing",
        "  city   category, 5 levels",
        "  day    date",
        "  paid   category, 2 levels",
        "  zip    category, 3 levels",
        "  count  number",
        "  churn  category, 2 levels",
    ]


def notes(table, target):
    return [note.split(".")[0] for note in describe(dd.from_pandas(table, npartitions=3), target).notes]


def test_row_ids_are_pointed_out():
    order = np.random.default_rng(0).permutation(len(SHOP))
    table = SHOP.assign(row=order + 1000, ticket=[f"T{n}" for n in order], serial=np.arange(len(SHOP)) * 977)
    assert notes(table, "churn") == [f"{name!r} looks like a row id" for name in ("row", "ticket", "serial")]


def test_copies_of_the_target_are_pointed_out():
    left = SHOP.churn == "yes"
    table = SHOP.assign(status=pd.Categorical(np.where(left, "gone", "here")), refund=left * (SHOP["count"] + 1.5))
    assert notes(table, "churn") == [
        f"{name!r} looks like a copy of the target 'churn'" for name in ("status", "refund")
    ]
    assert notes(SHOP.assign(cents=SHOP.price * 100), "price") == ["'cents' looks like a copy of the target 'price'"]


def test_levels_that_look_alike_are_pointed_out():
    table = SHOP.assign(city=SHOP.city.mask(SHOP.index == 0, "LYON."))
    assert "'city' has both 'LYON.' and 'Lyon'" in str(describe(dd.from_pandas(table, npartitions=3)))


def test_formulas_stay_text():
    texts = ["=1+1", "+cmd", "-x", "@SUM(A1)", " =1", "\tx", "-1", "<=50K", "a=b", None]
    frame = pd.DataFrame({"=name": texts, "level": pd.Categorical(texts), "number": -1.5})
    safe = spreadsheet_safe(frame)
    expected = [f"'{text}" for text in texts[:6]] + texts[6:9]
    assert list(safe) == ["'=name", "level", "number"]
    assert safe["'=name"].dropna().tolist() == safe.level.dropna().tolist() == expected
    assert safe.number.equals(frame.number)
    assert frame["=name"][0] == "=1+1"
