"""Coordinate Attention for Efficient Mobile Network Design (Hou et al., 2021)."""

from typing import Any

from timm.layers.coord_attn import CoordAttn


class CoordinateAttention(CoordAttn):
    """timm's layer with the authors' biases and hidden width, max(8, C · rd_ratio)."""

    def __init__(self, channels: int, rd_ratio: float = 1 / 32, **args: Any) -> None:
        hidden = max(8, int(channels * rd_ratio))
        args = {"rd_channels": hidden, "bias": True} | args
        super().__init__(channels, **args)
