"""One convolution with its norm and activation: the control for any other block."""

from torch import nn

from nets.models.layers import Activation, Conv
from nets.models.parts.arguments import check_window


class PlainConv(nn.Sequential):
    stride = 1

    def __init__(self, inputs: int, outputs: int, activation: Activation, kernel: int = 3) -> None:
        check_window("kernel", kernel)
        super().__init__(Conv(inputs, outputs, activation, kernel, self.stride))


class StridedConv(PlainConv):
    stride = 2


def projection(inputs: int, outputs: int, activation: Activation) -> nn.Module:
    """A 1×1 convolution, only where the channel counts differ."""
    return nn.Identity() if inputs == outputs else Conv(inputs, outputs, activation)
