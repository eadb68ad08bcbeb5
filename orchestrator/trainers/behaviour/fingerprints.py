"""Fixed inputs for probes, and fingerprints that ignore rounding."""

import copy
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nets.models.folding import M

Summary = list[float]
"""A tolerance, then some tensors' joint norm and their projections on two fixed directions."""
Fingerprint = dict[str, Summary]
Probe = Callable[[], Fingerprint]
FLOAT64, FLOAT32 = 1e-6, 1e-4
"""Tolerances, as shares of the norm. Both are far above what processors differ by."""


@cache
def _noise() -> Tensor:
    # The legacy generator's stream is frozen, so this is the same with every NumPy.
    return torch.from_numpy(np.random.RandomState(0).standard_normal(65_521))


def fixed(name: str, *shape: int) -> Tensor:
    """Standard normal float64 values that depend only on the name and the shape."""
    noise, count = _noise(), int(np.prod(shape))
    places = torch.arange(count) + zlib.crc32(name.encode())
    return noise[places % len(noise)].reshape(shape)


def summary(values: Iterable[Any], tolerance: float) -> Summary:
    parts = [torch.as_tensor(each).detach().double().flatten() for each in values]
    joined = torch.cat([torch.zeros(0).double(), *parts]).nan_to_num(0, 0, 0)
    projections = (joined @ fixed(name, len(joined)) for name in ("first", "second"))
    return [tolerance, *(float(f"{value:.10g}") for value in (joined.norm(), *projections))]


def alike(one: Fingerprint, other: Fingerprint) -> bool:
    return one.keys() == other.keys() and all(
        np.abs(np.subtract(a, other[name])).max() <= a[0] * a[1] for name, a in one.items()
    )


def tensors(module: nn.Module) -> dict[str, Tensor]:
    """Its floating-point state, in an order that no refactoring changes."""
    state = sorted(module.state_dict().items())
    return {name: tensor for name, tensor in state if tensor.is_floating_point()}


@torch.no_grad()
def with_fixed_weights(module: M, dtype: torch.dtype) -> M:
    """A copy in which no weight is zero, so that no branch is switched off."""
    module = copy.deepcopy(module).to(dtype)
    for name, weight in module.named_parameters():
        values = fixed(name, *weight.shape)
        if weight.ndim > 1:
            weight.copy_(values / max(weight[0].numel(), 1) ** 0.5)
        else:
            weight.copy_(values / 4 + (not name.endswith("bias")))
    return module


def training_pass(
    module: nn.Module,
    shape: Sequence[int],
    dtype: torch.dtype = torch.float64,
    *,
    run: Callable[[Any, Tensor], Any] = lambda module, x: module(x),
    backward: bool = True,
) -> Fingerprint:
    """A module's starting weights, and its outputs, gradients and statistics over one pass."""
    tolerance = FLOAT64 if dtype == torch.float64 else FLOAT32
    found = {"start": summary(tensors(module).values(), FLOAT32)}
    module = with_fixed_weights(module, dtype).train()
    x = fixed("input", *shape).to(dtype, memory_format=torch.channels_last)
    x[1:] /= 20  # On a faint image, the small constants that guard divisions matter.
    with torch.set_grad_enabled(backward):
        outputs = run(module, x.requires_grad_().clone())
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    found["outputs"] = summary(outputs, tolerance)
    buffers = dict(module.named_buffers())
    statistics = (buffers[name] for name in tensors(module) if name in buffers)
    found["statistics"] = summary(statistics, tolerance)
    if backward:
        torch.stack([(out * fixed("slope", *out.shape)).sum() for out in outputs]).sum().backward()
        gradients = [x.grad, *(weight.grad for _, weight in sorted(module.named_parameters()))]
        found["gradients"] = summary((each for each in gradients if each is not None), tolerance)
    return found
