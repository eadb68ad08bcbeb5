"""An anchor-free head: each cell gives class scores, and a distribution over its distance to each
side of the box (Li et al., 2020, "Generalized Focal Loss")."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nets.models.graph import Shape
from nets.models.head.anchors import object_prior
from nets.models.head.tower import tower
from nets.models.layers import Activation, scaled

FIRST_BIN = -1
"""The distance that it stands for, in cells. The paper's is 0, with which a box must contain its
cell's centre. An object smaller than a cell often contains none."""
SMALLEST_SIDE = 0.01
"""In cells. Negative distances could otherwise turn a box inside out."""


def bins_for(coarsest_stride: int) -> int:
    """16, or more where the coarse levels are left out, so that a box can still span 896 pixels."""
    return 16 * max(32 // coarsest_stride, 1)


class AnchorFree(nn.Module):
    def __init__(
        self, shape: Shape, width: int, classes: int, bins: int, activation: Activation
    ) -> None:
        super().__init__()
        # Boxes start under three cells wide. From flat distributions they would start at thirteen.
        near = -0.7 * (torch.arange(bins) + FIRST_BIN - 1).abs()
        rare = torch.full((classes,), object_prior(shape.stride) - math.log(classes))
        self.sides = tower(shape.channels, min(width, 64), near.repeat(4), activation)
        width = max(width, scaled(min(classes, 100), 1))
        self.scores = tower(shape.channels, width, rare, activation)

    def forward(self, x: Tensor) -> Tensor:
        """(B, 4 · bins + classes, H, W). The sides are left, top, right and bottom."""
        return torch.cat([self.sides(x), self.scores(x)], 1)


def cell_centres(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows · columns, 2) x and y, in cells."""
    ys, xs = (torch.arange(side, device=device) + 0.5 for side in (rows, columns))
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1)


def expected_boxes(logits: Tensor, centres: Tensor) -> Tensor:
    """Corners (..., 4) in cells, from the logits (..., 4 · bins) of cells at `centres` (..., 2)."""
    chances = logits.unflatten(-1, (4, -1)).softmax(-1)
    values = torch.arange(chances.shape[-1], device=logits.device) + FIRST_BIN
    before, after = (chances * values).sum(-1).split(2, -1)
    middle, half = centres + (after - before) / 2, (before + after).clamp(min=SMALLEST_SIDE) / 2
    return torch.cat([middle - half, middle + half], -1)


def decode_distances(
    outputs: Sequence[Tensor], strides: Sequence[int], classes: int
) -> tuple[Tensor, Tensor]:
    """Corner boxes (B, K, 4) and scores (B, K, classes), ordered by stride, y, x."""
    boxes, scores = [], []
    for level, stride in zip(outputs, strides, strict=True):
        logits = level.float().flatten(1, 3)
        centres = cell_centres(level.shape[2], level.shape[3], level.device)
        boxes.append(expected_boxes(logits[..., :-classes], centres) * stride)
        scores.append(logits[..., -classes:].sigmoid())
    return torch.cat(boxes, 1), torch.cat(scores, 1)
