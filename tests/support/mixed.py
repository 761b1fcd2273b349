"""A small table with every kind of column, and a signal that needs them all."""

import numpy as np
import pandas as pd


def mixed_table(rows=600, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "size": np.where(random.random(rows) < 0.15, np.nan, random.normal(size=rows)).astype(np.float32),
            "city": random.choice(np.array(["Oslo", "Lima", "São Paulo", "<1k [rural]", "Pune", "Kyiv", None]), rows),
            "visits": random.poisson(3, rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(60, size=rows), "D"),
            "member": random.random(rows) < 0.4,
            "constant": 1.0,
        }
    )
    signal = (
        np.sin(2 * table["size"].fillna(2)) * (1 + table["member"])
        + table["city"].isin(["Oslo", "Pune", "São Paulo"]) * table["visits"] / 2
        + (table["city"] == "<1k [rural]")
        + (table["day"].dt.month == 2)
    )
    return table, signal.to_numpy(np.float64) + random.normal(0, 0.1, rows)
