"""Wise-IoU v3 (Tong et al., 2023): most weight goes to the boxes of ordinary quality."""

import torch
import torch.distributed as dist
from pydantic import Field
from torch import Tensor

from nets.losses.base import Args, BoxLoss, Run
from nets.losses.boxes import EPS, Pair

SETTLING_SHARE = 0.3
"""Of the training. By then the running mean has kept 5% of its starting value."""


class WiouArgs(Args):
    alpha: float = Field(default=1.9, gt=1)
    delta: float = Field(default=3.0, gt=0)
    """A box whose IoU loss is this many times the running mean has weight 1."""
    momentum: float | None = Field(default=None, gt=0, le=1)
    """Each batch's share in the running mean. Unset, it follows the length of the training."""


class WiseIou(BoxLoss):
    mean: Tensor
    """The running mean of 1 − IoU. It moves only at optimiser steps, so it does not depend on how
    workers share out the micro-batches."""
    pending: Tensor
    """The sum of 1 − IoU, and the number of boxes, since the last step."""

    def __init__(self, args: WiouArgs, run: Run) -> None:
        super().__init__()
        self.args = args
        self.momentum = args.momentum or 1 - 0.05 ** (1 / (SETTLING_SHARE * run.batches))
        self.register_buffer("mean", torch.ones(()))
        self.register_buffer("pending", torch.zeros(2))

    def forward(self, predicted: Tensor, target: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
        pair, alpha, delta = Pair(predicted, target), self.args.alpha, self.args.delta
        loss = 1 - pair.iou
        with torch.no_grad():
            self.pending += torch.stack([(loss * positive).sum(), positive.sum()])
            outlier = loss / (self.mean + EPS)
            focus = outlier / (delta * alpha ** (outlier - delta))
            diagonal = pair.hull().square().sum(-1) + EPS
        return focus * torch.exp(pair.offset().square().sum(-1) / diagonal) * loss, pair.iou

    def advance(self, batches: float) -> None:
        if dist.is_initialized():
            dist.all_reduce(self.pending)
        total, count = self.pending
        share = (1 - (1 - self.momentum) ** batches) * (count > 0)
        self.mean += share * (total / count.clamp(min=1) - self.mean)
        self.pending.zero_()
