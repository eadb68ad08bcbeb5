import math

import pytest
import torch
from torchvision import ops

from nets.config import LossConfig
from nets.errors import InputError
from nets.losses.base import Run
from nets.losses.registry import box_loss, built_in_losses

# Centres (2, 1) and (5, 3), sizes 4×2 and 6×4, overlap 2, union 30, enclosing box 8×5.
PAIR = torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([[2.0, 1, 8, 5]])
RUN = Run(image_size=10, box_size=6, batches=100)


def made(kind, **args):
    return box_loss(LossConfig(box=kind, box_args=args), RUN)


def losses(loss, a, b):
    return loss(a, b, torch.ones(len(a), dtype=torch.bool))[0]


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
    ours, theirs = losses(made(kind), a, b), reference(a, b)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), a) for loss in (ours, theirs)))


def test_siou_matches_its_published_formula():
    angle = 1 - 2 * math.sin(math.asin(2 / math.hypot(3, 2)) - math.pi / 4) ** 2
    distance = sum(1 - math.exp(-(2 - angle) * rho**2) for rho in (3 / 8, 2 / 5))
    shape = sum((1 - math.exp(-omega)) ** 4 for omega in (2 / 6, 2 / 4))
    assert losses(made("siou"), *PAIR).item() == pytest.approx(1 - 2 / 30 + (distance + shape) / 2)


IOU, DIOU, WASSERSTEIN = 1 - 2 / 30, 1 - 2 / 30 + 13 / 89, math.sqrt(13 + 1 + 1)
# At ratio 1.5 the boxes are (-1, -0.5, 5, 2.5) and (0.5, 0, 9.5, 6).
INNER = 4.5 * 2.5 / (18 + 54 - 4.5 * 2.5)


@pytest.mark.parametrize(
    ("kind", "args", "wanted"),
    [
        ("eiou", {}, DIOU + 4 / 64 + 4 / 25),
        ("mpdiou", {}, IOU + (4 + 1) / 200 + (16 + 9) / 200),
        ("nwd", {}, 1 - math.exp(-WASSERSTEIN / 6)),
        ("nwd", {"constant": 12.8}, 1 - math.exp(-WASSERSTEIN / 12.8)),
        (
            "nwd",
            {"iou_share": 0.25, "iou_loss": "diou"},
            0.75 * (1 - math.exp(-WASSERSTEIN / 6)) + 0.25 * DIOU,
        ),
        ("wiou", {}, IOU / (3 * 1.9 ** (IOU - 3)) * math.exp(13 / 89) * IOU),
        ("wiou", {"alpha": 2, "delta": 4}, IOU / (4 * 2 ** (IOU - 4)) * math.exp(13 / 89) * IOU),
        ("inner-iou", {}, 1 - 0.5 * 0.1 / (0.49 * 32 - 0.5 * 0.1)),
        ("inner-iou", {"ratio": 1.5}, 1 - INNER),
        ("inner-diou", {"ratio": 1.5}, DIOU + 2 / 30 - INNER),
    ],
)
def test_it_matches_its_published_formula(kind, args, wanted):
    assert losses(made(kind, **args), *PAIR).item() == pytest.approx(wanted)


def test_no_gradient_flows_through_wiou_s_weight_or_enclosing_box():
    a = PAIR[0].clone().requires_grad_()
    distance = (a[:, :2] + a[:, 2:] - torch.tensor([10, 6])).square().sum() / 4
    wanted = IOU / (3 * 1.9 ** (IOU - 3)) * (distance / 89).exp() * (1 - ops.box_iou(a, PAIR[1]))
    ours = losses(made("wiou"), a, PAIR[1])
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), a) for each in (ours, wanted)))


@pytest.mark.parametrize("kind", ["wiou", "inner-wiou"])
def test_wiou_s_mean_follows_the_positives_at_each_step(kind):
    loss = made(kind, momentum=0.5)
    (mean,) = (buffer for name, buffer in loss.named_buffers() if name.endswith("mean"))
    loss(torch.cat(PAIR), PAIR[1].repeat(2, 1), torch.tensor([True, False]))
    assert mean == 1
    for _ in range(2):  # The second step has no boxes.
        loss.advance(2)
        assert mean.item() == pytest.approx(0.25 + 0.75 * IOU)


@pytest.mark.parametrize("kind", built_in_losses())
def test_identical_boxes_have_no_loss_and_a_finite_gradient(kind):
    boxes = random_boxes(2).requires_grad_()
    found = losses(made(kind), boxes, boxes.detach())
    torch.testing.assert_close(found, torch.zeros(200), atol=1e-4, rtol=0)
    assert torch.autograd.grad(found.sum(), boxes)[0].isfinite().all()


@pytest.mark.parametrize("kind", built_in_losses())
def test_the_quality_is_a_fraction_at_any_size(kind):
    scales = torch.logspace(-3, 2, 200)[:, None]
    a, b = (random_boxes(3) * scales).requires_grad_(), random_boxes(4) * scales
    found, quality = made(kind)(a, b, torch.ones(200, dtype=torch.bool))
    assert quality.min() == 0 < quality.max() <= 1
    assert torch.autograd.grad(found.sum(), a)[0].isfinite().all()


@pytest.mark.parametrize(
    ("kind", "args", "message"),
    [
        ("SIoU", {}, "Did you mean 'siou'"),
        ("inner_ciou", {}, "Did you mean 'inner-ciou'"),
        ("inner-nwd", {}, "not a box loss"),
        ("ciou", {"ratio": 1}, "ciou has no argument 'ratio'. It takes none"),
        ("nwd", {"constnat": 1}, "Did you mean 'constant'"),
        ("nwd", {"constant": 0}, "constant is 0. .*greater than 0"),
        ("nwd", {"constant": True}, "constant is True. .*number"),
        ("nwd", {"iou_loss": "giou"}, "no effect without iou_share"),
        ("inner-wiou", {"alpha": 2, "ratio": 7}, "ratio is 7. .*1.5"),
    ],
)
def test_a_wrong_name_or_argument_is_refused(kind, args, message):
    with pytest.raises(InputError, match=message):
        made(kind, **args)
