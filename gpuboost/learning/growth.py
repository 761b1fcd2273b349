"""The level loop. All the trees of a turn grow in it together."""

from typing import Any

from gpuboost.collective import Collective
from gpuboost.device import to_host
from gpuboost.formulas.records import NODE
from gpuboost.learning import leaf_limit
from gpuboost.learning.state import Batch, Builder, Loss, State
from gpuboost.params import Params


def wanted_slots(params: Params, trees: int, total_rows: int) -> int:
    """How many histograms let every level be found by subtraction."""
    by_depth = 1 << min(params.max_depth - 1, 40) if params.max_depth else total_rows
    return trees * max(1, min(by_depth, total_rows, 4 * params.max_leaves or by_depth))


class Grower:
    def __init__(self, state: State, builder: Builder, collective: Collective) -> None:
        self.state, self.builder, self.collective, self.params = state, builder, collective, state.params
        # Blind, the host queues full levels without learning their real sizes, so the device never waits for it.
        fits = not self.params.max_leaves and state.slots >= state.trees << self.params.max_depth - 1
        self.is_blind = fits and not builder.reads_freely
        self.size = state.trees * ((2 << self.params.max_depth) - 1) if self.is_blind else state.trees
        state.reserve(self.size)

    def grow(self, loss: Loss) -> None:
        state, builder = self.state, self.builder
        builder.differentiate(loss)
        self.collective.allreduce(state.tally)
        builder.plant()
        depth, first, width, kept, paired = 0, 0, state.trees, 0, False
        while True:
            if paired:
                self.search(Batch(depth, 0, width, kept, paired=True))
                kept += width // 2
            else:
                for start in range(0, width, state.slots):
                    self.search(Batch(depth, start, min(state.slots, width - start), 0, paired=False))
                kept = width
            if self.params.max_leaves:
                self.edit_nodes(leaf_limit.withdraw_hopeless, first + width, first)
            first, width, depth = *self.expand(first, width), depth + 1
            if width == 0 or depth == self.params.max_depth:
                break
            paired = kept + width // 2 <= state.slots
            builder.route(paired, width)
        builder.stop()
        if self.params.max_leaves:
            self.edit_nodes(leaf_limit.prune, self.size)

    def search(self, batch: Batch) -> None:
        self.collective.allreduce(self.builder.build(batch))
        self.builder.search(batch)

    def expand(self, first: int, width: int) -> tuple[int, int]:
        """The next level's first node and its size, or bounds on them."""
        if self.is_blind:
            self.builder.expand()
            return first + width, 2 * width
        self.state.reserve(first + 3 * width)
        self.builder.expand()
        self.collective.wait()
        first, width, _ = to_host(self.state.level).tolist()
        self.size = first + width
        return first, width

    def used_nodes(self, count: int) -> Any:
        return self.state.nodes[: count * NODE.itemsize // self.state.nodes.itemsize]

    def edit_nodes(self, edit: Any, count: int, *arguments: int) -> None:
        self.collective.wait()
        nodes = self.state.device.download(self.used_nodes(count), NODE)
        edit(nodes, self.params, self.state.trees, *arguments)
        self.used_nodes(count)[:] = self.state.device.upload(nodes)
