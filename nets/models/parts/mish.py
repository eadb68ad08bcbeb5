"""Mish (Misra, 2019): PyTorch's, made quick for bf16 on a CPU.

There, its logarithm and exponentials take nearly as long as the rest of a training step. bf16 has
only 65,536 values, so the result and the slope of each are looked up instead.
"""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Mish(nn.Mish):
    def forward(self, input: Tensor) -> Tensor:
        suits = input.is_cpu and input.dtype == torch.bfloat16 and input.ndim == 4
        quick = suits and not torch.compiler.is_compiling()
        return _LookedUp.apply(input) if quick else super().forward(input)


class _LookedUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return _look_up(_results(), x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _look_up(_slopes(), *ctx.saved_tensors).mul_(gradient)


def _look_up(table: Tensor, x: Tensor) -> Tensor:
    pixels = x.permute(0, 2, 3, 1)
    found = table.index_select(0, pixels.view(torch.uint16).int().flatten())
    # Autograd would not let a later layer overwrite a view, so this does not stay one.
    return found.view(pixels.shape).permute(0, 3, 1, 2).detach()


def _every_value() -> Tensor:
    return torch.arange(2**16).to(torch.uint16).view(torch.bfloat16).float()


@cache
def _results() -> Tensor:
    return F.mish(_every_value()).bfloat16()


@cache
def _slopes() -> Tensor:
    with torch.enable_grad():
        x = _every_value().requires_grad_()
        return torch.autograd.grad(F.mish(x).sum(), x)[0].bfloat16()
