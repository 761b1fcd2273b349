"""The trees grown so far. They stay on the device until they are wanted, so no round waits to be copied."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpuboost.data.binned import Layout
from gpuboost.device import Device, to_host
from gpuboost.formulas.records import END, MAX_MEMBERS, NODE, NUMBER, ONE_HOT
from gpuboost.model.forest import Forest

QUEUED_BYTES, QUEUED_TURNS = 1 << 22, 256  # also bounds how far the host runs ahead, and so how soon Ctrl-C acts
Tables = tuple[Any, Any]  # a turn's nodes, and its subsets' members or None


class Log:
    def __init__(self, device: Device, layout: Layout, start: Forest) -> None:
        self.device, self.layout, self.forests = device, layout, [start]
        self.queued: list[Tables] = []
        self.queued_bytes = 0
        self.earlier: tuple[list[Tables], AbstractContextManager[Any]] = [], nullcontext()

    def add(self, turns: list[Tables]) -> None:
        """One whole round."""
        self.queued += turns
        self.queued_bytes += sum(array.nbytes for tables in turns for array in tables if array is not None)
        if self.queued_bytes > QUEUED_BYTES or len(self.queued) >= QUEUED_TURNS:
            self.drain()

    def forest(self) -> Forest:
        self.drain()
        self.drain()
        self.forests = [Forest.join(self.forests)]
        return self.forests[0]

    def drain(self) -> None:
        """Converts the turns before the queued ones, while the device is still busy with those."""
        (turns, once_grown), self.earlier = self.earlier, (self.queued, self.device.after_queued())
        self.queued, self.queued_bytes = [], 0
        if turns:
            with once_grown:
                self.forests.append(self.convert(turns))

    def convert(self, turns: list[Tables]) -> Forest:
        tables, lists = [], []
        for nodes, members in turns:
            table = self.device.download(nodes, NODE)
            tables.append(table[: np.argmax(table["tree"] == END)])
            if members is not None:
                lists.append(to_host(members).reshape(-1, MAX_MEMBERS)[: len(tables[-1])])
        return to_forest(tables, lists, self.layout, self.forests[0].outputs)


def to_forest(tables: list[np.ndarray], lists: list[np.ndarray], layout: Layout, outputs: int) -> Forest:
    """Separate each turn's table into its trees, and turn bins into raw thresholds and levels."""
    sizes = [len(table) for table in tables]

    def field(name: str) -> np.ndarray:
        return np.concatenate([table[name] for table in tables])

    tree, left = field("tree"), field("left")
    order: Any = slice(None)
    starts = np.cumsum([0, *sizes])
    if outputs > 1 or tree.min() < 0:  # the trees are interleaved, or have nodes that were cut off
        kept = np.flatnonzero(tree >= 0)
        firsts = np.cumsum([0, *(table["tree"].max() + 1 for table in tables)])
        tree = tree + np.repeat(firsts[:-1], sizes)
        order, left = kept[np.argsort(tree[kept], kind="stable")], left + np.repeat(starts[:-1], sizes)
        starts = np.searchsorted(tree[order], np.arange(firsts[-1] + 1))
        place = np.zeros(len(tree), np.int32)
        place[order] = np.arange(len(order)) - starts[tree[order]]
        left = place[left[order]]
    feature, code, given = field("feature")[order], field("bin")[order], field("threshold")[order]
    is_split, kind = feature >= 0, layout.features["kind"][feature]
    is_number = is_split & (kind == NUMBER)
    has_edge = is_number & (code < layout.features["bins"][feature] - 1)
    threshold = np.where(is_number, np.inf, 0.0)  # the last bin: only missing values go right
    threshold[has_edge] = layout.edges.values[(layout.features["edge"][feature] + code)[has_edge]]
    counts = np.where(is_split & ~is_number, np.where(kind == ONE_HOT, 1, field("size")[order]), 0)
    listing = np.flatnonzero(counts)
    members = code[listing]
    if lists:
        rows = np.concatenate(lists)[order][listing]
        rows[:, 0] = np.where(kind[listing] == ONE_HOT, members, rows[:, 0])
        members = rows[np.arange(MAX_MEMBERS) < counts[listing, None]]
    return Forest(
        outputs,
        starts=starts,
        feature=feature,
        left=np.where(is_split, left, 0),
        threshold=np.where(is_number & ~np.isnan(given), given, threshold),
        missing_left=is_split & (field("missing_left")[order] != 0),
        member_counts=counts,
        members=members,
        value=field("value")[order],
        gain=np.where(is_split, field("gain")[order], 0.0),
        cover=field("cover")[order],
    )
