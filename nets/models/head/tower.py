"""The branch of which the decoupled and anchor-free heads have two at each level."""

import torch
from torch import Tensor, nn

from nets.models.layers import Activation, Conv, Kernel, Precise


class Output(Kernel):
    """A 1×1 convolution whose bias starts at `prior`."""

    def __init__(self, inputs: int, prior: Tensor) -> None:
        super().__init__(inputs, len(prior), 1)
        self.prior = prior.tolist()

    @torch.no_grad()
    def draw(self) -> None:
        super().draw()
        assert self.bias is not None
        self.bias.copy_(torch.tensor(self.prior))


def tower(inputs: int, width: int, prior: Tensor, activation: Activation) -> nn.Sequential:
    """Two 3×3 convolutions, then one logit for each value of `prior`."""
    return nn.Sequential(
        Conv(inputs, width, activation, 3),
        Conv(width, width, activation, 3),
        Precise(Output(width, prior)),
    )
