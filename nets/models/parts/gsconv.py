"""GSConv, from Slim-neck by GSConv (Li et al., 2022)."""

import torch
from torch import Tensor, nn

from nets.models.layers import Activation, Conv
from nets.models.parts.arguments import check_window


class GsConv(nn.Module):
    """A convolution makes half of the channels and a depthwise one the rest. The two alternate."""

    stride = 1

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation,
        kernel: int = 3,
        cheap_kernel: int = 5,
    ) -> None:
        super().__init__()
        check_window("kernel", kernel)
        check_window("cheap_kernel", cheap_kernel)
        half = outputs // 2
        self.dense = Conv(inputs, half, activation, kernel, self.stride)
        self.cheap = Conv(half, half, activation, cheap_kernel, groups=half)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dense(x)
        pairs = torch.stack([each.permute(0, 2, 3, 1) for each in (x, self.cheap(x))], -1)
        return pairs.flatten(3).permute(0, 3, 1, 2)


class StridedGsConv(GsConv):
    stride = 2
