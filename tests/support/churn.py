"""A small made-up data set of customers, and workflows that train on it."""

import os
import pkgutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd


def customers(start=0, stop=2000, lying=0.0):
    """Rows `start` to `stop` of one fixed table. A share `lying` of the labels is flipped."""
    rng, size = np.random.default_rng(0), 20_000
    table = pd.DataFrame(
        {
            "id": [f"{number:06d}" for number in range(size)],
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(size) // 10, unit="D"),
            "spend": rng.normal(50, 20, size).round(3),
            "visits": rng.integers(0, 30, size),
            "plan": rng.choice(["007", "7", "NA", "gold"], size),
        }
    )
    risk = (table["spend"] - 50) / 10 + np.sin(table["visits"]) * 2
    risk += table["plan"].map({"007": 2.0, "7": -2.0, "NA": 1.0, "gold": -1.0})
    left = (risk + rng.logistic(size=size) > 0) ^ (rng.random(size) < lying)
    return table.assign(left=np.where(left, "yes", "no")).iloc[start:stop].reset_index(drop=True)


def write_workflow(name, table=None, *, top="plots = false", data='drop = ["id", "joined"]', train="", more=""):
    """Write workflow.toml, and `table` if there is one, into the current folder."""
    if table is not None:
        table.to_csv("customers.csv", index=False)
    Path("workflow.toml").write_text(
        f'name = "{name}"\n{top}\n[data]\npath = "customers.csv"\ntarget = "left"\n{data}\n'
        f"[train]\n{train or 'n_estimators = 10'}\n{more}\n"
    )
    return Path("workflow.toml").absolute()


def run_until_killed(workflow, store, function, when):
    """Run a workflow, and `kill -9` this process "before" or "after" the first call of `function`."""
    from gpuboost.workflows import run

    os.environ["MLFLOW_TRACKING_URI"] = store
    path, _, attribute = function.rpartition(".")
    owner = pkgutil.resolve_name(path)
    real = getattr(owner, attribute)

    def fatal(*args, **kwargs):
        if when == "after":
            real(*args, **kwargs)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, attribute, fatal)
    run(workflow, say=lambda line: None)
