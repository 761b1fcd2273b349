"""Gradient-boosted trees that are the same on any GPU, CPU or cluster."""

import importlib
from typing import TYPE_CHECKING, Any

from gpuboost.errors import DataError, GPUBoostError, ModelFileError, ParameterError
from gpuboost.model import Model, load
from gpuboost.training import train

if TYPE_CHECKING:
    from gpuboost.estimators import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "GPUBoostClassifier",
    "GPUBoostError",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "Model",
    "ModelFileError",
    "ParameterError",
    "load",
    "train",
]


def __getattr__(name: str) -> Any:
    """The estimators import scikit-learn, which is slow to load and not needed for serving."""
    if name not in __all__:
        raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")
    return getattr(importlib.import_module("gpuboost.estimators"), name)
