import json
import math
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from orchestrator.storage.files import TrialFiles
from orchestrator.tracking.connection import connect
from orchestrator.tracking.content import VIEW_TAG
from orchestrator.tracking.registry import resolve_model
from orchestrator.tracking.runs import Runs
from orchestrator.tracking.tracker import Tracker
from orchestrator.workspace import Workspace


def track(workspace, study):
    with Tracker(workspace, study) as tracker:
        for trial in study.trials:
            tracker.update(trial)
        assert tracker.flush()
    return study


def runs_of(client, name="placement"):
    """The parent runs, oldest first, and the children."""
    experiment = client.get_experiment_by_name(name).experiment_id
    runs = client.search_runs([experiment], order_by=["start_time ASC"])
    children = [run for run in runs if "identity" in run.data.tags]
    return [run for run in runs if "identity" not in run.data.tags], children


def steps(client, run_id, key):
    return sorted(p.step for p in client.get_metric_history(run_id, key) if not math.isnan(p.value))


def again(study):
    """The study as the next run of the same command finds it."""
    study = study.model_copy(deep=True, update={"parent_run_id": ""})
    for trial in study.trials:
        trial.reused, trial.run_id = trial.status == "finished", ""
    return study


def test_a_sweep_is_a_parent_with_one_complete_child_per_trial(workspace, client, make_study):
    study = make_study({"none": [0.3, 0.4], "simam": [0.5, 0.6]})
    report = workspace.report(study.name)
    report.mkdir(parents=True)
    (report / "report.html").write_text("report")
    with Tracker(workspace, study) as tracker:
        tracker.attach(report, "report")

    (parent,), children = runs_of(client)
    assert (parent.info.run_id, parent.info.status) == (study.parent_run_id, "FINISHED")
    assert [f.path for f in client.list_artifacts(parent.info.run_id, "report")] == [
        "report/report.html"
    ]
    assert {run.info.run_id for run in children} == {trial.run_id for trial in study.trials}
    run = client.get_run(study.trials[3].run_id)
    assert (run.info.run_name, run.info.status) == ("simam seed 1", "FINISHED")
    assert run.data.params == {
        "factor.attention": "simam",
        "seed": "1",
        "train.epochs": "3",
        "model.attention": '[{"kind": "simam"}]',
    }
    assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert run.data.tags["code_version"] == "0.1.0"
    assert run.inputs.dataset_inputs[0].dataset.digest == study.dataset_digest
    assert (run.data.metrics["map50_95"], run.data.metrics["cost/gflops"]) == (0.6, 0.5)
    for curve in ("map50_95", "Across epochs/map50_95", "Across epochs/loss"):
        assert steps(client, run.info.run_id, curve) == [1, 2, 3]
    stored = workspace.artifacts / "placement" / run.info.run_id / "artifacts"
    assert (stored / "weights.safetensors").read_text() == "weights of simam1"
    assert (stored / "figures" / "predictions.jpg").is_file()


def test_the_table_shows_the_kept_weights_and_later_scores(workspace, client, make_study):
    study = make_study({"none": [0.4]})
    trial = study.trials[0]
    trial.metrics["map50_95"] = 0.35
    with Tracker(workspace, study) as tracker:
        tracker.flush()
        trial.metrics["test/map50_95"] = 0.2
        study.variants[0].cost["latency_ms"] = 7
    shown = client.get_run(trial.run_id).data.metrics
    assert (shown["map50_95"], shown["test/map50_95"], shown["cost/latency_ms"]) == (0.35, 0.2, 7)
    assert steps(client, trial.run_id, "map50_95") == [1, 2, 3, 3]
    for single in ("test/map50_95", "cost/gflops", "cost/latency_ms"):
        assert steps(client, trial.run_id, single) == [0]


def test_a_repeat_writes_nothing(workspace, make_study):
    first = track(workspace, make_study({"none": [0.3, 0.4]}))
    before = workspace.mlflow_database.read_bytes()
    second = track(workspace, again(first))
    assert workspace.mlflow_database.read_bytes() == before
    assert second.parent_run_id == first.parent_run_id
    assert [each.run_id for each in second.trials] == [each.run_id for each in first.trials]


def test_more_seeds_gather_every_child_under_a_new_parent(workspace, client, make_study):
    track(workspace, make_study({"none": [0.3]}))
    study = make_study({"none": [0.3, 0.4]})
    study.trials[0].reused = True
    track(workspace, study)
    parents, children = runs_of(client)
    assert [run.info.status for run in parents] == ["FINISHED"] * 2
    assert [run.data.tags["mlflow.parentRunId"] for run in children] == [study.parent_run_id] * 2


def test_each_epoch_arrives_once_however_often_it_is_redone(workspace, client, make_study):
    chance = random.Random(0)
    reached = 0
    while reached < 12:
        study = make_study({"none": [0.4]}, epochs=12)
        trial = study.trials[0]
        reached = min(12, max(1, reached + chance.randint(-2, 5)))
        for epoch in trial.history:
            epoch["seconds"] = chance.random()
        if reached < 12:
            trial.status, trial.metrics, trial.history = "running", {}, trial.history[:reached]
        track(workspace, study)
    _, (run,) = runs_of(client)
    assert (run.info.status, run.data.tags["status"]) == ("FINISHED", "finished")
    for key in ("loss", "seconds", "map50_95"):
        assert steps(client, run.info.run_id, key) == list(range(1, 13))
    assert run.data.metrics["map50_95"] == 0.4


def test_a_history_longer_than_a_batch_arrives_whole(workspace, client, make_study):
    study = track(workspace, make_study({"none": [0.4]}, epochs=300))
    assert steps(client, study.trials[0].run_id, "loss") == list(range(1, 301))


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [
        ([0.25, 0.5, 0.75, 1, 1.25], [1, 2, 3, 4, 5]),
        ([5, 10, 10.5, 20], [5, 10, 11, 20]),
        ([-1, 0, 1], [1, 2, 3]),
    ],
)
def test_every_row_is_a_point_whatever_its_epoch(workspace, client, make_study, epochs, expected):
    rows = [{"epoch": epoch, "loss": index} for index, epoch in enumerate(epochs)]
    study = make_study({"none": [0.4]})
    (trial,) = study.trials
    with Tracker(workspace, study) as tracker:
        for count in (1, 2, len(rows)):
            trial.status, trial.history = "running", rows[:count]
            tracker.flush()
    points = [(p.step, p.value) for p in client.get_metric_history(trial.run_id, "loss")]
    assert sorted(points) == list(zip(expected, range(len(rows)), strict=True))


def test_a_run_lasts_as_long_as_its_training(workspace, client, make_study):
    study = make_study({"none": [0.3, 0.4, 0.5]})
    stored, shared, stopped = study.trials
    stored.seconds, shared.seconds, shared.parallel_seconds = 3600, 400, 300
    shared.status = stopped.status = "running"
    with Tracker(workspace, study) as tracker:
        tracker.flush()
        shared.status = "finished"
    runs = [client.get_run(trial.run_id).info for trial in study.trials]
    assert [run.end_time - run.start_time for run in runs] == [3_600_000, 100_000, 6000]
    assert runs[0].end_time <= 1000 * time.time()


def test_details_are_a_table_too(workspace, client, make_study):
    study = make_study({"none": [0.3]})
    study.trials[0].metrics |= {"map50": 0.6, "class/a/b/map50": 0.5, "test/map50_95": 0.25}
    table = client.download_artifacts(track(workspace, study).trials[0].run_id, "scores.csv")
    rows = ["of,map50_95,map50", "all,0.3,0.6", "class/a/b,,0.5", "test,0.25,"]
    assert Path(table).read_text().splitlines() == rows


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "KILLED"), (OSError, "FAILED")])
def test_every_ending_has_its_status(workspace, client, make_study, error, status):
    study = make_study({"none": [0.1] * 4})
    pruned, failed, running, pending = study.trials
    pruned.status, running.status, pending.status = "pruned", "running", "pending"
    failed.status, failed.error = "failed", "the loss diverged"
    failed.history[-1]["loss"] = math.nan
    with pytest.raises(error), Tracker(workspace, study) as tracker:
        tracker.flush()
        assert client.get_run(running.run_id).info.status == "RUNNING"
        raise error
    (parent,), children = runs_of(client)
    assert parent.info.status == status
    assert {run.data.tags["status"]: run.info.status for run in children} == {
        "pruned": "KILLED",
        "failed": "FAILED",
        "interrupted": "KILLED",
    }
    assert client.get_run(failed.run_id).data.tags["error"] == "the loss diverged"
    assert pending.run_id == ""

    track(workspace, make_study({"none": [0.1] * 4}))
    assert "error" not in client.get_run(failed.run_id).data.tags


def test_runs_of_a_killed_driver_are_ended_by_the_next(workspace, client, make_study):
    study = make_study({"none": [0.1]})
    study.trials[0].status = "running"
    killed = Tracker(workspace, study).__enter__()
    killed.flush()
    track(workspace, make_study({"simam": [0.2]}))
    assert client.get_run(study.parent_run_id).info.status == "KILLED"
    assert client.get_run(study.trials[0].run_id).info.status == "KILLED"


def test_a_trial_from_another_study_links_to_the_original(workspace, client, make_study):
    original = track(workspace, make_study({"none": [0.3]})).trials[0].run_id
    for name in ("losses", "third"):
        study = track(workspace, again(make_study({"none": [0.3]}, name=name)))
        run = client.get_run(study.trials[0].run_id)
        assert run.info.run_id != original
        assert run.data.tags["reused_from"] == original
        assert run.data.metrics["map50_95"] == 0.3
        files = {file.path for file in client.list_artifacts(run.info.run_id)}
        assert files == {"figures", "predictions.jpg"}


@pytest.mark.parametrize("midway", [False, True])
@pytest.mark.parametrize("what", ["experiment", "child", "parent"])
def test_deleted_things_come_back(workspace, client, make_study, what, midway):
    def delete():
        if what == "experiment":
            client.delete_experiment(client.get_experiment_by_name("placement").experiment_id)
        else:
            client.delete_run(study.trials[0].run_id if what == "child" else study.parent_run_id)

    study = make_study({"none": [0.3]})
    with Tracker(workspace, study) as tracker:
        tracker.flush()
        if midway:
            delete()
    if not midway:
        delete()
        study = track(workspace, again(study))
    (*_, parent), (child,) = runs_of(client)
    assert (parent.info.status, child.info.status) == ("FINISHED", "FINISHED")
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id == study.parent_run_id
    assert child.info.run_id == study.trials[0].run_id
    assert steps(client, child.info.run_id, "loss") == [1, 2, 3]


def test_awkward_class_names_keep_their_own_metrics(workspace, client, make_study):
    names = ["a (b)", "a [b]", "a _b_", "..", "", "x/", "船", "🚢", "é" * 300, "é" * 301]
    study = make_study({"none": [0.3]})
    study.trials[0].metrics |= {f"class/{name}/f1": i for i, name in enumerate(names)}
    track(workspace, study)
    shown = client.get_run(study.trials[0].run_id).data.metrics
    assert sorted(v for k, v in shown.items() if k.startswith("class/")) == list(range(len(names)))
    assert shown["class/船/f1"] == names.index("船")


def test_a_factor_keeps_its_level_beside_a_setting_of_its_name(workspace, client, make_study):
    study = make_study({"wide": [0.3]})
    study.variants[0].settings["attention"] = 64
    track(workspace, study)
    shown = client.get_run(study.trials[0].run_id).data.params
    assert (shown["factor.attention"], shown["attention"]) == ("wide", "64")


def test_one_unsendable_item_holds_back_no_other(workspace, client, make_study, capsys):
    study = make_study({"none": [0.3]})
    with Tracker(workspace, study, patience=0) as tracker:
        tracker.attach(workspace.root / "absent.html")
    assert "absent.html" in capsys.readouterr().err
    (parent,), (child,) = runs_of(client)
    assert (parent.info.status, child.info.status) == ("FINISHED", "FINISHED")


def test_weights_that_appear_later_are_sent_later(workspace, client, make_study):
    study = make_study({"none": [0.3]})
    weights = TrialFiles.of(workspace, "none0").weights
    weights.unlink()
    track(workspace, study)
    weights.write_text("weights")
    track(workspace, again(study))
    assert weights.name in {file.path for file in client.list_artifacts(study.trials[0].run_id)}


def test_two_sweeps_open_a_new_workspace_together(tmp_path, make_study):
    workspace = Workspace(tmp_path / "new 100% #1?")
    script = (
        "import sys, pathlib\n"
        "from orchestrator.study.record import Study\n"
        "from orchestrator.tracking.tracker import Tracker\n"
        "from orchestrator.workspace import Workspace\n"
        "study = Study.model_validate_json(sys.argv[2])\n"
        "with Tracker(Workspace(pathlib.Path(sys.argv[1])), study):\n"
        "    pass"
    )
    sweeps = [
        subprocess.Popen(
            [sys.executable, "-c", script, workspace.root, study.model_dump_json()],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for study in (make_study({"none": [0.3]}, name=name) for name in ("one", "two"))
    ]
    assert [(each.communicate()[0], each.returncode) for each in sweeps] == [(b"", 0)] * 2
    client = connect(workspace)
    assert [len(runs_of(client, name)[1]) for name in ("one", "two")] == [1, 1]


def table(client, order="DESC"):
    """The runs that a study's page lists, best first."""
    experiment = client.get_experiment_by_name("placement")
    view = json.loads(json.loads(experiment.tags[VIEW_TAG])["state"])
    ranking = [f"{view['orderByKey']} {order}"]
    return client.search_runs([experiment.experiment_id], view["searchFilter"], order_by=ranking)


def test_a_metric_of_any_name_ranks_only_finished_runs(workspace, client, make_study):
    study = make_study({"none": [0.2, 0.3, 0.1], "wild": [0.9]}, metric="acc@1")
    for trial in study.trials:
        for row in (trial.metrics, *trial.history):
            row["acc@1"] = row.pop("map50_95")
    study.trials[3].status, study.trials[3].metrics = "pruned", {}
    track(workspace, study)
    assert [run.info.run_id for run in table(client)] == [
        study.trials[index].run_id for index in (1, 0, 2, 3)
    ]


@pytest.mark.parametrize("status", ["failed", "pruned", "running", "killed"])
def test_only_kept_weights_rank(workspace, client, make_study, status):
    study = make_study({"none": [0.3, 0.2], "wild": [0.9]})
    wild = study.trials[2]
    wild.status, wild.metrics, wild.history = "running", {}, wild.history[:2]
    tracker = Tracker(workspace, study).__enter__()
    tracker.flush()
    if status == "killed":
        Runs(workspace, study).open()
    else:
        wild.status = status
        tracker.__exit__(None, None, None)
    for order, first in {"DESC": [0.3, 0.2], "ASC": [0.2, 0.3]}.items():
        *kept, last = (run.data.metrics["map50_95"] for run in table(client, order))
        assert kept == first and math.isnan(last)
    curve = client.get_metric_history(wild.run_id, "map50_95")
    assert [point.value for point in curve[:-1]] == pytest.approx([0.3, 0.6])

    study = make_study({"none": [0.3, 0.2], "wild": [0.9]})
    for epoch in study.trials[2].history:
        epoch["seconds"] = 0
    track(workspace, study)
    best = table(client)[0]
    assert (best.info.run_id, best.data.metrics["map50_95"]) == (wild.run_id, 0.9)


def test_a_rescored_trial_shows_its_new_scores_in_the_same_run(workspace, client, make_study):
    first = track(workspace, make_study({"none": [0.4]}))
    for score in (0.7, 0.2, 0.4):
        study = again(first)
        study.trials[0].metrics["map50_95"] = score
        track(workspace, study)
        (run,) = table(client)
        assert (run.info.run_id, run.data.metrics["map50_95"]) == (first.trials[0].run_id, score)


@pytest.mark.parametrize("change", ["test", "slice", "level", "factor", "setting"])
def test_a_run_keeps_nothing_that_its_study_has_lost(workspace, client, make_study, change):
    first = make_study({"none": [0.3]})
    first.trials[0].metrics |= {"test/map50_95": 0.25, "set/night/map50_95": 0.1}
    old = track(workspace, first).trials[0].run_id
    study = again(first)
    (trial,), (variant,) = study.trials, study.variants
    trial.metrics.pop({"test": "test/map50_95", "slice": "set/night/map50_95"}.get(change), None)
    if change == "level":
        variant.name = trial.variant = variant.levels["attention"] = "plain"
    elif change == "factor":
        variant.levels = {"loss": "ciou"}
    elif change == "setting":
        variant.settings["train.epochs"] = 4
    with Tracker(workspace, study, interval=0) as tracker:
        tracker.update(trial)

    (run,) = table(client)
    assert run.info.run_id == trial.run_id != old
    scores = {k: v for k, v in run.data.metrics.items() if "map50_95" in k and "epochs" not in k}
    assert scores == trial.metrics and run.data.tags["variant"] == variant.name
    factors = {k: v for k, v in run.data.params.items() if k.startswith("factor.")}
    assert factors == {f"factor.{name}": level for name, level in variant.levels.items()}
    assert run.data.params["train.epochs"] == str(variant.settings["train.epochs"])
    assert math.isnan(client.get_run(old).data.metrics["test/map50_95"])
    for run_id in (old, trial.run_id):
        assert resolve_model(workspace, f"runs:/{run_id}").read_text() == "weights of none0"
    assert track(workspace, again(study)).trials[0].run_id == trial.run_id


def test_a_run_outlasts_a_rerun_that_has_not_chosen_its_champion_yet(workspace, client, make_study):
    first = make_study({"none": [0.3]})
    first.trials[0].metrics["test/map50_95"] = 0.25
    run_id = track(workspace, first).trials[0].run_id
    client.log_metric(run_id, "my_own", 1)
    client.log_param(run_id, "my_note", "kept")
    with pytest.raises(KeyboardInterrupt), Tracker(workspace, again(make_study({"none": [0.3]}))):
        raise KeyboardInterrupt
    assert track(workspace, again(first)).trials[0].run_id == run_id

    with pytest.raises(KeyboardInterrupt), Tracker(workspace, again(make_study({"none": [0.3]}))):
        raise KeyboardInterrupt
    assert track(workspace, again(make_study({"none": [0.3]}))).trials[0].run_id != run_id
