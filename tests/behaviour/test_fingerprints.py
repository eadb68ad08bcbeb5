import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch

from nets.config import ModelConfig
from nets.losses import boxes
from nets.models.base import ModelSpec
from nets.models.build import with_code
from nets.recipes import configure
from orchestrator.trainers.behaviour.fingerprints import alike
from orchestrator.trainers.behaviour.parts import built_in_parts, detector_parts, outside_parts
from orchestrator.trainers.behaviour.versions import Versions, measure, recorded
from orchestrator.workspace import Workspace

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("part", built_in_parts())
def test_every_built_in_part_computes_what_was_recorded(part):
    """If one moves, its stored trials are trained again. A new one needs recording:
    python -m orchestrator.trainers.behaviour.versions"""
    assert alike(recorded()[part], measure(built_in_parts()[part]))


def test_no_two_parts_have_one_fingerprint():
    """A probe that cannot tell two losses apart would miss an edit too."""
    # Both modes refit the probe's anchors, and doing nothing is the same inside a block and after.
    # CELU is ELU until its alpha is set.
    twins = {"activation celu", "anchors auto", "attention torch.nn:Identity inside"}
    twins |= {"layer C3", "layer SPPF", "layer nn.MaxPool2d"}  # BottleneckCSPA, SPP and MP again.
    parts = sorted(recorded().keys() - twins)
    alikes = [(a, b) for a in parts for b in parts if a < b and alike(recorded()[a], recorded()[b])]
    assert not alikes


def test_clipping_counts_for_muon_too():
    keys = {"train.optimizer": "muon"}
    assert "optimizer sgd cosine" not in detector_parts(configure(keys))
    assert "optimizer sgd cosine" in detector_parts(configure(keys | {"train.clip_norm": 1}))


@pytest.fixture
def versions(tmp_path):
    return lambda parts: Versions(Workspace(tmp_path)).of(parts)


def test_versions_are_named_by_what_they_compute(versions, monkeypatch, tmp_path):
    def with_penalty(penalty):
        monkeypatch.setitem(boxes.PENALTIES, "diou", penalty)
        shutil.rmtree(Workspace(tmp_path).memos, ignore_errors=True)  # As an edited file would.
        return versions({"box diou": built_in_parts()["box diou"]})

    diou = boxes.PENALTIES["diou"]
    edited = with_penalty(lambda pair: 1.1 * diou(pair))
    assert edited and edited != with_penalty(lambda pair: 1.1001 * diou(pair))
    assert edited == with_penalty(lambda pair: diou(pair) / 10 + diou(pair))
    assert with_penalty(lambda pair: diou(pair) * 3 / 3) == {}
    assert with_penalty(lambda pair: 1 / 0) not in ({}, edited)


def test_an_edit_brings_the_probes_of_what_it_puts_in():
    def added(keys):
        return detector_parts(configure(keys)).keys() - detector_parts(configure({})).keys()

    deep = {"at": "neck.p3", "kind": "c2f", "args": {"depth": 2}}
    halving = {"at": "neck.down4", "kind": "ghost"}
    assert added({"model.blocks": [deep, halving], "model.activation": "Mish"}) == {
        *("plugs", 'block c2f {"depth": 2}', "down-sampler ghost", "activation mish")
    }
    assert added({"model.fusion": "mine:Fusion"}) == {"plugs"}
    assert added({"model.levels": ["p4"]}) == {"levels yolov7 p4"}
    assert added({"model.upsample": "nearest"}) == set()


def test_a_timm_network_counts_by_what_it_computes(versions, monkeypatch):
    parts = detector_parts(configure({"model.backbone": "test_resnet"}))
    parts = {name: probe for name, probe in parts.items() if name.startswith("backbone")}
    first = versions(parts)
    assert first and first == versions(parts)
    monkeypatch.setattr(timm.models.resnet.BasicBlock, "forward", _without_shortcut)
    assert versions(parts) != first


def _without_shortcut(block, x):
    return block.bn2(block.conv2(block.act1(block.bn1(block.conv1(x)))))


def test_imagenet_weights_count_by_content(versions, tmp_path, monkeypatch):
    file, weights = tmp_path / "weights.pth", timm.create_model("test_resnet").state_dict()
    config = timm.models.get_pretrained_cfg("test_resnet")
    config.file = str(file)
    monkeypatch.setattr("timm.models._builder.get_pretrained_cfg", lambda name: config)
    model = ModelConfig(arch="yolov7-tiny", backbone="test_resnet", pretrained_backbone=True)
    parts = outside_parts(ModelSpec(config=model, classes=("a",), image_size=64))
    torch.save(weights, file)
    first = versions(parts)
    assert first and first == versions(parts)
    weights["layer2.0.bn1.bias"] += 0.01
    torch.save(weights, file)
    assert versions(parts) != first


def test_what_a_user_s_module_takes_from_elsewhere_counts(versions, tmp_path, monkeypatch):
    (tmp_path / "gate.py").write_text(
        "import os, torch\nclass Gate(torch.nn.Identity):\n"
        "    def forward(self, x): return x * float(os.environ['GAIN'])\n"
    )
    monkeypatch.chdir(tmp_path)
    model = ModelConfig(
        arch="yolov7-tiny", width=0.125, attention=[{"kind": "gate:Gate", "at": 76}]
    )

    def named(gain):
        monkeypatch.setenv("GAIN", gain)
        spec = with_code(ModelSpec(config=model, classes=("a",), image_size=64))
        return versions(outside_parts(spec))

    assert named("1") == named("1.0") != named("1.01")


# A file, a text in it, its replacement, and the start of each part's name that must move.
EDITS = [
    (
        "losses/boxes.py",
        "weight * aspect",
        "weight * aspect * 1.01",
        ["box ciou", "box inner-ciou", "box nwd"],
    ),
    ("losses/ota.py", "BEST_OVERLAPS = 10", "BEST_OVERLAPS = 2", ["assignment ota"]),
    ("losses/yolo.py", "16: 1.0, 32", "16: 1.1, 32", ["assignment", "levels"]),
    ("models/attention/simam.py", "1e-4", "2e-4", ["attention simam"]),
    ("models/blocks.py", "super().forward(x) + x", "super().forward(x)", ["c3"]),
    ("models/blocks.py", "5, 1, 2))", "3, 1, 1))", ["network yolov7", "levels"]),
    (
        "models/head/anchors.py",
        "math.log(8 /",
        "math.log(9 /",
        ["network yolov7", "head", "levels", "plugs", "layer"],
    ),
    ("models/comparison/ssd.py", "99 * len", "90 * len", ["network ssd"]),
    ("training/muon.py", "ITERATIONS = 5", "ITERATIONS = 4", ["optimizer muon"]),
    ("training/trainer.py", "nesterov=True", "nesterov=False", ["optimizer sgd"]),
    (
        "training/trainer.py",
        "limit * images /",
        "limit * images / 1.1 /",
        ["optimizer adamw", "optimizer sgd"],
    ),
    ("training/schedule.py", "-updates /", "-updates * 1.1 /", ["optimizer"]),
    ("training/layout.py", "rng.beta(8, 8,", "rng.beta(6, 6,", ["augmentation"]),
    ("training/photometric.py", "chance < share / 2", "chance < share / 3", ["noise pixel"]),
    ("training/anchors.py", "range(1000)", "range(100)", ["anchors"]),
    ("training/layout.py", "long < 20 * short", "long < 30 * short", ["augmentation"]),
    ("training/layout.py", "> 0.1 * whole_area", "> 0.13 * whole_area", ["augmentation"]),
    ("training/layout.py", "short > 2", "short > 1", ["augmentation"]),
    ("models/head/anchors.py", "(cells - 0.5)", "(cells - 0.4)", ["network yolov7", "scoring"]),
    (
        "models/comparison/faster_rcnn.py",
        "boxes[:, 4:].split",
        "boxes[:, :-4].split",
        ["network f"],
    ),
    ("../gan/training.py", "betas=(0.5,", "betas=(0.9,", ["consingan"]),
    ("losses/aligned.py", "LEAST_TARGET = 0.1", "LEAST_TARGET = 0.2", ["head anchor-free"]),
    ("losses/wiou.py", "SETTLING_SHARE = 0.3", "SETTLING_SHARE = 1", ["box wiou", "box inner-w"]),
    ("models/parts/weighted.py", "1e-4", "1e-3", ["fusion weighted"]),
    ("models/parts/sampling.py", "1 - past)", "1.1 - past)", ["block deform", "up-sampler dys"]),
    (
        "models/blocks.py",
        "[self.strided(x), skip]",
        "[skip, self.strided(x)]",
        ["plugs", "network yolov7-", "levels yolov7-", "adaptation"],
    ),
    ("training/schedule.py", "(1 + config.ema_reach", "(2 + config.ema_reach", ["average"]),
    ("training/norms.py", "1 / count", "0.5", ["average"]),
]
REFACTORINGS = [
    ("losses/boxes.py", "(hull - pair.union) / hull", "1 - pair.union / hull"),
    (
        "models/blocks.py",
        "x, bypass = self.pair(x).chunk(2, 1)",
        "x, bypass = self.pair(x).tensor_split(2, 1)",
    ),
    (
        "training/schedule.py",
        "(1 + math.cos(math.pi * epoch / config.epochs)) / 2",
        "math.cos(math.pi * epoch / config.epochs / 2) ** 2",
    ),
]


def moved(folder, edits):
    """The parts that have another version in a copy of the checkout with these edits."""
    for package in ("gan", "nets", "orchestrator"):
        shutil.copytree(ROOT / package, folder / package)
    for file, old, new, *_ in edits:
        text = (folder / "nets" / file).read_text()
        assert old in text
        (folder / "nets" / file).write_text(text.replace(old, new))
    script = (
        "import json, pathlib; from orchestrator.workspace import Workspace;"
        "from orchestrator.trainers.behaviour import parts, versions;"
        "found = versions.Versions(Workspace(pathlib.Path('runs'))).of(parts.built_in_parts());"
        "print(json.dumps(list(found)))"
    )
    return set(json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=folder)))


def expected(edits):
    starts = tuple(start for *_, starts in edits for start in starts)
    return {part for part in recorded() if part.startswith(starts)}


def test_edits_move_only_their_own_parts_and_refactorings_none(tmp_path):
    edits = [EDITS[index] for index in (0, 3, 4, 5, 8, 15, 19, 23)]
    assert moved(tmp_path, [*REFACTORINGS, *edits]) == expected(edits)


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit[1])
def test_each_edit_is_seen(tmp_path, edit):
    assert moved(tmp_path, [edit]) == expected([edit])
