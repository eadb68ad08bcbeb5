"""Trying the user's box loss before anything trains with it, and taking its snapshot."""

import copy
from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor

from nets.config import LossConfig
from nets.losses.own import OwnLoss
from nets.models.build import faithful_snapshot
from nets.models.response import Response, sampled
from nets.models.seeding import seeded
from nets.usercode import Code

_CENTRES = torch.tensor([[40.0, 52], [131, 77], [300, 410], [90, 200], [505, 333]]).repeat(1, 2)
_HALVES = torch.tensor([[6.0, 9], [20, 11], [64, 64], [13, 40], [110, 75]]).repeat(1, 2)


def _boxes(shift: float = 0, scale: float = 1) -> Tensor:
    """Five boxes, moved by `shift` times their sides, and scaled about their centres."""
    return _CENTRES + _HALVES * (2 * shift + scale * torch.tensor([-1, -1, 1, 1]))


_TRUE, _CLOSE, _POOR = _boxes(), _boxes(0.02, 1.03), _boxes(0.2, 1.2)
CASES = {
    "overlapping boxes": (torch.cat([_CLOSE, _POOR]), _TRUE.repeat(2, 1)),
    "identical boxes": (_TRUE, _TRUE),
    "boxes with the same centre": (_boxes(scale=0.5), _TRUE),
    "boxes that lie apart": (_boxes(3), _TRUE),
    "boxes smaller than a pixel": (_boxes(0.001, 0.002), _boxes(scale=0.004)),
    "a single pair of boxes": (_POOR[:1], _TRUE[:1]),
}
"""Predicted and true boxes."""


def loss_code(config: LossConfig) -> Code | None:
    """A snapshot of the user's box loss, once it has passed `examine`. None for a built-in."""
    if not config.own_box:
        return None
    return faithful_snapshot([config.box], partial(examine, config), config.box_args.values())


def examine(config: LossConfig, code: Code) -> Response:
    """Refuses a loss that could not train, and returns its values on `CASES`."""
    with seeded(0, "loss.box"):
        loss = OwnLoss(config, code)
    start = copy.deepcopy(loss.state_dict())
    with code.inside(), torch.enable_grad():
        found = [_tried(loss, case) for case in CASES]
        if not all(isinstance(x, Tensor) and not x.requires_grad for x in _state(loss)):
            raise loss.refusal("must keep its state as buffers, updated from detached values.")
        with loss.blamed("to have its buffers restored"):
            loss.load_state_dict(start)
        again, gradient = _tried(loss, "overlapping boxes")
    if not gradient.any():
        raise loss.refusal(
            "gives no gradient to the predicted boxes. Compute it from its first argument with "
            "PyTorch's operations, without detach(), item() or NumPy."
        )
    if not torch.equal(found[0][0], again):
        raise loss.refusal(
            "gives other values for the same boxes later on, so a trial could not be resumed or "
            "repeated. Keep its state in the buffers of a torch.nn.Module, and take any random "
            "numbers from PyTorch."
        )
    close, poor = again.view(2, -1).mean(1).tolist()
    if close >= poor:
        raise loss.refusal(
            f"gives {close:.3g} for boxes that nearly match and {poor:.3g} for poor ones. It must "
            "be lower for the better box: return 1 − IoU, for example, and not IoU."
        )
    return sampled(losses for losses, _ in found)


def _state(loss: OwnLoss) -> Iterable[object]:
    return loss.state_dict(keep_vars=True).values()


def _tried(loss: OwnLoss, case: str) -> tuple[Tensor, Tensor]:
    """The losses and their gradient, both finite."""
    predicted, target = CASES[case][0].clone().requires_grad_(), CASES[case][1]
    positive = torch.ones(len(target), dtype=torch.bool)
    with loss.blamed(f"on {case}"), seeded(0, case):
        losses, _ = loss(predicted, target, positive)
        if losses.requires_grad:
            losses.sum().backward()
    gradient = torch.zeros_like(predicted) if predicted.grad is None else predicted.grad
    for name, values in (("value", losses), ("gradient", gradient)):
        if not values.isfinite().all():
            raise loss.refusal(
                f"has a {name} that is not finite on {case}. Add a small number, such as 1e-7, "
                "wherever it divides by a value that can be zero, or takes its root or logarithm."
            )
    return losses.detach(), gradient
