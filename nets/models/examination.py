"""Trying the user's modules as training will use them, before any training starts."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nets.config import Precision
from nets.hardware import DTYPES, autocast
from nets.models.base import ModelSpec
from nets.models.build import assemble
from nets.models.layers import channels_last
from nets.models.plugs import Use, plugged
from nets.models.registry import ACTIVATION, ATTENTION, is_own
from nets.models.seeding import seeded

PASSES = 12
"""A module may skip some of its layers at random, as stochastic depth does."""
NOT_FINITE = "Look for a division by zero, an overflow, or a root or logarithm of zero or less."


def examine(spec: ModelSpec, precision: Precision, gpu: bool = False) -> None:
    """Refuse a module that cannot train. Building it has checked its shapes already.

    An attention module only has to run: it may have unused parameters, or overwrite its input.
    """
    if not spec.code:
        return
    for name, module, use in plugged(assemble(spec)):
        if is_own(use.part.kind):
            with spec.code.inside(), seeded(0, name), torch.enable_grad():
                _check_construction(module, use)
                if use.role != ATTENTION:
                    _in_fp32(module, use)
                if precision != "fp32":
                    attempt = _evaluate if use.role == ATTENTION else _training_problem
                    _in_reduced_precision(attempt, module, use, precision, gpu)


def _check_construction(module: nn.Module, use: Use) -> None:
    """Also lays out its weights as a trial does."""
    if problem := use.misfit(type(module)):
        raise use.refusal(module, f"cannot be used as it is. {problem}")
    for name, weight in module.named_parameters():
        if weight.is_complex() and weight.requires_grad:
            raise use.refusal(
                module,
                f"has the complex parameter {name}, and only real ones are trained. Keep its two "
                "parts as real parameters, and join them with torch.complex in forward.",
            )
    with use.blamed("with channels-last weights", "Training stores every 4-D weight that way."):
        _evaluate(channels_last(module), use, "fp32")


def _evaluate(module: nn.Module, use: Use, precision: Precision) -> None:
    with torch.no_grad(), autocast(torch.device("cpu"), precision):
        use.run(module.eval(), use.example().to(DTYPES[precision]))


def _in_fp32(module: nn.Module, use: Use) -> None:
    weights = {name: each for name, each in module.named_parameters() if each.requires_grad}
    for _ in range(PASSES):
        with use.blamed("in training", "It ran in evaluation mode, without gradients."):
            problem = _training_problem(module, use, "fp32")
        if problem:
            raise use.refusal(module, problem)
        if not (unused := [name for name, each in weights.items() if each.grad is None]):
            return
    raise use.refusal(
        module,
        f"never uses its parameters {', '.join(unused)}. They would be counted and never trained. "
        "Use them in forward, or remove them.",
    )


def _in_reduced_precision(
    attempt: Callable[[nn.Module, Use, Precision], str | None],
    module: nn.Module,
    use: Use,
    precision: Precision,
    gpu: bool,
) -> None:
    advice = (
        "Give new tensors the input's dtype, or run that part under torch.autocast(..., "
        "enabled=False) on x.float(), or set train.precision=fp32."
    )
    with use.blamed(f"in {precision}", advice):
        try:
            problem = attempt(module, use, precision)
        except NotImplementedError:
            if not gpu:
                raise
            return  # This runs on a CPU, which lacks some kernels that the GPU has.
    if problem:
        raise use.refusal(module, f"in {precision} {problem} {advice}")


def _training_problem(module: nn.Module, use: Use, precision: Precision) -> str:
    """What is wrong with one forward and backward pass, if anything."""
    leaf = torch.randn(use.shape).to(DTYPES[precision], memory_format=torch.channels_last)
    x = leaf.requires_grad_().clone()
    with autocast(torch.device("cpu"), precision):
        output = use.run(module.train(), x)
    if not output.isfinite().all():
        return f"puts out values that are not finite. {NOT_FINITE}"
    if use.role != ACTIVATION and not torch.equal(x, leaf):
        return "overwrites its input, which other layers need. Write x = x + y for x += y."
    if output.requires_grad:
        output.backward(torch.randn_like(output) / 16)
    if leaf.grad is None:
        return "passes no gradient to its input, so the layers before it cannot learn."
    gradients = {"its input": leaf.grad} | {n: p.grad for n, p in module.named_parameters()}
    if broken := [name for name, each in gradients.items() if not _finite(each)]:
        return f"gives {broken[0]} a gradient that is not finite. {NOT_FINITE}"
    return ""


def _finite(gradient: Tensor | None) -> bool:
    return gradient is None or bool(gradient.isfinite().all())
