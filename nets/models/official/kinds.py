"""The modules that a model file may name: the args that each takes, and what builds it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import nn

from nets.models.blocks import Concat
from nets.models.layers import Activation, Conv, Kernel, Norm, RepConv
from nets.models.official import blocks

MAX_CHANNELS, MAX_KERNEL = 8192, 31
REQUIRED = object()


@dataclass(frozen=True)
class Kind:
    make: Callable[..., nn.Module]
    """Takes the input channels, the output channels, the activation, and the other args by name."""
    args: Mapping[str, Any] = field(default_factory=dict)
    """In the file's order, with their defaults. Those that start with `_` are ignored."""
    step: int = 1
    """By how much it shrinks its input, besides any `stride`."""
    widening: int = 1
    """Its output's channels over its input's, if it takes no `channels`."""
    repeats: str = "chain"
    """Repeats make a `chain` of it, are its `depth`, or are `ignored`."""
    joins: bool = False


def _whole(low: int, high: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and low <= value <= high


def _odd(value: Any) -> bool:
    return _whole(1, MAX_KERNEL)(value) and value % 2 == 1


def _power_of_two(value: Any) -> bool:
    return type(value) in (int, float) and value in (1, 2, 4, 8)


RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "channels": (_whole(1, MAX_CHANNELS), f"a whole number from 1 to {MAX_CHANNELS}"),
    "groups": (_whole(1, MAX_CHANNELS), f"a whole number from 1 to {MAX_CHANNELS}"),
    "kernel": (_whole(1, MAX_KERNEL), f"a whole number from 1 to {MAX_KERNEL}"),
    "padding": (lambda v: v is None or _whole(0, MAX_KERNEL)(v), "None or a whole number"),
    "stride": (lambda v: type(v) is int and _power_of_two(v), "1, 2, 4 or 8"),
    "scale": (_power_of_two, "1, 2, 4 or 8"),
    "kernels": (
        lambda v: isinstance(v, list) and all(map(_odd, v)),
        f"a list of odd numbers up to {MAX_KERNEL}",
    ),
    "expansion": (lambda v: type(v) in (int, float) and 0 < v <= 8, "above 0 and up to 8"),
    "shortcut": (lambda v: v in (True, False), "True or False"),
    "activation": (
        lambda v: v is None or isinstance(v, bool | str),
        "True, False, or one such as nn.LeakyReLU(0.1)",
    ),
    "size": (lambda v: v is None, "None, since images vary in size"),
    "mode": (lambda v: v in ("nearest", "bilinear", "bicubic"), "nearest, bilinear or bicubic"),
    "dimension": (lambda v: v == 1, "1, for the channels"),
}
"""For each arg, a test of its value, and what the test asks for."""


def _padding(kernel: int, stride: int, padding: int | None = None) -> int:
    padding = kernel // 2 if padding is None else padding
    if not 0 < kernel - 2 * padding <= stride:
        raise ValueError(
            f"kernel {kernel} with padding {padding} does not divide the size by exactly {stride}"
        )
    return padding


def _conv(
    inputs: int,
    outputs: int,
    act: Activation,
    kernel: int,
    stride: int,
    padding: int | None,
    groups: int,
) -> Conv:
    padding = _padding(kernel, stride, padding)
    if padding == kernel // 2:
        return Conv(inputs, outputs, act, kernel, stride, groups)
    layer = blocks.PaddedConv(inputs, outputs, act, kernel, stride, groups)
    layer.conv.padding = (padding, padding)
    return layer


def _depthwise(inputs: int, outputs: int, act: Activation, kernel: int, stride: int) -> Conv:
    return _conv(inputs, outputs, act, kernel, stride, None, math.gcd(inputs, outputs))


def _ghost(
    inputs: int, outputs: int, act: Activation, kernel: int, stride: int, groups: int
) -> nn.Module:
    _padding(kernel, stride)
    return blocks.GhostConv(inputs, outputs, act, kernel, stride, groups)


def _rep(
    inputs: int, outputs: int, act: Activation, stride: int, groups: int, **window: Any
) -> RepConv:
    if (window["kernel"], _padding(stride=stride, **window)) != (3, 1):
        raise ValueError("its kernel must be 3, with padding 1")
    return RepConv(inputs, outputs, act, stride, groups, identity=(inputs, stride) == (outputs, 1))


def _focus(inputs: int, outputs: int, act: Activation, **args: Any) -> nn.Module:
    return blocks.Focus(_conv(4 * inputs, outputs, act, **args))


def _plain_conv(
    inputs: int, outputs: int, _: Activation, kernel: int, stride: int, padding: int
) -> nn.Module:
    return Kernel(inputs, outputs, kernel, stride, _padding(kernel, stride, padding))


def _sppf(inputs: int, outputs: int, act: Activation, kernel: int) -> nn.Module:
    _padding(kernel, 1)
    return blocks.Spp(inputs, outputs, act, [1 + (kernel - 1) * count for count in (1, 2, 3)])


def _pool(*_: object, kernel: int, stride: int, padding: int | None = None) -> nn.Module:
    return nn.MaxPool2d(kernel, stride, _padding(kernel, stride, padding))


def _enlarge(*_: object, size: None, scale: float, mode: str) -> nn.Module:
    return blocks.Enlarge(size, float(scale), mode)


_OUT = {"channels": REQUIRED}
_WINDOW = _OUT | {"kernel": 1, "stride": 1}
_CONV = _WINDOW | {"padding": None, "groups": 1, "activation": True}
_UNIT = _OUT | {"shortcut": True, "groups": 1, "expansion": 0.5}
_PYRAMID = {"kernels": [5, 9, 13]}


def _residuals(name: str, deep: bool, groups: int, unit_expansion: float) -> dict[str, Kind]:
    """A residual unit, and the three cross-stage blocks that are made of it."""
    args = _UNIT | {"groups": groups}
    kinds = {name: Kind(partial(blocks.Residual, deep=deep), args)}
    for form in "ABC":
        make = partial(blocks.Csp, form=form, deep=deep, unit_expansion=unit_expansion)
        shortcut = (name, form) != ("Bottleneck", "B")
        kinds[f"{name}CSP{form}"] = Kind(make, args | {"shortcut": shortcut}, repeats="depth")
    return kinds


KINDS: dict[str, Kind] = {
    "Conv": Kind(_conv, _CONV),
    "DWConv": Kind(_depthwise, _WINDOW | {"activation": True}),
    "GhostConv": Kind(_ghost, _WINDOW | {"groups": 1, "activation": True}),
    "RepConv": Kind(_rep, _CONV | {"kernel": 3}),
    "Focus": Kind(_focus, _CONV, step=2),
    "Stem": Kind(blocks.Stem, _OUT | {"_kernel": 1, "_stride": 1}, step=4),
    "DownC": Kind(blocks.DownC, _OUT | {"stride": 2}, repeats="ignored"),
    "SPP": Kind(blocks.Spp, _OUT | _PYRAMID),
    "SPPF": Kind(_sppf, _OUT | {"kernel": 5}),
    "SPPCSPC": Kind(
        blocks.SppCspC,
        _OUT | {"_shortcut": False, "_groups": 1, "expansion": 0.5} | _PYRAMID,
        repeats="ignored",
    ),
    **_residuals("Bottleneck", deep=False, groups=1, unit_expansion=1),
    **_residuals("Res", deep=True, groups=1, unit_expansion=0.5),
    **_residuals("ResX", deep=True, groups=32, unit_expansion=1),
    "Concat": Kind(lambda *_, dimension: blocks.Join(Concat()), {"dimension": 1}, joins=True),
    "Shortcut": Kind(lambda *_: blocks.Sum(), {"_dimension": 0}, joins=True),
    "MP": Kind(lambda *_, stride: nn.MaxPool2d(stride), {"stride": 2}),
    "SP": Kind(_pool, {"kernel": 3, "stride": 1}),
    "ReOrg": Kind(lambda *_: blocks.Interleave(), step=2, widening=4),
    "nn.Upsample": Kind(_enlarge, {"size": None, "scale": REQUIRED, "mode": "nearest"}),
    "nn.MaxPool2d": Kind(_pool, {"kernel": REQUIRED, "stride": REQUIRED, "padding": 0}),
    "nn.Conv2d": Kind(_plain_conv, _WINDOW | {"kernel": REQUIRED, "padding": 0}),
    "nn.BatchNorm2d": Kind(lambda inputs, *_: Norm(inputs), {"_channels": 0}),
    "nn.Identity": Kind(nn.Identity),
}
KINDS["C3"] = KINDS["BottleneckCSPA"]
