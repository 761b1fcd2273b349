"""gpuboost in MLflow: the model flavor, tracking, promotion and serving."""

from gpuboost.registry.flavor import load_model, log_model, save_model
from gpuboost.registry.tracking import autolog
from gpuboost.registry.versions import RegistryError, promote, rollback

__all__ = ["RegistryError", "autolog", "load_model", "log_model", "promote", "rollback", "save_model"]
