"""The boosting loop."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from gpuboost.collective import Collective, Solo
from gpuboost.device import open_device
from gpuboost.errors import DataError
from gpuboost.learning.batches import Loaders
from gpuboost.learning.booster import Booster
from gpuboost.learning.exact import ExactBooster
from gpuboost.learning.log import Log
from gpuboost.learning.metrics import higher_is_better
from gpuboost.model import Model, load
from gpuboost.params import Params, listed


@dataclass
class Progress:
    """What a callback sees after each round."""

    rounds: int  # finished in this fit, of `total`
    total: int
    history: dict[str, list[float]]
    start: Model
    log: Log

    @property
    def metrics(self) -> dict[str, float]:
        return {name: values[-1] for name, values in self.history.items() if values}

    def model(self) -> Model:
        """The finished rounds. A fit can be resumed from this."""
        history = {name: list(values) for name, values in self.history.items()}
        return dataclasses.replace(self.start, forest=self.log.forest(), history=history)


class EarlyStopping:
    """Follows the last metric, as XGBoost does."""

    def __init__(self, name: str, rises: bool, patience: int | None) -> None:
        self.name, self.sign, self.patience = name, 1 if rises else -1, patience
        self.best_rounds = self.seen = 0

    def has_stopped(self, history: dict[str, list[float]]) -> bool:
        if self.patience is None:
            return False
        values = history[self.name]
        for rounds in range(self.seen + 1, len(values) + 1):
            if math.isnan(values[rounds - 1]):
                raise DataError(
                    f"{self.name} is undefined on the validation rows, which may have one class or no weight"
                )
            if not self.best_rounds or self.sign * values[rounds - 1] > self.sign * values[self.best_rounds - 1]:
                self.best_rounds = rounds
        self.seen = len(values)
        return self.seen - self.best_rounds >= self.patience


def fit(
    train: Loaders,
    valid: Loaders,
    params: Params,
    *,
    collective: Collective | None = None,
    resume: Model | None = None,
    resumable: bool = False,
    on_binned: Callable[[], None] | None = None,
    on_round: Callable[[Progress], None] | None = None,
    warn: Callable[[str], None] = warnings.warn,
) -> Model:
    """Every worker of the collective calls this with its own batches, and all get the same model.

    `train` and `valid` map each batch's place in the whole data to a function that loads it; each is called up to four
    times, until `on_binned`. `resumable` records a digest of the rows, which `resume` must match to be used.
    """
    collective = collective or Solo()
    if params.init_model is not None and not isinstance(params.init_model, Model):
        params = dataclasses.replace(params, init_model=load(params.init_model))
    device = open_device(params.device, params.n_jobs)
    with device.session():
        booster = (ExactBooster if params.tree_method == "exact" else Booster)(device, collective, train, valid, params)
        origin = booster.bin_rows(resume, resumable)
        if resume is not None and origin is not resume:
            warn("the saved rounds are of other data or parameters, so the fit starts over")
        if on_binned is not None:
            on_binned()
        scorer, start, callbacks = booster.scorer, booster.start, listed(params.callbacks)
        history = {name: list(origin.history.get(name, ())) for name in scorer.names if booster.problem.valid.total}
        progress = Progress(origin.n_rounds - start.n_rounds, params.n_estimators, history, start, booster.log)
        stopping = EarlyStopping(scorer.names[-1], higher_is_better(scorer.metrics[-1]), params.early_stopping_rounds)
        has_callbacks = any(collective.allgather(bool(callbacks)))
        while not stopping.has_stopped(history) and progress.rounds < progress.total:
            for name, value in booster.boost().items():
                history[name].append(value)
            progress.rounds += 1
            if on_round is not None:  # unlike a callback it cannot stop the fit, so the workers need not confer
                on_round(progress)
            if has_callbacks and any(collective.allgather(any([callback(progress) for callback in callbacks]))):
                stopping.has_stopped(history)
                break
        model = progress.model()
        del booster  # within the session, which then gives its memory back
    return model.first_rounds(start.n_rounds + stopping.best_rounds) if stopping.best_rounds else model
