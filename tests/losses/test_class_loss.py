import pytest
import torch
from torchvision.ops import sigmoid_focal_loss

from nets.config import LossConfig
from nets.losses.classes import class_targets, score_loss

LOGITS = 4 * torch.randn(50, 3, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(50) % 3


@pytest.mark.parametrize(("gamma", "alpha"), [(2, 0.25), (1.5, None), (0, 0.6), (0, None)])
def test_focal_loss_matches_torchvision(gamma, alpha):
    config, logits = LossConfig(focal_gamma=gamma, focal_alpha=alpha), LOGITS.clone()
    wanted = class_targets(LABELS, 3, config)
    ours = score_loss(logits.requires_grad_(), wanted, config)
    theirs = sigmoid_focal_loss(logits, wanted, alpha or -1, gamma, "sum")
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, theirs)))


@pytest.mark.parametrize("gamma", [0.5, 2])
def test_a_score_that_equals_its_soft_target_is_left_alone(gamma):
    logits = LOGITS.clone().requires_grad_()
    loss = score_loss(logits, LOGITS.sigmoid(), LossConfig(focal_gamma=gamma))
    torch.testing.assert_close(torch.autograd.grad(loss, logits)[0], torch.zeros(50, 3))


def test_smoothing_moves_each_target_towards_a_half():
    found = class_targets(torch.tensor([1]), 3, LossConfig(label_smoothing=0.1))
    torch.testing.assert_close(found, torch.tensor([[0.05, 0.95, 0.05]]))
