"""How a fit shares out the device's memory."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from gpuboost.data.binned import Layout
from gpuboost.device import Device
from gpuboost.errors import ParameterError
from gpuboost.params import Params

POOL_SLOTS = 4096  # histograms, which keep a device busy
POOL_BYTES = 1 << 28, 1 << 30  # the least and the most that they get, unless the binned rows are larger still
SPARE = 0.95  # of free memory, for the allocator's rounding and the tables that do not grow with the rows
PAGE_BYTES = 1 << 27
TURN_TREES, TURN_ROWS = 16, 1 << 22  # trees, or rows times trees, past which growing more at once gains little speed


@dataclass
class Plan:
    trees: int  # that grow together
    slots: int  # histograms
    resident: int  # rows whose bins stay on the device
    page_rows: int  # rows in each of the two buffers that the others stream through


def budget_of(device: Device, params: Params) -> int:
    free = int(SPARE * device.free_bytes())
    return min(params.memory_budget or free, free) if device.name == "cuda" else free


def turns(outputs: int, most: int) -> list[slice]:
    """The outputs in the fewest runs of at most `most`, and about equally long."""
    count = -(-outputs // most)
    return [slice(turn * outputs // count, (turn + 1) * outputs // count) for turn in range(count)]


def row_state_bytes(layout: Layout, params: Params, outputs: int, trees: int) -> int:
    """Margins; a turn's gradients, node ids, row lists and divisor; label, weight and row number; wide features."""
    growing = trees * (8 + 4 + 4) + 16 * (trees < outputs)
    wide = 8 if layout.is_sparse else 4 * len(layout.wide)
    return 8 * outputs + growing + 8 + 8 + 8 * (params.subsample < 1) + wide


def plan(
    device: Device,
    params: Params,
    budget: int,
    layout: Layout,
    rows: int,
    others: int,
    outputs: int,
    trees: int,
    slots: int,
) -> Plan:
    """`others` is the number of validation rows, and `slots` the most histograms that the trees can use."""
    slot_bytes, row_bytes = 16 * layout.cells, layout.stride + len(layout.lanes) * layout.has_lane_copy
    pool_bytes = min(max(POOL_SLOTS * slot_bytes, POOL_BYTES[0]), POOL_BYTES[1])
    slots = max(1, min(slots, max(pool_bytes, 2 * rows * row_bytes) // slot_bytes))
    if device.name == "cpu":
        return Plan(trees, slots, rows, 0)
    state = (rows + others) * row_state_bytes(layout, params, outputs, trees) + others * row_bytes
    least = state + slot_bytes + min(2 * 1024 * layout.stride, rows * row_bytes)
    if least > budget:
        limit = f"memory_budget is {budget:,}" if budget == params.memory_budget else f"{budget:,} are free"
        raise ParameterError(f"training needs at least {least:,} bytes of device memory, and {limit}")
    room = budget - state
    slots = max(1, min(slots, max(room - rows * row_bytes, room // 4) // slot_bytes))
    room -= slots * slot_bytes
    if rows * row_bytes <= room:
        return Plan(trees, slots, rows, 0)
    page_rows = max(1024, min(PAGE_BYTES, room // 16) // layout.stride)
    return Plan(trees, slots, min(max(room // layout.stride - 2 * page_rows, 0), rows - 1), page_rows)


def plan_turns(plan_for: Callable[[int], Plan], outputs: int, rows: int) -> Plan:
    """The best plan_for(trees): a few trees a turn, or one if that spares streaming. Each turn streams rows anew."""
    few, plans = min(max(TURN_TREES, TURN_ROWS // max(rows, 1)), outputs), [plan_for(1)]
    for trees in (few, outputs):
        with suppress(ParameterError):
            plans.append(plan_for(trees))
    unstreamed = [plan for plan in plans if plan.resident == rows and plan.trees <= few]
    return max(unstreamed or plans, key=lambda plan: plan.trees)
