"""YOLOv7's implicit head: one output layer per stride, and the decoding of its logits."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nets.models.folding import Foldable
from nets.models.layers import FoldedConv, Kernel


def object_prior(stride: int) -> float:
    """The logit of a cell's score at which a level finds 8 objects in 640×640 pixels."""
    return math.log(8 / (640 / stride) ** 2)


def prior_logits(classes: int, stride: int) -> Tensor:
    """One anchor's (5 + classes) logits before training."""
    each_class = math.log(0.6 / (classes - 0.99))
    return torch.tensor([0, 0, 0, 0, object_prior(stride), *[each_class] * classes])


class ImplicitConv(Foldable):
    """`scale · conv(x + shift)`, with both learned vectors applied to the 1×1 kernel, not to x."""

    shift: Tensor
    scale: Tensor

    def __init__(
        self, inputs: int, classes: int, stride: int, anchors: int, implicit: bool = True
    ) -> None:
        super().__init__()
        self.classes, self.stride = classes, stride
        outputs = anchors * (5 + classes)
        self.conv = Kernel(inputs, outputs, 1)
        # Without `implicit` they are constants, so that the weights of either form fit the other.
        held = nn.Parameter if implicit else nn.Buffer
        self.shift, self.scale = held(torch.zeros(inputs)), held(torch.ones(outputs))

    @torch.no_grad()
    def draw(self) -> None:
        """Draw the vectors, and move the drawn bias by the prior."""
        if isinstance(self.shift, nn.Parameter):
            self.shift.normal_(0, 0.02)
            self.scale.normal_(1, 0.02)
        assert self.conv.bias is not None
        self.conv.bias.view(-1, 5 + self.classes).add_(prior_logits(self.classes, self.stride))

    def _kernel(self) -> tuple[Tensor, Tensor]:
        weight = self.conv.weight
        assert self.conv.bias is not None
        # A product and a sum stay in fp32 under autocast, which a matrix product would not.
        bias = (weight.flatten(1) * self.shift).sum(1) + self.conv.bias
        return weight * self.scale.view(-1, 1, 1, 1), bias * self.scale

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, *self._kernel())

    def fold(self) -> FoldedConv:
        return FoldedConv(*self._kernel(), 1, "none")


def by_anchor(logits: Tensor, anchors: int) -> Tensor:
    """A view of (B, anchors · (5 + classes), H, W) as (B, anchors, H, W, 5 + classes)."""
    return logits.unflatten(1, (anchors, -1)).permute(0, 1, 3, 4, 2)


def decode_logits(
    outputs: Sequence[Tensor], anchors: Tensor, strides: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Corner boxes (B, K, 4) and scores (B, K, classes), ordered by stride, anchor, y, x."""
    boxes, scores = [], []
    for logits, sizes, stride in zip(outputs, anchors, strides, strict=True):
        values = logits.float().sigmoid()
        rows, columns = (torch.arange(side, device=values.device) for side in values.shape[2:4])
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        centre = (values[..., :2] * 2 + (cells - 0.5)) * stride
        half = values[..., 2:4].square() * (2 * sizes.view(-1, 1, 1, 2))
        boxes.append(torch.cat([centre - half, centre + half], -1).flatten(1, 3))
        objectness, classes = values[..., 4:5], values[..., 5:]
        # With one class the class logit is never trained.
        scores.append(
            (objectness if classes.shape[-1] == 1 else objectness * classes).flatten(1, 3)
        )
    return torch.cat(boxes, 1), torch.cat(scores, 1)
