"""A head is what follows the `head.pN` places: for each level, the layers that give its logits."""

from torch import nn

from nets.models.graph import Shape
from nets.models.head.anchor_free import AnchorFree, bins_for, decode_distances
from nets.models.head.anchors import ImplicitConv, by_anchor, decode_logits
from nets.models.head.decoupled import Decoupled
from nets.models.layers import Activation, Precise, scaled

__all__ = ["ImplicitConv", "by_anchor", "decode_distances", "decode_logits", "level_head"]


def level_head(
    kind: str,
    shape: Shape,
    levels: list[Shape],
    classes: int,
    anchors: int,
    activation: Activation,
    implicit: bool = True,
) -> nn.Module:
    """For features of `shape`, one of the model's `levels`. Its output has a channel per logit."""
    if kind == "anchors":
        return Precise(ImplicitConv(shape.channels, classes, shape.stride, anchors, implicit))
    # As wide as the features at stride 8 are or would be, so that the levels do not change it.
    width = scaled(levels[0].channels, 8 / levels[0].stride)
    if kind == "decoupled":
        return Decoupled(shape, width, classes, anchors, activation)
    return AnchorFree(shape, width, classes, bins_for(levels[-1].stride), activation)
