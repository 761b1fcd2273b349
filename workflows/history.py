"""What a workflow has done so far. MLflow is the only record."""

from datetime import datetime

from mlflow import MlflowClient
from mlflow.entities import Run

from gpuboost.registry import RegistryError
from gpuboost.registry.tracking import ERROR_TAG

WORKFLOW_TAG = "gpuboost.workflow"
OUTCOME_TAG = "gpuboost.outcome"
REASON_TAG = "gpuboost.reason"
VERSION_TAG = "gpuboost.version"
TRAINED_TAG = "gpuboost.trained"  # digest of the data and settings; set once the version is judged
SCORED_TAG = "gpuboost.scored"  # digest of the files, settings and champion behind the scores
SLOT_TAG = "gpuboost.scheduled_until"  # on the experiment: every slot up to this time has been dealt with


class History:
    def __init__(self, name: str) -> None:
        self.name = name
        self.client = MlflowClient()

    def experiment_id(self) -> str:
        experiment = self.client.get_experiment_by_name(self.name)
        if experiment is None:
            return self.client.create_experiment(self.name, tags={"mlflow.experimentKind": "custom_model_development"})
        if experiment.lifecycle_stage != "active":
            raise RegistryError(f"the experiment {self.name!r} is deleted; restore it or rename the workflow")
        return experiment.experiment_id

    def runs(self, count: int, where: str = f"tags.`{WORKFLOW_TAG}` != ''") -> list[Run]:
        """The newest runs first."""
        experiment = self.client.get_experiment_by_name(self.name)
        return self.client.search_runs([experiment.experiment_id], where, max_results=count) if experiment else []

    def latest(self, tag: str) -> dict[str, str]:
        """The tags of the newest run that has `tag`."""
        runs = self.runs(1, f"tags.`{tag}` != ''")
        return runs[0].data.tags if runs else {}

    def close_abandoned_runs(self) -> None:
        """Call with the run lock held: a run that is still open then has lost its process."""
        for run in self.runs(100, f"tags.`{WORKFLOW_TAG}` != '' and attributes.status = 'RUNNING'"):
            self.client.set_tag(run.info.run_id, ERROR_TAG, "the process ended before the run did")
            self.client.set_terminated(run.info.run_id, "KILLED")

    def record_failure(self, message: str) -> None:
        run = self.client.create_run(self.experiment_id(), tags={WORKFLOW_TAG: self.name, ERROR_TAG: message})
        self.client.set_terminated(run.info.run_id, "FAILED")

    def scheduled_until(self) -> datetime | None:
        experiment = self.client.get_experiment_by_name(self.name)
        moment = experiment.tags.get(SLOT_TAG) if experiment else None
        return datetime.fromisoformat(moment) if moment else None

    def set_scheduled_until(self, moment: datetime) -> None:
        self.client.set_experiment_tag(self.experiment_id(), SLOT_TAG, moment.isoformat())
