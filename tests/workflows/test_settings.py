from pathlib import Path

import pytest
from churn import customers, write_workflow
from click.testing import CliRunner

from gpuboost.errors import GPUBoostError
from gpuboost.workflows import run, settings
from gpuboost.workflows.cli import main
from gpuboost.workflows.history import History


@pytest.mark.parametrize(
    "change, message",
    [
        ({"top": 'shedule = "0 3 * * 1"'}, "shedule: unknown key; did you mean 'schedule'?"),
        ({"top": 'schedule = "0 25 * * 1"'}, "schedule: '0 25 * * 1' is not a cron line"),
        ({"top": 'timezone = "Paris"'}, "timezone: 'Paris' is not a time zone"),
        ({"top": "retries = 1.5"}, "retries: Input should be a valid integer"),
        ({"top": "= 1"}, "line 2"),
        ({"data": "holdout = 20"}, "data.holdout: Input should be less than 1"),
        ({"data": 'feature = ["a"]'}, "data.feature: unknown key; did you mean 'features'?"),
        ({"data": 'features = ["a"]\ndrop = ["b"]'}, "data: give features or drop"),
        ({"data": "header = 'yes'"}, "data.header: "),
        ({"train": "max_dept = 3"}, "'max_depth'"),
        ({"train": "learning_rate = -1"}, "learning_rate"),
        ({"more": '[promote]\nmetric = "acu"'}, "promote.metric: "),
        ({"more": '[score]\npath = "a"'}, "score.output: this key is required"),
        ({"more": '[score]\npath = "a"\nouput = "b"'}, "score.ouput: unknown key; did you mean 'output'?"),
        ({"more": '[score]\npath = "a"\noutput = "b.xlsx"'}, "score.output: "),
    ],
)
def test_a_mistake_is_reported_with_its_key_before_any_work(tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["run", str(write_workflow("mistaken", **change))])
    assert result.exit_code == 1
    assert message in result.output
    assert [file.name for file in tmp_path.iterdir()] == ["workflow.toml"]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"data": 'drop = ["jioned"]'}, "data.drop: the data has no column 'jioned'; did you mean 'joined'"),
        ({"more": '[score]\npath = "nowhere/*.csv"\noutput = "scores"'}, "score.path: no file"),
        (
            {"more": '[score]\npath = "customers.csv"\noutput = "scores"\nkeep = ["idd"]'},
            "score.keep: the data has no column 'idd'; did you mean 'id'",
        ),
        ({"more": '[promote]\nmetric = "merror"'}, "promote.metric: the metric 'merror' does not apply to binary"),
    ],
)
def test_a_setting_that_the_files_contradict_fails_the_run_before_training(name, change, message):
    with pytest.raises(GPUBoostError, match=message):
        run(write_workflow(name, customers(), **change))
    (recorded,) = History(name).runs(10)
    assert (recorded.info.status, recorded.data.params) == ("FAILED", {})


def test_auc_cannot_judge_an_amount(name):
    table = customers().assign(left=lambda table: table["spend"].abs() + 1)
    with pytest.raises(GPUBoostError, match=r"promote\.metric: auc needs classes, but 'left' is a number"):
        run(write_workflow(name, table, more='[promote]\nmetric = "auc"'))


def test_paths_are_relative_to_a_file_as_notepad_saves_it(tmp_path):
    text = 'name = "a"\r\n[data]\r\npath = ["x/*.csv", "s3://b/y"]\r\ntarget = "é"\r\n'
    (tmp_path / "w.toml").write_bytes(text.encode("utf-8-sig"))
    data = settings.load(tmp_path / "w.toml").data
    assert (data.path, data.target) == ([f"{tmp_path}/x/*.csv", "s3://b/y"], "é")


def test_secrets_reach_neither_mlflow_nor_the_output(name, tmp_path_factory):
    import fsspec

    secret, lines = "hunter" + "2", []
    with fsspec.open(f"memory://me:{secret}@bucket/customers.csv", "w") as file:
        customers().to_csv(file, index=False)
    options = f'storage_options = {{ token = "{secret}" }}'
    remote = f'[score]\npath = "customers.csv"\noutput = "memory://me:{secret}@bucket/scores"\n{options}'
    workflow = write_workflow(name, data=f'drop = ["id"]\n{options}', more=remote)
    workflow.write_text(workflow.read_text().replace("customers.csv", f"memory://me:{secret}@bucket/customers.csv"))

    summary = run(workflow, say=lines.append)
    assert summary.scores == "memory://bucket/scores/scores.parquet"
    assert fsspec.filesystem("memory").exists(f"me:{secret}@bucket/scores/scores.parquet")
    assert secret not in repr([lines, summary])
    stored = [tmp_path_factory.getbasetemp() / "mlflow.db", *Path("mlruns").rglob("*.*"), *Path().rglob("MLmodel")]
    assert not [file for file in stored if file.is_file() and secret.encode() in file.read_bytes()]
