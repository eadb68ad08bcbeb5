"""Squeeze-and-Excitation Networks (Hu et al., 2018)."""

from typing import Any

from timm.layers import SEModule


class SqueezeExcite(SEModule):
    """timm's layer with a hidden width of exactly C / 16, which timm would round to 8s."""

    def __init__(self, channels: int, **args: Any) -> None:
        args = {"rd_divisor": 1} | args
        super().__init__(channels, **args)
