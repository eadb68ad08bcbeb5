"""Images with more objects than COCO's caps allow for."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nets.config import ModelConfig
from nets.evaluation.caps import caps_notes, detection_caps, scoring_rules
from nets.evaluation.metrics import score
from nets.evaluation.predictor import Predictor
from nets.models.base import Detector, ModelSpec
from nets.models.build import build
from nets.samples import Samples, Truth

SIDE = 640
TWO_STAGE = ModelSpec(
    config=ModelConfig(arch="faster-rcnn", width=0.125, resnet=18), classes=("a",), image_size=64
)


def lattice(count, classes=1):
    """One image of `count` separate boxes."""
    corners = np.column_stack(np.divmod(np.arange(count), 80)) * 8.0
    return Truth(
        classes=tuple(map(str, range(classes))),
        names=["dense"],
        sizes=np.full((1, 2), SIDE),
        image=np.zeros(count, int),
        boxes=np.hstack([corners, corners + 6]),
        labels=np.arange(count) % classes,
        crowd=np.zeros(count, bool),
    )


class Perfect(Detector):
    """Gives every box eight times, so that 5,000 boxes are over 30,000 candidates."""

    def __init__(self, truth):
        super().__init__()
        self.spec = ModelSpec(config=ModelConfig(), classes=truth.classes, image_size=SIDE)
        scores = np.eye(len(truth.classes))[truth.labels]
        scores *= np.linspace(0.9, 0.5, len(scores))[:, None]
        self.found = [torch.tensor(each).float().repeat(1, 8, 1) for each in (truth.boxes, scores)]

    def forward(self, images):
        return (images,)

    def criterion(self, config):
        pytest.fail("prediction needs no loss")

    def decode(self, outputs, size):
        return self.found

    def folded(self):
        return self


@pytest.mark.parametrize("classes", [1, 7])
@pytest.mark.parametrize("count", [100, 101, 200, 301, 500, 5000])
def test_a_perfect_detector_scores_one_and_predicts_every_box(count, classes):
    truth = lattice(count, classes)
    samples = Samples(truth=truth, images=[np.zeros((SIDE, SIDE, 3), np.uint8)], image_size=SIDE)
    predictor = Predictor(Perfect(truth), "cpu")
    metrics = score(truth, predictor.detect_for_scoring(samples)).metrics
    del metrics["confidence"]
    assert metrics == pytest.approx(dict.fromkeys(metrics, 1))
    assert len(predictor.detect(samples.images, truth.sizes, 0.25)) == count


@pytest.mark.parametrize(
    ("count", "classes", "expected"),
    [
        (0, 1, (100, 300)),
        (100, 1, (100, 300)),
        (300, 3, (100, 300)),
        (101, 1, (202, 300)),
        (301, 7, (100, 602)),
        (500, 2, (500, 1000)),
    ],
)
def test_only_raised_caps_are_stated_and_change_the_rules(count, classes, expected):
    truth = lattice(count, classes)
    caps = detection_caps(truth)
    assert (caps.per_class, caps.per_image) == expected
    assert bool(scoring_rules(truth)) == bool(caps_notes(truth, "it")) == (expected != (100, 300))
    for note in caps_notes(truth, "it"):
        assert f"{expected[1]} detections per image and {expected[0]} per class" in note


def test_difficult_objects_need_room_and_crowd_regions_do_not():
    last = np.arange(101) == 100
    crowded = replace(lattice(101), crowd=last, difficult=np.zeros_like(last))
    assert scoring_rules(crowded) == ""
    assert detection_caps(replace(crowded, difficult=last)).raised
    assert scoring_rules(replace(lattice(1), crowd=last[-1:], difficult=last[-1:]))


@torch.no_grad()
def test_faster_rcnn_proposes_as_many_boxes_as_an_image_needs():
    model = build(TWO_STAGE, 0).eval()
    outputs = model(torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0)))

    def proposals(truth, object_logit):
        for name, bias in model.named_parameters():
            if name.endswith("cls_score.bias"):
                bias[1] = object_logit
        return model.decode_within(outputs, (64, 64), truth and detection_caps(truth))[0].shape[1]

    assert proposals(lattice(62), 20) == proposals(None, -20) == 62
    assert proposals(lattice(63), -20) == 252
    assert proposals(None, 20) > 300
    assert model.decode(outputs, (64, 64))[0].shape[1] == 62
    assert scoring_rules(lattice(62), TWO_STAGE) == scoring_rules(lattice(63)) == ""
    assert scoring_rules(lattice(63), TWO_STAGE) == "252 Faster R-CNN proposals"
