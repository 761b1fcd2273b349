"""A fit on Dask frames: on the current client's workers, trying again when one is lost, or else in this process."""

import dataclasses
import logging
from functools import partial
from typing import Any

import dask
from distributed import Client, get_client

from gpuboost import learning
from gpuboost.data.rows import Rows
from gpuboost.device import device_of
from gpuboost.learning.checkpoint import Checkpoint
from gpuboost.model import Model, load
from gpuboost.params import EXECUTION, Params, listed
from gpuboost.pipeline.errors import ClusterError
from gpuboost.pipeline.persisted import held_partitions
from gpuboost.pipeline.roles import Roles
from gpuboost.pipeline.training.attempt import Attempt, Setback
from gpuboost.pipeline.training.reporting import Monitor, Reporter
from gpuboost.watching import Fit, watch

logger = logging.getLogger("gpuboost")

FRUITLESS_ATTEMPTS = 4  # in a row; one that finishes a new round starts the count again


def fit(train: Any, valid: Any, roles: Roles, params: Params, progress: bool | None, timeout: float) -> Model:
    given = [train] if valid is None else [train, valid]
    frames = [roles.prepare(frame) for frame in given]
    if params.init_model is not None and not isinstance(params.init_model, Model):
        params = dataclasses.replace(params, init_model=load(params.init_model))  # the workers may not see the file
    checkpoint = Checkpoint(params.checkpoint) if params.checkpoint else None
    client = _current_client()
    with watch(Fit(params, train, str(roles.y), partial(roles.sample, given[-1]))) as watchers:
        with Monitor(watchers, checkpoint, True if params.verbosity else progress) as monitor:
            if client is None:
                model = _fit_here(frames, roles, params, monitor, checkpoint)
            else:
                model = _fit_on_cluster(client, frames, roles, params, monitor, timeout)
        model.roles = roles.texts()
        model.params |= {name: value for name, value in params.to_dict().items() if name in EXECUTION}
        for watcher in watchers:
            watcher.finish(model)
    return model


def _current_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def _fit_on_cluster(
    client: Client, frames: list[Any], roles: Roles, params: Params, monitor: Monitor, timeout: float
) -> Model:
    device = "cuda" if params.device == "cuda" else device_of(frames[0]._meta)
    fruitless = furthest = 0
    while True:
        try:
            return Attempt(client, monitor, timeout).run(frames, roles, params, device)
        except Setback as setback:
            fruitless = 1 if monitor.rounds > furthest else fruitless + 1
            furthest = max(furthest, monitor.rounds)
            if fruitless == FRUITLESS_ATTEMPTS:
                raise ClusterError(f"gave up after {fruitless} failures in a row; the last: {setback}") from None
            kept = monitor.snapshot.n_rounds if monitor.snapshot else 0
            logger.warning("gpuboost: %s; going on from round %d", setback, kept)


def _fit_here(
    frames: list[Any], roles: Roles, params: Params, monitor: Monitor, checkpoint: Checkpoint | None
) -> Model:
    tables = [held_partitions(frame) or [] for frame in dask.persist(*frames)]

    def rows(frame: int, number: int) -> Rows:
        return roles.rows(tables[frame][number])

    loaders = [{number: partial(rows, i, number) for number in range(len(tables[i]))} for i in range(len(tables))]
    reporter = Reporter(monitor.report, None)
    model = learning.fit(
        loaders[0],
        loaders[1] if len(loaders) > 1 else {},
        dataclasses.replace(params, callbacks=[*listed(checkpoint), *listed(params.callbacks)]),
        resume=monitor.snapshot,
        resumable=checkpoint is not None,
        on_binned=tables.clear,
        on_round=reporter,
    )
    monitor.report(reporter.rounds)
    return model
