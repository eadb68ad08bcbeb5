"""Objects gained and lost, disputed labels, and their place in the report."""

import csv
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.disputes import plant, planted_kind
from nets.config import ModelConfig
from nets.evaluation.detections import Detections
from nets.evaluation.outcomes import outcomes
from nets.evaluation.overlaps import areas
from nets.images import decode
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.cost import blocks
from nets.models.weights import save_model
from orchestrator.analysis.disputes import LIKELY, Model, capable, disputes
from orchestrator.analysis.evidence import Validation
from orchestrator.analysis.objects import changes
from orchestrator.datasets.parts import Part, Pool, keep_boxes
from orchestrator.datasets.probes import content_digest
from orchestrator.datasets.simulated import simulate
from orchestrator.datasets.store import original_image
from orchestrator.reporting.files import write_report
from orchestrator.storage.detections import save_detections
from orchestrator.storage.files import TrialFiles
from orchestrator.workspace import Workspace

BLOCK = """
import torch

class Block(torch.nn.Conv2d):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, 1)
"""


@pytest.fixture(scope="module")
def truth():
    ships = simulate({"val": 150})[0].truth
    return replace(ships, classes=("ship", "barge"), labels=np.arange(len(ships.labels)) % 2)


def detect(truth, chances, rng):
    """Each object with its chance, a little off, and ten false boxes. The threshold is 0.4."""
    rows = np.flatnonzero(rng.random(len(truth.labels)) < chances)
    corners = rng.uniform(0, 140, (10, 2))
    return Detections(
        image=np.append(truth.image[rows], rng.integers(0, len(truth.names), 10)),
        boxes=np.vstack([truth.boxes[rows], np.hstack([corners, corners + 20])])
        + rng.normal(0, 0.2, (len(rows) + 10, 4)),
        scores=rng.uniform(0.5, 0.9, len(rows) + 10),
        labels=np.append(truth.labels[rows], rng.integers(0, len(truth.classes), 10)),
    )


def side(truth, chances, seeds, rng):
    return [[outcomes(truth, detect(truth, chances, rng)) for _ in range(seeds)]]


@pytest.mark.parametrize("seeds", [1, 2, 3, 4])
def test_true_gains_and_losses_are_listed_and_are_not_put_down_to_chance(truth, seeds):
    rng, (before, after) = np.random.default_rng(0), np.ones((2, len(truth.labels)))
    before[:7], after[20:23] = 0, 0
    baseline, variant = (side(truth, each, seeds, rng) for each in (before, after))
    found = changes(baseline * 2, variant * 2)  # As two folds.
    assert {each[:2] for each in found.gained} == {(f, row) for f in (0, 1) for row in range(7)}
    assert {(each.row, each.found) for each in found.lost} == {
        (row, (seeds, 0)) for row in (20, 21, 22)
    }
    assert found.chance == 0 if seeds > 1 else np.isnan(found.chance)
    assert found.false_boxes == pytest.approx((20, 20), abs=2)


@pytest.mark.parametrize("seeds", [2, 3, 6])
def test_chance_is_what_two_equal_variants_gain(truth, seeds):
    rng = np.random.default_rng(seeds)
    chances = rng.random(len(truth.labels))
    sides = [[side(truth, chances, seeds, rng) for _ in range(2)] for _ in range(12)]
    found = [changes(*pair) for pair in sides]
    counts = [len(objects) for each in found for objects in (each.gained, each.lost)]
    assert np.mean([each.chance for each in found]) == pytest.approx(np.mean(counts), rel=0.15)
    for each in found[0].gained:
        shown = [own[0][each.example].found[each.row] for own in sides[0]]
        assert shown == [False, True]


def likely(truth, found):
    listed = disputes(capable([Model.of(truth, own, 0.4) for own in found]))
    return [each for each in listed if each.suspicion >= LIKELY], listed


@pytest.mark.parametrize("seed", range(3))
def test_planted_label_errors_are_found_and_named_though_one_model_is_blind(truth, seed):
    rng = np.random.default_rng(seed)
    found = [detect(truth, chance, rng) for chance in (1, 1, 1, 0.05)]
    assert likely(truth, found)[1] == []
    wrong, planted = plant(truth, 5, rng)
    shown, _ = likely(wrong, found)
    assert all(planted_kind(each, wrong, planted) == each.kind for each in shown)
    assert len(shown) >= 18


def test_what_the_models_always_miss_ranks_below_a_wrong_label(truth):
    rng = np.random.default_rng(0)
    small = areas(truth.boxes) < np.quantile(areas(truth.boxes), 0.3)
    found = [detect(truth, np.where(small, 0.1, 1), rng) for _ in range(3)]
    wrong, row = replace(truth, boxes=truth.boxes.copy()), np.argmax(areas(truth.boxes))
    wrong.boxes[row] += 200
    shown, listed = likely(wrong, found)
    assert len(listed) > 50
    assert {each.kind for each in listed[:2]} == {"no label", "no object"}
    assert row in [each.row for each in listed[:2]]
    assert len(shown) <= 6


def test_crowds_second_boxes_and_one_dissenter_raise_no_dispute(truth):
    rng = np.random.default_rng(0)
    found = [detect(truth, 1, rng) for _ in range(3)]
    assert likely(replace(truth, crowd=np.arange(len(truth.labels)) < 9), found)[1] == []
    assert likely(truth, [Detections.joined([own, own[:9]]) for own in found])[1] == []
    deleted = keep_boxes(truth, np.arange(1, len(truth.labels)))
    assert len(likely(deleted, found)[0]) == 1
    assert likely(deleted, [*found[:2], found[2][1:]])[1] == []


@pytest.fixture
def finished(make_study, tmp_path):
    """A study on 20 image files, whose variants gain three objects. One label is left out."""

    def make(variants, **fields):
        workspace, rng = Workspace(tmp_path / "runs"), np.random.default_rng(0)
        scenes, files = simulate({"val": 20})[0], [tmp_path / f"{n}.png" for n in range(20)]
        for row, file in enumerate(files):
            Image.fromarray(original_image(scenes.pool, row)).save(file, compress_level=0)
        contents = [content_digest(f.read_bytes(), decode(f.read_bytes(), f.name)) for f in files]
        whole = replace(scenes.truth, names=[f"=<b>{file.name}" for file in files])
        truth = keep_boxes(whole, np.arange(len(whole.labels) - 1))
        part = Part.whole(truth, Pool(list(map(str, files)), contents))
        results = {name: [0.5 + rank / 100] * 2 for rank, name in enumerate(variants)}
        study = make_study(
            results, validation_sets=[Validation(part, {}).save(workspace)], **fields
        )
        for trial in study.trials:
            seen = np.arange(len(whole.labels)) >= (3 if trial.variant == study.baseline else 0)
            path = TrialFiles.of(workspace, trial.identity).detections
            save_detections(path, detect(whole, seen, rng), part.digest)
        return study, workspace

    return make


def saved(folder, prefix):
    return sorted(path.name for path in folder.glob(f"figures/{prefix}*"))


def test_a_program_s_predictions_give_crops_that_outlast_the_images(finished, tmp_path):
    study, workspace = finished(["none", "more"], trainer="command")
    folder = write_report(study, workspace)
    html = (folder / "report.html").read_text()
    assert "more: 3 gained, 0 lost" in html and "Label missing? 1 to check" in html
    assert "Heat maps" not in html and not study.notes
    assert saved(folder, "objects") == ["objects-more.pdf", "objects-more.png"]
    with (folder / "tables/disputed-labels.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["image"], row["dispute"], row["label_x1"]) == ("'=<b>19.png", "no label", "")

    for image in tmp_path.glob("*.png"):
        image.unlink()
    assert (write_report(study, workspace) / "report.html").read_text().count("image/jpeg") == 2
    study.baseline = "more"
    html = (write_report(study, workspace) / "report.html").read_text()
    assert "was moved or changed" in html and "Objects gained and lost" in html
    assert not study.notes


def test_of_many_variants_a_few_are_drawn_and_one_may_have_no_detections(finished):
    study, workspace = finished([f"v{number}" for number in range(12)], trainer="command")
    for seed in range(2):
        TrialFiles.of(workspace, f"10-{seed}").detections.unlink()
    folder = write_report(study, workspace)
    assert len(drawn := saved(folder, "objects")) == 8 and "objects-v11.pdf" in drawn
    assert "objects-v10.pdf" not in drawn and not study.notes


@pytest.mark.slow
@pytest.mark.engine
def test_heat_maps_run_the_user_s_stored_block_and_are_made_once(finished, tmp_path, monkeypatch):
    (tmp_path / "heated.py").write_text(BLOCK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nets.evaluation.heat.LEAST_SCORE", 1e-4)  # The models are untrained.
    edits = {"none": [], "loss": [], "own": [{"at": "neck.p3", "kind": "heated:Block"}]}
    study, workspace = finished(edits, trainer="detector")
    for variant in study.variants:
        config = ModelConfig(arch="yolov7-tiny", width=0.125, blocks=edits[variant.name])
        model = build(ModelSpec(config=config, classes=("ship",), image_size=64))
        variant.blocks = blocks(model.spec)
        for trial in (each for each in study.trials if each.variant == variant.name):
            files = TrialFiles.of(workspace, trial.identity)
            save_model(model, files.weights)
            if model.spec.code:
                model.spec.code.save(files.code)
    (tmp_path / "heated.py").unlink()
    study.save(workspace)
    html = (write_report(study, workspace) / "report.html").read_text()
    assert "own at neck.p3" in html and "loss at the head" in html and not study.notes

    command = [sys.executable, "-X", "importtime", "-m", "orchestrator.report", study.name]
    again = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    assert b" torch\n" not in again.stderr
    assert len(saved(workspace.report(study.name), "heat-map")) == 4
