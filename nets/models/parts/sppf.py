"""Spatial pyramid pooling (He et al., 2015), in the fast form that Terven et al. (2023) draw."""

import torch.nn.functional as F
from torch import Tensor, nn

from nets.models.layers import Activation, Conv
from nets.models.parts.arguments import check_window


class Sppf(nn.Module):
    """Three chained pools of 5 are pools of 5, 9 and 13."""

    def __init__(self, inputs: int, outputs: int, activation: Activation, kernel: int = 5) -> None:
        super().__init__()
        check_window("kernel", kernel)
        hidden, self.kernel = inputs // 2, kernel
        self.reduce = Conv(inputs, hidden, activation)
        self.join = Conv(4 * hidden, outputs, activation)

    def forward(self, x: Tensor) -> Tensor:
        pools = [self.reduce(x)]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], self.kernel, 1, self.kernel // 2))
        return self.join(pools)
