"""The comparison is fair, or there is none."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from churn import customers, write_workflow
from mlflow import MlflowClient
from sklearn.metrics import log_loss

import gpuboost
import gpuboost.registry as gr
from gpuboost.pipeline.accessor import Accessor
from gpuboost.registry import versions
from gpuboost.workflows import gate, run

STOPPING = "n_estimators = 10\nearly_stopping_rounds = 3"
FEATURES = 'features = ["spend", "visits", "plan"]'


@pytest.fixture
def rows_seen(monkeypatch):
    """For each fit, the customers that it trained or stopped on; and the rows of each evaluation."""
    fits, evaluations, fit, evaluate = [], [], Accessor.fit, gate.evaluate

    def spying_fit(accessor, target, valid, **params):
        frames = [accessor._df, *([valid] if params.get("early_stopping_rounds") else [])]
        fits.append({row for df in frames for row in identities(df.compute())})
        return fit(accessor, target, valid=valid, **params)

    def spying_evaluate(df, *arguments):
        evaluations.append(df.compute())
        return evaluate(df, *arguments)

    monkeypatch.setattr(Accessor, "fit", spying_fit)
    monkeypatch.setattr(gate, "evaluate", spying_evaluate)
    return fits, evaluations


def identities(table):
    return set(zip(table["spend"], table["visits"], table["plan"], strict=True))


def test_neither_model_saw_the_rows_that_decide(name, rows_seen):
    fits, evaluations = rows_seen
    grown = customers(0, 3000, lying=0.05).assign(region="north", id=lambda table: table["id"][::-1].to_numpy())
    steps = [
        (customers(0, 1500), FEATURES),
        (grown.sample(frac=1, random_state=0), 'drop = ["id", "joined"]\nholdout = 0.4'),  # and labels corrected
        (customers(0, 3000).assign(region="north"), f'{FEATURES}\ntime = "joined"'),
        (customers(0, 3500).assign(region="north"), f'{FEATURES}\ntime = "joined"\nholdout = 0.5'),
        (customers(0, 4000).assign(region="north"), f'{FEATURES}\nkey = "id"'),
    ]
    for version, (table, data) in enumerate(steps, 1):
        run(write_workflow(name, table, data=data, train=f'{STOPPING}\ndevice = "cpu"'))
        tags, judged = MlflowClient().get_model_version(name, version).tags, evaluations[-1]
        assert int(tags["gpuboost.rows"]) == len(judged) > 100
        assert not identities(judged) & set().union(*fits[-2:])
        for tag, entrant in [("score", version), ("rival_score", version - 1)][:version]:
            probability = gr.load_model(f"models:/{name}/{entrant}").predict_proba(judged)
            assert float(tags[f"gpuboost.{tag}"]) == pytest.approx(log_loss(judged["left"], probability), rel=1e-5)
        gr.promote(name, version)
    assert len(evaluations[5]) > 0.18 * 3000  # the added column cost none of the champion's holdout


def test_what_cannot_be_compared_is_not_promoted(name):
    table, keyed = customers(0, 1500), f'{FEATURES}\nkey = "id"'
    assert run(write_workflow(name, table, data=keyed, train="n_estimators = 1")).outcome == "promoted"
    gr.load_model(f"models:/{name}/1").save("base.gpuboost")
    changes = [
        ("the task has changed (classes", table.replace({"left": {"yes": "gone"}}), keyed, ""),
        ("'id', which is gone", table.drop(columns="id"), FEATURES, ""),
        ("'id', which was a category", table.assign(id=table.index), keyed, ""),
        ("'visits'", table.drop(columns="visits"), 'features = ["spend", "plan"]\nkey = "id"', ""),
        ("held out from both", table, f'{FEATURES}\ntime = "joined"\nholdout = 0.05', ""),
        ("init_model", table, keyed, 'n_estimators = 9\ninit_model = "base.gpuboost"'),
    ]
    for cause, changed, data, train in changes:
        summary = run(write_workflow(name, changed, data=data, train=train))
        assert (summary.outcome, summary.champion) == ("not promoted", 1)
        assert cause in summary.reason and "cannot be compared" in summary.reason

    with mlflow.start_run():
        by_hand = gr.log_model(gpuboost.load("base.gpuboost"), registered_model_name=name).registered_model_version
    gr.promote(name, by_hand)
    assert "not trained by a workflow" in run(write_workflow(name, table, data=keyed)).reason


def test_a_first_model_must_beat_the_constant_and_min_gain(name):
    noise = customers().assign(left=np.random.default_rng(0).choice(["yes", "no"], 2000))
    score = '[score]\npath = "customers.csv"\noutput = "scores.csv"'
    summary = run(write_workflow(name, noise, more=score))
    assert (summary.outcome, summary.champion, summary.scores) == ("not promoted", None, None)

    assert (
        "min_gain" in run(write_workflow(name, customers(), more='[promote]\nmetric = "auc"\nmin_gain = 0.49')).reason
    )
    assert run(write_workflow(name, more=f'{score}\n[promote]\nmetric = "auc"\nmin_gain = 0.1')).champion == 3
    assert list(pd.read_csv("scores.csv"))[:3] == ["id", "joined", "prediction"]


def test_a_champion_chosen_during_the_run_stays(name, monkeypatch):
    for rounds in (1, 2):
        run(write_workflow(name, customers(), train=f"n_estimators = {rounds}"))
    judge = gate.judge
    monkeypatch.setattr(gate, "judge", lambda *arguments: gr.rollback(name) and judge(*arguments))
    assert "changed by hand" in run(write_workflow(name)).reason
    assert int(versions.champion(name).version) == 1


def test_few_combinations_of_features_are_all_trained_on(name):
    assert run(write_workflow(name, customers(), data='features = ["plan"]')).outcome == "promoted"
    assert len(gr.load_model(f"models:/{name}/1").columns[0].levels) == 4


@pytest.mark.parametrize("data", [FEATURES, 'drop = ["id", "joined", "notes"]'])
def test_an_unreadable_column_that_is_not_used_does_no_harm(name, data):
    table = customers().assign(notes=["see above", *map(str, range(1999))])
    assert run(write_workflow(name, table, data=data)).outcome == "promoted"


def test_drift_names_shifts_new_categories_and_nulls(name, device):
    train = f'n_estimators = 3\ndevice = "{device}"'
    run(write_workflow(name, customers(0, 2000), train=train))
    assert run(write_workflow(name, customers(2000, 4000), train=train)).drift == []

    later = customers(4000, 6000)
    later = later.assign(spend=later["spend"] + 20, visits=later["visits"].mask(later.index % 5 == 0))
    later.loc[:99, "plan"] = "platinum"
    summary = run(write_workflow(name, later, train=train))
    findings = pd.DataFrame(mlflow.artifacts.load_dict(f"runs:/{summary.run_id}/data/drift.json")["findings"])
    shares = findings.set_index(["column", "finding"])["share"].drop(("left", "shift"), errors="ignore").to_dict()
    # Two normal curves one deviation apart differ by 0.383 at most.
    expected = {("spend", "shift"): 0.383, ("visits", "nulls"): 0.2, ("plan", "categories"): 0.05}
    assert shares == pytest.approx(expected, abs=0.04)
    assert any("platinum" in line for line in summary.drift)


def test_a_ranking_workflow_holds_out_whole_queries(name):
    table = customers().assign(query=lambda table: table.index % 100, left=lambda table: (table["left"] == "yes") * 2)
    summary = run(write_workflow(name, table, data=f'{FEATURES}\ngroup = "query"', more='[promote]\nmetric = "ndcg@5"'))
    assert summary.outcome == "promoted"
    assert gr.load_model(f"models:/{name}/1").n_rows % 20 == 0
    assert mlflow.get_run(summary.run_id).data.metrics["holdout_ndcg_at_5"] == summary.metrics["ndcg@5"]
