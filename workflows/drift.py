"""How today's data differs from the data that the champion was trained on."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import dask
import numpy as np

from gpuboost.data.tables import read_column
from gpuboost.device import array_module, to_host
from gpuboost.model import Model

QUANTILES = 200
COMMON_LEVELS = 50  # the others are compared as one
SHIFT = 0.1  # the share of rows that must have moved
NULL_RISE = 0.02

Profile = dict[str, dict[str, Any]]  # by column; JSON-safe


@dataclass
class Tally:
    """One column of some partitions."""

    kind: str
    rows: int = 0
    nulls: int = 0
    levels: Counter[str] = field(default_factory=Counter)
    sketches: list[tuple[np.ndarray, int]] = field(default_factory=list)  # a partition's quantiles, and its rows

    def __add__(self, other: "Tally") -> "Tally":
        rows, nulls = self.rows + other.rows, self.nulls + other.nulls
        return Tally(self.kind, rows, nulls, self.levels + other.levels, self.sketches + other.sketches)


def tally(frames: list[Any], columns: list[str], categorical: list[str]) -> list[dict[str, Tally]]:
    """Each frame's columns, counted on the workers in one pass."""
    totals = []
    for df in frames:
        parts = [dask.delayed(_tally_partition)(part, categorical) for part in df[columns].to_delayed()]
        while len(parts) > 1:
            parts = [dask.delayed(merge)(*parts[start : start + 8]) for start in range(0, len(parts), 8)]
        totals += parts
    return list(dask.compute(*totals))


def merge(first: dict[str, Tally], *others: dict[str, Tally]) -> dict[str, Tally]:
    return {name: sum((other[name] for other in others), column) for name, column in first.items()}


def profile(tallies: dict[str, Tally]) -> Profile:
    return {
        name: {
            "kind": column.kind,
            "rows": column.rows,
            "nulls": column.nulls,
            "levels": dict(column.levels.most_common(COMMON_LEVELS)),
            "quantiles": _quantiles(column).tolist(),
        }
        for name, column in tallies.items()
    }


def compare(before: Profile, champion: Model, now: dict[str, Tally]) -> list[dict[str, Any]]:
    """One finding for each shifted distribution, set of new categories and rise in nulls; the largest first."""
    known = {column.name: set(column.levels) for column in champion.columns if column.kind == "category"}
    findings = []

    def note(name: str, kind: str, share: float, text: str) -> None:
        findings.append({"column": name, "finding": kind, "share": share, "text": f"{name}: {text}"})

    for name, column in now.items():
        old = before.get(name)
        if old is None or not old["rows"] or not column.rows:
            continue
        if old["kind"] != column.kind:
            note(name, "type", 1.0, f"was a {old['kind']}, is now a {column.kind}")
            continue
        noise = math.sqrt(1 / old["rows"] + 1 / column.rows)
        nulls, old_nulls = column.nulls / column.rows, old["nulls"] / old["rows"]
        if nulls - old_nulls > max(NULL_RISE, 3 * noise * math.sqrt(nulls * (1 - nulls))):
            note(name, "nulls", nulls - old_nulls, f"nulls rose from {old_nulls:.1%} to {nulls:.1%}")
        shift = _shift(old, column)
        if shift > max(SHIFT, noise * max(2, math.sqrt(len(old["levels"])) / 2)):
            note(name, "shift", shift, f"the distribution has shifted by {shift:.0%} of rows")
        new = Counter({level: n for level, n in column.levels.items() if name in known and level not in known[name]})
        if new:
            share, examples = new.total() / column.rows, ", ".join(f"{level!r:.30}" for level, _ in new.most_common(3))
            note(name, "categories", share, f"new categories ({len(new):,}) in {share:.2%} of rows, such as {examples}")
    return sorted(findings, key=lambda finding: -finding["share"])


def _tally_partition(rows: Any, categorical: list[str]) -> dict[str, Tally]:
    return {name: _tally_column(rows[name], name in categorical) for name in rows.columns}


def _tally_column(series: Any, is_category: bool) -> Tally:
    column = read_column(series, series.name, as_category=is_category)
    values, xp = column.values, array_module(column.values)
    present = values[values >= 0] if column.kind == "category" else values[~xp.isnan(values)]
    result = Tally(column.kind, len(values), len(values) - len(present))
    if len(present) and column.kind == "category":
        counts = to_host(xp.bincount(present)).tolist()
        result.levels = +Counter(dict(zip(column.levels, counts, strict=False)))
    elif len(present):
        places = ((xp.arange(QUANTILES) + 0.5) * (len(present) / QUANTILES)).astype("int64")
        result.sketches = [(to_host(xp.sort(present)[places]).astype("float64"), len(present))]
    return result


def _quantiles(column: Tally) -> np.ndarray:
    if not column.sketches:
        return np.empty(0)
    points, rows = zip(*column.sketches, strict=True)
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    weights = np.repeat(rows, QUANTILES)
    return np.quantile(np.nan_to_num(np.concatenate(points)), shares, weights=weights, method="inverted_cdf")


def _shift(old: dict[str, Any], column: Tally) -> float:
    """The share of rows that moved: total variation for categories, the widest gap between two CDFs for numbers."""
    old_rows, rows = old["rows"] - old["nulls"], column.rows - column.nulls
    if not old_rows or not rows or column.kind == "date":  # dates move on by their nature
        return 0.0
    if column.kind == "category":
        changes = np.array([column.levels[level] / rows - count / old_rows for level, count in old["levels"].items()])
        return float(np.abs(changes).sum() + abs(changes.sum())) / 2
    first, second = np.array(old["quantiles"]), _quantiles(column)
    points = np.concatenate([first, second])
    return float(np.abs(first.searchsorted(points, "right") - second.searchsorted(points, "right")).max()) / QUANTILES
