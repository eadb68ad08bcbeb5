"""The normalised Wasserstein distance (Wang et al., 2021), for objects of a few pixels.

Each box stands for a Gaussian, so the loss changes smoothly even between boxes that lie apart.
"""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from nets.losses.base import Args, BoxLoss, Run
from nets.losses.boxes import EPS, PENALTIES, Pair


class NwdArgs(Args):
    constant: float | None = Field(default=None, gt=0)
    """In input pixels. Unset, it is the training boxes' mean size, as in the paper."""
    iou_share: float = Field(default=0.0, ge=0, le=1)
    """The weight of `iou_loss` in a mix of the two."""
    iou_loss: Literal["iou", "giou", "diou", "ciou", "siou", "eiou"] = "ciou"

    @model_validator(mode="after")
    def _mixed(self) -> Self:
        if self.model_fields_set & {"iou_loss", "iou_share"} == {"iou_loss"}:
            raise ValueError("iou_loss has no effect without iou_share. Set that too")
        return self


class Nwd(BoxLoss):
    def __init__(self, args: NwdArgs, run: Run) -> None:
        super().__init__()
        self.args, self.constant = args, args.constant or run.box_size

    def forward(self, predicted: Tensor, target: Tensor, positive: Tensor) -> tuple[Tensor, Tensor]:
        pair = Pair(predicted, target)
        squared = pair.offset().square() + ((pair.a_size - pair.b_size) / 2).square()
        similarity = torch.exp(-(squared.sum(-1) + EPS).sqrt() / self.constant)
        if share := self.args.iou_share:
            similarity = similarity.lerp(pair.iou - PENALTIES[self.args.iou_loss](pair), share)
        return 1 - similarity, pair.iou
