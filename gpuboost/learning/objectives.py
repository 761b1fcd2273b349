"""Where boosting starts, and where each round's gradients come from."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from gpuboost.collective import Collective
from gpuboost.device import Device, array_module, move
from gpuboost.errors import DataError, ParameterError
from gpuboost.formulas import ranking
from gpuboost.formulas.elementary import identity, log
from gpuboost.formulas.losses import OBJECTIVES, given_gradient
from gpuboost.formulas.records import NODE, NUMBER
from gpuboost.learning.batches import together
from gpuboost.learning.dataset import Problem
from gpuboost.learning.exact_sum import exact_sum, total_weight
from gpuboost.learning.metrics import Targets
from gpuboost.learning.monotone import MonotoneSelector
from gpuboost.learning.quantiles import Selector
from gpuboost.learning.state import Loss, monotone_signs
from gpuboost.params import Params, listed

RANKINGS = {"rank:pairwise": ranking.PAIRWISE, "rank:ndcg": ranking.NDCG, "rank:map": ranking.MAP}


def output_count(problem: Problem, params: Params) -> int:
    if OBJECTIVES[problem.objective].task == "multiclass" and problem.classes is not None:
        return len(problem.classes)
    return len(params.alphas) if problem.objective == "reg:quantileerror" else 1


def selector(device: Device, collective: Collective, problem: Problem, params: Params, targets: Targets) -> Selector:
    alphas = params.alphas if problem.objective == "reg:quantileerror" else [0.5]
    arguments, names = (device, collective, targets, problem.train.total, alphas), problem.encoding.names
    signs = monotone_signs(params.monotone_constraints, names, np.full(len(names), NUMBER))
    return MonotoneSelector(signs, *arguments) if signs.any() else Selector(*arguments)


def intercept(device: Device, collective: Collective, problem: Problem, params: Params, targets: Targets) -> np.ndarray:
    """The best constant margin for each output."""
    spec, outputs, xp = OBJECTIVES[problem.objective], output_count(problem, params), device.xp
    labels, weights = targets.labels, targets.weights

    def summed(part: Fraction) -> Fraction:
        return sum(collective.allgather(part), Fraction(0))

    weight = summed(total_weight(device, weights, len(labels)))
    if weight == 0:
        raise DataError("every weight is zero, so there is nothing to learn from")
    if params.init_model is not None:
        return params.init_model.base_margin
    if params.base_score is not None:
        low, high = spec.labels if spec.unlink is not identity else (-np.inf, np.inf)
        if not low < params.base_score < high:
            raise ParameterError(f"base_score must be between {low:g} and {high:g} for {problem.objective}")
        return np.full(outputs, spec.unlink(params.base_score))
    if problem.has_margins or spec.intercept == "zero":
        return np.zeros(outputs)
    if spec.intercept == "quantile":
        roots = np.zeros(outputs, NODE)
        roots["tree"] = np.arange(outputs)
        nodes, leaves = device.upload(roots), xp.repeat(xp.arange(outputs, dtype=np.int32), len(labels))
        selector(device, collective, problem, params, targets).set_leaves(
            nodes, outputs, leaves, xp.zeros(len(leaves)), 1.0
        )
        collective.wait()
        return device.download(nodes, NODE)["value"].copy()
    if spec.task == "multiclass":
        parts = collective.allgather([exact_sum(device, (labels == k).view(np.uint8), weights) for k in range(outputs)])
        logs = np.array([log(float(sum(counts) / weight) + 1e-6) for counts in zip(*parts, strict=True)])
        return logs - float(sum(map(Fraction, logs)) / outputs)
    positive = summed(exact_sum(device, labels, weights))
    extra = positive * Fraction(params.scale_pos_weight - 1) if spec.parameter == "scale_pos_weight" else 0
    return np.full(1, float(spec.unlink(max(float((positive + extra) / (weight + extra)), spec.labels[0] + 1e-30))))


def gradient_source(
    device: Device, collective: Collective, problem: Problem, params: Params, targets: Targets, margins: np.ndarray
) -> tuple[Loss, Callable[[], None]]:
    """The loss, and what must run before each use of it."""
    spec, xp = OBJECTIVES[problem.objective], device.xp
    parameter = listed(getattr(params, spec.parameter)) if spec.parameter else [0.0]
    parameters = xp.asarray(np.resize(np.array(parameter, np.float64), len(margins)))
    if not callable(params.objective) and spec.task != "ranking":
        form = "softmax" if spec.task == "multiclass" else "plain"
        return Loss(spec.gradient, form, margins.ravel(), targets.labels, targets.weights, parameters), lambda: None
    gradients, hessians, weights = xp.empty(margins.size), xp.empty(margins.size), targets.weights
    if callable(params.objective):
        prepare = own_gradients(
            device, collective, params.objective, problem.caller, targets, margins, gradients, hessians
        )
    else:
        prepare = pair_gradients(
            device, collective, problem.objective, params, targets, margins[0], gradients, hessians
        )
        if weights is not None and targets.queries is not None:  # query weights have a mean of one
            parts = collective.allgather((exact_sum(device, targets.queries.weights), targets.queries.count))
            weights = weights * float(sum(count for _, count in parts) / sum(total for total, _ in parts))
    return Loss(given_gradient, "given", gradients, hessians, weights, parameters), prepare


def own_gradients(
    device: Device,
    collective: Collective,
    objective: Callable,
    caller: str,
    targets: Targets,
    margins: np.ndarray,
    *outputs: np.ndarray,
) -> Callable[[], None]:
    """objective(labels, margins) gets this worker's rows where the user keeps them, and returns two such arrays."""
    labels = move(targets.labels.astype(np.float64), caller)

    def call() -> None:
        given = move(margins[0] if len(margins) == 1 else margins.T, caller).copy()
        results = objective(labels, given) if len(labels) else (given, given)
        for name, result, out in zip(("gradient", "hessian"), results, outputs, strict=True):
            result = move(array_module(result).asarray(result, np.float64), device.name)
            if result.shape != given.shape or not device.xp.isfinite(result).all():
                raise DataError(f"the objective's {name} must be finite and of shape {given.shape}")
            out[:] = result.T.ravel()

    def prepare() -> None:
        collective.wait()
        together(collective, call)

    return prepare


def pair_gradients(
    device: Device,
    collective: Collective,
    objective: str,
    params: Params,
    targets: Targets,
    scores: np.ndarray,
    *outputs: np.ndarray,
) -> Callable[[], None]:
    """LambdaRank: each of a query's top rows is paired with every row below it."""
    xp, queries, kind, top = device.xp, targets.queries, RANKINGS[objective], params.lambdarank_num_pair_per_sample
    assert queries is not None
    found = []
    together(
        collective, lambda: found.append(queries.gains(targets.labels, kind == ranking.NDCG and params.ndcg_exp_gain))
    )
    gains, rows = found[0], len(scores)
    ideals, hits = queries.ideal_dcg(gains, top), xp.empty(2 * rows * (kind == ranking.MAP))
    sums, pulls = xp.empty(2 * rows, np.int64), xp.empty(queries.count, np.int64)

    def prepare() -> None:
        order = device.rank(queries, scores)
        if kind == ranking.MAP:
            device.for_each(ranking.count_hits, queries.count, queries.starts, order, gains, hits)
        device.sum_pairs(queries, order, kind, top, scores, gains, ideals, queries.discounts, hits, sums, pulls)
        device.for_each(ranking.normalise, rows, queries.of_row, sums, pulls, *outputs)

    return prepare
