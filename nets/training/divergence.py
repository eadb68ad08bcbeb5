"""Where a training's first non-finite value arose, found by repeating the epoch under watch."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.autograd.graph import Node

from nets.losses.own import OwnLoss
from nets.samples import Targets
from nets.training.trainer import Trainer
from nets.usercode import place_of

HUGE = 1e4
"""No weight or feature of a healthy detector is this large."""
BUILT_IN = ("nets", "torch", "torchvision", "timm")
OWN_LOSS = "loss.box"
"""The name under which a box loss of the user's is watched."""
LOWER_RATE = "Lower train.lr or set train.clip_norm."


@dataclass(frozen=True)
class Origin:
    stage: str
    """`forward` or `backward`."""
    block: str | None
    """A module's name in the model, or None for the loss."""


class _Found(Exception):
    """Ends the epoch at the first batch that went wrong."""


def explain(trainer: Trainer, progress: Callable[[int], None]) -> str:
    """Train one epoch, and say where it goes wrong and what to do about it."""
    trainer.run_eagerly()
    watch = _Watch(trainer)

    def after_batch(done: int) -> None:
        state = trainer.state
        # With fp16, gradients overflow as a matter of course, and the scaler skips those steps.
        checked = [state.values] + [state.gradients] * (not trainer.scaler.is_enabled())
        broken = not math.isfinite(watch.loss + _peak(checked))
        findings = [(not watch.origin, watch.finding()) if broken else None] * trainer.workers
        if trainer.workers > 1:
            dist.all_gather_object(findings, findings[0])
        if found := sorted(filter(None, findings)):  # A worker that saw the origin comes first.
            raise _Found(f"In batch {done}, {found[0][1]}")
        watch.reset()
        progress(done)

    with watch.hooks:
        try:
            trainer.train_epoch(after_batch)
        except _Found as finding:
            return str(finding)
    return f"That did not recur when the epoch was repeated. {unlocated(trainer)}"


def unlocated(trainer: Trainer) -> str:
    """The advice when nothing is known of the origin."""
    places = [_own_place(type(each)) for each in trainer.model.modules()]
    if isinstance(trainer.box_loss, OwnLoss):
        places.append(trainer.box_loss.where)
    if own := dict.fromkeys(filter(None, places)):
        return f"Check your modules ({'; '.join(own)}), or else lower train.lr."
    return LOWER_RATE


class _Watch:
    """Hooks on every module and on every operation of the backward pass."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.hooks = trainer, ExitStack()
        self.modules = dict(trainer.model.named_modules())
        if isinstance(trainer.box_loss, OwnLoss):
            self.modules[OWN_LOSS] = trainer.box_loss
        self._entered: list[tuple[float, set[Node]]] = []
        """For each module that is running: its inputs' peak, and the operations that made them."""
        self.reset()
        for name, module in self.modules.items():
            self.hooks.enter_context(module.register_forward_pre_hook(self._enter))
            self.hooks.enter_context(module.register_forward_hook(partial(self._leave, name)))
        self._criterion, trainer.criterion = trainer.criterion, self._loss
        self.hooks.callback(setattr, trainer, "criterion", self._criterion)

    def reset(self) -> None:
        """Call before each batch."""
        self.origin: Origin | None = None
        self._suspect: Origin | None = None
        """The origin in this forward pass, unless a block around it turns out finite."""
        self.loss = 0.0
        self._claimed: set[Node] = set()
        self._peaks: dict[str | None, tuple[float, float]] = {}
        """Of each module's input and output."""
        self._trained = self.trainer.updates > 0
        self._largest_weight = self._weights_peak()

    def _weights_peak(self) -> float:
        state = self.trainer.state
        return _peak(state.values[: state.spans["statistics"].start])

    def _loss(self, outputs: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        self._enter(None, outputs)
        terms = self._criterion(outputs, targets)
        self._leave(None, None, outputs, terms)
        self.loss += _peak(terms)
        self.origin, self._suspect = self.origin or self._suspect, None
        return terms

    def _enter(self, module: nn.Module | None, inputs: Any) -> None:
        self._entered.append((_peak(inputs), _operations(inputs)))

    def _leave(self, name: str | None, module: nn.Module | None, inputs: Any, output: Any) -> None:
        (before, earlier), after = self._entered.pop(), _peak(output)
        self._peaks[name] = before, after
        if not math.isfinite(after):
            if math.isfinite(before) and not self._suspect:
                self._suspect = Origin("forward", name)
        elif self._suspect and _inside(self._suspect.block, name):
            self._suspect = None  # Such as a mask of -inf, which its own block has dealt with.
        if self.trainer.scaler.is_enabled():  # No gradient that is not finite is ever applied.
            return
        # Inner modules leave first, so what is left between inputs and output is this one's own.
        left, seen = _operations(output) - earlier, set(earlier)
        while left:
            seen.add(node := left.pop())
            if node not in self._claimed:
                self._claimed.add(node)
                node.register_hook(partial(self._differentiated, name))
            left |= {each for each, _ in node.next_functions if each and each not in seen}

    def _differentiated(self, name: str | None, results: Any, arguments: Any) -> None:
        if (
            not self.origin
            and math.isfinite(_peak(arguments))
            and not math.isfinite(_peak(results))
        ):
            self.origin = Origin("backward", name)

    def finding(self) -> str:
        origin = self.origin
        if origin:
            where = f"the {origin.stage} pass of {self._describe(origin.block)}"
        else:
            tensors = self.trainer.model.state_dict().items()
            broken = (name for name, tensor in tensors if not math.isfinite(_peak(tensor)))
            where = f"the update of {next(broken, 'the gradients')}"
        return f"the first non-finite value arose in {where}. {self._advice()}"

    def _advice(self) -> str:
        if self._trained and self._largest_weight > HUGE:
            return f"The weights had grown to {self._largest_weight:.0e}. {LOWER_RATE}"
        block = self.origin.block if self.origin else None
        if self._owner(block) is not None:
            return (
                "Look in your code for a division by zero, an overflow, or a root or logarithm "
                "of zero or less."
            )
        for name, (before, after) in self._peaks.items():
            if before < HUGE < after and self._owner(name) is not None:
                return f"Before that, {self._describe(name)} put out values up to {after:.0e}."
        if self._trained or not (self.origin or math.isfinite(self._weights_peak())):
            return LOWER_RATE
        precision = ", or set train.precision=fp32" * (self.trainer.precision == "fp16")
        return (
            "No weight had been updated yet. Check the starting weights and the settings of the "
            f"model and the loss{precision}."
        )

    def _owner(self, name: str | None) -> str | None:
        """The innermost of the user's modules that is, or holds, the module of that name."""
        while name:
            if name == OWN_LOSS or _own_place(type(self.modules[name])):
                return name
            name = name.rpartition(".")[0]
        return None

    def _describe(self, name: str | None) -> str:
        if name is None:
            return "the loss"
        if isinstance(module := self.modules[name], OwnLoss):
            return f"your {module.where}"
        kind = type(module).__name__
        if (owner := self._owner(name)) is None:
            return f"{name or 'the model'} ({kind})"
        own = type(self.modules[owner])
        inner = "" if owner == name else f"{kind} in "
        return f"{name} ({inner}your {own.__name__}, {_own_place(own)})"


def _own_place(kind: type) -> str:
    """The file and line of a class of the user's, even an installed one, or else ""."""
    if kind.__module__.partition(".")[0] in BUILT_IN:
        return ""
    try:
        return place_of(kind) or f"{inspect.getfile(kind)}, line {inspect.getsourcelines(kind)[1]}"
    except (OSError, TypeError):  # It has no source file.
        return kind.__module__


def _inside(inner: str | None, outer: str | None) -> bool:
    return bool(inner and outer and inner.startswith(f"{outer}."))


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)


def _peak(value: Any) -> float:
    """The largest magnitude in these tensors, which is NaN if any value is."""
    floats = [
        each.detach() for each in _tensors(value) if each.is_floating_point() and each.numel()
    ]
    peaks = [each.abs().max().item() for each in floats]
    return math.nan if any(map(math.isnan, peaks)) else max(peaks, default=0.0)


def _operations(value: Any) -> set[Node]:
    return {each.grad_fn for each in _tensors(value) if each.grad_fn}
