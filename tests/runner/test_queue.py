"""What the queue offers the scheduler. There is no Ray, and tasks run in this process."""

import io
from dataclasses import replace

import pytest

from orchestrator.runner.preparation import Preparation
from orchestrator.runner.queue import Request, TaskQueue
from orchestrator.runner.recorder import Recorder
from orchestrator.runner.searching import SearchRun
from orchestrator.runner.session import open_session
from orchestrator.storage.backend import Storage
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers import read_plan
from orchestrator.workspace import Workspace

STUDY = {
    "settings": {"data.simulated": {"train": 8, "val": 4, "test": 0}},
    "quick": {"model.width": 0.125, "train.image_size": 64, "train.batch": 4}
    | {"gan.stages": 3, "gan.iterations": 4, "gan.size": 24, "gan.coarsest": 14, "gan.filters": 8}
    | {"synthetic.sources": 2, "synthetic.images": 2, "synthetic.labels": "mask"},
}


@pytest.fixture
def start(tmp_path):
    def make(**sections):
        plan, workspace = read_plan(STUDY | sections), Workspace(tmp_path / "runs")
        options = {"address": "local", "output": io.StringIO()}
        with open_session("queue", plan.base.data, workspace, **options) as session:
            prepared = Preparation(plan, session)
        study, parts = prepared.study(), prepared.study()
        recorder, of_parts = (Recorder(s, workspace, Tracker(workspace, s)) for s in (study, parts))
        return prepared, TaskQueue(session.context, recorder, lambda: of_parts, session.console, 2)

    return make


def test_a_search_does_not_spend_its_budget_while_its_trials_wait_for_gans(start):
    space = {"train.lr": {"low": 0.001, "high": 0.02}}
    prepared, queue = start(search={"trials": 12, "space": space})
    prepared.placement = replace(prepared.placement, at_once=2)
    queue.follow(SearchRun(prepared.plan.search, prepared, queue).steps())
    assert queue.next_task().label == "2 ConSinGANs"
    assert queue.next_task() is None
    assert len(queue.recorder.study.trials) == 2


def draw_and_gans(prepared):
    (draw,) = prepared.grid[0].task(0, 1).requires()
    return draw, draw.requires()[0]


def test_gans_that_only_the_workspace_has_are_put_in_a_new_storage(start, tmp_path):
    prepared, queue = start()
    draw, gans = draw_and_gans(prepared)
    gans.run(queue.context, lambda report: None)
    queue.context = replace(queue.context, storage=Storage.at(str(tmp_path / "shared")))
    queue.submit(Request(draw))
    assert queue.next_task().identity == draw.identity
    assert len(list(tmp_path.glob("shared/trials/*/weights.safetensors"))) == 2


def test_a_stored_gan_is_not_reported_as_progress(start):
    """Progress resets the count of deaths, so a GAN that kills its worker would never fail."""
    prepared, queue = start()
    gans, first, second = draw_and_gans(prepared)[1], [], []
    gans.run(queue.context, first.append)
    gans.run(queue.context, second.append)
    assert sum("part" in report for report in first) == 2 * 3
    assert not any("part" in report for report in second)
