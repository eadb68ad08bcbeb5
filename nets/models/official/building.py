"""Building a model file's layers, and refusing those that do not fit together."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from torch import nn

from nets.errors import InputError
from nets.models.graph import Graph, Node, Shape
from nets.models.layers import Activation
from nets.models.official.kinds import KINDS, MAX_CHANNELS

MAX_STRIDE, MAX_PARAMETERS = 128, 10**9


def known_layer(
    node: Node, sources: Sequence[Shape], activation: Activation, narrowed: bool
) -> tuple[nn.Module, Shape]:
    """In a `narrowed` model, a layer takes as many of its groups as its channels still allow."""
    groups = node.args.get("groups", 1) if narrowed else 1
    for count in (each for each in range(groups, 1, -1) if not groups % each):
        with suppress(InputError):
            return _chain(replace(node, args={**node.args, "groups": count}), sources, activation)
    node = replace(node, args={**node.args, "groups": 1}) if groups > 1 else node
    return _chain(node, sources, activation)


def _chain(node: Node, sources: Sequence[Shape], activation: Activation) -> tuple[nn.Module, Shape]:
    kind, args = KINDS[node.kind], dict(node.args)
    activation = "none" if args.pop("linear", False) else activation
    channels, chain = _joined_channels(node, sources), nn.Sequential()
    for _ in range(args.pop("copies")):
        inputs, channels = channels, node.outputs or kind.widening * channels
        shape = checked(node, channels, sources[0].stride * node.step)
        try:
            chain.append(kind.make(inputs, channels, activation, **args))
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"{node.origin}: it cannot be built from {inputs} channels to {channels}: {error}. "
                "Correct its args. Channels are multiplied by width_multiple and model.width."
            ) from None
    if any(not weight.numel() for weight in chain.parameters()):
        raise InputError(f"{node.origin}: it has no channels inside. Raise its expansion.")
    return (chain if len(chain) > 1 else chain[0]), shape


def _joined_channels(node: Node, sources: Sequence[Shape]) -> int:
    found = ", ".join(
        f"{name} has {channels} channels at stride {stride}"
        for name, (channels, stride) in zip(node.sources, sources, strict=True)
    )
    fix = "Check its sources: inserting a layer moves the numbers after it."
    if len({each.stride for each in sources}) > 1:
        raise InputError(f"{node.origin}: its sources differ in size: {found}. {fix}")
    if node.kind != "Shortcut":
        return sum(each.channels for each in sources)
    if len(sources) != 2 or sources[0] != sources[1]:
        raise InputError(f"{node.origin}: it adds two sources of one shape, but {found}. {fix}")
    return sources[0].channels


def checked(node: Node, channels: int, stride: float) -> Shape:
    if not 1 <= stride <= MAX_STRIDE or math.log2(stride) % 1:
        raise InputError(
            f"{node.origin}: its output has stride {stride:g}. A stride must be a power of two "
            f"from 1 to {MAX_STRIDE}."
        )
    if channels > 4 * MAX_CHANNELS:
        raise InputError(
            f"{node.origin}: its output has {channels} channels, and the limit is "
            f"{4 * MAX_CHANNELS}."
        )
    return Shape(channels, int(stride))


def finest_first(graph: Graph, shapes: Mapping[str, Shape], model: nn.Module, file: str) -> Graph:
    """The graph with its outputs in order, which is known only once `model` has its layers."""
    if (count := sum(weight.numel() for weight in model.parameters())) > MAX_PARAMETERS:
        raise InputError(
            f"{file}: the model has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Check its channels and multiples."
        )
    strides = [shapes[place].stride for place in graph.outputs]
    if len(set(strides)) < len(strides):
        raise InputError(
            f"{file}: the head reads {', '.join(graph.outputs)}, whose strides are {strides}. Each "
            "needs its own. Check its sources: inserting a layer moves the numbers after it."
        )
    return replace(graph, outputs=tuple(sorted(graph.outputs, key=lambda at: shapes[at].stride)))
