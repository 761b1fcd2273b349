"""Gradients, their scales, and the round's draw of rows."""

import numpy as np

from gpuboost.formulas.elementary import exp
from gpuboost.formulas.hashing import is_sampled, round_key
from gpuboost.formulas.intrinsics import Array, slot
from gpuboost.formulas.nodes import plant
from gpuboost.formulas.quanta import (
    EXPONENTS,
    HIGH_PERCENT,
    LOW_PERCENT,
    PEAK,
    SAY,
    TALLY,
    choose_scale,
    noise_of,
    tally_row,
    weighted_pair,
)
from gpuboost.formulas.records import Nodes, Rules, Settings

BLOCK = 256  # rows whose loops are simple enough to vectorise


def softmax_block(
    settings: Settings, inputs: Array, divisors: Array, first: int, count: int, scratch: Array, at: int
) -> None:
    """The turn's probabilities into scratch[at:], as [outputs, BLOCK], by the steps of `formulas.outputs.softmax`."""
    rows, outputs, is_first = settings.rows, settings.outputs, settings.first_output == 0
    top, total = np.uint64(at + outputs * BLOCK), np.uint64(at + (outputs + 1) * BLOCK)
    kept, stop = np.uint64(first), settings.first_output + settings.trees
    for i in range(np.uint64(count)):
        scratch[top + i] = -np.inf if is_first else divisors[kept + i]
        scratch[total + i] = 0.0 if is_first else divisors[np.uint64(rows) + kept + i]
    for output in range(outputs if is_first else 0):
        for i in range(np.uint64(count)):
            scratch[top + i] = max(scratch[top + i], inputs[np.uint64(output * rows + first) + i])
    for output in range(settings.first_output, outputs if is_first else stop):
        own = np.uint64(at + output * BLOCK)
        for i in range(np.uint64(count)):
            scratch[own + i] = exp(inputs[np.uint64(output * rows + first) + i] - scratch[top + i])
        for i in range(np.uint64(count if is_first else 0)):
            scratch[total + i] += scratch[own + i]
    for i in range(np.uint64(count if is_first and stop < outputs else 0)):
        divisors[kept + i], divisors[np.uint64(rows) + kept + i] = scratch[top + i], scratch[total + i]
    for output in range(settings.first_output, stop):
        own = np.uint64(at + output * BLOCK)
        for i in range(np.uint64(count)):
            scratch[own + i] /= scratch[total + i]


def differentiate(
    task: int,
    tasks: int,
    settings: Settings,
    is_softmax: bool,
    label_step: int,
    inputs: Array,
    labels: Array,
    weights: Array,
    parameters: Array,
    divisors: Array,
    gradients: Array,
    gradient_bits: Array,
    scratch: Array,
    peaks: Array,
) -> None:
    """Fill gradients[trees, rows, 2], and peaks[tasks, trees, 2] with the bits of the largest magnitudes."""
    rows, trees, at, two = settings.rows, settings.trees, task * (len(scratch) // tasks), np.uint64(2)
    is_weighted, stop = len(weights) > 0, (task + 1) * rows // tasks
    for first in range(task * rows // tasks, stop, BLOCK):
        count, row = min(BLOCK, stop - first), np.uint64(first)
        if is_softmax:
            softmax_block(settings, inputs, divisors, first, count, scratch, at)
        for tree in range(trees):
            output = settings.first_output + tree
            source, start = (scratch, at + output * BLOCK) if is_softmax else (inputs, output * rows + first)
            out, label_at, parameter = (
                np.uint64(2 * (tree * rows + first)),
                np.uint64(output * label_step + first),
                parameters[output],
            )
            for i in range(np.uint64(count)):
                label = np.float64(labels[label_at + i])
                g, h = slot(
                    source[np.uint64(start) + i], np.float64(label == output) if is_softmax else label, parameter
                )
                g, h = weighted_pair(g, h, weights[row + i] if is_weighted else 1.0)
                gradients[out + two * i], gradients[out + two * i + np.uint64(1)] = g, h
            peak = 2 * (task * trees + tree)
            g_peak, h_peak = peaks[peak], peaks[peak + 1]
            for i in range(np.uint64(count)):
                g_peak = max(g_peak, np.int32(gradient_bits[out + two * i] & 0x7FFFFFFF))
                h_peak = max(h_peak, gradient_bits[out + two * i + np.uint64(1)])
            peaks[peak], peaks[peak + 1] = g_peak, h_peak


def tally_sample(tree: int, settings: Settings, gradients: Array, sampled: Array, peaks: Array, tally: Array) -> None:
    for cell in range(tree * TALLY, (tree + 1) * TALLY):
        tally[cell] = 0
    for row in sampled:
        at = 2 * (tree * settings.rows + row)
        tally_row(tally, tree * TALLY, np.float64(gradients[at]), np.float64(gradients[at + 1]))
    for part in range(2):
        peak = 0
        for at in range(2 * tree + part, len(peaks), 2 * settings.trees):
            peak = max(peak, peaks[at] >> 23)
        tally[tree * TALLY + part * TALLY // 2 + PEAK + peak] = 1


def plant_tree(
    tree: int, settings: Settings, drawn: int, tally: Array, scales: Array, noise: Array, nodes: Nodes, rules: Rules
) -> None:
    for part in range(2):
        at, total, peak = tree * TALLY + part * TALLY // 2, 0, 0
        for exponent in range(EXPONENTS):
            total += tally[at + SAY + exponent]
            peak = exponent if tally[at + PEAK + exponent] else peak
        below, low, high = 0, peak, peak
        for exponent in range(EXPONENTS):
            low = exponent if 100 * below < LOW_PERCENT * total else low
            high = exponent if 100 * below < HIGH_PERCENT * total else high
            below += tally[at + SAY + exponent]
        scales[2 * tree + part] = choose_scale(settings, peak, high, low)
    noise[tree] = noise_of(tally, tree * TALLY)
    plant(nodes, rules, tree)
    nodes[tree].begin, nodes[tree].end = 0, drawn


def draw_rows(
    task: int,
    tasks: int,
    settings: Settings,
    boosting_round: int,
    numbers: Array,
    places: Array,
    rows: Array,
    counts: Array,
) -> None:
    """Mark the task's rows in every tree as outside it, and list those drawn from the task's first row on."""
    key, first = round_key(settings.seed, boosting_round), task * settings.rows // tasks
    stop, count = (task + 1) * settings.rows // tasks, 0
    for row in range(first, stop):
        rows[first + count] = row
        count += is_sampled(key, numbers[row], settings.subsample)
    for tree in range(settings.trees):
        for row in range(first, stop):
            places[tree * settings.rows + row] = -1
    counts[task] = count
