import math

import pytest
import torch
from torchvision import ops

from nets.errors import InputError
from nets.losses.boxes import PENALTIES, box_quality


def random_boxes(seed):
    values = torch.rand(200, 4, generator=torch.Generator().manual_seed(seed)) * 50
    return torch.cat([values[:, :2], values[:, :2] + values[:, 2:] + 1], dim=1)


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("iou", lambda a, b: 1 - ops.box_iou(a, b).diagonal()),
        ("giou", ops.generalized_box_iou_loss),
        ("diou", ops.distance_box_iou_loss),
        ("ciou", ops.complete_box_iou_loss),
    ],
)
def test_values_and_gradients_match_torchvision(kind, reference):
    a, b = random_boxes(0).requires_grad_(), random_boxes(1)
    ours, theirs = 1 - box_quality(kind)(a, b), reference(a, b)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), a) for loss in (ours, theirs)))


def test_siou_matches_its_published_formula():
    # Centres (2, 1) and (5, 3), sizes 4×2 and 6×4, overlap 2, union 30, enclosing box 8×5.
    angle = 1 - 2 * math.sin(math.asin(2 / math.hypot(3, 2)) - math.pi / 4) ** 2
    distance = sum(1 - math.exp(-(2 - angle) * rho**2) for rho in (3 / 8, 2 / 5))
    shape = sum((1 - math.exp(-omega)) ** 4 for omega in (2 / 6, 2 / 4))
    quality = box_quality("siou")(torch.tensor([0.0, 0, 4, 2]), torch.tensor([2.0, 1, 8, 5]))
    assert 1 - quality.item() == pytest.approx(1 - 2 / 30 + (distance + shape) / 2)


@pytest.mark.parametrize("kind", PENALTIES)
def test_identical_boxes_have_no_loss_and_a_finite_gradient(kind):
    boxes = random_boxes(2).requires_grad_()
    quality = box_quality(kind)(boxes, boxes.detach())
    torch.testing.assert_close(quality, torch.ones(200))
    assert torch.autograd.grad(quality.sum(), boxes)[0].isfinite().all()


def test_an_unknown_loss_names_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'siou'"):
        box_quality("SIoU")
