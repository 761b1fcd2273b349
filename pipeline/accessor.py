"""`df.gpuboost`, on Dask and Dask-cuDF frames."""

from collections.abc import Hashable, Sequence
from typing import Any

import dask.array as da
import dask.dataframe as dd

from gpuboost.errors import DataError, ParameterError
from gpuboost.model import Model
from gpuboost.params import Params, listed
from gpuboost.pipeline import scoring
from gpuboost.pipeline.one_hot import one_hot
from gpuboost.pipeline.reading import source_files
from gpuboost.pipeline.roles import Roles
from gpuboost.pipeline.splitting import Split
from gpuboost.pipeline.training.fitting import fit

Names = Hashable | Sequence[Hashable]


class Accessor:
    def __init__(self, df: dd.DataFrame) -> None:
        self._df = df

    def split(
        self, fraction: float = 0.2, *, seed: int = 0, key: Names = None, group: Hashable = None, time: Hashable = None
    ) -> tuple[dd.DataFrame, dd.DataFrame]:
        """Lazy training and held-out frames, the second with about `fraction` of the rows.

        A row's side follows from a hash of its values, of its `key` columns or of its `group`, so it keeps that side
        as the data grows. With `time`, the latest rows are held out.
        """
        return Split.plan(self._df, fraction, seed=seed, key=key, group=group, time=time).apply(self._df)

    def fit(
        self,
        target: Hashable,
        *,
        features: Names = None,
        weight: Hashable = None,
        group: Hashable = None,
        base_margin: Names = None,
        valid: dd.DataFrame | None = None,
        progress: bool | None = None,
        timeout: float = 600,
        **params: Any,
    ) -> Model:
        """Train on the current client's workers, or in this process if there is none.

        `weight`, `group` and `base_margin` name columns; `features` defaults to all the others. `progress` shows a
        bar, by default for long fits in a terminal or notebook. A worker that keeps the others waiting for `timeout`
        seconds ends the fit. `params` are those of `gpuboost.train`.
        """
        if valid is not None and not isinstance(valid, dd.DataFrame):
            raise DataError(f"valid must be a Dask DataFrame with the same columns, not a {type(valid).__name__}")
        if not (isinstance(timeout, int | float) and 0 < timeout <= 1e9):
            raise ParameterError(f"timeout must be a positive number of seconds, not {timeout!r}")
        roles = Roles.of(self._df, features, target, weight, group, base_margin)
        return fit(self._df, valid, roles, Params.of(**params), progress, timeout)

    def predict(self, model: Model, *, keep: Names = None, base_margin: Names = None) -> dd.DataFrame:
        """A lazy frame with this one's index and partitions: the `keep` columns, `prediction` and any probabilities."""
        return scoring.predict(self._df, model, listed(keep), base_margin)

    def evaluate(
        self,
        model: Model,
        target: Hashable = None,
        *,
        weight: Hashable = None,
        group: Hashable = None,
        base_margin: Names = None,
        metrics: str | Sequence[str] | None = None,
    ) -> dict[str, float]:
        """Metrics, exact over all rows. The columns default to those that the model was fitted with."""
        given = {"y": target, "weight": weight, "group": group, "base_margin": base_margin}
        return scoring.evaluate(self._df, model, given, listed(metrics) or None)

    def explain(self, model: Model, *, keep: Names = None) -> dd.DataFrame:
        """Lazy SHAP values with this frame's index and partitions: a column for each input column, and `bias`."""
        return scoring.explain(self._df, model, listed(keep))

    def one_hot(self, columns: Names) -> tuple[da.Array, list[str]]:
        """A lazy array of CSR blocks, one a partition, and its column names. Finding the levels takes a pass."""
        return one_hot(self._df, listed(columns))

    def source_files(self) -> list[str]:
        """The files that `read` takes this frame from, without any credentials."""
        return source_files(self._df)


# Dask's own registration caches the accessor on the frame. That cycle would keep a dropped frame's partitions in the
# workers' memory until the client next collects garbage.
dd.DataFrame.gpuboost = property(Accessor)  # type: ignore[attr-defined]
