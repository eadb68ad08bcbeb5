"""Planning and single trials with a real Ultralytics. Tasks run in this process."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from nets.errors import InputError
from orchestrator.datasets.export import exported_stems
from orchestrator.execution.failures import Failure
from orchestrator.storage.files import TrialFiles
from orchestrator.trainers.contract import TrialError

pytestmark = pytest.mark.slow


def run(configuration, context):
    task = configuration.task(0, configuration.epochs)
    task.prepare(context)
    task.run(context, lambda report: None)
    return task, task.result(context), TrialFiles.of(context.workspace, task.identity)


@pytest.fixture
def installed(python):
    script = "import importlib.util as u; print(u.find_spec('ultralytics').origin)"
    return Path(subprocess.check_output([python, "-I", "-c", script], text=True).strip()).parent


def test_the_plan_builds_each_model_once_and_refuses_what_would_not_hold(python, study, project):
    levels = {"n": "yolo11n.yaml", "s": "yolo11s.yaml"}
    factors = {"model": {name: {"model": file} for name, file in levels.items()}}
    trainer, (n, s), _ = study(python, factors, imgsz=640)
    # As Ultralytics prints them for one class. Its GFLOPs are 6.3 and 21.3.
    assert [c.record.cost["parameters"] for c in (n, s)] == [2590035, 9428179]
    assert [c.record.cost["gflops"] for c in (n, s)] == pytest.approx([6.3, 21.3], 0.02)
    assert (
        "AdamW at a rate of 0.002." in trainer.summary([n]) and n.needs().memory < s.needs().memory
    )

    describe = trainer.by_kind["ultralytics"].configuration
    for changes, words in [
        ({"mosiac": 0}, "Did you mean 'mosaic'"),
        ({"mosaic": 2}, "mosaic=2"),
        ({"imgsz": 100}, "multiple of 32"),
        ({"batch": 9}, "8 training images"),
        ({"optimizer": "Adamm"}, "Adamm"),
        ({"model": "yolo11n-seg.yaml"}, "Only detection"),
        ({"model": "yolo11n.pt"}, "YOLO_OFFLINE"),
        ({"model": "yolo11nn.pt"}, "publishes none"),
        ({"pretrained": True}, "would load nothing"),
        ({"pretrained": "plain.yaml"}, "Ultralytics raised"),
    ]:
        with pytest.raises(InputError, match=words):
            describe("x", {}, n.settings.model_copy(update={"given": n.settings.given | changes}))

    _, again, _ = study(python, factors, imgsz=640)
    assert [c.digest for c in again] == [c.digest for c in (n, s)]
    assert again[0].installation._server is None


def test_a_fork_counts_and_runs_as_it_was(python, installed, study, project):
    def identity(**settings):
        return study(python, **settings)[1][0].digest

    release = identity()
    (project / "renamed.yaml").write_text(f"# Renamed.\n{(project / 'plain.yaml').read_text()}")
    assert identity(model="renamed.yaml") == release

    fork = Path(shutil.copytree(installed, project / "ultralytics"))
    with (fork / "nn/tasks.py").open("a") as file:
        file.write("\nclass Halve(torch.nn.Module):\n    def forward(self, x): return x / 2\n")
    with (fork / "cfg/default.yaml").open("a") as file:
        file.write("\nmy_gain: 1.0\n")
    text = (project / "attention.yaml").read_text().replace("PSA, [128]", "Halve, []")
    (fork / "cfg/models/mine.yaml").write_text(text)
    trainer, (own,), context = study(python, model="mine.yaml", my_gain=2)
    assert str(fork) in trainer.summary([own]) and identity() != release

    (fork / "cfg/models/another.yaml").write_text(text)
    assert identity(model="mine.yaml", my_gain=2) == own.digest
    shutil.rmtree(fork)
    task, result, _ = run(own, context)
    assert "map50" in task.metrics(result)


def test_a_release_that_was_edited_in_place_is_a_fork(
    python, installed, study, project, monkeypatch
):
    site = project.parent / "site"
    for each in (installed, *installed.parent.glob("ultralytics-[0-9]*.dist-info")):
        shutil.copytree(each, site / each.name)
    monkeypatch.setenv("PYTHONPATH", str(site))
    (before,) = study(python)[1]
    with (site / "ultralytics/utils/loss.py").open("a") as file:
        file.write("\nEDITED = True\n")
    (after,) = study(python)[1]
    assert not before.snapshot.copies and before.digest != after.digest
    assert after.snapshot.copies[site / "ultralytics/utils/loss.py"].endswith(b"EDITED = True\n")


def test_starting_weights_are_matched_and_checked_for_leaks(python, study):
    _, (plain,), context = study(python)
    start = str(run(plain, context)[2].folder / "last.pt")
    factors = {
        "start": {
            "same": {"model": start},
            "edited": {"model": "attention.yaml", "pretrained": start},
        }
    }
    _, (same, edited), _ = study(python, factors)
    assert same.record.initialisation == "from last.pt: 100% loaded"
    assert edited.record.initialisation.endswith("from another index. Not loaded: 6 (PSA)")
    assert json.loads((run(edited, context)[2].folder / "model.json").read_text())["seen"]["splits"]
    with pytest.raises(InputError, match=r"pretrained: .* was trained on \d of the"):
        study(python, pretrained=start, **{"data.folds": 2})
    with pytest.raises(InputError, match="have a place in these weights"):
        study(python, model="yolo11m.yaml", pretrained=start)


def test_a_set_that_is_added_later_is_scored_without_training(python, study):
    scenes = {"train": 8, "val": 4, "test": 0}
    _, (before,), context = study(python, **{"data.simulated": scenes})
    task, first, _ = run(before, context)
    _, (after,), context = study(python, **{"data.simulated": scenes | {"test": 4}})
    later, second, _ = run(after, context)
    assert later.identity == task.identity and second.history == first.history
    assert "test/map50" in later.metrics(second) and "test/map50" not in task.metrics(first)


def test_divergence_is_a_failed_row(python, study):
    _, (wild,), context = study(python, optimizer="SGD", box=1e38, warmup_epochs=0)
    task, result, _ = run(wild, context)
    assert "stopped being finite" in result.diverged and task.is_done(result)
    assert not task.metrics(result)


def test_running_out_of_memory_is_that_kind_of_failure(python, installed, study, project):
    with (Path(shutil.copytree(installed, project / "ultralytics")) / "nn/tasks.py").open(
        "a"
    ) as file:
        file.write(
            "\nclass Greedy(torch.nn.Module):\n    def forward(self, x):\n"
            "        if len(x) > 2: raise torch.cuda.OutOfMemoryError('CUDA out of memory.')\n"
            "        return x\n"
        )
    text = (project / "attention.yaml").read_text().replace("PSA, [128]", "Greedy, []")
    (project / "greedy.yaml").write_text(text)
    _, (greedy,), context = study(python, model="greedy.yaml")
    with pytest.raises(TrialError) as raised:
        run(greedy, context)
    assert Failure.of(raised.value).kind == "memory"


def test_rt_detr_trains(python, study):
    _, (detr,), context = study(python, model="rtdetr-l.yaml", imgsz=128, epochs=1)
    task, result, files = run(detr, context)
    found = json.loads((files.out / "predictions.json").read_text())
    stems = exported_stems({"train": context.dataset.train, "val": context.dataset.val})["val"]
    assert {box["image_id"] for box in found} == set(stems) and "loss/giou" in result.history[0]
    assert "map50" in task.metrics(result)
