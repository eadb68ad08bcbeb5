"""YOLOv7's loss (Wang et al. 2022), with no host synchronisation."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nets.config import LossConfig
from nets.hardware import upload
from nets.losses.base import BoxLoss, Run
from nets.losses.candidates import neighbour_cells
from nets.losses.classes import class_targets, score_loss
from nets.losses.ota import assign
from nets.losses.registry import box_loss
from nets.samples import Targets

LEVEL_WEIGHTS = {8: 4.0, 16: 1.0, 32: 0.4}
"""Of the mean objectness loss, by stride."""


def _level_weight(stride: int) -> float:
    """At any other stride, a cell weighs as much as one of the nearest of those."""
    nearest = min(max(stride, 8), 32)
    return LEVEL_WEIGHTS[nearest] * (nearest / stride) ** 2


class YoloLoss:
    """Each term is averaged within a level, then summed over the levels."""

    def __init__(
        self,
        config: LossConfig,
        *,
        anchors: Tensor,
        strides: Sequence[int],
        classes: int,
        image_size: int,
        box: BoxLoss | None = None,
    ) -> None:
        self.config, self.classes, self.image_size = config, classes, image_size
        self.box = box or box_loss(config, Run(image_size))
        self.anchors, self.strides = anchors.cpu().numpy().copy(), np.array(strides)
        cells = anchors.shape[1] * (image_size // self.strides) ** 2
        gain = config.object_gain * (image_size / 640) ** 2
        by_level = np.array([*map(_level_weight, strides)])
        weights = np.repeat(gain * by_level / cells, cells).astype(np.float32)
        self.cell_weights = upload(weights, anchors.device)
        self.levels = torch.arange(len(strides), device=anchors.device)[:, None]

    def __call__(self, outputs: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        """`outputs` are fp32, per level (B, anchors, H, W, 5 + classes)."""
        with torch.autocast(outputs[0].device.type, enabled=False):
            predictions = torch.cat([level.flatten(1, 3) for level in outputs], dim=1)
            objectness = predictions[..., 4]
            wanted = torch.zeros_like(objectness, memory_format=torch.contiguous_format)
            box, classes = self._positives(predictions.flatten(0, 1), targets, wanted.view(-1))
            missed = score_loss(objectness, wanted, self.config, self.cell_weights)
            return {"box": box, "object": missed / len(predictions), "class": classes}

    def _positives(
        self, predictions: Tensor, targets: Targets, objectness: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The box and class terms. Writes each positive's target into `objectness`."""
        config, device = self.config, predictions.device
        nothing = predictions.new_zeros(())
        found = neighbour_cells(
            targets, self.anchors, self.strides, self.image_size, config.anchor_ratio
        )
        if not len(found.row):
            return nothing, nothing
        row, level, owner = upload(np.stack([found.row, found.level, found.target]), device)
        cell, stride, anchor = upload(found.frame, device).split([2, 1, 2], dim=1)
        wanted, labels = upload(targets.boxes, device), upload(targets.labels, device)

        logits = predictions.index_select(0, row)
        xy, wh = logits[:, :4].sigmoid().split(2, dim=1)
        centre, half = (2 * xy + (cell - 0.5)) * stride, wh.square() * (2 * anchor)
        boxes = torch.cat([centre - half, centre + half], dim=1)

        positive = torch.ones_like(row, dtype=torch.bool)
        if config.assignment == "ota":
            counts = np.bincount(targets.image[found.target], minlength=targets.image[-1] + 1)
            spans = np.column_stack([counts.cumsum() - counts, counts])[targets.image]
            owner, positive = assign(
                logits, boxes, wanted, labels, upload(spans, device), int(counts.max())
            )
        members = (level == self.levels) & positive
        share = (members / members.sum(1, keepdim=True).clamp(min=1)).sum(0)

        losses, quality = self.box(boxes, wanted[owner], positive)
        # Where boxes share a cell and anchor, the best quality is the target, whatever their order.
        objectness.scatter_reduce_(0, row, quality.detach() * positive, "amax")
        box = config.box_gain * (losses * share).sum()
        if self.classes == 1:
            return box, nothing
        right = class_targets(labels[owner], self.classes, config)
        wrong = score_loss(logits[:, 5:], right, config, share[:, None])
        # The mean over classes and the gain's factor of classes / 80 cancel to this.
        return box, wrong * (config.class_gain / 80)
