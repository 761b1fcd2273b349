"""The tree-growing primitives on the CPU."""

from collections.abc import Callable

import numpy as np

from gpuboost.cpu import gradients, histograms, partition, splits, subsets
from gpuboost.cpu.compiler import run
from gpuboost.device import address
from gpuboost.formulas.intrinsics import plug
from gpuboost.formulas.records import MAX_MEMBERS, SPLIT
from gpuboost.learning.state import Batch, Loss, State

ROWS_A_TASK = 2048
LANES_A_TASK = 64  # from here on, threads share out features, which needs no spare histograms
FEW_ROWS, FEW_LANES = 1 << 15, 4  # they do so sooner where many threads would each add a spare for a few rows
FEATURE_COST = 4  # in bins: starting on a feature's search
NOTHING, NO_LEAVES = np.empty(0), np.empty(0, np.int32)


class Builder:
    reads_freely = True

    def __init__(self, state: State) -> None:
        self.state, bins, layout = state, state.bins, state.bins.layout
        self.threads, size = state.device.threads, state.trees * bins.rows
        self.tasks = max(1, min(self.threads, size // ROWS_A_TASK))
        self.rows, self.spare_rows, self.places = (np.empty(size, np.int32) for _ in range(3))
        self.all_rows = np.arange(bins.rows, dtype=np.int32)
        self.by_row = bins.record.copy()
        self.by_row["bytes"], self.by_row["row_step"] = address(bins.by_row), bins.stride
        lanes = layout.features[np.pad(layout.lanes, (0, 8), "edge")]
        self.lanes = np.tile(
            np.stack([lanes["lane"], lanes["cell"], lanes["bins"] + 1], 1).ravel(), state.trees
        ).astype(np.int64)
        self.lane_counts = np.full(state.trees, len(layout.lanes))
        ways = max(1, min(self.threads, size * (len(layout.lanes) + len(layout.wide)) // (8 * ROWS_A_TASK)))
        drawn = 0 if len(layout.wide) else int(len(layout.lanes) * state.params.colsample_bytree)
        if size <= FEW_ROWS and self.threads >= 4 and ways > 1:
            self.lane_ways = max(1, min(self.threads, drawn // FEW_LANES))
            ways = max(ways, self.lane_ways)
        else:
            most = max(1, min(ways, drawn // LANES_A_TASK))
            self.lane_ways = max(count for count in range(1, most + 1) if ways % count == 0)
        self.clearing = 1 + layout.cells // (len(layout.lanes) + len(bins.entries) // max(bins.rows, 1))  # as rows
        self.row_ways = max(1, min(ways // self.lane_ways, size // (8 * self.clearing)))  # each clears a spare
        ways = self.row_ways * self.lane_ways
        self.spare, self.spare_jobs = np.empty(2 * layout.cells * self.row_ways, np.int64), np.empty(ways, np.int64)
        self.tables = np.zeros(ways * histograms.SCRATCH, np.int64)
        self.costs = np.cumsum(layout.features["bins"][: state.settings["features"]] + FEATURE_COST, dtype=np.int64)
        self.listings = np.empty(self.threads * 4 * splits.LISTED, np.int64)
        self.probabilities = np.empty(self.tasks * (state.outputs + 2) * gradients.BLOCK)

    def differentiate(self, loss: Loss) -> None:
        state, tasks = self.state, self.tasks
        peaks = np.zeros(2 * tasks * state.trees, np.int32)
        form = loss.form == "softmax", state.bins.rows * (loss.form == "given")
        given = loss.inputs, loss.labels, NOTHING if loss.weights is None else loss.weights, loss.parameters
        out = state.divisors, state.gradients, state.gradients.view(np.int32), self.probabilities, peaks
        run(plug(gradients.differentiate, loss.gradient), tasks, tasks, state.settings, *form, *given, *out)
        state.device.for_each(
            gradients.tally_sample, state.trees, state.settings, state.gradients, state.sampled, peaks, state.tally
        )

    def plant(self) -> None:
        state = self.state
        state.round += state.settings["first_output"] == 0
        rows = self.draw_rows()
        self.rows[: state.trees * state.bins.rows].reshape(state.trees, -1)[:, : len(rows)] = rows
        tables = state.tally, state.scales, state.noise, state.nodes, state.rules
        state.device.for_each(gradients.plant_tree, state.trees, state.settings, len(rows), *tables)
        state.level[:] = 0, state.trees, 0
        if state.params.colsample_bytree < 1:
            by_tree = state.settings.copy()
            by_tree["by_level"] = by_tree["by_node"] = by_tree["by_tree"]
            lanes = state.bins.layout.lanes, state.features, self.lanes, self.lane_counts
            state.device.for_each(histograms.choose_lanes, state.trees, by_tree, int(state.round[0]), *lanes)

    def draw_rows(self) -> np.ndarray:
        state, tasks = self.state, self.tasks
        if state.params.subsample == 1:
            return self.all_rows
        counts = np.empty(tasks, np.int64)
        run(
            gradients.draw_rows,
            tasks,
            tasks,
            state.settings,
            int(state.round[0]) - 1,
            state.numbers,
            self.places,
            self.spare_rows,
            counts,
        )
        firsts = np.arange(tasks) * state.bins.rows // tasks
        return np.concatenate(
            [self.spare_rows[first : first + count] for first, count in zip(firsts, counts, strict=True)]
        )

    def build(self, batch: Batch) -> np.ndarray:
        state, out, tasks = self.state, self.state.histograms(batch), self.row_ways * self.lane_ways
        jobs = state.nodes, state.rules, int(state.level[0]) + batch.start, batch.jobs, batch.paired
        rows = self.rows, state.gradients, state.scales, self.lanes, self.lane_counts
        spares = self.spare, self.spare_jobs
        run(
            histograms.build,
            tasks,
            self.row_ways,
            self.lane_ways,
            self.clearing,
            state.settings,
            self.by_row,
            *jobs,
            *rows,
            self.tables,
            out,
            *spares,
        )
        if self.row_ways > 1:
            size = len(out) // batch.jobs
            tasks = tasks if size * self.row_ways > 1 << 16 else 1
            run(histograms.add_spares, tasks, tasks, size, self.lane_ways, *spares, out)
        return out

    def search(self, batch: Batch) -> None:
        state, settings, for_each = self.state, self.state.settings, self.state.device.for_each
        first, features, nodes, sums = (
            int(state.level[0]) + batch.start,
            state.features,
            state.nodes,
            (state.scales, state.pool),
        )
        run(
            splits.assign_slots,
            1,
            settings,
            features,
            nodes,
            state.rules,
            first,
            batch.count,
            batch.base,
            batch.paired,
            *sums,
        )
        allowed = np.empty(batch.count * settings["features"] * state.is_restricted, np.bool_)
        for_each(
            splits.allow, len(allowed), settings, int(state.round[0]), batch.depth, first, nodes, state.groups, allowed
        )
        tasks = max(1, min(self.threads, batch.count * state.bins.layout.cells // 4096))
        parts = tasks if batch.jobs < 8 * tasks else 1
        best, kernel = np.empty(batch.count * parts, SPLIT), plug(splits.search, plug(splits.score_listed, state.score))
        level = nodes, state.rules, first, batch.count, batch.paired
        run(kernel, tasks, tasks, parts, self.costs, settings, features, allowed, *level, *sums, self.listings, best)
        if state.has_subsets:
            ranked = state.pool, np.empty(batch.count * MAX_MEMBERS), np.empty(batch.count * MAX_MEMBERS, np.int64)
            kernel = plug(subsets.search, state.score)
            for_each(
                kernel,
                batch.count,
                parts,
                settings,
                features,
                allowed,
                nodes,
                first,
                state.scales,
                state.noise,
                *ranked,
                best,
            )
        run(splits.choose, 1, parts, settings, features, nodes, first, batch.count, state.scales, best)
        if state.has_subsets:
            for_each(
                subsets.list_members,
                batch.count,
                settings,
                features,
                nodes,
                first,
                state.scales,
                *ranked,
                state.members,
            )

    def expand(self) -> None:
        state = self.state
        run(splits.expand_level, 1, state.settings, state.scales, state.features, state.nodes, state.rules, state.level)

    def routing(self) -> tuple:
        state = self.state
        return (
            self.tasks,
            self.tasks,
            state.settings,
            state.bins.record,
            state.features,
            state.nodes,
            state.rules,
            state.members,
        )

    def divide(self, is_last: bool) -> np.ndarray:
        level = self.state.level
        lefts = np.empty(level[0] - level[2] + self.tasks, np.int64)
        run(partition.divide, *self.routing(), level, is_last, self.rows, self.spare_rows, lefts, self.places)
        return lefts

    def route(self, paired: bool, width: int) -> None:
        state, lefts = self.state, self.divide(is_last=False)
        run(
            partition.collect,
            self.tasks,
            self.tasks,
            state.settings,
            state.nodes,
            state.level,
            self.rows,
            self.spare_rows,
            lefts,
        )

    def stop(self) -> None:
        self.divide(is_last=True)

    def add_leaves(self, margins: np.ndarray) -> None:
        run(partition.settle, *self.routing(), self.places, margins, NO_LEAVES)

    def leaves(self) -> np.ndarray:
        run(partition.settle, *self.routing(), self.places, NOTHING, self.spare_rows)
        return self.spare_rows

    def repeated(self, work: Callable[[], None]) -> Callable[[], None]:
        return work
