"""What a sweep says and keeps, apart from its training."""

import shutil
import time

import pytest
from PIL import Image

from nets.config import nested
from nets.recipes import with_recipe
from orchestrator.datasets import simulated
from orchestrator.trainers.detector.notes import warm_up_notes
from orchestrator.trainers.detector.settings import DetectorSettings


@pytest.mark.parametrize(
    ("keys", "remedies"),
    [
        ({}, "lower train.warmup_min_batches, or use train.recipe=sprint."),
        ({"train.recipe": "sprint", "train.epochs": 2}, "lower train.warmup_min_batches."),
        ({"train.recipe": "short", "train.epochs": 2}, "lower train.warmup_min_batches."),
        ({"train.warmup_min_batches": 500}, "lower train.warmup_min_batches."),
        ({"train.recipe": "sprint", "train.warmup_epochs": 10}, "lower train.warmup_epochs."),
        ({"train.epochs": 2}, "lower train.warmup_min_batches and train.warmup_epochs."),
        ({"train.recipe": "sprint"}, None),
    ],
)
def test_the_warm_up_note_offers_only_what_would_help(keys, remedies):
    keys = with_recipe({"train.epochs": 10, "train.batch": 16} | keys)
    notes = warm_up_notes(DetectorSettings.model_validate(nested(keys)), images=160)
    assert [note.partition(" or ")[2] for note in notes] == ([remedies] if remedies else [])


@pytest.mark.slow
def test_a_renamed_dataset_and_undrawable_figures_cost_no_result(new_sweep):
    sweep = new_sweep()
    data = sweep.folder / "ships"
    for split, count in {"train": 16, "val": 4}.items():
        for kind in ("images", "labels"):
            (data / kind / split).mkdir(parents=True)
        for index in range(count):
            scene = simulated.render(f"{simulated.PREFIX}{split}/{index}")
            Image.fromarray(scene).save(data / "images" / split / f"{split}-{7 * index}x.png")
            (data / "labels" / split / f"{split}-{7 * index}x.txt").write_text("0 0.5 0.5 0.3 0.3")
    process = sweep.start("--data", "ships", "--quick", "--seeds", "1")
    while not list(sweep.workspace.glob("trials/*")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    (next(sweep.workspace.glob("trials/*")) / "figures").write_text("in the way")
    shutil.move(data, sweep.folder / "boats")
    output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, output + errors
    assert "@champion" in output and "baseline scores" in output
    assert "A trial's figures could not be made" in output
    assert list(sweep.workspace.glob("artifacts/**/inputs/contact_sheet.jpg"))


@pytest.mark.slow
def test_a_failure_of_one_report_is_not_stored_for_the_next(new_sweep):
    sweep = new_sweep()
    (folder := sweep.workspace / "reports/small-demo").mkdir(parents=True)
    (folder / "sheet.jpg").write_text("cut short")
    output, _ = sweep.run("--quick", "--seeds", "1")
    assert "figure sheet could not be made" in output
    assert "could not be made" not in (sweep.workspace / "studies/small-demo.json").read_text()
