"""The trees grown so far. They stay on the device until they are wanted, so no round waits to be copied."""

from typing import Any

import numpy as np

from gpuboost.data.binned import Layout
from gpuboost.device import Device, to_host
from gpuboost.formulas.records import END, MAX_MEMBERS, NODE, NUMBER, ONE_HOT
from gpuboost.model.forest import Forest

QUEUED_BYTES, QUEUED_ROUNDS = 1 << 22, 256  # also bounds how far the host runs ahead, and so how soon Ctrl-C acts


class Log:
    def __init__(self, device: Device, layout: Layout, start: Forest) -> None:
        self.device, self.layout, self.forests = device, layout, [start]
        self.queued: list[tuple[Any, Any]] = []
        self.queued_bytes = 0
        self.tables: list[np.ndarray] = []
        self.lists: list[np.ndarray] = []

    def add(self, nodes: Any, members: Any) -> None:
        self.queued.append((nodes.copy(), members.copy() if len(members) else None))
        self.queued_bytes += nodes.nbytes + members.nbytes
        if self.queued_bytes > QUEUED_BYTES or len(self.queued) == QUEUED_ROUNDS:
            self.drain()

    def forest(self) -> Forest:
        self.drain()
        self.convert()
        self.forests = [Forest.join(self.forests)]
        return self.forests[0]

    def drain(self) -> None:
        """The rounds fetched last time are converted first, while the device is still busy with the queued ones."""
        self.convert()
        for nodes, members in self.queued:
            table, lists = self.fetch(nodes, members)
            self.tables.append(table)
            self.lists += lists
        self.queued, self.queued_bytes = [], 0

    def fetch(self, nodes: Any, members: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        table = self.device.download(nodes, NODE)
        table = table[: np.argmax(table["tree"] == END)]
        has_members = members is not None and len(members)
        return table, [to_host(members).reshape(-1, MAX_MEMBERS)[: len(table)]] if has_members else []

    def convert_round(self, nodes: Any, members: Any) -> Forest:
        """One round's trees at once, without adding them."""
        table, lists = self.fetch(nodes, members)
        return to_forest([table], lists, self.layout, self.forests[0].outputs)

    def convert(self) -> None:
        if self.tables:
            self.forests.append(to_forest(self.tables, self.lists, self.layout, self.forests[0].outputs))
            self.tables, self.lists = [], []


def to_forest(tables: list[np.ndarray], lists: list[np.ndarray], layout: Layout, outputs: int) -> Forest:
    """Separate each round's table into its trees, and turn bins into raw thresholds and levels."""
    sizes = [len(table) for table in tables]
    nodes = np.concatenate([table.view(np.uint8) for table in tables]).view(NODE)
    tree = nodes["tree"] + np.repeat(np.arange(len(tables)) * outputs, sizes)
    kept = np.flatnonzero(nodes["tree"] >= 0)
    order = kept[np.argsort(tree[kept], kind="stable")] if outputs > 1 else kept
    starts = np.searchsorted(tree[order], np.arange(len(tables) * outputs + 1))
    place = np.zeros(len(nodes), np.int32)
    place[order] = np.arange(len(order)) - starts[tree[order]]
    left = place[nodes["left"] + np.repeat(np.cumsum(sizes) - sizes, sizes)][order]
    feature, code, given = nodes["feature"][order], nodes["bin"][order], nodes["threshold"][order]
    is_split, kind = feature >= 0, layout.features["kind"][feature]
    is_number = is_split & (kind == NUMBER)
    has_edge = is_number & (code < layout.features["bins"][feature] - 1)
    threshold = np.where(is_number, np.inf, 0.0)  # the last bin: only missing values go right
    threshold[has_edge] = layout.edges.values[(layout.features["edge"][feature] + code)[has_edge]]
    counts = np.where(is_split & ~is_number, np.where(kind == ONE_HOT, 1, nodes["size"][order]), 0)
    listing = np.flatnonzero(counts)
    members = code[listing]
    if lists:
        rows = np.concatenate(lists)[order[listing]]
        rows[:, 0] = np.where(kind[listing] == ONE_HOT, members, rows[:, 0])
        members = rows[np.arange(MAX_MEMBERS) < counts[listing, None]]
    return Forest(
        outputs,
        starts=starts,
        feature=feature,
        left=np.where(is_split, left, 0),
        threshold=np.where(is_number & ~np.isnan(given), given, threshold),
        missing_left=is_split & (nodes["missing_left"][order] != 0),
        member_counts=counts,
        members=members,
        value=nodes["value"][order],
        gain=np.where(is_split, nodes["gain"][order], 0.0),
        cover=nodes["cover"][order],
    )
