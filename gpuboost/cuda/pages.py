"""Binned rows that do not fit the device, streamed through two buffers: one is filled while the other is summed."""

from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np

from gpuboost.data.binned import Binned


class Pages:
    def __init__(self, bins: Binned) -> None:
        self.bins, self.turn = bins, 0
        if bins.spilled is not None:
            self.buffers = [cupy.empty(bins.page_rows * bins.stride, np.uint8) for _ in range(2)]
            self.filled, self.emptied = ([cupy.cuda.Event(disable_timing=True) for _ in range(2)] for _ in range(2))
            self.copier = cupy.cuda.Stream(non_blocking=True)
            cupy.cuda.get_current_stream().synchronize()

    def each(self, fetch: Callable[[Any, Any, int, int], None] | None) -> Iterator[tuple[Any, int, int]]:
        """(bytes, first row, last row). fetch(host, buffer, first, last) may copy only the rows that are needed.

        Whole pages wait for nothing but their buffer, so copying them also overlaps the work between levels.
        """
        bins = self.bins
        stream = cupy.cuda.get_current_stream()
        if bins.spilled is not None and fetch:
            self.copier.wait_event(stream.record())
        if bins.resident:
            yield bins.by_row, 0, bins.resident
        if bins.spilled is None:
            return
        for first in range(bins.resident, bins.rows, bins.page_rows):
            last, self.turn = min(first + bins.page_rows, bins.rows), 1 - self.turn
            buffer, source = self.buffers[self.turn], bins.spilled[(first - bins.resident) * bins.stride :]
            self.copier.wait_event(self.emptied[self.turn])
            if fetch:
                with self.copier:
                    fetch(source, buffer, first, last)
            else:
                buffer.data.copy_from_host_async(source.data.ptr, (last - first) * bins.stride, self.copier)
            self.filled[self.turn].record(self.copier)
            stream.wait_event(self.filled[self.turn])
            yield buffer, first, last
            self.emptied[self.turn].record(stream)
