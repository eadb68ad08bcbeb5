"""The examples of docs/extending.md, as printed there."""

import re
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from ruamel.yaml import YAML

from nets.config import ModelConfig
from nets.losses.base import Run
from nets.losses.examine import loss_code
from nets.losses.registry import box_loss
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.examination import examine
from nets.recipes import configure
from orchestrator.datasets.corpus import read_corpus
from orchestrator.datasets.options import DataOptions

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
BLOCK, BLOCK_SPACE, GATE, SPACE, LOSS, FORMAT = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)


def test_the_block(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(BLOCK)
    monkeypatch.chdir(tmp_path)
    level = YAML(typ="safe").load(BLOCK_SPACE)["factors"]["block"]["mine"]
    config = ModelConfig(arch="yolov7-tiny", width=0.125, blocks=level["model.blocks"])
    model = build(ModelSpec(config=config, classes=("ship",), image_size=64))
    examine(model.spec, "bf16")
    assert model.neck["p3"].layer.mix.kernel_size == (7, 7)


def test_the_attention_module(tmp_path, monkeypatch):
    (tmp_path / "gates.py").write_text(GATE)
    monkeypatch.syspath_prepend(tmp_path)
    level = YAML(typ="safe").load(SPACE)["factors"]["attention"]["gate"]
    config = ModelConfig(arch="yolov7-tiny", width=0.125, attention=level["model.attention"])
    model = build(ModelSpec(config=config, classes=("ship",), image_size=64))
    (gate,) = [each for each in model.modules() if type(each).__name__ == "SpatialGate"]
    assert gate.conv.kernel_size == (3, 3)


def test_the_box_loss(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(LOSS)
    config = configure(YAML(typ="safe").load(re.search("`({loss.box: .*?)`", PAGE)[1])).loss
    half, whole = torch.tensor([[[0.0, 0, 2, 4]], [[0, 0, 4, 4]]])
    losses, _ = box_loss(config, Run(), loss_code(config))(half, whole, torch.tensor([True]))
    assert losses.item() == pytest.approx(1 - 0.5**2)


def test_the_dataset_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "harbour.py").write_text(FORMAT)
    PIL.Image.fromarray(np.zeros((40, 60, 3), np.uint8)).save(tmp_path / "bay.png")
    (tmp_path / "boxes.txt").write_text(re.search("`(bay.png .*?)`", PAGE)[1])
    options = DataOptions(path=str(tmp_path), format="harbour:read")
    truth = read_corpus(options, tmp_path / "cache").everything.truth
    assert [truth.classes[label] for label in truth.labels] == ["ship", "pier"]
    assert truth.boxes.tolist() == [[10, 5, 30, 25], [0, 0, 8, 40]]
