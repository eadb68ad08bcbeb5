import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import nets
from nets.config import ModelConfig
from nets.errors import InputError
from nets.evaluation.predictor import padded_shape
from nets.images import fit, read_image
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.registry import ATTENTION
from orchestrator import export
from orchestrator.inference.onnx_graph import to_onnx
from tests.built_ins import BUILT_INS


def exported(weights, out, *options):
    export.main([str(weights), "--out", str(out), *options])
    onnx.checker.check_model(out)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(out, settings)


def detect(session, path):
    """The steps that the manual gives, with a blank image first if the batch size is free."""
    batch = 1 if session.get_inputs()[0].shape[0] == 1 else 2
    original = read_image(path)
    image = fit(original, json.loads(session.get_modelmeta().custom_metadata_map["image_size"]))
    height, width = image.shape[:2]
    canvas = np.full((batch, *padded_shape(height, width), 3), 114, np.uint8)
    top, left = (canvas.shape[1] - height) // 2, (canvas.shape[2] - width) // 2
    canvas[-1, top : top + height, left : left + width] = image
    pixels = canvas.transpose(0, 3, 1, 2).astype(np.float32) / 255
    owner, boxes, scores, labels = session.run(None, {"images": pixels})
    size = np.tile(original.shape[1::-1], 2)
    boxes = ((boxes - [left, top] * 2) * size / ([width, height] * 2)).clip(0, size)
    keep = (owner == batch - 1) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    return np.column_stack([boxes, scores, labels])[keep]


def assert_same_boxes(found, expected):
    """In any order, since scores that differ by rounding can change places."""
    assert len(found) == len(expected) > 0
    gaps = np.abs(found[:, None] - expected) / [0.05, 0.05, 0.05, 0.05, 1e-4, 0.5]
    assert gaps.max(2).min(0).max() < 1


def test_onnx_runtime_gives_the_boxes_of_predict(weights, images, predicted, tmp_path):
    out = tmp_path / "model.onnx"
    shape = padded_shape(*fit(read_image(images[0]), 128).shape[:2])
    session = exported(weights, out, "--size", *map(str, shape))
    assert_same_boxes(detect(session, images[0]), predicted(weights, "--precision", "fp32")[0])
    graph = onnx.load(out)
    assert "BatchNormalization" not in {node.op_type for node in graph.graph.node}
    assert str(Path(nets.__file__).parent).encode() not in out.read_bytes()
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes == ["ship", "pier (old)"]


@pytest.mark.slow
def test_one_file_takes_any_batch_and_shape(make_weights, images, predicted, tmp_path):
    """With every built-in attention module, and more survivors than an image may keep."""
    weights = make_weights(attention=[{"kind": kind, "at": 76} for kind in ATTENTION.kinds])
    session = exported(weights, tmp_path / "model.onnx", "--confidence", "0")
    expected = predicted(weights, "--precision", "fp32", "--confidence", "0")
    assert session.get_inputs()[0].shape[0] == "batch"
    for image, rows in zip(images, expected, strict=True):
        assert_same_boxes(detect(session, image), rows)


OWN = """
from torch import nn

class Up(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Conv2d(inputs, 4 * outputs, 1), nn.PixelShuffle(2))

class Sum(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.project = nn.Conv2d(channels[1], channels[0], 1)
    def forward(self, features):
        return features[0] + self.project(features[1])
"""


@pytest.mark.slow
def test_own_modules_and_a_sixth_level(make_weights, images, predicted, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    edits = {"upsample": "mine:Up", "fusion": "mine:Sum", "activation": "PReLU"}
    weights = make_weights(levels=["p3", "p4", "p5", "p6"], **edits)
    session = exported(weights, tmp_path / "model.onnx", "--confidence", "0")
    expected = predicted(weights, "--precision", "fp32", "--confidence", "0")
    for image, rows in zip(images, expected, strict=True):
        assert_same_boxes(detect(session, image), rows)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["decoupled", "anchor-free"])
def test_each_head_takes_any_batch_and_shape(make_weights, images, predicted, tmp_path, head):
    weights = make_weights(head=head)
    session = exported(weights, tmp_path / "model.onnx", "--confidence", "0")
    expected = predicted(weights, "--precision", "fp32", "--confidence", "0")
    for image, rows in zip(images, expected, strict=True):
        assert_same_boxes(detect(session, image), rows)


@pytest.mark.slow
def test_every_built_in_block_gives_the_same_candidates():
    edits = {key.removeprefix("model."): value for key, value in BUILT_INS.items()}
    config = ModelConfig(arch="yolov7-tiny", width=0.125, **edits)
    model = build(ModelSpec(config=config, classes=("ship",), image_size=128))
    torch.manual_seed(0)
    pixels = torch.rand(3, 3, 224, 288)
    with torch.no_grad():
        for name, layer in model.named_modules():
            if name.endswith(".offsets"):  # At zero, they would read only whole pixels.
                layer.weight.normal_(std=0.3)
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.weight.fill_(0.5)
        model(pixels)
        wanted = model.decode(model.eval()(pixels), pixels.shape[2:])
    session = onnxruntime.InferenceSession(to_onnx(model, 0, nms=False).SerializeToString())
    boxes, scores = session.run(None, {"images": pixels.numpy()})
    np.testing.assert_allclose(boxes, wanted[0], atol=0.05)
    np.testing.assert_allclose(scores, wanted[1], rtol=1e-3, atol=2e-7)


@pytest.mark.slow
def test_an_image_with_nothing_in_it(weights, images, tmp_path):
    session = exported(weights, tmp_path / "model.onnx", "--confidence", "1")
    assert len(detect(session, images[0])) == 0


@pytest.mark.slow
def test_a_fixed_size_without_nms(weights, tmp_path):
    session = exported(weights, tmp_path / "model.onnx", "--size", "64", "96", "--no-nms")
    assert session.get_inputs()[0].shape == [1, 3, 64, 96]
    candidates = 3 * (8 * 12 + 4 * 6 + 2 * 3)
    assert [each.shape for each in session.get_outputs()] == [[1, candidates, n] for n in (4, 2)]


@pytest.mark.parametrize(("arch", "fix"), [("ssd", "--size 128 128"), ("faster-rcnn", "Serve")])
def test_detectors_with_limits_say_so(arch, fix):
    config = ModelConfig(arch=arch, resnet=10)
    with pytest.raises(InputError, match=fix):
        to_onnx(build(ModelSpec(config=config, classes=("ship",), image_size=128)), 0.25)


def test_a_bad_destination_is_refused_before_any_work(weights):
    before = weights.read_bytes()
    for out, message in [(weights, "ends in .onnx"), (weights / "model.onnx", "another place")]:
        with pytest.raises(InputError, match=message):
            export.main([str(weights), "--out", str(out)])
    assert weights.read_bytes() == before
