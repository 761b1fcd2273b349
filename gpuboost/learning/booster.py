"""One worker's share of a fit: its binned rows, their margins, and one round at a time."""

import dataclasses
import hashlib
import weakref
from functools import partial
from typing import Any

import numpy as np

from gpuboost.collective import Collective
from gpuboost.data.binned import Binned, Layout
from gpuboost.data.edges import spaced_rows
from gpuboost.device import Device, to_host
from gpuboost.errors import ParameterError
from gpuboost.formulas import routing
from gpuboost.formulas.losses import OBJECTIVES
from gpuboost.formulas.quanta import SAMPLED_ROWS
from gpuboost.formulas.records import MAX_MEMBERS, NODE
from gpuboost.learning import dataset, memory, objectives
from gpuboost.learning.batches import Loaders, together
from gpuboost.learning.growth import Grower, wanted_slots
from gpuboost.learning.leaf_limit import kept_ancestors
from gpuboost.learning.log import Log, Tables
from gpuboost.learning.metrics import Scorer, Targets
from gpuboost.learning.state import Builder, State
from gpuboost.model import Model
from gpuboost.model.forest import Forest
from gpuboost.params import EXECUTION, Params, listed


class Booster:
    def __init__(self, device: Device, collective: Collective, train: Loaders, valid: Loaders, params: Params) -> None:
        """Agree with the other workers on everything but the trees."""
        self.device, self.collective = device, collective
        self.budget = memory.budget_of(device, params)
        self.problem = problem = dataset.look(device, collective, train, valid, params, self.budget // 3)
        self.spec = OBJECTIVES[problem.objective]
        defaults: dict[str, Any] = {k: v for k, v in self.spec.defaults.items() if getattr(params, k) is None}
        self.params = params = dataclasses.replace(params, **defaults)
        self.outputs = objectives.output_count(problem, params)
        init = params.init_model
        if init is not None and (init.task, init.forest.outputs) != (self.spec.task, self.outputs):
            raise ParameterError(
                f"init_model was trained for {init.objective}, and cannot go on as {problem.objective}"
            )
        if params.early_stopping_rounds and not problem.valid.total:
            raise ParameterError("early_stopping_rounds needs validation rows; pass valid=")
        self.targets: list[Targets] = []
        together(
            collective, lambda: self.targets.extend(dataset.read_targets(device, problem, side) for side in (0, 1))
        )
        metrics = listed(params.eval_metric) or [self.spec.metric]
        self.scorer = Scorer(device, problem.objective, params.to_dict(), metrics, problem.caller)
        if any(map(callable, metrics)):
            self.targets[1].numbers = to_host(dataset.row_numbers(device, problem.valid))
        intercept = objectives.intercept(device, collective, problem, params, self.targets[0])
        self.layout = self.find_layout()
        self.start = Model(
            problem.encoding,
            problem.objective,
            problem.classes,
            intercept,
            init.forest if init else Forest.empty(self.outputs),
            edges=self.layout.edges,
            params=params.to_dict(),
            roles=problem.roles,
            n_rows=problem.train.total,
            is_sparse=problem.is_sparse,
            too_fine=problem.too_fine + (init.too_fine if init else []),
        )

    def find_layout(self) -> Layout:
        return dataset.find_layout(self.device, self.collective, self.problem, self.params)

    def share_memory(self) -> memory.Plan:
        train, params, outputs = self.problem.train, self.params, self.outputs

        def plan(trees: int) -> memory.Plan:
            sizes = train.rows, self.problem.valid.rows, outputs, trees, wanted_slots(params, trees, train.total)
            return memory.plan(self.device, params, self.budget, self.layout, *sizes)

        return memory.plan_turns(plan, outputs, train.rows) if self.spec.task == "multiclass" else plan(outputs)

    def layout_digest(self) -> bytes:
        """Of whatever shapes the trees besides the binned rows."""
        return self.layout.edges.values.tobytes()

    def builder(self, state: State) -> Builder:
        return self.device.builder(state)

    def bin_rows(self, resume: Model | None, resumable: bool) -> Model:
        """Returns the model to go on from: `resume` if it is of these rows and parameters, else the start."""
        device, problem, start = self.device, self.problem, self.start
        models = [start, resume] if resume is not None and is_same_fit(start, resume) else [start]
        sides, margins, digests = (problem.train, problem.valid), [], []

        def work() -> tuple[memory.Plan, list[int]]:
            device.trim()
            self.plan = self.share_memory()
            self.bins = [
                Binned(device, self.layout, sides[0].rows, sides[0].stored, self.plan.resident, self.plan.page_rows),
                Binned(device, self.layout, sides[1].rows, sides[1].stored),
            ]
            for batches, bins, targets in zip(sides, self.bins, self.targets, strict=True):
                margins.append([dataset.start_margins(device, batches, start.base_margin) for _ in models])
                scored = [(model.forest, own) for model, own in zip(models, margins[-1], strict=True) if model.n_rounds]
                hashes = dataset.start_hashes(device, batches) if resumable or resume is not None else None
                dataset.bin_rows(bins, batches, problem.encoding, scored, hashes)
                digests.append(0 if hashes is None else dataset.digest(device, hashes, targets, margins[-1][0]))
            return self.plan, digests

        found = together(self.collective, work)
        self.plan.trees = min(plan.trees for plan, _ in found)
        self.plan.slots = min(plan.slots for plan, _ in found)
        if resumable or resume is not None:
            sums = [sum(digests[side] for _, digests in found) % (1 << 64) for side in (0, 1)]
            start.data_digest = hashlib.sha256(repr(sums).encode() + self.layout_digest()).hexdigest()[:32]
        chosen = len(models) - 1 if models[-1].data_digest == start.data_digest else 0
        self.margins = [own[chosen] for own in margins]
        device.trim()
        self.get_ready(models[chosen])
        return models[chosen]

    def get_ready(self, model: Model) -> None:
        device, collective, problem, params = self.device, self.collective, self.problem, self.params
        self.state = state = State(
            self.bins[0], params, problem.encoding.names, self.outputs, problem.train.total, self.plan
        )
        state.round[:] = model.n_rounds
        state.sampled = device.xp.asarray(problem.train.places(spaced_rows(problem.train.total, SAMPLED_ROWS)))
        if params.subsample < 1:
            state.numbers = dataset.row_numbers(device, problem.train)
        self.grower = Grower(state, self.builder(state), collective)
        self.log = Log(device, self.layout, model.forest)
        given = device, collective, problem, params, self.targets[0]
        self.loss, self.prepare = objectives.gradient_source(*given, self.margins[0])
        self.selector = (
            objectives.selector(*given) if self.spec.quantile_leaves and not callable(params.objective) else None
        )
        is_fixed = self.grower.is_blind and collective.size == 1 and self.selector is None
        grow = partial(Booster.grow, weakref.proxy(self))  # a cycle would hold device memory until the next collection
        turns = [partial(grow, turn) for turn in memory.turns(self.outputs, self.plan.trees)]
        self.turns = [self.grower.builder.repeated(turn) if is_fixed else turn for turn in turns]

    def grow(self, turn: slice) -> None:
        self.state.begin(turn)
        self.grower.grow(self.loss)
        if self.selector is not None:
            self.select_leaves()
        self.grower.builder.add_leaves(self.margins[0][turn].ravel())
        self.route_validation(turn)

    def route_validation(self, turn: slice) -> None:
        state, valid, margins = self.state, self.bins[1], self.margins[1][turn].ravel()
        tree = state.features, state.rules, state.members, state.nodes
        self.device.for_each(routing.add_leaves, valid.rows, valid.rows, state.trees, valid.record, *tree, margins)

    def select_leaves(self) -> None:
        assert self.selector is not None
        device, nodes, leaves = self.device, self.grower.used_nodes(self.grower.size), self.grower.builder.leaves()
        kept = kept_ancestors(device.download(nodes, NODE)) if self.params.max_leaves else None
        if kept is not None:
            leaves = device.xp.asarray(np.append(kept, -1).astype(np.int32))[leaves]
        self.selector.set_leaves(nodes, self.grower.size, leaves, self.margins[0], self.params.learning_rate)
        if kept is not None:
            self.grower.edit_nodes(lambda table, *_: np.copyto(table["value"], table["value"][kept]), self.grower.size)

    def boost(self) -> dict[str, float]:
        """Add a round, and return the validation metrics."""
        self.prepare()
        grown = []
        for grow in self.turns:
            grow()
            self.collective.wait()
            grown.append(self.turn_tables())
        metrics = self.validate(grown) if self.problem.valid.total else {}
        self.log.add(grown)  # last, so that a round that fails leaves nothing in it
        return metrics

    def validate(self, grown: list[Tables]) -> dict[str, float]:
        is_shared = self.collective.size > 1
        summaries = together(
            self.collective, lambda: self.scorer.summarise(self.margins[1], self.targets[1], portable=is_shared)
        )
        return self.scorer.report(summaries)

    def turn_tables(self) -> Tables:
        size, members = self.grower.size, self.state.members
        return self.grower.used_nodes(size + 1).copy(), members[: size * MAX_MEMBERS].copy() if len(members) else None


def is_same_fit(start: Model, other: Model) -> bool:
    """Whether `other` could be `start` plus some of this fit's rounds, as far as can be told without the rows."""
    shaping = start.params.keys() - {*EXECUTION, "n_estimators"}
    return (
        all(start.params[name] == other.params.get(name) for name in shaping)
        and start.constant().fingerprint() == other.constant().fingerprint()
        and other.n_rounds <= start.n_rounds + start.params["n_estimators"]
    )
