"""A detector's trial on other views of the validation images. Tasks run in this process."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from nets.evaluation.matches import Matches
from nets.evaluation.metrics import score
from nets.evaluation.names import METRICS
from nets.evaluation.views import VIEWS, affordable_views
from nets.recipes import configure
from orchestrator.datasets.load import load_dataset
from orchestrator.runner import variants
from orchestrator.storage.backend import Storage
from orchestrator.storage.detections import load_detections
from orchestrator.storage.files import TrialFiles
from orchestrator.trainers import read_plan, trainer_class
from orchestrator.trainers.contract import Context, Hardware
from orchestrator.workspace import Workspace

STUDY = {
    "settings": {"data.simulated": {"train": 32, "val": 16, "test": 0}},
    "quick": {"model.width": 0.125, "train.image_size": 96, "train.epochs": 10, "train.batch": 8},
}
SOME = tuple(VIEWS)[:2]


def run(task, context):
    task.run(context, lambda news: None)
    result = task.result(context)
    assert task.is_done(result)
    return result


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace, plan = Workspace(tmp_path_factory.mktemp("views")), read_plan(STUDY)
    dataset = load_dataset(plan.base.data, workspace.datasets)
    trainer = trainer_class("detector")(plan, dataset, Hardware("CPU", False, "fp32"), workspace)
    context = Context(dataset, workspace, Storage.at(str(workspace.root)))
    task = replace(variants.grid(trainer)[0].task(0, 10), views=SOME, compared=True)
    return task, context, run(task, context)


@pytest.fixture
def without_views(trained, tmp_path):
    """The trial as an earlier release left it, in a storage apart from the workspace."""
    task, context, result = trained
    storage = Workspace(tmp_path / "storage")
    files = TrialFiles.of(storage, task.identity)
    shutil.copytree(TrialFiles.of(context.workspace, task.identity).folder, files.folder)
    shutil.rmtree(files.view("").parent)
    files.detections.unlink()
    scores = {key: result.scores[key] for key in task.score_keys.values()}
    result.model_copy(update={"scores": scores}).write(files.folder)
    moved = {"workspace": Workspace(tmp_path / "runs"), "storage": Storage.at(str(storage.root))}
    return replace(context, **moved), files


def test_the_score_is_the_mean_of_the_stored_views(trained):
    task, context, result = trained
    metrics, files = task.metrics(result), TrialFiles.of(context.workspace, task.identity)
    views = [Matches.load(path) for path in files.all_matches(SOME)]
    for name in metrics.keys() & METRICS:
        scores = [view.resampled(name, view.once)[0] for view in views]
        assert metrics[name] == pytest.approx(scores[0])
        assert metrics[f"views/{name}"] == pytest.approx(np.mean(scores))
    assert len({view.resampled("map50", view.once)[0] for view in views}) == 3
    assert "views/map50" not in replace(task, views=()).metrics(result)


def test_a_stored_trial_gains_its_views_without_training(trained, without_views):
    (task, _, result), (context, _) = trained, without_views
    assert not task.is_done(task.result(context))
    rescored = run(task, context)
    assert rescored.history == result.history and task.metrics(rescored) == task.metrics(result)
    assert all(
        p.is_file() for p in TrialFiles.of(context.workspace, task.identity).all_matches(SOME)
    )


def test_a_stored_trial_gains_the_detections_that_it_was_scored_on(trained, without_views):
    (task, first, result), (context, _) = trained, without_views
    task, val = replace(task, views=()), context.dataset.val
    assert replace(task, compared=False).is_done(task.result(context))
    assert not task.is_done(task.result(context))
    assert run(task, context).history == result.history
    for workspace in (first.workspace, context.workspace):
        found = load_detections(TrialFiles.of(workspace, task.identity).detections, val.digest)
        assert score(val.truth, found).flat() == result.scores[task.score_keys[""]]


def test_one_without_weights_keeps_its_standard_score(trained, without_views):
    (task, _, result), (context, files) = trained, without_views
    files.weights.unlink()
    kept = run(task, context)
    assert kept.history == result.history and not files.weights.exists()
    assert task.metrics(kept) == replace(task, views=()).metrics(result)


def test_views_cost_a_tenth_of_the_training_at_most_and_mirror_only_what_was_flipped():
    def views(val_images, flip=0.5):
        config = configure({"train.epochs": 10, "augment.flip": flip})
        return [VIEWS[name] for name in affordable_views(config, 1000, val_images)]

    assert [len(views(images)) for images in (10, 900, 2900, 3100)] == [7, 3, 1, 0]
    assert views(10, flip=0) == [view for view in VIEWS.values() if not view.mirrored]
