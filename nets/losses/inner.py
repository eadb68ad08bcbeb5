"""Inner-IoU (Zhang et al., 2023): another loss, with its IoU taken between rescaled boxes."""

import torch
from pydantic import Field
from torch import Tensor

from nets.losses.base import Args, BoxLoss
from nets.losses.boxes import Pair


class InnerArgs(Args):
    ratio: float = Field(default=0.7, ge=0.5, le=1.5)
    """Of a rescaled box's sides to the real ones. Above 1 suits small objects."""


class Inner(BoxLoss):
    def __init__(self, args: InnerArgs, outer: BoxLoss) -> None:
        super().__init__()
        self.ratio, self.outer = args.ratio, outer

    def forward(self, predicted: Tensor, target: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
        losses, quality = self.outer(predicted, target, positive)
        inner = Pair(self._rescaled(predicted), self._rescaled(target))
        return losses + Pair(predicted, target).iou - inner.iou, quality

    def _rescaled(self, boxes: Tensor) -> Tensor:
        low, high = boxes.split(2, -1)
        margin = (high - low) * ((1 - self.ratio) / 2)
        return torch.cat([low + margin, high - margin], -1)

    def advance(self, batches: float) -> None:
        self.outer.advance(batches)
