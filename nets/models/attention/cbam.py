"""CBAM: Convolutional Block Attention Module (Woo et al., 2018)."""

from typing import Any

from timm.layers.cbam import CbamModule


class Cbam(CbamModule):
    """timm's layer with the biases that the authors' channel gate has."""

    def __init__(self, channels: int, **args: Any) -> None:
        args = {"mlp_bias": True} | args
        super().__init__(channels, **args)
