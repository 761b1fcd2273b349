"""A fit with tree_method="exact"."""

from typing import Any

import numpy as np

from gpuboost.collective import Collective
from gpuboost.data.binned import Layout, lay_out
from gpuboost.data.edges import Ragged, choose_ranges
from gpuboost.data.matrices import size_of
from gpuboost.data.sorted import SortedColumns, Tiles, count_entries
from gpuboost.device import Device
from gpuboost.errors import ParameterError
from gpuboost.formulas.records import TRAIL
from gpuboost.learning import dataset, memory
from gpuboost.learning.batches import Loaders
from gpuboost.learning.booster import Booster
from gpuboost.learning.growth import wanted_slots
from gpuboost.learning.log import Tables
from gpuboost.learning.state import Builder, State
from gpuboost.params import Params

TABLE_BYTES = 3 << 29  # of histograms and trails at most; a wider level is searched in batches
CELL_BYTES = 16 + TRAIL.itemsize + 1  # a histogram cell, its trail and its mark


class ExactBooster(Booster):
    def __init__(self, device: Device, collective: Collective, train: Loaders, valid: Loaders, params: Params) -> None:
        if collective.size > 1:
            raise ParameterError(
                f'tree_method="exact" cannot run on {collective.size} workers: it scans each column in sorted order, '
                'which needs all of the rows in one place. Use one worker, or tree_method="hist"'
            )
        super().__init__(device, collective, train, valid, params)
        # The model keeps edges only to tell where float32 is too coarse for an export, which the tiles' would not.
        ranges = choose_ranges(device, Ragged(self.columns.values, self.columns.starts), params.max_bin)
        self.start.edges = ranges.edges()
        self.start.too_fine += ranges.too_fine(np.arange(len(self.start.columns)))

    def find_layout(self) -> Layout:
        device, problem, encoding, train = self.device, self.problem, self.problem.encoding, self.problem.train
        numeric = dataset.numeric_columns(encoding)
        # A threshold depends on its node's rows, so no bins could route the validation rows: they stay as they are.
        self.validation = list(problem.valid.matrices(encoding))
        counts, dtype = count_entries(device, train.matrices(encoding), len(encoding.columns), numeric)
        self.used = int(counts.sum()) * (4 + dtype.itemsize) + sum(size_of(matrix) for _, matrix in self.validation)
        self.check_room(self.used)
        if 2 * self.used > self.budget:  # the raw rows must not stay on the device between visits
            train.release()
            train.room = 0
        self.columns = SortedColumns.of(device, train.matrices(encoding), numeric, counts, dtype)
        is_common = counts * dataset.COMMON >= train.rows if problem.is_sparse else None
        return lay_out(encoding, self.columns.edges(numeric), self.params, is_common)

    def check_room(self, needed: int) -> None:
        if needed > self.budget:
            is_set = self.budget == self.params.memory_budget
            raise ParameterError(
                f'tree_method="exact" needs at least {needed:,} bytes of device memory, and '
                f"{f'memory_budget is {self.budget:,}' if is_set else f'{self.budget:,} are free'}; "
                'tree_method="hist" needs less and can stream'
            )

    def share_memory(self) -> memory.Plan:
        layout, rows, entries, trees = self.layout, self.problem.train.rows, self.columns.rows, self.outputs
        row_bytes = memory.row_state_bytes(layout, self.params, trees, trees) + 5 * trees + 2 * layout.stride
        used = self.used + (rows + self.problem.valid.rows) * row_bytes
        used += 4 * int(np.diff(self.columns.starts)[layout.wide].sum()) * layout.is_sparse
        slot_bytes = CELL_BYTES * layout.cells
        self.check_room(used + slot_bytes)
        slots = wanted_slots(self.params, trees, rows)
        slots = max(1, min(slots, min(TABLE_BYTES, self.budget - used) // slot_bytes))
        copy_bytes = len(entries) * (8 + self.columns.values.itemsize)
        self.can_group = used + slots * slot_bytes + (trees + 1) * copy_bytes <= self.budget
        return memory.Plan(trees, slots, rows, 0)

    def layout_digest(self) -> bytes:
        return super().layout_digest() + str(self.columns.digest()).encode()

    def builder(self, state: State) -> Builder:
        kind: Any
        if self.device.name == "cuda":
            from gpuboost.cuda.exact import Exact as kind
        else:
            from gpuboost.cpu.exact import Exact as kind
        return kind(state, Tiles(self.columns, self.layout), self.can_group)

    def route_validation(self, turn: slice) -> None:
        """That is left to `validate`, which can wait for the device."""

    def validate(self, grown: list[Tables]) -> dict[str, float]:
        forest = self.log.convert(grown)
        for first, matrix in self.validation:
            dataset.add_forest(self.device, forest, first, matrix, self.margins[1])
        return super().validate(grown)
