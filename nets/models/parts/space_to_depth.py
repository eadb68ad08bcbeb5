"""SPD-Conv, from No More Strided Convolutions or Pooling (Sunkara and Luo, 2022)."""

from torch import Tensor, nn

from nets.models.layers import Activation, Conv
from nets.models.parts.arguments import check_window


class SpaceToDepth(nn.Module):
    """Each 2×2 square of pixels becomes one pixel's channels, so that none is dropped."""

    def __init__(self, inputs: int, outputs: int, activation: Activation, kernel: int = 3) -> None:
        super().__init__()
        check_window("kernel", kernel)
        self.mix = Conv(4 * inputs, outputs, activation, kernel)

    def forward(self, x: Tensor) -> Tensor:
        squares = x.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3)
        return self.mix(squares.flatten(3).permute(0, 3, 1, 2))
