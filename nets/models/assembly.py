"""From a row of the layout table and the model's settings to a module."""

from collections.abc import Sequence

from torch import nn

from nets.config import ModelConfig
from nets.errors import InputError
from nets.models.blocks import C3, Down, Elan, Spp, StridedDown, Up
from nets.models.layers import Conv, RepConv, scaled
from nets.models.layout import (
    ACTIVATIONS,
    BACKBONE_OUTPUTS,
    BLOCKS,
    ELANS,
    PAPER_C3,
    STEMS,
    Block,
)


def c3_layout(config: ModelConfig) -> dict[str, tuple[float, float | None]]:
    return PAPER_C3 if config.c3 == "paper" else dict.fromkeys(config.c3, (1, None))


def own_blocks(config: ModelConfig) -> list[Block]:
    """The blocks that a timm backbone, if there is one, does not replace."""
    return [b for b in BLOCKS if config.backbone is None or not b.name.startswith("backbone.")]


def check_places(config: ModelConfig) -> None:
    """Refuse C3 and attention at places that this model lacks or that cannot take them."""
    own = [block.name for block in own_blocks(config)]
    elans = [name for name in ELANS if name in own]
    reason = "" if config.backbone is None else " once model.backbone is set"
    c3 = c3_layout(config)
    for place in c3:
        if place not in elans:
            raise InputError(
                f"model.c3: {place} is not an ELAN block{reason}. Choose from: {', '.join(elans)}."
            )
    for entry in config.attention:
        if entry.at not in (*own, *BACKBONE_OUTPUTS):
            raise InputError(
                f"model.attention: {entry.at} does not exist{reason}. "
                f"The backbone's places are then {', '.join(BACKBONE_OUTPUTS)}."
            )
        if entry.mode != "after" and entry.at not in elans:
            raise InputError(
                f"model.attention: mode '{entry.mode}' needs an ELAN block, and {entry.at} is not "
                f"one{reason}. Use mode 'after', or one of: {', '.join(elans)}."
            )
        if entry.mode == "replace" and entry.at in c3:
            raise InputError(
                f"model.attention and model.c3 both replace {entry.at}. Remove one of the two."
            )


def make_block(block: Block, config: ModelConfig, sources: Sequence[int]) -> tuple[nn.Module, int]:
    """The module and its output channels, given the channels of its `sources`."""
    form, activation = block.form(config.arch), ACTIVATIONS[config.arch]
    hidden, outputs = scaled(form.hidden, config.width), scaled(form.outputs, config.width)
    inputs, skip = sources[0], sum(sources[1:])
    if shares := c3_layout(config).get(block.name):
        width = scaled(int(form.outputs * shares[0]), config.width)
        tail = scaled(int(form.outputs * shares[1]), config.width) if shares[1] else None
        return C3(inputs, width, activation, config.c3_depth, tail), tail or width
    if any(entry.at == block.name and entry.mode == "replace" for entry in config.attention):
        return Conv(inputs, outputs, activation), outputs
    match form.kind:
        case "stem" | "stem-tiny":
            stem = nn.Sequential()
            for channels, stride in STEMS[form.kind]:
                outputs = scaled(channels, config.width)
                stem.append(Conv(inputs, outputs, activation, 3, stride))
                inputs = outputs
            return stem, outputs
        case "elan" | "elan-wide" | "elan-tiny":
            link = scaled(form.hidden // 2, config.width) if form.kind == "elan-wide" else hidden
            chain = [link] * (2 if form.kind == "elan-tiny" else 4)
            every = 2 if form.kind == "elan" else 1
            elan = Elan(inputs, outputs, activation, hidden=hidden, chain=chain, every=every)
            return elan, outputs
        case "down":
            return Down(inputs, hidden, activation), 2 * hidden + skip
        case "pool":
            return nn.MaxPool2d(2), inputs
        case "strided":
            return StridedDown(inputs, hidden, activation), hidden + skip
        case "spp" | "spp-tiny":
            return Spp(inputs, hidden, activation, deep=form.kind == "spp"), hidden
        case "up":
            return Up(inputs, skip, hidden, activation), 2 * hidden
        case "repconv":
            return RepConv(inputs, outputs, activation), outputs
        case "conv":
            return Conv(inputs, outputs, activation, 3), outputs
