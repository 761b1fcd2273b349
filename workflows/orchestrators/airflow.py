"""A workflow as an Airflow operator."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from airflow.sdk import BaseOperator


class GPUBoostOperator(BaseOperator):
    """Runs the workflow file at `path`. The run's summary becomes the task's XCom value."""

    template_fields: Sequence[str] = ("path",)

    def __init__(self, *, path: str, force: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.path, self.force = path, force

    def execute(self, context: Any) -> dict[str, Any]:
        from gpuboost.workflows import run  # here, since Airflow imports a DAG's file every few seconds

        return asdict(run(self.path, force=self.force, say=self.log.info))
