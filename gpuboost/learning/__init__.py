"""Training: from batches of raw rows to a model, the same way on one machine and on many."""

from typing import Any


def __getattr__(name: str) -> Any:
    """`fit` is imported on first use, because models need this package's metrics but not its training."""
    if name != "fit":
        raise AttributeError(name)
    from gpuboost.learning.boosting import fit

    return fit
