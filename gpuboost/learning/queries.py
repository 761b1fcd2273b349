"""Query groups for ranking. Rows stay in their order; a query is a list of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.data.tables import read_column
from gpuboost.device import Device, to_host
from gpuboost.errors import DataError
from gpuboost.formulas import ranking
from gpuboost.learning.labels import flattened, role_name

MAX_GRADE = 31


def read_groups(group: Any, rows: int) -> np.ndarray:
    """A query number for each row, counted from 0."""
    name = role_name(group, "group")
    codes = to_host(read_column(flattened(group), name, as_category=True).values)
    if len(codes) != rows:
        raise DataError(f"{name!r} has {len(codes)} entries, but X has {rows} rows; give a query id for each row")
    if codes.min(initial=0) < 0:
        raise DataError(f"the group {name!r} has null values")
    return codes


@dataclass
class Queries:
    device: Device
    count: int
    longest: int
    of_row: Any  # each row's query
    members: Any  # rows by query, in row order
    starts: Any
    weights: Any  # one a query, or None
    discounts: Any

    @classmethod
    def of(cls, device: Device, codes: np.ndarray, weights: Any) -> "Queries":
        xp, sizes = device.xp, np.bincount(codes)
        members, starts = np.argsort(codes, kind="stable").astype(np.int32), np.append(0, np.cumsum(sizes))
        if weights is not None:
            by_row = to_host(weights)
            weights = xp.asarray(by_row[members[starts[:-1]]])
            if (to_host(weights)[codes] != by_row).any():
                raise DataError("in ranking a weight belongs to a query, so all its rows must have the same one")
        discounts = xp.empty(int(sizes.max(initial=0)))
        device.for_each(ranking.discount, len(discounts), discounts)
        arrays = (xp.asarray(array) for array in (codes.astype(np.int32), members, starts))
        return cls(device, len(sizes), len(discounts), *arrays, weights, discounts)  # type: ignore[call-arg]

    def gains(self, labels: Any, exponential: bool) -> Any:
        if exponential and len(labels) and float(labels.max()) > MAX_GRADE:
            raise DataError(f"NDCG's gain is 2^label - 1, so labels go up to {MAX_GRADE}; set ndcg_exp_gain=False")
        gains = self.device.xp.empty(len(labels))
        self.device.for_each(ranking.relevance, len(labels), labels, exponential, gains)
        return gains

    def dcg(self, order: Any, gains: Any, top: int) -> Any:
        out = self.device.xp.empty(self.count)
        self.device.for_each(ranking.dcg, self.count, self.starts, order, gains, self.discounts, top, out)
        return out

    def ideal_dcg(self, gains: Any, top: int) -> Any:
        return self.dcg(self.device.rank(self, gains), gains, top)
