"""SHAP values on either device: rows in chunks and trees in batches, so that working memory is bounded."""

import importlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.data.edges import strip_tasks
from gpuboost.data.matrices import Dense, Matrix
from gpuboost.device import Device, open_device
from gpuboost.formulas import binning, shap
from gpuboost.formulas.records import FORK
from gpuboost.formulas.shap import FRAME, LANES, POINTS, TABLE
from gpuboost.model.forest import Forest

PART_BYTES = 1 << 28  # for each of: a batch's tables, a chunk's values and credits, and the stacks
CHUNK_ROWS = {"cpu": 1 << 14, "cuda": 1 << 18}
GPU_THREADS = 1 << 19
WIDE = 4096  # columns. A sparse matrix with more gets a sparse result by default.


@dataclass
class Plan:
    """A forest as `gpuboost.formulas.shap` takes it, on one device."""

    forks: Any
    members: Any
    first_forks: np.ndarray  # each tree's, and the end
    means: np.ndarray  # each output's expected sum of leaves
    points: Any
    weights: Any  # in quanta
    quantum: float
    frames: int
    kept_tables: Any = field(default=None, init=False)

    @classmethod
    def of(cls, device: Device, forest: Forest, one_hot: bool) -> "Plan":
        from gpuboost.cpu.forks import lay_out

        (used, columns), trees, nodes = forest.used, len(forest), len(forest.feature)
        first_forks = (forest.starts - np.arange(trees + 1)) // 2
        forks, means, crowds = np.zeros(first_forks[-1], FORK), np.zeros(trees), np.zeros(trees, np.int32)
        open_device("cpu", device.threads).for_each(
            lay_out,
            trees,
            *(forest.starts, forest.feature, forest.children, forest.threshold, forest.missing_left),
            *(forest.member_starts, forest.members, forest.value, forest.cover),
            *(players(forest, one_hot), columns, np.arange(trees) % forest.outputs * len(used), first_forks),
            *(np.empty(nodes, np.int32), np.empty(nodes, np.int32), np.empty(nodes), forks, means, crowds),
        )
        walks = -(-crowds.max(initial=1) // (2 * POINTS))
        points, weights = np.polynomial.legendre.leggauss(walks * POINTS)
        peaks = np.maximum.reduceat(np.abs(forest.value) * (forest.feature < 0), forest.starts[:-1])
        quantum = math.ldexp(1, max(math.frexp(peaks.sum())[1] - 57, -900))
        return cls(
            device.upload(forks),
            device.xp.asarray(forest.members),
            first_forks,
            means.reshape(-1, forest.outputs).sum(axis=0),
            device.xp.asarray((points + 1) / 2),
            device.xp.asarray(weights / 2 / quantum),
            quantum,
            frames=int(forks["depth"].max(initial=0)) + 1,
        )

    @property
    def walks(self) -> int:
        return len(self.points) // POINTS

    def batches(self, device: Device) -> Iterator[tuple[np.ndarray, Any]]:
        """Where the trees of each batch start, and their tables. A forest that is one batch keeps its tables."""
        starts = np.unique(self.first_forks)
        batch = starts[:-1] // (PART_BYTES // (8 * TABLE * self.walks))
        ends = [*np.flatnonzero(np.diff(batch, prepend=-1)), len(batch)]
        for first, end in pairwise(ends):
            tables = self.kept_tables
            if tables is None:
                count = int(starts[end] - starts[first])
                tables = device.xp.empty(self.walks * count * TABLE)
                arguments = int(starts[first]), count, self.forks, self.points, self.weights, tables
                device.for_each(shap.tabulate, self.walks * count, *arguments)
                self.kept_tables = tables if len(ends) == 2 else None
            yield starts[first : end + 1], tables

    def credits(self, device: Device, values: Any, outputs: int) -> Any:
        """[outputs, used columns, rows], from values[used columns, rows]."""
        xp, rows = device.xp, values.shape[1]
        credits = xp.zeros((outputs, *values.shape), np.int64)
        padded, row_bytes = -(-rows // LANES) * LANES, 8 * self.frames * FRAME // LANES
        # GPU threads add atomically, so they can share a row's trees.
        width, threads = (LANES, 0) if device.name == "cpu" else (1, min(GPU_THREADS, PART_BYTES // row_bytes))
        for starts, tables in self.batches(device):
            groups = min(max(threads // padded, 1), len(starts) - 1)
            bounds = xp.asarray(starts[np.arange(groups + 1) * (len(starts) - 1) // groups])
            stack = xp.empty(groups * padded * row_bytes // 8)
            device.for_each(
                shap.add_credits,
                groups * padded // width,
                *(rows, width, self.walks, groups, bounds, self.forks, self.members, tables, values.ravel()),
                *(self.frames, stack, credits.ravel()),
            )
        return credits * self.quantum


def players(forest: Forest, one_hot: bool) -> np.ndarray:
    """A number for each split's player: its column, or a level of a one-hot column."""
    players, listed = forest.feature.copy(), np.flatnonzero(forest.member_counts)
    if one_hot and len(listed):
        pairs = forest.feature[listed].astype(np.int64) << 32 | forest.members[forest.member_starts[listed]]
        players[listed] = ~np.unique(pairs, return_inverse=True)[1]
    return players


def used_values(device: Device, matrix: Matrix, used: np.ndarray) -> Any:
    """[used columns, rows]."""
    xp, rows = device.xp, matrix.rows
    if isinstance(matrix, Dense):
        values = xp.empty((len(used), rows))
        arguments = rows, xp.arange(rows), len(used), device.upload(matrix.sources[used]), values.ravel()
        device.for_each(binning.gather, strip_tasks(rows, len(used)), *arguments)
        return values
    values, places = xp.full((len(used), rows), matrix.absent), np.full(matrix.width, -1, np.int32)
    places[used] = np.arange(len(used))
    device.for_each(shap.scatter, rows, rows, *matrix.arrays, xp.asarray(places), values.ravel())
    return values


def explain(device: Device, forest: Forest, one_hot: bool, base: np.ndarray, matrix: Matrix, sparse: bool) -> Any:
    """[rows, outputs, columns + 1], or if `sparse` the same as CSR, with each row's outputs side by side."""
    key = "shap", device.name, one_hot
    if key not in forest.packed:
        forest.packed[key] = Plan.of(device, forest, one_hot)
    xp, plan, used, outputs = device.xp, forest.packed[key], forest.used[0], forest.outputs
    if sparse:
        result, places = xp.empty((matrix.rows, outputs, len(used) + 1)), xp.arange(len(used))
    else:  # a column at a time in memory, so the pages of unused ones are never touched
        result, places = xp.zeros((outputs, matrix.width + 1, matrix.rows)).transpose(2, 0, 1), xp.asarray(used)
    result[:, :, -1] = xp.asarray(base + plan.means)
    row_bytes = 8 * max((2 * outputs + 1) * len(used), plan.frames * FRAME // LANES)
    # An odd number of blocks keeps the columns of a chunk apart in the cache.
    step = (min(PART_BYTES // row_bytes, CHUNK_ROWS[device.name]) // LANES | 1) * LANES
    for first in range(0, matrix.rows if len(used) else 0, step):
        rows = slice(first, first + step)
        values = used_values(device, matrix.on(device.name, rows), used)
        result[rows, :, places] = plan.credits(device, values, outputs).transpose(2, 0, 1)
    return as_csr(device, result, np.append(used, matrix.width)) if sparse else result


def as_csr(device: Device, result: Any, columns: np.ndarray) -> Any:
    (rows, outputs, stored), xp, width = result.shape, device.xp, columns[-1] + 1
    indices = (np.arange(outputs)[:, None] * width + columns).ravel().astype(np.int32)
    parts = result.ravel(), xp.tile(xp.asarray(indices), rows), xp.arange(rows + 1) * (outputs * stored)
    if device.name == "cpu":
        return importlib.import_module("scipy.sparse").csr_array(parts, (rows, int(outputs * width)))
    return importlib.import_module("cupyx.scipy.sparse").csr_matrix(parts, (rows, int(outputs * width)))
