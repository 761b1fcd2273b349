"""Summing rows into histograms.

For a large node, eight byte features at a time go into a small table that stays in the first-level cache, with a
row's gradient and hessian packed in one word. It is emptied into the 64-bit histogram before a half could overflow.
"""

import numpy as np

from gpuboost.cpu.intrinsics import add_pair, add_word, prefetch
from gpuboost.formulas.gain import is_drawn
from gpuboost.formulas.intrinsics import Array, byte_at, int32_at, int64_at
from gpuboost.formulas.nodes import job_node
from gpuboost.formulas.quanta import gradient_quanta, hessian_quanta
from gpuboost.formulas.records import Bins, Features, Nodes, Rules, Settings

BLOCK = 4096  # rows, unless narrow_bits allows fewer
PACKED_FROM = 192  # rows; under this, emptying the table costs more than it saves
PITCH = 264  # words a feature: 256, and a cache line more so that equal bins fall in different sets
TABLE = 8 * PITCH
AHEAD = 48  # rows that are fetched before they are needed
SCRATCH = TABLE + 2 * (BLOCK + AHEAD)  # words a task: the table, then (row's address, packed pair) for a block


def choose_lanes(
    tree: int,
    settings: Settings,
    boosting_round: int,
    lane_features: Array,
    features: Features,
    lanes: Array,
    counts: Array,
) -> None:
    """List (lane, first cell, cells) for the byte features that the tree may use. `settings` draws only by tree."""
    count, at = 0, 3 * tree * (len(lane_features) + 8)
    for lane in range(len(lane_features)):
        feature = lane_features[lane]
        if feature == settings.anchor or is_drawn(settings, boosting_round, tree, 0, 0, feature):
            lanes[at + 3 * count], lanes[at + 3 * count + 1] = lane, features[feature].cell
            lanes[at + 3 * count + 2] = features[feature].bins + 1
            count += 1
    for spare in range(count, count + 8):
        lanes[at + 3 * spare] = lanes[at + 3 * count - 3]
    counts[tree] = count


def add_eight(block: int, count: int, table: int, lanes: Array, at: int, half: bool) -> None:
    a, b, c, d = lanes[at], lanes[at + 3], lanes[at + 6], lanes[at + 9]
    e, f, g, h = lanes[at + 12], lanes[at + 15], lanes[at + 18], lanes[at + 21]
    for item in range(block, block + 16 * count, 16):
        prefetch(int64_at(item + 16 * AHEAD) + h)
        row, pair = int64_at(item), int64_at(item + 8)
        add_word(table + 8 * byte_at(row + a), pair)
        add_word(table + 8 * (PITCH + byte_at(row + b)), pair)
        add_word(table + 8 * (2 * PITCH + byte_at(row + c)), pair)
        add_word(table + 8 * (3 * PITCH + byte_at(row + d)), pair)
        if not half:
            add_word(table + 8 * (4 * PITCH + byte_at(row + e)), pair)
            add_word(table + 8 * (5 * PITCH + byte_at(row + f)), pair)
            add_word(table + 8 * (6 * PITCH + byte_at(row + g)), pair)
            add_word(table + 8 * (7 * PITCH + byte_at(row + h)), pair)


def empty_table(scratch: Array, table: int, lanes: Array, at: int, count: int, out: Array, out_at: int) -> None:
    for k in range(8):
        source = np.uint64(table + k * PITCH)
        if k < count:
            target = np.uint64(out_at + 2 * lanes[at + 3 * k + 1])
            for i in range(np.uint64(lanes[at + 3 * k + 2])):
                out[target + np.uint64(2) * i] += scratch[source + i] >> 32
                out[target + np.uint64(2) * i + np.uint64(1)] += scratch[source + i] & 0xFFFFFFFF
        for i in range(np.uint64(lanes[at + 3 * min(k, count - 1) + 2])):
            scratch[source + i] = 0


def entry_addresses(bins: Bins, row: int) -> tuple[int, int]:
    first = int64_at(bins.starts + 8 * row) if bins.starts else row * bins.width
    last = int64_at(bins.starts + 8 * row + 8) if bins.starts else first + bins.width
    return bins.entries + 4 * first, bins.entries + 4 * last


def prefetch_entries(bins: Bins, row: int, later_row: int) -> None:
    """The first, middle and last of a row's entries, and where a later row's start."""
    first, last = entry_addresses(bins, row)
    prefetch(first)
    prefetch((first + last) >> 1)
    prefetch(last - 4)
    if bins.starts:
        prefetch(bins.starts + 8 * later_row)


def add_entries(bins: Bins, row: int, cells: int, g: int, h: int) -> None:
    first, last = entry_addresses(bins, row)
    for entry in range(first, last, 4):
        add_pair(cells + 16 * int32_at(entry), g, h)


def add_rows(
    settings: Settings,
    bins: Bins,
    tree: int,
    begin: int,
    end: int,
    rows: Array,
    gradients: Array,
    scales: Array,
    lanes: Array,
    first_lane: int,
    last_lane: int,
    with_entries: bool,
    scratch: Array,
    table: int,
    out: Array,
    out_at: int,
) -> None:
    """Add rows[begin:end] of a tree to the histogram at out[out_at]. Lanes are counted in `lanes`' triples."""
    cells, block = np.int64(out.ctypes.data) + 8 * out_at, np.int64(scratch.ctypes.data) + 8 * (table + TABLE)
    limit, offset = 1 << settings.narrow_bits, tree * settings.rows
    blocks = -((begin - end) // min(BLOCK, (1 << 31) // limit - 1))
    g_scale, h_scale, pairs = scales[2 * tree], scales[2 * tree + 1], np.int64(gradients.ctypes.data) + 8 * offset
    has_long_rows = bins.starts != 0 or bins.width > 8
    for number in range(blocks):
        first, last = begin + number * (end - begin) // blocks, begin + (number + 1) * (end - begin) // blocks
        count, is_packed = 0, last - first >= PACKED_FROM
        for i in range(offset + first, offset + last):
            ahead = np.int64(rows[np.uint64(min(i + AHEAD, offset + end - 1))])
            prefetch(pairs + 8 * ahead)
            row = np.int64(rows[np.uint64(i)])
            g = gradient_quanta(np.float64(gradients[np.uint64(2 * (offset + row))]), g_scale)
            h = hessian_quanta(np.float64(gradients[np.uint64(2 * (offset + row) + 1)]), h_scale)
            address = bins.bytes + row * bins.row_step
            if with_entries:
                if has_long_rows:
                    prefetch_entries(bins, np.int64(rows[np.uint64(min(i + AHEAD // 3, offset + end - 1))]), ahead)
                else:
                    prefetch(bins.entries + 4 * ahead * bins.width)
                add_entries(bins, row, cells + 16 * bins.first_cell, g, h)
            if is_packed and abs(g) <= limit and h <= limit:
                scratch[np.uint64(table + TABLE + 2 * count)] = address
                scratch[np.uint64(table + TABLE + 2 * count + 1)] = (g << 32) + h
                count += 1
            else:
                prefetch(bins.bytes + ahead * bins.row_step)
                for at in range(np.uint64(3 * first_lane), np.uint64(3 * last_lane), np.uint64(3)):
                    add_pair(cells + 16 * (lanes[at + np.uint64(1)] + byte_at(address + lanes[at])), g, h)
        for lane in range(first_lane, last_lane if count else first_lane, 8):
            add_eight(block, count, block - 8 * TABLE, lanes, 3 * lane, last_lane - lane <= 4)
            empty_table(scratch, table, lanes, 3 * lane, last_lane - lane, out, out_at)


def build(
    task: int,
    row_ways: int,
    lane_ways: int,
    clearing: int,
    settings: Settings,
    bins: Bins,
    nodes: Nodes,
    rules: Rules,
    first: int,
    jobs: int,
    paired: bool,
    rows: Array,
    gradients: Array,
    scales: Array,
    lanes: Array,
    lane_counts: Array,
    scratch: Array,
    out: Array,
    spare: Array,
    spare_jobs: Array,
) -> None:
    """The jobs' rows, end to end, are cut `row_ways` ways, and the byte features `lane_ways` ways.

    Clearing a job's histogram counts as `clearing` rows. A task that starts within a job sums that part in a spare
    histogram, for `add_spares`.
    """
    way, lane_way, total, size = task // lane_ways, task % lane_ways, 0, 2 * settings.cells
    for job in range(jobs):
        node = nodes[job_node(nodes, rules, first, job, paired)]
        total += clearing + node.end - node.begin
    low, high, at = way * total // row_ways, (way + 1) * total // row_ways, 0
    spare_jobs[task] = -1
    for job in range(jobs):
        node = nodes[job_node(nodes, rules, first, job, paired)]
        begin, end = node.begin + max(low - at - clearing, 0), min(node.end, node.begin + high - at - clearing)
        is_owner = low <= at < high
        at += clearing + node.end - node.begin
        if is_owner or begin < end:
            target, target_at = (out, job * size) if is_owner else (spare, way * size)
            spare_jobs[task] = spare_jobs[task] if is_owner else job
            own, count = node.tree * (len(lanes) // 3 // len(lane_counts)), lane_counts[node.tree]
            groups = (count + 3) // 4
            first_lane = min(lane_way * groups // lane_ways * 4, count)
            last_lane = min((lane_way + 1) * groups // lane_ways * 4, count)
            from_cell = (
                0 if lane_way == 0 else lanes[3 * (own + first_lane) + 1] if first_lane < count else bins.first_cell
            )
            to_cell = lanes[3 * (own + last_lane) + 1] if last_lane < count else bins.first_cell
            is_last = lane_way == lane_ways - 1
            for i in range(
                np.uint64(target_at + 2 * from_cell), np.uint64(target_at + (size if is_last else 2 * to_cell))
            ):
                target[i] = 0
            if begin < end:
                with_entries = is_last and bins.first_cell < settings.cells
                picked = lanes, own + first_lane, own + last_lane, with_entries
                add_rows(
                    settings,
                    bins,
                    node.tree,
                    begin,
                    end,
                    rows,
                    gradients,
                    scales,
                    *picked,
                    scratch,
                    task * SCRATCH,
                    target,
                    target_at,
                )


def add_spares(task: int, tasks: int, size: int, lane_ways: int, spare: Array, spare_jobs: Array, out: Array) -> None:
    for way in range(len(spare_jobs) // lane_ways):
        job = spare_jobs[way * lane_ways]
        if job >= 0:
            for i in range(np.uint64(task * size // tasks), np.uint64((task + 1) * size // tasks)):
                out[np.uint64(job * size) + i] += spare[np.uint64(way * size) + i]
