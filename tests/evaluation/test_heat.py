from pathlib import Path

import numpy as np
import pytest
import torch

from nets.config import ModelConfig
from nets.diagram.places import changed_places
from nets.evaluation import heat
from nets.evaluation.heat import heat_map
from nets.modelfile import parse_model_file
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.cost import blocks
from nets.recipes import configure
from nets.samples import Samples, Truth
from nets.training.trainer import Trainer
from orchestrator.yamlfile import parse_yaml

TINY = {"arch": "yolov7-tiny", "width": 0.125}
FILE = (Path(__file__).parents[1] / "models/small.yaml").read_text()


def spec(**keys):
    return ModelSpec(config=ModelConfig(**keys), classes=("a", "b"), image_size=64)


def scene(rng, height=64):
    """A red square to find, and a white one, which is brighter, to leave alone."""
    image = rng.integers(0, 60, (height, 64, 3), np.uint8)
    boxes = []
    for left, colour in zip(rng.permutation([0, 34]), ([220, 0, 0], 255), strict=True):
        x, y = left + rng.integers(0, 16), rng.integers(0, height - 14)
        image[y : y + 14, x : x + 14] = colour
        boxes.append([x, y, x + 14, y + 14])
    return image, boxes


@pytest.fixture(scope="module")
def trained():
    rng = np.random.default_rng(0)
    images, boxes = zip(*(scene(rng) for _ in range(64)), strict=True)
    truth = Truth(
        classes=("red",),
        names=list(map(str, range(64))),
        sizes=np.full((64, 2), 64),
        image=np.arange(64),
        boxes=np.array(boxes, float)[:, 0],
        labels=np.zeros(64, int),
        crowd=np.zeros(64, bool),
    )
    keys = {f"model.{key}": value for key, value in TINY.items()} | {
        "train.recipe": "short",
        "train.epochs": 30,
        "train.batch": 16,
        "train.image_size": 64,
        "train.precision": "fp32",
        "augment.mosaic": 0.0,
    }
    samples = Samples(truth=truth, images=images, image_size=64)
    trainer = Trainer(configure(keys), 0, samples, torch.device("cpu"))
    for _ in range(30):
        trainer.train_epoch()
    return trainer.average.eval()


def shares(model, places):
    """Of the heat, on the red squares and the white, in new images that need padding and resizing.

    An even map would give each 0.15.
    """
    rng, on, total = np.random.default_rng(1), np.zeros(2), 0
    for _ in range(8):
        image, boxes = scene(rng, height=40)
        found = heat_map(model, image.repeat(2, 0).repeat(2, 1), places)
        assert found.shape == (40, 64)
        for square, (x1, y1, x2, y2) in enumerate(boxes):
            on[square] += found[max(y1 - 3, 0) : y2 + 3, max(x1 - 3, 0) : x2 + 3].sum()
        total += found.sum()
    return on / total


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize("places", [(), ("neck.p3",), ("backbone.elan1",)], ids=str)
def test_heat_lies_on_the_objects_only_once_the_model_has_learnt_them(trained, places, monkeypatch):
    red, white = shares(trained, places)
    assert red > 0.5 and white < 0.2
    monkeypatch.setattr(heat, "LEAST_SCORE", 0.001)
    assert shares(build(trained.spec).eval(), places)[0] < 0.5


@pytest.fixture
def image(monkeypatch):
    monkeypatch.setattr(heat, "LEAST_SCORE", 1e-4)  # An untrained model reaches no more.
    return scene(np.random.default_rng(0), height=50)[0]


@pytest.mark.parametrize(
    "keys",
    [
        TINY | {"head": "anchor-free", "levels": ["p2", "p3", "p4", "p5", "p6"]},
        *(
            {"arch": arch, "width": 0.125, "resnet": 10}
            for arch in ("ssd", "retinanet", "faster-rcnn")
        ),
    ],
    ids=lambda keys: keys["arch"],
)
def test_every_kind_of_model_has_a_map(keys, image):
    found = heat_map(build(spec(**keys)).eval().requires_grad_(False), image)
    assert found.shape == (50, 64) and found.min() >= 0 and 0 < found.max() < np.inf


def test_the_scale_of_the_features_does_not_change_the_map(image):
    model = build(spec(**TINY)).eval().requires_grad_(False)
    before, norm = heat_map(model, image, ["neck.p5"]), model.neck.p5.close.bn
    norm.weight *= 8
    norm.bias *= 8
    model.head.p5.conv.weight /= 8
    assert before.any()
    assert heat_map(model, image, ["neck.p5"]) == pytest.approx(before, rel=1e-3)


@pytest.mark.parametrize(
    ("edit", "places"),
    [
        ({"attention": [{"kind": "se", "at": "neck.p4"}]}, ("neck.p4",)),
        ({"blocks": [{"kind": "c2f", "at": "neck.p3"}]}, ("neck.p3",)),
        ({"upsample": "carafe"}, ("neck.up4", "neck.up3")),
        ({}, ()),
        ({"width": 0.25}, ()),
        ({"head": "decoupled"}, ()),
        ({"levels": ["p2", "p3", "p4", "p5"]}, ()),
        ({"levels": ["p3", "p4"]}, ()),
        ({"arch": "ssd", "resnet": 10}, ()),
    ],
    ids=str,
)
def test_the_place_is_the_edit_s_or_else_the_head_s_input(edit, places):
    assert changed_places(blocks(spec(**TINY)), blocks(spec(**TINY | edit))) == (places, places)


def test_layers_put_into_a_model_file_are_compared_with_the_one_before_them(image):
    def read(text):
        return spec(config=parse_model_file(parse_yaml(text, ""), ""), modules={"CBAM": "cbam"})

    last = "[-5, 1, RepConv, [256, 3, 1]],"
    edited = FILE.replace(last, last + "[-1, 1, CBAM, []]," * 2).replace("[15, 16,", "[15, 18,")
    old, new = spec(config=parse_model_file(parse_yaml(FILE, ""), "")), read(edited)
    assert changed_places(blocks(old), blocks(new)) == (("layer.16",), ("layer.18",))
    assert changed_places(blocks(new), blocks(old)) == (("layer.18",), ("layer.16",))
    assert heat_map(build(new).eval(), image, ["layer.18"]).any()
