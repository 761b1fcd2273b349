"""Draws docs/rounds.svg: how many times as long as gpuboost each peer takes for a round.

python benchmarks/speed.py shapes --repeats 2 --json results.jsonl
python benchmarks/chart.py results.jsonl docs/rounds.svg
"""

import json
import sys
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

PEERS = {"xgboost": ("XGBoost 3.5", "#4477aa"), "falcata": ("Falcata 1.1", "#ee7733")}


def ratio(theirs: dict[str, float], ours: dict[str, float]) -> float:
    """No bar for a peer that failed to learn."""
    return theirs["round_ms"] / ours["round_ms"] if theirs["loss"] < 1.1 * ours["loss"] else np.nan


def main(results: str, output: str) -> None:
    cases = [json.loads(line) for line in Path(results).read_text().splitlines()]
    figure, places = Figure(figsize=(8, 3.4), layout="constrained"), np.arange(len(cases))
    axes = figure.subplots()
    for offset, (peer, (label, colour)) in zip((-0.2, 0.2), PEERS.items(), strict=True):
        ratios = [ratio(case[peer], case["gpuboost"]) for case in cases]
        axes.bar_label(axes.bar(places + offset, ratios, 0.4, label=label, color=colour), fmt="%.1f")
    axes.axhline(1, color="black", linewidth=1, label="gpuboost")
    axes.set_xticks(places, [case["case"] for case in cases])
    axes.set_ylabel("time for a round (gpuboost = 1)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}):
        figure.savefig(output, metadata={"Date": None} if output.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
