"""Up-samplers that learn nothing."""

import torch.nn.functional as F
from torch import Tensor, nn

from nets.models.blocks import Nearest
from nets.models.layers import Activation, no_autocast
from nets.models.parts.conv import projection


class Repeat(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, activation: Activation) -> None:
        super().__init__(projection(inputs, outputs, activation), Nearest())


class Bilinear(nn.Module):
    def __init__(self, inputs: int, outputs: int, activation: Activation) -> None:
        super().__init__()
        self.project = projection(inputs, outputs, activation)

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        with no_autocast(x):
            return F.interpolate(x, scale_factor=2.0, mode="bilinear")
