"""Frames that are in memory already. Using their partitions as they are saves a task and a copy for each."""

from typing import Any

from dask.dataframe.dask_expr.io import FromGraph
from distributed import Future


def held_partitions(frame: Any) -> list[Any] | None:
    """A persisted frame's partitions in order, as futures or as tables; None for any other frame."""
    if not isinstance(frame.expr, FromGraph):
        return None
    layer = frame.expr.operand("layer")
    partitions = [layer[key] for key in frame.expr.operand("keys")]
    return partitions if all(isinstance(part, Future | type(frame._meta)) for part in partitions) else None


def is_on_cluster(frame: Any) -> bool:
    return isinstance((held_partitions(frame) or [None])[0], Future)
