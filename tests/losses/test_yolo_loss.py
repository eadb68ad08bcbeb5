import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from nets.config import LossConfig
from nets.losses import ota
from nets.losses.yolo import YoloLoss
from nets.samples import Targets

CASES = json.loads((Path(__file__).parents[1] / "reference/yolov7-loss.json").read_text())
ANCHORS = torch.tensor(
    [[12, 16, 19, 36, 40, 28], [36, 75, 76, 55, 72, 146], [142, 110, 192, 243, 459, 401]]
).view(3, 3, 2).float()  # fmt: skip
STRIDES = (8, 16, 32)


def outputs_of(case):
    def draw(stride):
        side = case["size"] // stride
        rng = np.random.RandomState(zlib.crc32(f"{case['name']}/{stride}".encode()))
        return rng.standard_normal((case["batch"], 3, side, side, 5 + case["classes"]))

    return [torch.tensor(draw(s), dtype=torch.float32, requires_grad=True) for s in STRIDES]


def targets_of(case):
    rows = np.array(case["targets"]).reshape(-1, 6)
    centre, half = rows[:, 2:4] * case["size"], rows[:, 4:] * case["size"] / 2
    boxes = np.hstack([centre - half, centre + half]).astype(np.float32)
    return Targets(image=rows[:, 0].astype(int), boxes=boxes, labels=rows[:, 1].astype(int))


def loss_of(case, **settings):
    return YoloLoss(
        LossConfig(**settings),
        anchors=ANCHORS,
        strides=STRIDES,
        classes=case["classes"],
        image_size=case["size"],
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize(("assignment", "key"), [("ota", "ota"), ("neighbours", "neighbour_cells")])
def test_terms_and_gradients_match_the_official_code(case, assignment, key):
    outputs, expected = outputs_of(case), case[key]
    terms = loss_of(case, assignment=assignment)(outputs, targets_of(case))
    total = sum(terms.values()) * case["batch"]
    total.backward()
    got = [terms[name].item() for name in ("box", "object", "class")] + [total.item()]
    wanted = [expected[name] for name in ("box", "objectness", "class", "total")]
    assert got == pytest.approx(wanted, rel=1e-3)
    norms = [level.grad.norm().item() for level in outputs]
    assert norms == pytest.approx(expected["gradient_norms"], rel=1e-3)


def test_assigning_in_chunks_changes_nothing(monkeypatch):
    case = CASES[2]
    whole = loss_of(case)(outputs_of(case), targets_of(case))
    monkeypatch.setattr(ota, "PAIRS_AT_ONCE", 1)
    assert loss_of(case)(outputs_of(case), targets_of(case)) == whole


def crowded_batch(seed):
    """Images with up to 150 boxes, or none. Coarse boxes and logits make many costs equal."""
    rng = np.random.default_rng(seed)
    counts = rng.permutation([150, *rng.choice([0, 1, 20, 100], 2)])
    case = {"name": seed, "size": 256, "batch": 3, "classes": int(rng.choice([1, 3, 20]))}
    sides = rng.lognormal(rng.uniform(2.2, 4), rng.uniform(0, 0.7), (counts.sum(), 2)).clip(1, 250)
    corners = rng.random(sides.shape) * (256 - sides) * rng.choice([0.3, 1])
    boxes = np.hstack([corners, corners + sides]).astype(np.float32)
    if seed % 2:
        boxes = (boxes / 4).round() * 4 + np.float32([0, 0, 1, 1])
    labels = rng.integers(0, case["classes"], len(boxes))
    targets = Targets(image=np.repeat(np.arange(3), counts), boxes=boxes, labels=labels)
    scale = [0, 0.3, 1, 3, 12][seed % 5]
    outputs = [level.detach() * scale for level in outputs_of(case)]
    return case, [level.round() if seed % 3 else level for level in outputs], targets


@pytest.mark.parametrize("seed", range(20))
def test_leaving_out_distant_pairs_changes_no_bit(seed, monkeypatch):
    case, outputs, targets = crowded_batch(seed)

    def terms_and_gradients():
        leaves = [level.clone().requires_grad_() for level in outputs]
        terms = loss_of(case)(leaves, targets).values()
        return [*terms, *torch.autograd.grad(sum(terms), leaves)]

    monkeypatch.setattr(ota, "CROWDED", 640)
    monkeypatch.setattr(ota, "MOST_OVERLAPPING", np.inf)
    near = terms_and_gradients()
    monkeypatch.setattr(ota, "CROWDED", 10**9)
    assert all(map(torch.equal, near, terms_and_gradients()))


def test_a_crowded_batch_shows_that_it_diverged(monkeypatch):
    monkeypatch.setattr(ota, "CROWDED", 640)
    monkeypatch.setattr(ota, "MOST_OVERLAPPING", np.inf)
    case, outputs, targets = crowded_batch(1)
    assert loss_of(case)([level * torch.nan for level in outputs], targets)["box"].isnan()


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_images_does_not_matter(seed):
    case = CASES[1]
    outputs, targets = outputs_of(case), targets_of(case)
    order = np.random.default_rng(seed).permutation(case["batch"])
    image = np.argsort(order)[targets.image]
    rows = np.argsort(image, kind="stable")
    moved = Targets(image=image[rows], boxes=targets.boxes[rows], labels=targets.labels[rows])
    shuffled = loss_of(case)([level[order] for level in outputs], moved)
    torch.testing.assert_close(shuffled, loss_of(case)(outputs, targets))


def test_a_box_that_suits_no_anchor_counts_as_background():
    case = CASES[0] | {"targets": [[0, 0, 0.5, 0.5, 0.004, 0.004]]}
    terms = loss_of(case)(outputs_of(case), targets_of(case))
    assert terms == loss_of(case)(outputs_of(case), targets_of(case | {"targets": []}))
