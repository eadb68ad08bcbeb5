"""YOLOv8's C2f, as drawn in A Comprehensive Review of YOLO Architectures (Terven et al., 2023)."""

from torch import Tensor, nn

from nets.models.layers import Activation, Conv
from nets.models.parts.arguments import check_flag, check_whole


class C2f(nn.Module):
    """Half of the channels pass a chain of bottlenecks, and every link's output is joined."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation,
        depth: int = 1,
        shortcut: bool = True,
    ) -> None:
        super().__init__()
        check_whole("depth", depth, 1, 32)
        check_flag("shortcut", shortcut)
        half, self.shortcut = outputs // 2, shortcut
        self.fork = Conv(inputs, 2 * half, activation)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(Conv(half, half, activation, 3), Conv(half, half, activation, 3))
            for _ in range(depth)
        )
        self.join = Conv((2 + depth) * half, outputs, activation)

    def forward(self, x: Tensor) -> Tensor:
        steps = [self.fork(x)]
        x = steps[0].chunk(2, 1)[1]
        for bottleneck in self.bottlenecks:
            x = bottleneck(x) + x if self.shortcut else bottleneck(x)
            steps.append(x)
        return self.join(steps)
