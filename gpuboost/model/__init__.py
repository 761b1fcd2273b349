"""A trained model: its trees, its file, and what can be asked of it."""

from gpuboost.model.model import Model, load

__all__ = ["Model", "load"]
