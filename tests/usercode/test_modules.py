"""Attention modules as researchers write them, from their files to a saved model."""

import sys

import pytest
import torch

from nets.config import ModelConfig
from nets.errors import InputError
from nets.models.base import ModelSpec
from nets.models.build import build, with_code
from nets.models.weights import load_model, save_model

GATE = """
import importlib, importlib.resources, pkgutil, torch
from pathlib import Path
{}
class Gate(torch.nn.Identity):
    def forward(self, x):
        return {}
"""
# What `gate.py` does on import, what it returns, and the other files, the last of which is edited.
PROJECTS = {
    "package data": (
        "GAIN = float(importlib.resources.files('parts').joinpath('gain.txt').read_text())",
        "x * GAIN",
        {"parts/__init__.py": "", "parts/gain.txt": "2"},
    ),
    "a library imports it by name": (
        "GAIN = pkgutil.resolve_name('knobs:GAIN')",
        "x * GAIN",
        {"knobs.py": "GAIN = 2"},
    ),
    "read only in training": (
        "",
        "x * float(Path(__file__).with_name('gain.txt').read_text()) if self.training else x",
        {"gain.txt": "2"},
    ),
    "imported only in training": (
        "",
        "x * importlib.import_module('knobs').GAIN if self.training else x",
        {"knobs.py": "GAIN = 2"},
    ),
}


@pytest.fixture
def captured(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)

    def run(on_import, returned, files):
        for name, text in {"gate.py": GATE.format(on_import, returned), **files}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        attention = [{"kind": "gate:Gate", "at": "neck.p4"}]
        config = ModelConfig(arch="yolov7-tiny", width=0.125, attention=attention)
        return with_code(ModelSpec(config=config, classes=("a",), image_size=128))

    return run


@pytest.mark.parametrize(("on_import", "returned", "files"), PROJECTS.values(), ids=PROJECTS)
def test_each_snapshot_keeps_its_own_gain(captured, monkeypatch, on_import, returned, files):
    specs = [captured(on_import, returned, files)]
    name, text = list(files.items())[-1]
    specs.append(captured(on_import, returned, {name: text.replace("2", "30")}))
    monkeypatch.chdir("..")
    gates = [build(spec).attention["neck_p4"].gate_Gate_0 for spec in specs]
    assert [gate(torch.ones(1)).item() for gate in gates] == [2, 30]
    assert specs[0].code.digest != specs[1].code.digest
    assert not {"parts", "knobs"} & sys.modules.keys()


@pytest.mark.parametrize("name", ["../gain.txt", ".cache/gain.txt"])
@pytest.mark.parametrize("otherwise", ["1", "1 / 0"])
def test_a_module_never_trains_without_a_file_that_it_looks_for(captured, name, otherwise):
    line = "GAIN = float({0}.read_text()) if {0}.exists() else " + otherwise
    with pytest.raises(InputError, match=r"only in the snapshot.*absolute path"):
        captured(line.format(f"Path('{name}')"), "x * GAIN", {name: "2"})


def test_a_module_that_never_repeats_is_accepted(captured):
    assert captured("import random", "x * random.SystemRandom().uniform(1, 1e6)", {}).code


def test_a_model_is_saved_though_its_module_needs_a_few_pixels(captured, tmp_path):
    spec = captured("", "x + torch.nn.functional.avg_pool2d(x, 5).mean()", {})
    save_model(build(spec), tmp_path / "model.safetensors")
    assert load_model(tmp_path / "model.safetensors").model.spec.code == spec.code
