"""Modules that the settings put into a detector, each tried once so that a mistake shows early."""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nets.config import ModelConfig, Part
from nets.errors import InputError
from nets.models.layers import NORM_EPS, NORM_MOMENTUM, Features, Kernel, concatenate
from nets.models.registry import ACTIVATION, Role, is_own, own_kinds, resolve
from nets.usercode import Code, located, place_of

PROBE_PIXELS = (96, 160)
INPUTS = re.compile(r"c|c1|chs?|c_?in|in[cp]|in(put)?_.*|.*(chan|planes|feat).*|(.*_)?dim")
OUTPUTS = re.compile(r"c2|c_?out|ou[cp]|out.*|planes")
"""What constructors call their input and output channels."""
OPTIONS = re.compile(r"k|s|dimension|.*(kernel|ksize|ratio|reduction|groups|stride|heads).*")
"""What they call whole numbers that are certainly no channel counts."""


def probe_shape(channels: int, stride: int, step: float = 1) -> tuple[int, ...]:
    """Features at `stride` whose sides can be divided by `step`."""
    enlarged = max(int(stride * step) // 32, stride // 32, 1)
    return (2, channels, *(side * enlarged // stride for side in PROBE_PIXELS))


@dataclass(frozen=True)
class Use:
    """One module's job in one model."""

    role: Role
    part: Part
    where: str
    """The key and the place, for messages."""
    shape: tuple[int, ...]
    """An input to try it on."""
    split: tuple[int, ...] = ()
    """A fusion gets that input as a list, with these channel counts."""

    def run(self, module: nn.Module, x: Tensor) -> Any:
        if not self.split:
            return module(x)
        parts = x.split(list(self.split), 1)
        return module([part.contiguous(memory_format=torch.channels_last) for part in parts])

    def example(self) -> Tensor:
        return torch.rand(self.shape).to(memory_format=torch.channels_last)

    def misfit(self, constructor: Any) -> str:
        """Says so if a class of the user's would take the channel counts for something else."""
        count = self.role.counts if is_own(self.part.kind) else 0
        for name, each in list(inspect.signature(constructor).parameters.items())[:count]:
            has_default = each.default is not each.empty
            if isinstance(each.default, float) or (has_default and OPTIONS.fullmatch(name.lower())):
                return (
                    f"It is constructed with {self.role.signature}, so its parameter '{name}' is "
                    "given channels. Put parameters for the channels first, even if unused."
                )
        return ""

    def refusal(self, module: nn.Module, problem: str) -> InputError:
        place = place_of(type(module))
        return InputError(f"{self.where}{f' ({place})' if place else ''} {problem}")

    @contextmanager
    def blamed(self, doing: str, advice: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The module may be the user's code, which may raise anything.
            raise InputError(f"{self.where} fails {doing} ({located(error)}). {advice}") from error


def create(
    use: Use, arguments: Sequence[Any], wanted: Sequence[int | None], code: Code
) -> tuple[nn.Module, torch.Size]:
    """The module and its output's shape, which must be `wanted` where that is not None."""
    try:
        constructor = resolve(use.role, use.part.kind, code)
    except InputError as error:
        raise InputError(f"{use.where}: {error}") from error
    if use.role is ACTIVATION and not _needs_channels(constructor, use.part):
        arguments = ()
    misfit = use.misfit(constructor)
    advice = misfit or f"Check the args. {_accepted(use, constructor, len(arguments))}"
    with use.blamed(f"to be built with args {use.part.args}", advice), code.inside():
        module = constructor(*arguments, **use.part.args)
    for layer in module.modules():
        if isinstance(layer, Kernel):
            layer.draw()
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps, layer.momentum = NORM_EPS, NORM_MOMENTUM
    advice = misfit or "It must accept channels-last features of any height and width."
    with use.blamed(f"on features of {use.shape}", advice), code.inside(), torch.no_grad():
        output = use.run(module.eval(), use.example())
    found = tuple(output.shape) if isinstance(output, Tensor) else ()
    if len(found) != 4 or any(b not in (a, None) for a, b in zip(found, wanted, strict=True)):
        rule = f"return ({', '.join('any' if each is None else str(each) for each in wanted)})"
        rule = "keep its input's shape" if tuple(wanted) == use.shape else rule
        problem = f"turns {use.shape} into {found or type(output).__name__}. It must {rule}."
        raise use.refusal(module, f"{problem} {misfit}".rstrip())
    return module.train(), output.shape


def _accepted(use: Use, constructor: Any, given: int) -> str:
    """A sentence on the args that a constructor takes after its first `given` arguments."""
    if is_own(use.part.kind):
        return f"A class of your own is constructed with {use.role.signature}."
    rest = list(inspect.signature(constructor).parameters.values())[given:]
    names = ("others" if each.kind == each.VAR_KEYWORD else each.name for each in rest)
    return f"It takes {', '.join(names) or 'none'}."


def _needs_channels(constructor: Any, part: Part) -> bool:
    """Whether an activation's first argument is one that nothing else gives."""
    first = next(iter(inspect.signature(constructor).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    return first.default is first.empty and first.name not in part.args


def like(output: Tensor, x: Tensor) -> Tensor:
    """A module that left fp32 or NCHW behind would slow every layer after it."""
    return output.to(x.dtype).contiguous(memory_format=torch.channels_last)


class Holder(nn.Module):
    """Its children were made by `create`."""

    uses: dict[str, Use]
    """By the child's name."""


class Plug(Holder):
    """Holds one such module, as `layer`."""

    def __init__(
        self, use: Use, arguments: Sequence[Any], wanted: Sequence[int | None], code: Code
    ) -> None:
        super().__init__()
        self.layer, self.output_shape = create(use, arguments, wanted, code)
        self.uses = {"layer": use}

    def forward(self, x: Tensor) -> Tensor:
        return like(self.layer(x), x)


class FusionPlug(Plug):
    def forward(self, branches: Sequence[Features]) -> Tensor:  # type: ignore[override]
        features = [concatenate(branch) for branch in branches]
        return like(self.layer(features), features[0])


def plugged(model: nn.Module) -> Iterator[tuple[str, nn.Module, Use]]:
    """Each module that the settings put into `model`, with its name. An activation comes once."""
    activated = False
    for name, holder in model.named_modules():
        for child, use in holder.uses.items() if isinstance(holder, Holder) else ():
            if not (use.role == ACTIVATION and activated):
                yield f"{name}.{child}", getattr(holder, child), use
            activated |= use.role == ACTIVATION


def allows_cuda_graphs(model: nn.Module, config: ModelConfig) -> bool:
    """Each module of the user's must say so, since a graph would silently freeze its branches."""
    answers: dict[str, list[bool]] = {kind: [] for kind in own_kinds(config)}
    for _, module, use in plugged(model):
        if use.part.kind in answers:
            answers[use.part.kind].append(getattr(module, "cuda_graphs", False) is True)
    return all(each and all(each) for each in answers.values())
