"""A search through the real command, on real Ray, Optuna and MLflow."""

import csv
import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from mlflow import MlflowClient

from orchestrator.study.identity import SEARCH_SEED
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace

SPACE = """
name: tiny
quick:
  seeds: 2
  model.width: 0.125
  train.image_size: 64
  train.epochs: 3
  train.batch: 8
  train.warmup_min_batches: 0
settings:
  data.simulated: {train: 16, val: 8, test: 0}
factors:
  attention:
    none: {}
    simam: {model.attention: [{kind: simam, at: $place}]}
search:
  trials: 5
  grace_epochs: 1
  finalists: 1
  space:
    place: {choices: [12, 64]}
    train.lr: {low: 0.001, high: 0.02, log: true}
"""
PATIENCE = 300


def results(workspace):
    return {path.parent.name: path.read_bytes() for path in workspace.trials.glob("*/result.json")}


def searched(study):
    """Each candidate's name and identity."""
    return [(trial.variant, trial.identity) for trial in study.trials if trial.stage == "search"]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_midway(command, workspace, orphans):
    with subprocess.Popen(command) as driver:
        try:
            wait_for(lambda: len(results(workspace)) >= 3 or driver.poll() is not None)
            assert driver.poll() is None
            orphans += psutil.Process(driver.pid).children(recursive=True)
        finally:
            driver.kill()


@pytest.fixture
def orphans():
    processes = []
    yield processes
    for process in filter(alive, processes):
        process.kill()


@pytest.mark.slow
@pytest.mark.engine
def test_a_killed_and_extended_search_repeats_nothing_and_loses_nothing(tmp_path, orphans):
    (tmp_path / "tiny.yaml").write_text(SPACE)
    workspace = Workspace(tmp_path / "runs")
    command = [sys.executable, "-m", "orchestrator.sweep", str(tmp_path / "tiny.yaml")]
    command += ["--workspace", str(workspace.root), "--address", "local"]

    def sweep(*more):
        subprocess.run([*command, *more], check=True, timeout=PATIENCE)
        return Study.load(workspace, "tiny-demo")

    kill_midway(command, workspace, orphans)
    at_kill = results(workspace)
    resumed = sweep()
    assert [name for name, _ in searched(resumed)] == [f"config-{n}" for n in range(1, 6)]
    assert set(at_kill) <= {identity for _, identity in searched(resumed)}
    after_resume = results(workspace)
    for identity, content in at_kill.items():
        # Each row holds its own duration, so an epoch that was trained again would differ.
        before, after = (json.loads(each)["history"] for each in (content, after_resume[identity]))
        assert after[: len(before)] == before

    study = sweep("--trials", "8")
    assert searched(study)[:5] == searched(resumed)
    assert len({identity for _, identity in searched(study)}) == 8
    # Later arrivals may put a stopped trial among the best, and then it goes on.
    stopped = {trial.identity for trial in resumed.trials if trial.status == "pruned"}
    went_on = stopped & {trial.identity for trial in study.trials if trial.status == "finished"}
    extended = results(workspace)
    assert {each for each in after_resume if extended[each] != after_resume[each]} == went_on
    assert set(results(workspace)) == {t.identity for each in (resumed, study) for t in each.trials}
    search = [trial for trial in study.trials if trial.stage == "search"]
    assert {(t.status, len(t.history)) for t in search} == {("finished", 3), ("pruned", 1)}
    assert not list(workspace.trials.glob("*/checkpoint*"))

    finished = [trial for trial in search if trial.status == "finished"]
    best = max(finished, key=lambda t: (t.history[-1][study.metric], -t.history[-1]["loss"]))
    assert {trial.seed for trial in search} == {SEARCH_SEED}
    assert {(t.variant, t.seed, t.status) for t in study.trials if t.stage == "compare"} == {
        (variant, seed, "finished") for variant in ("baseline", best.variant) for seed in (0, 1)
    }

    report = workspace.report(study.name)
    assert set(study.search.importance) == {"attention", "place", "train.lr"}
    assert "Parameter importance" in (report / "report.html").read_text(encoding="utf-8")
    client = MlflowClient(f"sqlite:///{workspace.mlflow_database}")
    experiment = client.get_experiment_by_name(study.name).experiment_id
    runs = {run.info.run_id: run.info.status for run in client.search_runs([experiment])}
    with (report / "results.csv").open(encoding="utf-8") as file:
        logged = {row["run_id"] for row in csv.DictReader(file)}
    assert len(logged) == 12 and logged <= set(runs) and "RUNNING" not in runs.values()

    (ray_log := workspace.logs / "tiny-demo-ray.log").unlink()
    trained = results(workspace)
    repeat = sweep("--trials", "8")
    assert results(workspace) == trained and not ray_log.exists()
    assert [(t.identity, t.status) for t in repeat.trials] == [
        (t.identity, t.status) for t in study.trials
    ]

    # Checked last, because two of Ray's idle agents take a minute to notice the kill.
    assert orphans
    wait_for(lambda: not any(map(alive, orphans)))


@pytest.mark.slow
def test_trials_validated_only_at_their_end_are_not_pruned_on_a_later_epoch(tmp_path):
    workspace = Workspace(tmp_path / "runs")
    command = [sys.executable, "-m", "orchestrator.sweep", str(tmp_path / "tiny.yaml")]
    command += ["--workspace", str(workspace.root), "--address", "local", "--seeds", "1"]

    def sweep(search, validate_every):
        (tmp_path / "tiny.yaml").write_text(SPACE.replace("grace_epochs: 1", search))
        keys = ["--set", f"train.validate_every={validate_every}"]
        subprocess.run([*command, *keys], check=True, timeout=PATIENCE)
        return Study.load(workspace, "tiny-demo")

    first, trained = sweep("halving: false", 100), results(workspace)
    study = sweep("grace_epochs: 1", 1)
    assert searched(study) == searched(first) and results(workspace) == trained
    assert {trial.status for trial in study.trials} == {"finished"}
    assert not any(f"best_epoch/{study.metric}" in trial.metrics for trial in study.trials)
