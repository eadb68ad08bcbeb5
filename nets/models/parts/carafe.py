"""CARAFE: Content-Aware ReAssembly of FEatures (Wang et al., 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nets.models.layers import Activation, Kernel
from nets.models.parts.arguments import check_whole, check_window
from nets.models.parts.conv import projection


class Carafe(nn.Module):
    """Each new pixel is a mean of the window around its source, with weights predicted for it."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation,
        kernel: int = 5,
        encoder_kernel: int = 3,
        compressed: int = 64,
    ) -> None:
        super().__init__()
        check_window("kernel", kernel, 9)
        check_window("encoder_kernel", encoder_kernel)
        check_whole("compressed", compressed, 1, 1024)
        self.kernel = kernel
        self.project = projection(inputs, outputs, activation)
        self.compress = Kernel(outputs, compressed, 1)
        self.encode = Kernel(compressed, 4 * kernel**2, encoder_kernel, padding=encoder_kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        logits = self.encode(self.compress(x)).permute(0, 2, 3, 1).unflatten(3, (4, -1))
        # (B, H, W, 4, window) times (B, H, W, window, C).
        squares = logits.softmax(-1) @ self._windows(x)
        pixels = squares.unflatten(3, (2, 2)).transpose(2, 3)
        return pixels.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)

    def _windows(self, x: Tensor) -> Tensor:
        """`unfold` gives the same, but not channels-last, and slowly."""
        (height, width), steps = x.shape[2:], range(self.kernel)
        padded = F.pad(x, [self.kernel // 2] * 4).permute(0, 2, 3, 1)
        tall = torch.stack([padded[:, step : step + height] for step in steps], 3)
        return torch.stack([tall[:, :, step : step + width] for step in steps], 4).flatten(3, 4)
