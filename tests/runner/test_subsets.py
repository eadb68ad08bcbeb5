"""Each trial gets the images of its dataset, fold and fraction, and an identity that says so."""

import io
import json

import numpy as np
import PIL.Image
import pytest

import orchestrator
from nets.errors import InputError
from orchestrator.runner.queue import Request, TaskQueue
from orchestrator.runner.recorder import Recorder, check_name
from orchestrator.runner.session import open_session
from orchestrator.runner.turns import Turns
from orchestrator.runner.whole import WholeStudy
from orchestrator.study.plan import Overrides
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers import read_plan
from orchestrator.trainers.consingan.folder import Origin, Record, start
from orchestrator.workspace import Workspace

SMALL = {"model.width": 0.125, "train.image_size": 64, "train.batch": 4, "train.micro_batch": 4}
SIZES = {"size": {"all": {}, "half": {"data.fraction": 0.5}}}
BOTH = {"ships": "ships", "cells": {"path": "cells", "unlabelled": "skip"}}


def write_image(folder, name, seed):
    folder.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (48, 48, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(folder / f"{name}.png")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(BOTH):
        for index in range(20):
            write_image(tmp_path / name, f"{index}-scene", [number, index])
            (tmp_path / name / f"{index}-scene.txt").write_text("0 .5 .5 .6 .6\n")
    write_image(tmp_path / "cells", "unlabelled", 99)


@pytest.fixture
def prepare(tmp_path):
    def make(*sets, data="ships", **sections):
        study = {"name": "small", "quick": SMALL} | sections
        plan = read_plan(study, Overrides(sets, None if "datasets" in study else data, quick=True))
        options = None if plan.datasets else plan.base.data
        where = {"address": "local", "output": io.StringIO()}
        with open_session("small", options, Workspace(tmp_path / "runs"), **where) as session:
            return WholeStudy(plan, session).prepared

    return make


def task_of(prepared, variant=0, seed=0, fold=0):
    return prepared.trainer.task(prepared.grid[variant], seed, 1, fold=fold)


def data_of(prepared, task):
    return prepared.session.context.on(task.subset).dataset


def queue_of(prepared):
    study, context = prepared.study(), prepared.session.context
    recorder = Recorder(study, context.workspace, Tracker(context.workspace, study))
    return TaskQueue(context, recorder, lambda: recorder, prepared.session.console, 1)


def test_a_whole_fraction_and_each_of_several_datasets_are_the_plain_trial(prepare):
    (plain,), (sized,) = prepare(), prepare(factors=SIZES)
    ships, cells = prepare(datasets=BOTH)
    same = [task_of(each, seed=1).identity for each in (plain, sized, ships)]
    assert len(set(same)) == 1 and task_of(cells, seed=1).identity not in same
    assert [each.plan.name for each in (ships, cells)] == ["small-quick-ships", "small-quick-cells"]
    # A worker has only one of the contexts.
    assert data_of(ships, task_of(cells)).digest == cells.dataset.digest != ships.dataset.digest


def test_every_seed_fold_and_fraction_is_a_trial_of_its_own(prepare):
    (prepared,) = prepare("data.folds=3", factors=SIZES)
    tasks = {key: task_of(prepared, *key) for key in np.ndindex(2, 2, 3)}
    assert len({task.identity for task in tasks.values()}) == 12
    data = {key: data_of(prepared, task) for key, task in tasks.items()}
    for seed, fold in np.ndindex(2, 3):
        whole, half = data[0, seed, fold], data[1, seed, fold]
        assert set(half.train.files) < set(whole.train.files) and half.val is whole.val
        assert tasks[1, seed, fold].score_keys[""] == prepared.dataset.folds[fold].val.digest
    assert data[1, 0, 0].train.files != data[1, 1, 0].train.files
    assert [each.record.images for each in prepared.grid] == [12, 6]


def test_equal_updates_give_a_fraction_the_whole_s_schedule(prepare):
    (prepared,) = prepare("data.equal_updates=true", factors=SIZES)
    whole, half = (data_of(prepared, task_of(prepared, variant)).train for variant in (0, 1))
    assert len(half) == len(whole) == 2 * len(set(half.files))
    assert prepared.grid[0].warmup_epochs == prepared.grid[1].warmup_epochs
    told = ("fewer updates" in " ".join(p.notes()) for p in (prepared, *prepare(factors=SIZES)))
    assert list(told) == [False, True]


def test_gans_and_their_labeller_see_only_their_trial_s_training_images(prepare):
    keys = "data.folds=2", "data.fraction=0.5", "synthetic.images=2", "synthetic.sources=2"
    (prepared,) = prepare(*keys, "synthetic.labeller.size=64")
    labellers = set()
    for seed, fold in ((0, 0), (0, 1), (1, 1)):
        task, queue = task_of(prepared, seed=seed, fold=fold), queue_of(prepared)
        queue.submit(Request(task))
        gans, labeller = queue.next_task(), queue.next_task()
        own = data_of(prepared, task).train
        for gan in gans.gans:
            assert data_of(prepared, gans).train.truth.names[gan.source] == gan.label
            assert gan.label in own.truth.names
        seen = labeller.dataset(prepared.session.context.on(labeller.subset))
        assert {*seen.train.files, *seen.val.files} == set(own.files)
        labellers.add(labeller.identity)
    assert len(labellers) == 3


def test_a_seed_whose_images_cannot_be_trained_is_a_failed_row(prepare, tmp_path):
    (plain,) = prepare("data.fraction=0.15")
    first = data_of(plain, task_of(plain)).train
    start(folder := tmp_path / "generated", first.truth.classes)
    write_image(folder / "images", "made", 50)
    (folder / "labels/made.txt").write_text("0 .5 .5 .6 .6\n")
    Record(classes=first.truth.classes, images={"made": Origin.of(first, 0)}).write(folder)

    (prepared,) = prepare("data.fraction=0.15", "synthetic.path=generated")
    others = (
        s
        for s in range(9)
        if first.files[0] not in data_of(plain, task_of(plain, 0, s)).train.files
    )
    queue, seed = queue_of(prepared), next(others)
    queue.submit(Request(task_of(prepared, seed=seed), prepared.grid[0].record, seed))
    (trial,) = queue.recorder.study.trials
    assert trial.status == "failed" and "none of its labelled images comes from" in trial.error


def test_a_later_seed_trains_the_code_that_the_study_began_with(prepare, tmp_path):
    gate = "import torch\nclass Gate(torch.nn.Identity):\n    def forward(self, x): return x * 2\n"
    (tmp_path / "late_gate.py").write_text(gate)
    attention = 'model.attention=[{kind: "late_gate:Gate", at: head.p3}]'
    (prepared,) = prepare("data.fraction=0.5", attention)
    (tmp_path / "late_gate.py").write_text(gate.replace("2", "3"))
    assert task_of(prepared, seed=5).code.files == {"late_gate.py": gate.encode()}


def test_datasets_take_turns_and_never_run_one_identity_twice_at_once(prepare):
    prepared = prepare(datasets={"a": "ships", "b": "cells", "twin": "ships"})
    queues = list(map(queue_of, prepared))
    for each, queue in zip(prepared, queues, strict=True):
        for seed in range(2):
            queue.submit(Request(task_of(each, seed=seed), each.grid[0].record, seed))
    turns = Turns(queues)
    tasks = list(iter(turns.next_task, None))
    assert [task.subset.dataset for task in tasks] == ["a", "b", "a", "b"]
    turns.ended(tasks[0], "It broke.")
    assert [queue.recorder.study.trials[0].status for queue in queues[::2]] == ["failed", "pending"]
    twin = turns.next_task()
    assert (twin.subset.dataset, twin.identity) == ("twin", tasks[0].identity)


def test_a_dataset_on_the_command_line_takes_the_place_of_them_all():
    plan = read_plan({"name": "small", "datasets": BOTH}, Overrides(data="cells"))
    assert (plan.name, plan.by_dataset, plan.base.data.unlabelled) == ("small", {}, "ask")


def test_a_dataset_s_study_does_not_replace_another_of_its_name(prepare, tmp_path):
    study = prepare(datasets=BOTH)[0].study()
    workspace = Workspace(tmp_path / "runs")
    study.model_copy(update={"part_of": ""}).save(workspace)
    with pytest.raises(InputError, match="already a study of its own"):
        check_name(study, workspace)


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"datasets": {"a b": "ships"}}, "cannot name a dataset"),
        ({"datasets": {"a": "absent"}}, r"datasets\.a: data\.path: .*absent does not exist"),
        ({"datasets": {"a": "ships", "b": {"resplit": True}}}, r"datasets\.b: it has no path"),
        ({"datasets": {"a": {"path": "ships", "unlabeled": "skip"}}}, "data.unlabelled"),
        ({"datasets": {"a": 3}}, "give a path, or a map"),
        ({"datasets": BOTH, "settings": {"data.path": "ships"}}, "Keep one"),
        ({"settings": {"data.fraction": 0}}, "data.fraction"),
        ({"settings": {"data.folds": 1}}, "data.folds"),
        (
            {"factors": {"f": {"a": {}, "b": {"data.equal_updates": True}}}},
            "Set data.fraction below 1",
        ),
        ({"factors": {"k": {"a": {}, "b": {"data.folds": 3}}}}, "same for all variants"),
        ({"factors": {"f": {"a": {}, "b": {"data.fraction": 0.99}}}}, "the same trial"),
        ({"settings": {"data.folds": 19}}, "too few unrelated images"),
        ({"metric": "sifid", "quick": {}, "settings": {"data.folds": 2}}, "scores nothing on val"),
        (
            {
                "metric": "sifid",
                "quick": {},
                "factors": SIZES,
                "settings": {"data.equal_updates": True},
            },
            "trains for gan.iterations",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(prepare, study, cause):
    with pytest.raises(InputError, match=cause):
        prepare(**study)


@pytest.mark.slow
@pytest.mark.engine
def test_two_datasets_with_folds_and_fractions_train_report_and_register(new_sweep, tmp_path):
    sweep = new_sweep()
    paths = {name: str(tmp_path / name) for name in BOTH}
    study = {"name": "small", "seeds": 1, "datasets": paths, "factors": SIZES}
    study["settings"] = {"data.folds": 2, "resources.threads": 1}
    study["quick"] = SMALL | {"train.epochs": 2, "train.precision": "fp32"}
    (sweep.folder / "small.yaml").write_text(json.dumps(study))
    assert json.loads(sweep.run("--quick", "--dry-run", "--json")[0])["trials"] == 8

    summary = json.loads(sweep.run("--quick", "--json")[0])
    assert summary["trials"] == {"finished": 8}
    result = orchestrator.load("small-quick", sweep.workspace)
    rows = result.results.select(["dataset", "variant", "fold"]).to_pylist()
    assert {tuple(row.values()) for row in rows} == {
        (dataset, size, fold) for dataset in BOTH for size in ("all", "half") for fold in (0, 1)
    }
    assert len(list(sweep.workspace.glob("datasets/stores/*.arrow"))) == 2 * 2  # With the test's.
    from nets.models.weights import read_header

    for row in result.results.to_pylist():
        seen = read_header(sweep.workspace / f"trials/{row['identity']}/weights.safetensors").seen
        assert abs(len(seen.splits["train"]) - row["training_images"]) <= 1
        assert not set(seen.splits["train"]) & set(seen.splits["val"])
    for name, champion in result.champions.items():
        version = sweep.mlflow().get_model_version_by_alias(f"small-quick-{name}", "champion")
        assert version.tags["variant"] == champion and version.tags["fold"] in "01"
        names = {run.info.run_name for run in sweep.runs(f"small-quick-{name}")}
        assert {"half seed 0 fold 0", "half seed 0 fold 1"} < names

    alone = json.loads(sweep.run("--quick", "--json", "--name=one", f"--data={paths['cells']}")[0])
    assert alone["reused"] == 4


PROGRAM = """
import random
from pathlib import Path


def main(trial):
    images = trial.data.parent / "images"
    train, val = ({p.name for p in (images / split).iterdir()} for split in ("train", "val"))
    assert train and val and not train & val
    if trial.settings["fails"] and trial.seed == 0 and "0-scene.png" in val:
        raise ValueError("this fold")
    noise = random.Random(repr([trial.seed, sorted(train), trial.settings])).gauss(0, 0.01)
    return {"score": len(train) + noise, "validated": len(val)}
"""
OWN = {"name": "own", "trainer": {"kind": "function", "call": "own:main"}, "metric": "score"}


@pytest.mark.slow
def test_a_program_gets_each_fold_and_fraction_and_a_failed_fold_is_a_row(tmp_path):
    (tmp_path / "own.py").write_text(PROGRAM)
    levels = SIZES["size"] | {"broken": {"fails": True}}
    settings = {"fails": False, "data.path": "ships", "data.folds": 3, "data.split_seed": 1}
    study = OWN | {"seeds": 2, "max_seeds": 3, "settings": settings, "factors": {"size": levels}}
    result = orchestrator.run(study, address="local")
    rows = [row for row in result.results.to_pylist() if row["stage"] == "compare"]
    assert [(r["variant"], r["seed"]) for r in rows if r["status"] == "failed"] == [("broken", 0)]
    for row in (row for row in rows if row["status"] == "finished"):
        assert (round(row["score"]), row["validated"]) == (row["training_images"], 6)
    half, broken = result.comparisons.to_pylist()
    assert (half["verdict"], half["pairs"], broken["survivors"]) == ("worse", 2, True)


@pytest.mark.slow
def test_a_search_over_the_fraction_runs_on_each_dataset_s_first_fold(tmp_path):
    (tmp_path / "own.py").write_text(PROGRAM)
    space = {"data.fraction": {"low": 0.2, "high": 0.8}}
    study = OWN | {"seeds": 1, "datasets": BOTH, "settings": {"fails": False, "data.folds": 2}}
    study["search"] = {"trials": 3, "finalists": 1, "sampler": "random", "space": space}
    result = orchestrator.run(study, address="local")
    for own in result.datasets.values():
        rows = own.results.to_pylist()
        assert [row["fold"] for row in rows if row["stage"] == "search"] == [0, 0, 0]
        assert [row["fold"] for row in rows if row["stage"] == "compare"] == [0, 1, 0, 1]
        assert all(round(row["score"]) == row["training_images"] for row in rows)
    assert result.champions == dict.fromkeys(BOTH, "baseline")
