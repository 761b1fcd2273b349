"""A model's whole life, through the command line, with `kill -9` at each stage of a run."""

import multiprocessing
import signal
from pathlib import Path

import mlflow
import pandas as pd
from churn import customers, run_until_killed, write_workflow
from click.testing import CliRunner
from mlflow import MlflowClient

import gpuboost.registry as gr
from gpuboost.pipeline import Split
from gpuboost.registry import tracking, versions
from gpuboost.workflows import run
from gpuboost.workflows.cli import main

SCORE = '[score]\npath = "upcoming.csv"\noutput = "scores"'
DATA = 'key = "id"\ndrop = ["id", "joined"]'
STAGES = [
    ("gpuboost.workflows.holdout.plan", "after"),
    ("gpuboost.learning.checkpoint.Checkpoint.save", "after"),
    ("mlflow.MlflowClient.log_model_artifacts", "before"),
    ("mlflow.MlflowClient.create_model_version", "after"),
    ("mlflow.MlflowClient.set_registered_model_alias", "before"),
]


def gpuboost(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def kill(workflow, function, when):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gpuboost.workflows.running", "mlflow.store.tracking.sqlalchemy_store"])
    process = context.Process(target=run_until_killed, args=(workflow, mlflow.get_tracking_uri(), function, when))
    process.start()
    process.join(180)
    assert process.exitcode == -signal.SIGKILL, function


def state(name):
    """The champion, and the version that made the scores, which must be that version's own."""
    scores, upcoming = pd.read_parquet("scores"), customers(19_000, 19_100)
    (scorer,) = scores["model_version"].unique()
    expected = gr.load_model(f"models:/{name}/{scorer}").predict_frame(upcoming)
    assert scores["id"].tolist() == upcoming["id"].tolist()
    assert scores[list(expected)].to_dict("list") == expected.to_dict("list")
    return int(versions.champion(name).version), scorer


def test_the_whole_story(name):
    customers(19_000, 19_100).drop(columns="left").to_csv("upcoming.csv", index=False)

    def arrives(table):
        return write_workflow(name, table, data=DATA, train="n_estimators = 30\nmax_depth = 3", more=SCORE)

    def tags(version):
        return MlflowClient().get_model_version(name, version).tags

    workflow = arrives(customers(0, 500))
    assert "category, 4 levels" in gpuboost("run", "workflow.toml")
    assert state(name) == (1, 1)
    assert tags(1)["gpuboost.rival"] == "constant"

    arrives(customers(0, 500))  # exported again, with the same contents
    assert gpuboost("run", "workflow.toml").count("skipped") == 2

    arrives(customers(0, 500).assign(left=worse_labels()))
    gpuboost("run", "workflow.toml")
    assert state(name) == (1, 1)
    assert tags(2)["gpuboost.decision"] == "not promoted"
    assert float(tags(2)["gpuboost.score"]) > float(tags(2)["gpuboost.rival_score"])

    arrives(customers(0, 2000))
    gpuboost("run", "workflow.toml")
    assert state(name) == (3, 3)
    assert (tags(3)["gpuboost.decision"], tags(3)["gpuboost.rival"]) == ("promoted", "1")

    assert "version 1" in gpuboost("rollback", "workflow.toml")
    assert "Training skipped" in gpuboost("run", "workflow.toml")
    assert state(name) == (1, 1)

    arrives(customers(0, 4000))
    for function, when in STAGES:
        kill(workflow, function, when)
        assert state(name) == (1, 1), function
    kill(workflow, "pyarrow.parquet.ParquetWriter.write_table", "after")
    assert state(name) == (6, 1)

    assert run(workflow).outcome == "skipped"
    assert state(name) == (6, 6)
    assert [file.name for file in Path("scores").iterdir()] == ["scores.parquet"]
    report = gpuboost("status", "workflow.toml", "-n", "20")
    assert f"Champion: version 6 of {name}" in report
    assert report.count("killed") == len(STAGES) + 1

    assert "version 3" in gpuboost("promote", name, "3")
    assert state(name) == (3, 6)


def worse_labels():
    """Wrong on the rows that are trained on, so that the holdout tells the truth."""
    held_out = Split(0.2, 0, ["id"]).held_out(customers(0, 500))
    return customers(0, 500)["left"].where(held_out, customers(0, 500, lying=0.4)["left"])


def test_a_killed_run_resumes_from_its_checkpoint(name, monkeypatch):
    workflow = write_workflow(name, customers(), train="n_estimators = 12\nsubsample = 0.7")
    kill(workflow, "gpuboost.learning.checkpoint.Checkpoint.save", "after")
    rounds, record = [], tracking.RunLog.round
    monkeypatch.setattr(tracking.RunLog, "round", lambda log, *news: (rounds.append(news[0]), record(log, *news)))

    resumed = run(workflow)
    assert rounds == list(range(2, 13))
    assert len(MlflowClient().get_metric_history(resumed.run_id, "valid_logloss")) == 12
    unbroken = run(workflow, force=True)
    assert rounds[11:] == list(range(1, 13))
    assert unbroken.outcome == "not promoted"  # the same model is no better
    assert len({gr.load_model(f"models:/{name}/{version}").fingerprint() for version in (1, 2)}) == 1
