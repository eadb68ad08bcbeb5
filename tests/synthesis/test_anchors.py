"""Which trials with added images have their anchors marked in their identity."""

from dataclasses import replace

import numpy as np
import pytest

from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.layout import yolov7
from nets.models.weights import save_model
from nets.recipes import configure
from nets.samples import Truth
from nets.training.anchors import fit_anchors, may_refit
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.parts import Part, Pool
from orchestrator.trainers.detector.additions import Additions
from orchestrator.trainers.detector.anchors import anchors_marker
from orchestrator.trainers.detector.task import Addition
from orchestrator.workspace import Workspace

KEYS = {"model.arch": "yolov7-tiny", "model.width": 0.125, "train.image_size": 64}


def part(sides):
    """An image of 640 px for each square box, so a side of 10 is 1 px to the model."""
    count = len(sides)
    names = [str(index) for index in range(count)]
    truth = Truth(
        classes=("ship",),
        names=names,
        sizes=np.full((count, 2), 640),
        image=np.arange(count),
        boxes=np.outer(sides, [0.0, 0, 1, 1]),
        labels=np.zeros(count, int),
        crowd=np.zeros(count, bool),
    )
    return Part.whole(truth, Pool(names, names))


SUITED, TINY = part([200] * 50), part([20] * 50)


@pytest.mark.parametrize(
    ("own", "given", "keys", "marked"),
    [
        (SUITED, None, {}, False),
        (SUITED, SUITED, {}, False),
        (SUITED, TINY, {}, True),
        (TINY, None, {}, True),
        (TINY, SUITED, {}, True),
        (TINY, None, {"train.image_size": 640}, False),
        (TINY, None, {"model.anchors": "fitted"}, False),
        (TINY, None, {"model.anchors": "default"}, False),
        (TINY, None, {"model.arch": "ssd"}, False),
    ],
)
def test_only_trials_that_auto_may_refit_are_marked(own, given, keys, marked):
    config = configure(KEYS | {"model.anchors": "auto"} | keys)
    assert bool(anchors_marker(config, own, Addition(20, given=given))) == marked


def test_starting_weights_bring_their_anchors(tmp_path):
    config = configure(KEYS | {"model.anchors": "auto"})
    model = build(ModelSpec(config=config.model, classes=("ship",), image_size=64), 0)
    model.anchors.fill_(2)
    save_model(model, path := tmp_path / "start.safetensors", None)
    assert not anchors_marker(config, TINY, Addition(20), path)
    assert anchors_marker(config, SUITED, Addition(20), path)


def test_unmarked_boxes_keep_the_anchors_in_any_order_and_with_any_repeats():
    anchors, rng = np.float32(yolov7("yolov7-tiny", 1, [3, 4, 5]).anchors), np.random.default_rng(0)
    cases = [rng.lognormal(rng.uniform(2, 3), 0.6, (800, 2)) for _ in range(60)]
    unmarked = [sizes for sizes in cases if not may_refit(anchors, sizes, 4)]
    assert 10 < len(unmarked) < 50
    for sizes in unmarked:
        assert fit_anchors(anchors, np.vstack([sizes, rng.choice(sizes, 400)]), 4) is anchors


def test_the_labeller_is_renewed_where_its_scoring_changed(small, tmp_path):
    settings = small({"synthetic.images": 4, "synthetic.labels": "agreed"})
    dataset = load_dataset(settings.data, tmp_path)
    crowd = np.arange(len(dataset.train.truth.image)) == 1
    image = np.where(crowd, 0, dataset.train.truth.image)

    def identity(difficult):
        truth = replace(dataset.train.truth, image=image, crowd=crowd, difficult=difficult)
        flagged = replace(dataset, train=replace(dataset.train, truth=truth))
        return (
            Additions(flagged, "fp32", Workspace(tmp_path))
            .of(settings)
            .generators.labeller.identity
        )

    assert identity(None) == identity(np.zeros_like(crowd)) != identity(crowd)
