"""The exact method's kernels on the CPU. Threads share out tiles or nodes."""

from functools import cached_property

import numpy as np

from gpuboost.cpu.compiler import run
from gpuboost.cpu.intrinsics import prefetch
from gpuboost.device import address
from gpuboost.formulas.elementary import INFINITY
from gpuboost.formulas.exact import (
    OPEN,
    adopt,
    allowed_score,
    extreme,
    midway,
    next_cell,
    note_split,
    set_threshold,
    slope_of,
)
from gpuboost.formulas.gain import NO_SCORE, least_hessian
from gpuboost.formulas.intrinsics import Array
from gpuboost.formulas.quanta import gradient_quanta, hessian_quanta
from gpuboost.formulas.records import NUMBER, SPLIT, Features, Nodes, Settings, Trails
from gpuboost.learning.exact_builder import ExactBuilder, Grouped
from gpuboost.learning.state import Batch

AHEAD = 16
ENTRIES_A_TASK = 1 << 14


def find_slopes(
    task: int,
    tasks: int,
    settings: Settings,
    first: int,
    count: int,
    scales: Array,
    gradients: Array,
    homes: Array,
    slopes: Array,
) -> None:
    """slopes is [tasks, count, 2]."""
    for tree in range(settings.trees):
        for row in range(task * settings.rows // tasks, (task + 1) * settings.rows // tasks):
            place = homes[tree * settings.rows + row] - first
            if 0 <= place < count:
                slope = slope_of(gradients, scales, tree, tree * settings.rows + row)
                at = 2 * (task * count + place) + (slope < 0.0)
                slopes[at] = max(slopes[at], abs(slope))


def partition(
    task: int,
    tasks: int,
    settings: Settings,
    level: Array,
    is_first: bool,
    bits: int,
    homes: Array,
    mixed: Array,
    spans: Array,
    column_rows: Array,
    column_values: Array,
    rows: Array,
    values: Array,
    nodes: Array,
    ends: Array,
    spare_rows: Array,
    spare_values: Array,
    spare_nodes: Array,
) -> None:
    """Entries with a clear bit close up in place; the others wait in the task's part of the spare arrays."""
    tiles, spare = len(mixed) // 2, task * (len(spare_rows) // tasks)
    for job in range(task, len(ends), tasks):
        tree, cell = job // tiles, mixed[2 * (job % tiles)]
        offset, begin = tree * len(column_rows), spans[2 * cell]
        end = ends[job]
        if is_first:
            end = spans[2 * cell + 1]
            for at in range(begin, end):
                rows[offset + at], values[offset + at] = column_rows[at], column_values[at]
        for at in range(offset + begin, offset + end):
            nodes[at] = homes[tree * settings.rows + rows[at]]
        for bit in range(bits):
            kept, moved = offset + begin, spare
            for at in range(offset + begin, offset + end):
                row, value, node = rows[at], values[at], nodes[at]
                is_live, side = 0 <= node - level[0] < level[1], ((node - level[0]) >> bit) & 1
                rows[kept], values[kept], nodes[kept] = row, value, node
                spare_rows[moved], spare_values[moved], spare_nodes[moved] = row, value, node
                kept, moved = kept + is_live * (1 - side), moved + is_live * side
            for at in range(spare, moved):
                rows[kept], values[kept], nodes[kept] = spare_rows[at], spare_values[at], spare_nodes[at]
                kept += 1
            end = kept - offset
        ends[job] = end


def scan(
    task: int,
    tasks: int,
    settings: Settings,
    is_bounded: bool,
    nodes: Nodes,
    first: int,
    count: int,
    scales: Array,
    features: Features,
    gradients: Array,
    homes: Array,
    homes_address: int,
    mixed: Array,
    spans: Array,
    rows: Array,
    values: Array,
    grouped_homes: Array,
    ends: Array,
    marks: Array,
    trails: Trails,
) -> None:
    """`ends` is empty in the interleaved mode."""
    is_sorted = len(ends) > 0
    for tile in range(task, len(mixed) // 2, tasks):
        cell, sign, scanned = mixed[2 * tile], features[mixed[2 * tile + 1]].monotone, -1
        for opened in range(count):
            if marks[cell * count + opened] != OPEN or nodes[first + opened].tree == scanned:
                continue
            tree = scanned = nodes[first + opened].tree  # a tree's nodes are together, so each is scanned once
            g_scale, h_scale, own = scales[2 * tree], scales[2 * tree + 1], tree * settings.rows
            g_unit, h_unit, least = 1.0 / g_scale, 1.0 / h_scale, least_hessian(settings, h_scale)
            offset = tree * (len(rows) // settings.trees) * is_sorted
            end = offset + (ends[tree * (len(mixed) // 2) + tile] if is_sorted else spans[2 * cell + 1])
            for at in range(offset + spans[2 * cell], end):
                prefetch(homes_address + 4 * (own + rows[np.uint64(min(at + AHEAD, end - 1))]))
                row = np.uint64(own + rows[np.uint64(at)])
                place = (grouped_homes[np.uint64(at)] if is_sorted else homes[row]) - first
                if place < 0 or place >= count or marks[np.uint64(cell * count + place)] != OPEN:
                    continue
                trail, node, value = trails[np.uint64(cell * count + place)], nodes[first + place], values[at]
                if trail.last < value:
                    for side in range(2 if trail.missing_h > 0 else 1):
                        g, h = trail.g + side * trail.missing_g, trail.h + side * trail.missing_h
                        score = allowed_score(settings, is_bounded, node, sign, g_unit, h_unit, least, g, h)
                        if score > trail.score:
                            note_split(trails, cell * count + place, score, side, trail.g, trail.h, trail.last, value)
                trail.g += gradient_quanta(np.float64(gradients[np.uint64(2) * row]), g_scale)
                trail.h += hessian_quanta(np.float64(gradients[np.uint64(2) * row + np.uint64(1)]), h_scale)
                trail.last = value


def choose(
    task: int,
    tasks: int,
    settings: Settings,
    nodes: Nodes,
    first: int,
    count: int,
    scales: Array,
    features: Features,
    edges: Array,
    homes: Array,
    mixed: Array,
    spans: Array,
    rows: Array,
    values: Array,
    floors: Array,
    marks: Array,
    trails: Trails,
    winners: Array,
    scratch: Array,
) -> None:
    low, high = task * count // tasks, (task + 1) * count // tasks
    for tile in range(len(mixed) // 2):
        for place in range(low, high):
            at = mixed[2 * tile] * count + place
            if marks[at] == OPEN and not np.isnan(trails[at].threshold):
                top = trails[mixed[2 * winners[place]] * count + place].score if winners[place] >= 0 else NO_SCORE
                winners[place] = tile if trails[at].score > top else winners[place]
    for place in range(low, high):
        node = nodes[first + place]
        if winners[place] >= 0:
            cell, number = mixed[2 * winners[place]], mixed[2 * winners[place] + 1]
            trail = trails[cell * count + place]
            adopt(settings, scales, features, node, floors[place], trail, cell, number, scratch[task:])
        if node.feature < 0 or features[node.feature].kind != NUMBER:
            continue
        feature, threshold = features[node.feature], node.threshold
        if np.isnan(threshold):  # between tiles
            after, threshold = next_cell(feature, node.bin, marks, count, place), INFINITY
            if after >= 0:
                own = spans, rows, values, homes, node.tree * settings.rows, first + place
                threshold = midway(extreme(0, 1, 1.0, feature.cell + node.bin, *own), -extreme(0, 1, -1.0, after, *own))
        set_threshold(node, feature, edges, threshold)


class Exact(ExactBuilder):
    movers = 1

    @cached_property
    def tasks(self) -> int:
        return max(1, min(self.device.threads, len(self.tiles.rows) // ENTRIES_A_TASK))

    def records(self, count: int, dtype: np.dtype) -> np.ndarray:
        return np.empty(count, dtype)

    def span(self, batch: Batch) -> tuple[int, int]:
        return int(self.state.level[0]) + batch.start, batch.count

    def find_slopes(self, batch: Batch) -> None:
        state, slopes = self.state, np.zeros((self.tasks, 2 * batch.count))
        rows = state.scales, state.gradients, self.homes
        run(find_slopes, self.tasks, self.tasks, state.settings, *self.span(batch), *rows, slopes.ravel())
        self.slopes[: 2 * batch.count] = slopes.max(axis=0)

    def partition(self, is_first: bool, bits: int) -> None:
        state, tiles = self.state, self.tiles
        spare = (np.empty(self.tasks * tiles.longest, array.dtype) for array in self.grouped[:3])
        arrays = self.homes, tiles.mixed, tiles.spans, tiles.rows, tiles.values, *self.grouped, *spare
        run(partition, self.tasks, self.tasks, state.settings, state.level, is_first, bits, *arrays)

    def scan(self, batch: Batch, is_sorted: bool) -> None:
        state, tiles = self.state, self.tiles
        entries = self.grouped if is_sorted else Grouped(tiles.rows, tiles.values, self.homes, tiles.spans[:0])
        level = state.settings, self.is_bounded, state.nodes, *self.span(batch), state.scales, state.features
        rows = state.gradients, self.homes, address(self.homes)
        run(scan, self.tasks, self.tasks, *level, *rows, tiles.mixed, tiles.spans, *entries, self.marks, self.trails)

    def choose(self, batch: Batch) -> None:
        state, tiles, tasks = self.state, self.tiles, min(self.tasks, batch.count)
        level = state.settings, state.nodes, *self.span(batch), state.scales, state.features, state.bins.edges
        entries = self.homes, tiles.mixed, tiles.spans, tiles.rows, tiles.values
        scratch = np.full(batch.count, -1), np.empty(tasks, SPLIT)
        run(choose, tasks, tasks, *level, *entries, self.floors, self.marks, self.trails, *scratch)
