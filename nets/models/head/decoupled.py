"""YOLOX's decoupled head (Ge et al., 2021), giving the logits that YOLOv7's anchors take."""

import torch
from torch import Tensor, nn

from nets.models.graph import Shape
from nets.models.head.anchors import prior_logits
from nets.models.head.tower import tower
from nets.models.layers import Activation, Conv


class Decoupled(nn.Module):
    """A 1×1 convolution, then one tower for the box and its objectness, and one for the class.

    With one class, objectness is the only score that is trained, so the class tower gives it.
    """

    def __init__(
        self, shape: Shape, width: int, classes: int, anchors: int, activation: Activation
    ) -> None:
        super().__init__()
        self.anchors = anchors
        prior, split = prior_logits(classes, shape.stride), 4 if classes == 1 else 5
        self.reduce = Conv(shape.channels, width, activation)
        self.box = tower(width, width, prior[:split].repeat(anchors), activation)
        self.label = tower(width, width, prior[split:].repeat(anchors), activation)

    def forward(self, x: Tensor) -> Tensor:
        """(B, anchors · (5 + classes), H, W), channels-last."""
        x = self.reduce(x)
        parts = [each(x).permute(0, 2, 3, 1) for each in (self.box, self.label)]
        joined = torch.cat([part.unflatten(3, (self.anchors, -1)) for part in parts], 4)
        return joined.flatten(3).permute(0, 3, 1, 2)
