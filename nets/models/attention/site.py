"""The attention modules of one place, and how they attach to its block."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from nets.config import Attention
from nets.errors import InputError
from nets.models.attention.registry import resolve
from nets.models.layers import NORM_EPS, NORM_MOMENTUM
from nets.models.seeding import seeded
from nets.usercode import Code, located

PROBE_PIXELS = (96, 160)


class Site(nn.Module):
    """Modules are named after their kind, so one's weights depend neither on the others nor on its
    mode. Those of one mode run in the order listed."""

    def __init__(
        self,
        entries: Sequence[Attention],
        inputs: int,
        outputs: int,
        stride: int,
        seed: int,
        code: Code,
    ) -> None:
        super().__init__()
        self.modes: dict[str, list[str]] = {"replace": [], "inside": [], "after": []}
        self.shapes: dict[str, tuple[int, ...]] = {}
        """An input that each module has been tried on."""
        seen: Counter[str] = Counter()
        for entry in entries:
            kind = re.sub(r"\W", "_", entry.kind)
            name = f"{kind}_{seen[kind]}"
            seen[kind] += 1
            channels = inputs if entry.mode == "replace" else outputs
            self.shapes[name] = (2, channels, *(side // stride for side in PROBE_PIXELS))
            with seeded(seed, f"attention.{entry.at}.{name}"):
                self.add_module(name, _create(entry, self.shapes[name], code))
            self.modes[entry.mode].append(name)

    def forward(self, block: nn.Module, x: Tensor, *others: Tensor) -> Tensor:
        x = self.run("replace", x)
        x = block(x, partial(self.run, "inside")) if self.modes["inside"] else block(x, *others)
        return self.run("after", x)

    def run(self, mode: str, x: Tensor) -> Tensor:
        for name in self.modes[mode]:
            # A module that left fp32 or NCHW behind would slow every layer after it.
            x = getattr(self, name)(x).to(x.dtype).contiguous(memory_format=torch.channels_last)
        return x


def _create(entry: Attention, shape: tuple[int, ...], code: Code) -> nn.Module:
    """The module, tried once so that a mistake shows before training."""
    constructor = resolve(entry.kind, code)
    where = f"model.attention: '{entry.kind}' at {entry.at}"
    channels = shape[1]
    try:
        with code.inside():
            module = constructor(channels, **entry.args)
        with code.inside(), torch.no_grad():
            output = module.eval()(torch.rand(shape).to(memory_format=torch.channels_last))
    except Exception as error:  # The module may be the user's code, which may raise anything.
        raise InputError(
            f"{where} fails with {channels} channels and args {entry.args} "
            f"({located(error)}). It must take the channel count, then its args, "
            f"and accept channels-last features of any height and width, such as {shape}."
        ) from error
    if not isinstance(output, Tensor) or output.shape != shape:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"{where} turns {shape} into {found}. It must keep its input's shape.")
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps, layer.momentum = NORM_EPS, NORM_MOMENTUM
    return module.train()
