"""One small table, and the ways in which people save it."""

import csv
import io

import numpy as np
import pandas as pd

from gpuboost.pipeline.reading import read


def shop(rows=40):
    """The table that each of the files must give."""
    random = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01")
    table = pd.DataFrame(
        {
            "price": (random.normal(size=rows) * 2000).round(2),
            "city": random.choice(["São Paulo", "Lyon", 'New York, "NY"', "NA", "two\nlines"], rows),
            "day": (start + pd.to_timedelta(random.integers(0, 300, rows), "D")).as_unit("us"),
            "paid": pd.array(random.random(rows) < 0.5, "boolean"),
            "zip": random.choice(["01100", "75001", "02200"], rows),
            "count": random.integers(0, 20_000, rows).astype(float),
        }
    )
    table["churn"] = np.where(table.price + 1500 * (table.city == "Lyon") > 2000 * (table.zip == "01100"), "yes", "no")
    table.loc[3, "price"] = np.nan
    return table


def saved(table, *, sep=",", header=True, quoting=csv.QUOTE_MINIMAL, number=repr, date="%Y-%m-%d", null="", truth=str):
    """The table as text, written by the standard library."""

    def spelled(value):
        if pd.isna(value):
            return null
        if isinstance(value, bool | np.bool_):
            return truth(bool(value))
        if isinstance(value, float):
            return number(float(value))
        return value.strftime(date) if isinstance(value, pd.Timestamp) else value

    text = io.StringIO()
    writer = csv.writer(text, delimiter=sep, quoting=quoting, lineterminator="\n")
    writer.writerows([table.columns] if header else [])
    writer.writerows(map(spelled, row) for row in table.itertuples(index=False))
    return text.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def loaded(path, **options):
    """What `read` gives on the CPU, once each partition is seen to have the types that the frame declares."""
    frame = read(path, device="cpu", **options)
    parts = [frame.partitions[at].compute(scheduler="sync") for at in range(frame.npartitions)]
    for part in parts:
        assert part.dtypes.to_dict() == frame.dtypes.to_dict()
    return pd.concat(parts, ignore_index=True)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), check_exact=True)
