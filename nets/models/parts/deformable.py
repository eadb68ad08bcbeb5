"""Modulated deformable convolution, from Deformable ConvNets v2 (Zhu et al., 2019).

It computes what torchvision's `deform_conv2d` does. That one is slow on a CPU, works in fp32, and
in some supported releases ignores the current CUDA stream, so that a CUDA graph would leave it out.
"""

from torch import Tensor, nn

from nets.models.layers import Activation, Conv
from nets.models.parts.arguments import check_groups, check_window
from nets.models.parts.sampling import counting, sample, widened, zero_conv

PACE = 0.1**0.5
"""Scales the output of the offsets' layer. With SGD that is the paper's tenth of the learning rate.
It also tempers Adam and Muon, whose steps have full size even from zero."""


class Deformable(nn.Module):
    """Each tap of the kernel reads at a learnt offset, with a learnt gain between 0 and 1."""

    def __init__(
        self, inputs: int, outputs: int, activation: Activation, kernel: int = 3, groups: int = 1
    ) -> None:
        super().__init__()
        check_window("kernel", kernel, 7)
        check_groups(groups, inputs)
        self.kernel, self.groups = kernel, groups
        self.offsets = zero_conv(inputs, 3 * kernel**2 * groups, kernel)
        self.mix = Conv(kernel**2 * inputs, outputs, activation)
        """The kernel itself, as a 1×1 convolution over each pixel's taps."""

    def forward(self, x: Tensor) -> Tensor:
        (height, width), kernel = x.shape[2:], self.kernel
        predicted = widened(self.offsets(x)).permute(0, 2, 3, 1) * PACE
        # Each is (B, H, W, kernel's rows, kernel's columns, groups).
        down, right, gains = predicted.unflatten(3, (3, kernel, kernel, self.groups)).unbind(3)
        taps = counting(kernel, down) - kernel // 2
        rows = counting(height, down).view(-1, 1, 1, 1, 1) + taps.view(-1, 1, 1) + down
        columns = counting(width, down).view(-1, 1, 1, 1) + taps.view(-1, 1) + right
        return self.mix(sample(x, rows, columns, gains.sigmoid()).flatten(3).permute(0, 3, 1, 2))
