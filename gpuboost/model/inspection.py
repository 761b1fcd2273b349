"""Looking into the trees: which columns matter, which leaf a row reaches, and the splits as text."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.data.columns import Column
from gpuboost.data.matrices import Matrix
from gpuboost.device import Device
from gpuboost.errors import ParameterError
from gpuboost.model.forest import Forest

if TYPE_CHECKING:
    from gpuboost.model.model import Model

CHUNK_CELLS = 1 << 24


def importance(forest: Forest, width: int, kind: str) -> np.ndarray:
    """Each column's total over its splits."""
    amounts = {"gain": forest.gain, "cover": forest.cover, "count": np.ones(len(forest.feature))}
    if kind not in amounts:
        raise ParameterError(f"the kind of importance must be one of {', '.join(map(repr, amounts))}, not {kind!r}")
    splits = forest.feature >= 0
    return np.bincount(forest.feature[splits], amounts[kind][splits], width).astype(np.float64)


def node_numbers(forest: Forest) -> np.ndarray:
    """Each node's place in its tree."""
    return np.arange(len(forest.feature)) - np.repeat(forest.starts[:-1], np.diff(forest.starts))


def leaves(device: Device, forest: Forest, matrix: Matrix) -> Any:
    """[rows, trees]: the prediction of a forest with an output a tree, whose leaves hold their own numbers."""
    result = device.xp.empty((len(forest), matrix.rows), np.int32)
    if len(forest):
        numbered = replace(forest, outputs=len(forest), value=node_numbers(forest))
        step = max(CHUNK_CELLS // len(forest), 1)
        for first in range(0, matrix.rows, step):
            chunk = matrix.on(device.name, slice(first, first + step))
            found = device.xp.zeros((len(forest), chunk.rows))
            device.add_trees(numbered, chunk, found)
            result[:, first : first + step] = found
    return result.T


def dump(model: "Model", trees: list[int]) -> str:
    forest, names, lines = model.forest, model.output_names(), []
    for tree in trees:
        if not isinstance(tree, int | np.integer) or not 0 <= tree < len(forest):
            raise ParameterError(f"the model has {len(forest)} trees, counted from 0, so it has no tree {tree!r}")
        lines.append(f"tree {tree}" + (f", for {names[tree % forest.outputs]!r}" if forest.outputs > 1 else ""))
        lines.extend(outline(forest, model.columns, int(forest.starts[tree])))
    return "".join(f"{line}\n" for line in lines)


def outline(forest: Forest, columns: list[Column], root: int) -> Iterator[str]:
    """A line a node: its number, the test that leads to it, and what it holds."""
    pending = [(root, 1, "all rows")]
    while pending:
        node, depth, test = pending.pop()
        is_leaf = forest.feature[node] < 0
        holds = f"leaf {forest.value[node]:.6g}" if is_leaf else f"gain {forest.gain[node]:.6g}"
        yield f"{'  ' * depth}[{node - root}] {test}: {holds}, cover {forest.cover[node]:.6g}"
        if not is_leaf:
            left, right = tests(forest, columns[forest.feature[node]], node)
            pending += [(forest.children[node] + 1, depth + 1, right), (forest.children[node], depth + 1, left)]


def tests(forest: Forest, column: Column, node: int) -> tuple[str, str]:
    """What holds for the rows that go left, and for those that go right."""
    name = column.name if column.name.isidentifier() else repr(column.name)
    members = forest.members[forest.member_starts[node] : forest.member_starts[node + 1]]
    levels = ", ".join(repr(column.levels[code]) for code in members)
    if len(members):
        return (
            (f"{name} != {levels}", f"{name} == {levels}")
            if len(members) == 1
            else (f"{name} not in {{{levels}}}", f"{name} in {{{levels}}}")
        )
    threshold = float(forest.threshold[node])
    if threshold == np.inf and not forest.missing_left[node]:
        return f"{name} is present", f"{name} is missing"
    is_date = column.kind == "date" and abs(threshold) < 2**37
    import pandas as pd

    bound = pd.Timestamp(np.datetime64(round(threshold * 1e6), "us")).isoformat() if is_date else repr(threshold)
    left, right = f"{name} <= {bound}", f"{name} > {bound}"
    return (f"{left} or missing", right) if forest.missing_left[node] else (left, f"{right} or missing")
