"""The anchor-free head's loss, with no host synchronisation: scores and boxes as in TOOD (Feng et
al. 2021), and the distribution focal loss (Li et al. 2020)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nets.config import LossConfig
from nets.hardware import upload
from nets.losses.aligned import assign
from nets.losses.base import BoxLoss
from nets.losses.classes import class_targets, score_loss
from nets.models.head.anchor_free import FIRST_BIN, cell_centres, expected_boxes
from nets.samples import Targets

SCALE = 1 / 64
"""Brings the usual gains to the size of the anchor head's loss, so the same rates suit both."""


def distribution_focal(logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each distance, weighted by how near they are.

    `logits` are (..., bins), and `distances` (...) are in cells.
    """
    bins = torch.arange(logits.shape[-1], device=logits.device)
    place = (distances - FIRST_BIN).clamp(0, len(bins) - 1)
    nearness = (1 - (place[..., None] - bins).abs()).clamp(min=0)
    return -(nearness * logits.log_softmax(-1)).sum(-1)


class AnchorFreeLoss:
    """Positives weigh as much as their score's target, and each term is over the sum of those."""

    def __init__(
        self,
        config: LossConfig,
        box: BoxLoss,
        *,
        strides: Sequence[int],
        classes: int,
        image_size: int,
        device: torch.device,
    ) -> None:
        self.config, self.box, self.classes, self.image_size = config, box, classes, image_size
        self.strides = np.array(strides)
        sides = image_size // self.strides
        self.centres = torch.cat([cell_centres(side, side, device) for side in sides.tolist()])
        self.cell_strides = upload(self.strides.repeat(sides**2), device).float()[:, None]

    def __call__(self, outputs: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        """`outputs` are fp32, per level (B, 1, H, W, 4 · bins + classes)."""
        config = self.config
        with torch.autocast(outputs[0].device.type, enabled=False):
            predictions = torch.cat([level.flatten(1, 3) for level in outputs], dim=1)
            sides, logits = predictions.tensor_split([-self.classes], dim=2)
            logits = logits.flatten(0, 1)
            wanted = logits.new_zeros(logits.shape)
            box = dfl = total = logits.new_zeros(())
            if len(targets.boxes):
                box, dfl, total = self._positives(sides, logits, targets, wanted)
            scale = SCALE / total.clamp(min=1)
            return {
                "box": box * scale * config.free_box_gain,
                "class": score_loss(logits, wanted, config) * scale * config.free_class_gain,
                "dfl": dfl * scale * config.dfl_gain,
            }

    def _positives(
        self, sides: Tensor, logits: Tensor, targets: Targets, scores: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The box and distribution terms' weighted sums, and the sum of the weights.

        Writes each positive's targets into `scores`.
        """
        every_box = (expected_boxes(sides.detach(), self.centres) * self.cell_strides).flatten(0, 1)
        row, owner, weight = assign(logits, every_box, targets, self.strides, self.image_size)
        wanted, labels = (upload(x, row.device)[owner] for x in (targets.boxes, targets.labels))
        right = class_targets(labels, self.classes, self.config)
        scores.index_add_(0, row, weight[:, None] * right)

        cell = row % len(self.centres)
        centre, stride = self.centres[cell], self.cell_strides[cell]
        chosen = sides.flatten(0, 1).index_select(0, row)
        losses, _ = self.box(expected_boxes(chosen, centre) * stride, wanted, weight > 0)
        low, high = (wanted / stride).split(2, 1)
        distances = torch.cat([centre - low, high - centre], 1)
        dfl = distribution_focal(chosen.unflatten(1, (4, -1)), distances).mean(1)
        return (losses * weight).sum(), (dfl * weight).sum(), weight.sum()
