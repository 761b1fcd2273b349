"""A workflow as a Prefect task."""

from dataclasses import asdict
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from gpuboost.workflows import run


@task(name="gpuboost", cache_policy=NO_CACHE)  # the same path holds new data tomorrow
def run_workflow(path: str, force: bool = False) -> dict[str, Any]:
    """Run the workflow file at `path`, and return the run's summary."""
    return asdict(run(path, force=force, say=get_run_logger().info))
