"""SEAM, the Separated and Enhancement Attention Module of YOLO-FaceV2 (Yu et al., 2022)."""

from torch import Tensor, nn


class Seam(nn.Module):
    """A channel gain between 1 and e, computed from a depthwise-separable view of the input."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        if reduction < 1:
            raise ValueError(f"reduction must be at least 1, not {reduction}")
        hidden = max(channels // reduction, 1)
        self.depthwise = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels),
            nn.GELU(),
            nn.BatchNorm2d(channels),
        )
        self.pointwise = nn.Sequential(
            nn.Conv2d(channels, channels, 1), nn.GELU(), nn.BatchNorm2d(channels)
        )
        self.gate = nn.Sequential(
            nn.Linear(channels, hidden, bias=False),
            nn.ReLU(),
            nn.Linear(hidden, channels, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pointwise(x + self.depthwise(x)).mean((2, 3))
        return x * self.gate(pooled).exp().to(x.dtype)[:, :, None, None]
