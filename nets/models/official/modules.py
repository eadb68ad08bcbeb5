"""A layer whose module `model.modules` names. Its channels and stride are found by trying it.

Forks of YOLOv7 decide in their parser how each class is constructed, and the file does not say.
So the names of the constructor's first parameters decide here.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nets.config import Part
from nets.errors import InputError
from nets.models.graph import Node, Shape
from nets.models.layers import Activation, scaled
from nets.models.official.blocks import Join
from nets.models.official.building import checked
from nets.models.official.kinds import MAX_CHANNELS
from nets.models.plugs import INPUTS, OUTPUTS, FusionPlug, Plug, Use, probe_shape
from nets.models.registry import (
    ATTENTION,
    BLOCK,
    DOWNSAMPLER,
    FUSION,
    TIMM,
    UPSAMPLER,
    Role,
    is_own,
    resolve,
)
from nets.usercode import Code

LAYER = Role("layer", "the arguments that docs/model-files.md describes", {})
REPEATS = ("n", "depth")
LEAST_COUNT = 64
"""From here up, a leading arg is a channel count: no kernel or reduction ratio is as large."""


@dataclass(frozen=True)
class ManyUse(Use):
    """The use of a module whose sources may differ in size."""

    shrink: tuple[int, ...] = ()
    """Each source's stride over the finest one's."""

    def run(self, module: nn.Module, x: Tensor) -> Any:
        parts = zip(x.split(list(self.split), 1), self.shrink, strict=True)
        shrunk = (part[:, :, ::by, ::by] for part, by in parts)
        return module([part.contiguous(memory_format=torch.channels_last) for part in shrunk])


def mapped_layer(
    node: Node, sources: Sequence[Shape], activation: Activation, code: Code
) -> tuple[nn.Module, Shape]:
    part = node.part
    assert part
    where = f"{node.origin}: model.modules: '{part.kind}'"
    role = mapped_role(part.kind, len(sources))
    try:
        constructor = resolve(role, part.kind, code)
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    if {"nc", "anchors"} & {each for each in node.args["args"] if isinstance(each, str)}:
        raise InputError(f"{where}: only the head can take nc or anchors. Remove them.")
    chain = nn.Sequential()
    while len(chain) < node.args["repeats"]:
        if is_own(part.kind):
            arguments, takes_repeats = _own_arguments(node, sources, constructor)
        else:
            arguments = _built_in_arguments(node, sources, role, activation, where)
            takes_repeats = "depth" in inspect.signature(constructor).parameters
            if takes_repeats:
                part = Part(kind=part.kind, args={"depth": node.args["repeats"]} | part.args)
        module, shape = _tried(node, sources, Use(role, part, where, ()), arguments, code)
        chain.append(module)
        if takes_repeats:
            break
        if len(sources) > 1 and node.args["repeats"] > 1:
            raise InputError(
                f"{node.origin}: a layer that joins its sources cannot repeat. Give 1."
            )
        sources = [shape]
    return (chain if len(chain) > 1 else chain[0]), shape


def mapped_role(kind: str, sources: int) -> Role:
    if is_own(kind):
        return LAYER
    if sources > 1:
        return FUSION
    if kind.startswith(TIMM):
        return ATTENTION
    return next((each for each in (ATTENTION, UPSAMPLER, DOWNSAMPLER) if kind in each.kinds), BLOCK)


def _tried(
    node: Node, sources: Sequence[Shape], use: Use, arguments: Sequence[Any], code: Code
) -> tuple[nn.Module, Shape]:
    channels, strides = zip(*sources, strict=True)
    finest = min(strides)
    # Large enough to be shrunk to a quarter of its coarsest source's size.
    shape = probe_shape(sum(channels), finest, 4 * max(strides) // finest)
    wanted, job = (shape[0], None, None, None), (use.role, use.part, use.where, shape)
    if len(sources) == 1:
        module = plug = Plug(Use(*job), arguments, wanted, code)
    else:
        shrink = tuple(stride // finest for stride in strides)
        plug = FusionPlug(ManyUse(*job, channels, shrink=shrink), arguments, wanted, code)
        module = Join(plug)  # type: ignore[assignment]
    _, outputs, height, width = plug.output_shape
    if not height or height * shape[3] != width * shape[2]:
        problem = f"turns {shape} into {tuple(plug.output_shape)}. It must scale both sides alike."
        raise use.refusal(plug.layer, problem)
    return module, checked(node, outputs, finest * shape[2] / height)


def _own_arguments(
    node: Node, sources: Sequence[Shape], constructor: Callable
) -> tuple[list[Any], bool]:
    """Its positional arguments, and whether the repeats are among them."""
    first, second, third, *_ = (*_positional(constructor, node), "", "", "")
    args, channels = list(node.args["args"]), [each.channels for each in sources]
    # A module that joins its sources takes the axis as `dim`.
    if not INPUTS.fullmatch(first) or (first == "dim" and len(sources) > 1):
        return args, False
    inputs = channels[0] if len(sources) == 1 or first == "c1" else channels
    if not OUTPUTS.fullmatch(second):
        return [inputs, *args[_counts(node, sources, 1) :]], False
    outputs, rest = _outputs(node, sources)
    repeats = [node.args["repeats"]] if third in REPEATS else []
    return [inputs, outputs, *repeats, *rest], bool(repeats)


def _positional(constructor: Callable, node: Node) -> list[str]:
    """The parameters up to the first that `model.modules` gives by name."""
    names = []
    for name, each in inspect.signature(constructor).parameters.items():
        if each.kind > each.POSITIONAL_OR_KEYWORD or (node.part and name in node.part.args):
            break
        names.append(name.lower())
    return names


def _built_in_arguments(
    node: Node, sources: Sequence[Shape], role: Role, activation: Activation, where: str
) -> list[Any]:
    channels = [each.channels for each in sources]
    if role is FUSION:
        return [channels, activation]
    arguments: list[Any]
    if role is ATTENTION:
        arguments, rest = channels[:1], node.args["args"][_counts(node, sources, 2) :]
    else:
        outputs, rest = _outputs(node, sources)
        arguments = [channels[0], outputs, activation]
    if rest:
        raise InputError(
            f"{where} does not know what the args {list(rest)} mean. Remove them from the file, "
            "and give any by name in model.modules, as {kind, args}."
        )
    return arguments


def _counts(node: Node, sources: Sequence[Shape], most: int) -> int:
    """How many of the leading args, up to `most`, state channel counts.

    A file may state the input's before its own multiple, or after it.
    """
    for index, value in enumerate((*node.args["args"][:most], None)):
        if type(value) is not int or value < 8:
            return index
        stated = [scaled(value, width) for width in node.args["widths"]]
        if value < LEAST_COUNT and sources[0].channels not in stated:
            return index
    return most


def _outputs(node: Node, sources: Sequence[Shape]) -> tuple[int, Sequence[Any]]:
    """The output channels, and the args after them. Some files state the input's too."""
    args = node.args["args"]
    if len(args) > 1 and _counts(node, sources, 2) == 2 and args[1] >= min(args[0], LEAST_COUNT):
        args = args[1:]
    if not args:
        return sources[0].channels, ()
    if type(args[0]) is not int or not 1 <= args[0] <= MAX_CHANNELS:
        raise InputError(
            f"{node.origin}: its first arg is {args[0]!r}. It must be its output channels, from 1 "
            f"to {MAX_CHANNELS}."
        )
    return scaled(args[0], node.args["widths"][0]), args[1:]
