"""The Ghost module of GhostNet: More Features from Cheap Operations (Han et al., 2020)."""

import math

import torch
from torch import Tensor, nn

from nets.models.layers import Activation, Conv
from nets.models.parts.arguments import check_whole, check_window


class Ghost(nn.Module):
    """A convolution makes one in `ratio` of the channels, and depthwise ones make the rest."""

    stride = 1

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation,
        kernel: int = 3,
        ratio: int = 2,
        cheap_kernel: int = 3,
    ) -> None:
        super().__init__()
        check_window("kernel", kernel)
        check_whole("ratio", ratio, 2, 8)
        check_window("cheap_kernel", cheap_kernel)
        intrinsic, self.outputs = math.ceil(outputs / ratio), outputs
        self.primary = Conv(inputs, intrinsic, activation, kernel, self.stride)
        ghosts = intrinsic * (ratio - 1)
        self.cheap = Conv(intrinsic, ghosts, activation, cheap_kernel, groups=intrinsic)

    def forward(self, x: Tensor) -> Tensor:
        x = self.primary(x)
        return torch.cat([x, self.cheap(x)], 1)[:, : self.outputs]


class StridedGhost(Ghost):
    stride = 2
