"""Each adapter, once, in its real engine. They need the `airflow` and `prefect` extras."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from churn import customers, write_workflow

from gpuboost.workflows.history import History

pytestmark = pytest.mark.slow

DAG = """
from airflow.sdk import DAG, task
from gpuboost.workflows.orchestrators.airflow import GPUBoostOperator

with DAG("retrain"):
    @task
    def report(summary):
        open("{folder}/outcome", "w").write(summary["outcome"])

    report(GPUBoostOperator(task_id="run", path="{folder}/workflow.toml").output)
"""
FLOW = """
from prefect import flow
from prefect.testing.utilities import prefect_test_harness
from gpuboost.workflows.orchestrators.prefect import run_workflow

@flow
def retrain():
    open("outcome", "w").write(run_workflow("workflow.toml")["outcome"])

with prefect_test_harness(server_startup_timeout=180):
    retrain()
"""


def needs(package):
    return pytest.mark.skipif(importlib.util.find_spec(package) is None, reason=f"needs the {package} extra")


def check(name, commands, **environment):
    write_workflow(name, customers())
    for command in commands:
        subprocess.run([sys.executable, *command], env={**os.environ, **environment}, check=True, timeout=400)
    assert Path("outcome").read_text() == "promoted"
    assert [run.info.status for run in History(name).runs(10)] == ["FINISHED"]


@needs("airflow")
def test_airflow(name, tmp_path):
    Path("dags").mkdir()
    Path("dags/retrain.py").write_text(DAG.format(folder=tmp_path))
    commands = [["-m", "airflow", "db", "migrate"], ["-m", "airflow", "dags", "test", "retrain"]]
    check(name, commands, AIRFLOW_HOME=str(tmp_path), AIRFLOW__CORE__LOAD_EXAMPLES="false")


@needs("prefect")
def test_prefect(name, tmp_path):
    check(name, [["-c", FLOW]], PREFECT_HOME=str(tmp_path), PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false")
