"""Adaptive seeds on any number of devices. The test plays the scheduler, and there is no Ray."""

import io
from functools import cache

import numpy as np
import pytest

from orchestrator.analysis.findings import Findings
from orchestrator.runner.preparation import Preparation
from orchestrator.runner.queue import Request, TaskQueue
from orchestrator.runner.recorder import Recorder
from orchestrator.runner.seeding import seed_steps
from orchestrator.runner.session import open_session
from orchestrator.storage.files import Result, TrialFiles
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers import read_plan
from orchestrator.workspace import Workspace

GAINS = {"base": 0, "same": 0, "good": 0.015, "bad": -0.05}
STUDY = {
    "settings": {"data.simulated": {"train": 8, "val": 4, "test": 0}},
    "quick": {"model.width": 0.125, "train.image_size": 64, "train.batch": 4, "max_seeds": 20},
    "factors": {"lr": {name: {"train.lr": 0.01 + i / 1000} for i, name in enumerate(GAINS)}},
}
SCORES = np.random.default_rng(3).normal(0.4, 0.007, (4, 20)) + np.c_[list(GAINS.values())]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    @cache
    def run(devices, order):
        """The findings, and the number of trials under way whenever one ended."""
        plan, workspace = read_plan(STUDY), Workspace(tmp_path_factory.mktemp("runs"))
        options = {"address": "local", "output": io.StringIO()}
        with open_session("seeds", plan.base.data, workspace, **options) as session:
            prepared = Preparation(plan, session)
        study, named = prepared.study(), {each.record.name: each for each in prepared.grid}
        recorder = Recorder(study, workspace, Tracker(workspace, study))
        queue = TaskQueue(session.context, recorder, lambda: recorder, session.console, devices)

        def submit(name, seed):
            queue.submit(Request(named[name].task(seed, 1), named[name].record, seed))

        queue.follow(seed_steps(queue, list(named), submit, devices))
        running, loads, random = [], [], np.random.default_rng(order)
        while True:
            while len(running) < devices and (task := queue.next_task()):
                running.append(task)
            if not running:
                return Findings(study), loads
            loads.append(len(running))
            task = running.pop(random.integers(len(running)))
            trial = recorder.trials[task.identity]
            score = {"map50_95": SCORES[list(named).index(trial.variant), trial.seed]}
            result = Result(
                history=[{"epoch": 1}], scores=dict.fromkeys(task.score_keys.values(), score)
            )
            result.write(TrialFiles.of(workspace, task.identity).folder)
            queue.ended(task, None)

    return run


def test_one_device_trains_only_what_the_looks_need(sweep):
    findings, loads = sweep(1, 0)
    pairs = [comparison.pairs for comparison in findings.comparisons]
    assert all(c.settled or c.dropped or c.pairs == 20 for c in findings.comparisons)
    assert len(set(pairs)) > 1
    assert len(loads) == sum(pairs) + max(pairs)


@pytest.mark.parametrize(("devices", "order"), [(2, 0), (16, 1)])
def test_more_devices_are_kept_busy_and_change_no_result(sweep, devices, order):
    (alone, needed), (findings, loads) = sweep(1, 0), sweep(devices, order)
    assert findings.comparisons == alone.comparisons
    assert findings.champion.identity == alone.champion.identity
    for one, other in zip(findings.standings, alone.standings, strict=True):
        assert one.values("map50_95") == other.values("map50_95")
    assert set(loads[: len(needed) // 2]) == {devices}
    assert sum(t.stage == "spare" for t in findings.study.trials) == len(loads) - len(needed)
