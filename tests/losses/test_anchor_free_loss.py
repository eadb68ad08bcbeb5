import math

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from nets.config import LossConfig
from nets.losses import aligned
from nets.losses.anchor_free import AnchorFreeLoss, distribution_focal
from nets.losses.base import Run
from nets.losses.registry import box_loss, built_in_losses
from nets.models.head import decode_distances
from nets.samples import Targets

SIDE = 64


def cells(strides):
    """Each cell's centre and stride, in pixels."""
    grids = [(x, y, s) for s in strides for y, x in np.ndindex(SIDE // s, SIDE // s)]
    return torch.tensor([((x + 0.5) * s, (y + 0.5) * s, s) for x, y, s in grids])


def batch(seed, strides):
    """Three images, one of them empty, with boxes from under a pixel to the whole image."""
    rng, grid = np.random.default_rng(seed), cells(strides).repeat(3, 1)
    counts = rng.permutation([0, 2, 25])
    sides = np.exp(rng.uniform(-1, math.log(SIDE), (counts.sum(), 2)))
    corners = rng.choice([0, 1, *rng.random(8)], sides.shape) * (SIDE - sides)
    targets = Targets(
        image=np.arange(3).repeat(counts),
        boxes=np.hstack([corners, corners + sides]).astype(np.float32),
        labels=rng.integers(0, 2, len(sides)),
    )
    reach = torch.tensor(rng.uniform(1.2, 3, (len(grid), 4))).float() * grid[:, 2:]
    boxes = torch.cat([grid[:, :2] - reach[:, :2], grid[:, :2] + reach[:, 2:]], 1)
    return torch.tensor(rng.normal(size=(len(grid), 2))).float(), boxes, targets


def one_box_at_a_time(logits, boxes, targets, strides):
    """TOOD's rule, written plainly: the target of each (cell, box) that is a positive."""
    grid, claims = cells(strides), []
    for box, (image, corners) in enumerate(zip(targets.image, targets.boxes, strict=True)):
        corners = torch.tensor(corners)
        half = ((corners[2:] - corners[:2]) / 2).maximum(grid[:, 2:] * (grid[:, 2:] == strides[0]))
        inside = ((grid[:, :2] - (corners[2:] + corners[:2]) / 2).abs() < half).all(1)
        rows = inside.nonzero()[:, 0] + image * len(grid)
        iou = box_iou(boxes[rows], corners[None])[:, 0].double()
        alignment = logits[rows, targets.labels[box]].sigmoid() ** 0.5 * iou**6
        for rank, best in enumerate(alignment.argsort(descending=True)[:10]):
            claims.append((rank == 0, iou[best].item(), rows[best].item(), box, alignment[best]))
    winners = {row: (box, iou, t.item()) for _, iou, row, box, t in sorted(claims)}
    found = {}
    for row, (box, _, alignment) in winners.items():
        _, iou, most = np.max([each for each in winners.values() if each[0] == box], 0)
        found[row, box] = alignment / most * max(iou, 0.1)
    return found


@pytest.mark.parametrize("at_once", [1, aligned.PAIRS_AT_ONCE])
@pytest.mark.parametrize("strides", [(8, 16, 32), (4, 64), (32,)])
@pytest.mark.parametrize("seed", range(3))
def test_assignment_follows_the_paper(seed, strides, at_once, monkeypatch):
    monkeypatch.setattr(aligned, "PAIRS_AT_ONCE", at_once)
    logits, boxes, targets = batch(seed, strides)
    found = aligned.assign(logits, boxes, targets, np.array(strides), SIDE)
    rows = zip(*(each.tolist() for each in found), strict=True)
    positives = {(row, box): score for row, box, score in rows if score}
    assert positives == pytest.approx(one_box_at_a_time(logits, boxes, targets, strides), rel=1e-3)


def test_the_distribution_loss_follows_the_paper():
    logits = torch.randn(16, generator=torch.Generator().manual_seed(0))
    chances = logits.softmax(0).log()
    found = distribution_focal(logits.expand(3, 16), torch.tensor([2.25, -0.5, 99]))
    wanted = [0.75 * chances[3] + 0.25 * chances[4], chances[:2].mean(), chances[15]]
    torch.testing.assert_close(found, -torch.stack(wanted))


def loss_of(kind="ciou", device="cpu"):
    config = LossConfig(box=kind)
    box = box_loss(config, Run(SIDE)).to(device)
    sizes = {"strides": (8, 16), "classes": 2, "image_size": SIDE}
    return AnchorFreeLoss(config, box, device=torch.device(device), **sizes)


def flat_outputs(images, device="cpu"):
    shapes = [(images, 1, side, side, 66) for side in (8, 4)]
    return [torch.zeros(shape, device=device, requires_grad=True) for shape in shapes]


def test_an_object_between_the_cells_centres_is_learnt_even_inside_a_large_one():
    wanted = np.float32([[14.5, 23, 17, 25.5], [6, 14, 26, 34]])
    targets = Targets(image=np.zeros(2, int), boxes=wanted, labels=np.arange(2))
    outputs, loss = flat_outputs(1), loss_of()
    optimizer = torch.optim.Adam(outputs, 0.3, betas=(0.8, 0.9), eps=1e-12)
    for step in range(120):
        optimizer.param_groups[0]["lr"] = 0.3 * (1 - step / 120)
        optimizer.zero_grad()
        sum(loss(outputs, targets).values()).backward()
        optimizer.step()
    (boxes,), (scores,) = decode_distances(outputs, (8, 16), 2)
    assert box_iou(boxes[scores.argmax(0)], torch.tensor(wanted)).diagonal().min() > 0.8
    assert scores.amax(0).min() > 0.5


@pytest.mark.parametrize("kind", built_in_losses())
def test_every_box_loss_has_a_finite_gradient_even_for_boxes_without_area(kind):
    outputs = flat_outputs(3)
    outputs[0].data[..., :64:16] = 30
    terms = loss_of(kind)(outputs, batch(0, (8, 16))[2])
    gradients = torch.autograd.grad(terms["box"], outputs)
    assert all(each.isfinite().all() and each.abs().max() < 1 for each in gradients)
    assert gradients[1].any()


def test_it_never_reads_a_prediction_on_the_host(monkeypatch):
    """A tensor on the meta device has no values to wait for."""
    for module in ("aligned", "anchor_free"):
        monkeypatch.setattr(f"nets.losses.{module}.upload", lambda x, on: torch.tensor(x).to(on))
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda _, enabled: autocast("cpu", enabled=enabled))
    loss = loss_of("wiou", "meta")
    assert loss(flat_outputs(3, "meta"), batch(0, (8, 16))[2])["box"].is_meta
    loss.box.advance(1)


def test_a_diverged_model_shows_in_the_loss():
    outputs = [each * torch.nan for each in flat_outputs(3)]
    assert sum(loss_of()(outputs, batch(0, (8, 16))[2]).values()).isnan()
