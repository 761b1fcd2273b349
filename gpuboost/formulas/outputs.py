"""From margins to predictions and losses. Margins and predictions are [outputs, rows]."""

import numpy as np

from gpuboost.formulas.elementary import exp, log, sigmoid
from gpuboost.formulas.intrinsics import Array, slot


def apply_link(i: int, margins: Array, out: Array) -> None:
    out[i] = slot(margins[i])


def largest_margin(row: int, rows: int, classes: int, margins: Array) -> float:
    top = margins[row]
    for k in range(1, classes):
        top = max(top, margins[k * rows + row])
    return top


def softmax(row: int, rows: int, classes: int, margins: Array, out: Array) -> None:
    top = largest_margin(row, rows, classes, margins)
    total = 0.0
    for k in range(classes):
        out[k * rows + row] = exp(margins[k * rows + row] - top)
        total += out[k * rows + row]
    for k in range(classes):
        out[k * rows + row] /= total


def row_loss(row: int, rows: int, outputs: int, values: Array, labels: Array, parameters: Array, out: Array) -> None:
    total = 0.0
    for k in range(outputs):
        total += slot(values[k * rows + row], np.float64(labels[row]), parameters[k])
    out[row] = total / outputs


def class_loss(row: int, rows: int, classes: int, p: Array, labels: Array, out: Array) -> None:
    out[row] = -log(max(p[np.int64(labels[row]) * rows + row], 1e-16))


def class_mistake(row: int, rows: int, classes: int, p: Array, labels: Array, out: Array) -> None:
    best = 0
    for k in range(1, classes):
        if p[k * rows + row] > p[best * rows + row]:
            best = k
    out[row] = 0.0 if best == np.int64(labels[row]) else 1.0


def both_chances(row: int, rows: int, margins: Array, out: Array) -> None:
    out[rows + row] = sigmoid(margins[row])
    out[row] = 1.0 - out[rows + row]
