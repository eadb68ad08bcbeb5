"""The FasterNet block of Run, Don't Walk (Chen et al., 2023), around a partial convolution."""

from torch import Tensor, nn

from nets.models.layers import Activation, Conv, Kernel
from nets.models.parts.arguments import check_whole, check_window
from nets.models.parts.conv import projection


class FasterBlock(nn.Module):
    """A convolution of one in `ratio` of the channels, then two 1×1 layers, around a shortcut."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation,
        kernel: int = 3,
        ratio: int = 4,
        expansion: int = 2,
    ) -> None:
        super().__init__()
        check_window("kernel", kernel)
        check_whole("ratio", ratio, 1, outputs)
        check_whole("expansion", expansion, 1, 8)
        share = outputs // ratio
        self.shares = [share, outputs - share]
        self.project = projection(inputs, outputs, activation)
        self.partial = Kernel(share, share, kernel, padding=kernel // 2, bias=False)
        self.widen = Conv(outputs, expansion * outputs, activation)
        self.narrow = Kernel(expansion * outputs, outputs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        first, *untouched = (each for each in x.split(self.shares, 1) if each.shape[1])
        return self.narrow(self.widen([self.partial(first), *untouched])) + x
