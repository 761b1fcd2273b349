"""Workflow files: running them, scheduling them, and the command line."""

from typing import Any

__all__ = ["run"]


def __getattr__(name: str) -> Any:
    """`run` is imported when it is first used, so that the command line starts without Dask or MLflow."""
    if name == "run":
        from gpuboost.workflows.running import run

        return run
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
