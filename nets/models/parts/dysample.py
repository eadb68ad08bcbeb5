"""DySample, from Learning to Upsample by Learning to Sample (Liu et al., 2023)."""

from torch import Tensor, nn

from nets.models.layers import Activation
from nets.models.parts.arguments import check_flag, check_groups
from nets.models.parts.conv import projection
from nets.models.parts.sampling import counting, sample, widened, zero_conv


class DySample(nn.Module):
    """Bilinear up-sampling whose positions a linear layer moves. `dynamic` is DySample+."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation,
        groups: int = 4,
        dynamic: bool = False,
    ) -> None:
        super().__init__()
        check_groups(groups, outputs)
        check_flag("dynamic", dynamic)
        self.project = projection(inputs, outputs, activation)
        # Two coordinates for each of a pixel's four successors.
        self.offsets = zero_conv(outputs, 8 * groups)
        self.scope = zero_conv(outputs, 8 * groups, bias=False) if dynamic else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        height, width = x.shape[2:]
        scope = 0.25 if self.scope is None else 0.5 * widened(self.scope(x)).sigmoid()
        offsets = (widened(self.offsets(x)) * scope).unflatten(1, (2, 2, 2, -1))
        # Each is (B, 2H, 2W, groups).
        down, right = offsets.permute(1, 0, 5, 2, 6, 3, 4).flatten(4, 5).flatten(2, 3)
        rows = counting(2 * height, down).view(-1, 1, 1) / 2 - 0.25 + down
        columns = counting(2 * width, down).view(-1, 1) / 2 - 0.25 + right
        return sample(x, rows.clamp(0, height - 1), columns.clamp(0, width - 1)).permute(0, 3, 1, 2)
