"""Convolution, batch norm and activation for a CPU, with fewer passes over the activations.

Convolutions there already run near the core's peak, so what can be saved lies between them.
PyTorch's element-wise kernels round to bf16 in software and crawl over slices of channels. oneDNN
rounds in hardware, and can apply an activation or a sum as part of a convolution.

PyTorch offers those two oneDNN kernels only as private operators. So they are tried once on a small
example, and plain PyTorch is used if either is missing or gives a wrong answer.
"""

import platform
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nets.hardware import best_precision

LEAK = 0.1
MIN_VALUES = 2**19
"""Below this many outputs, a layer's extra Python calls cost more than its kernels save."""

_LAST = torch.channels_last
_POST_OPS = {"none": ("none", []), "leaky": ("leaky_relu", [LEAK]), "silu": ("swish", [])}
_aten, _onednn = torch.ops.aten, torch.ops.mkldnn


@cache
def onednn_is_faster(dtype: torch.dtype) -> bool:
    native = best_precision(torch.device("cpu")) == "bf16"
    return dtype == torch.bfloat16 and native and torch.backends.mkldnn.is_available()


@cache
def onednn_works(dtype: torch.dtype) -> bool:
    """Whether the private operators exist and agree with plain PyTorch."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        # Quarters, so that bf16 holds them exactly and only the results are rounded.
        return (torch.randint(-4, 5, shape, generator=generator, device="cpu") / 4).to(dtype)

    def agrees(got: Tensor, wanted: Tensor) -> bool:
        return got.shape == wanted.shape and torch.allclose(got.float(), wanted, 0.02, 0.02)

    x, total = (random(2, 8, 6, 6).contiguous(memory_format=_LAST) for _ in range(2))
    weight, bias, scale = random(8, 8, 3, 3), random(8), random(8)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        y = F.conv2d(x.float(), weight.float(), bias.float(), stride=2, padding=1)
        activated = {"none": y, "leaky": F.leaky_relu(y, LEAK), "silu": F.silu(y)}
        summed = total.float() + x.float() * scale.view(-1, 1, 1) + bias.view(-1, 1, 1)
        try:
            _add_affine_in_one_pass(total, x, scale, bias)
            return agrees(total, summed) and all(
                agrees(activated_conv(x, weight, bias, 2, name), wanted)
                for name, wanted in activated.items()
            )
        except (AttributeError, RuntimeError, TypeError):  # Removed, or with other arguments.
            return False


def suits_inference(weight: Tensor) -> bool:
    """On one thread, PyTorch would give small fp32 batches to a library that is slow on AMD."""
    x86 = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
    fp32 = weight.dtype == torch.float32
    faster = weight.is_cpu and x86 and (fp32 or onednn_is_faster(weight.dtype))
    return faster and onednn_works(weight.dtype)


def activated_conv(x: Tensor, weight: Tensor, bias: Tensor, stride: int, activation: str) -> Tensor:
    """One oneDNN kernel, without a gradient."""
    geometry = [weight.shape[-1] // 2] * 2, [stride] * 2, [1, 1], 1
    return _onednn._convolution_pointwise(x, weight, bias, *geometry, *_POST_OPS[activation], "")


def suits(x: Tensor, conv: nn.Conv2d) -> bool:
    """Whether a training pass over `x` should use `conv_norm_activation`."""
    if not x.is_cpu or conv.groups > 1 or torch.compiler.is_compiling():
        return False
    values = x.numel() // x.shape[1] * conv.out_channels // conv.stride[0] ** 2
    return values >= MIN_VALUES and _dtype(x) != torch.float16


def conv_norm_activation(
    parts: list[Tensor], conv: nn.Conv2d, norm: nn.BatchNorm2d, activation: str
) -> Tensor:
    """The three layers in training mode, over the concatenated channels of `parts`."""
    dtype = _dtype(parts[0])
    parts = [part.to(dtype) for part in parts]
    with torch.autocast("cpu", enabled=False):
        tensors = conv.weight, norm.weight, norm.bias, *parts
        return _Layer.apply(conv.stride[0], norm, activation, *tensors)


def with_dense_gradient(x: Tensor) -> Tensor:
    """On a CPU, copy the slice that a concatenation hands back before the next kernel reads it."""
    if x.is_cpu and x.requires_grad and not torch.compiler.is_compiling():
        x.register_hook(lambda gradient: gradient.contiguous(memory_format=_LAST))
    return x


def _dtype(x: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype


class _Layer(torch.autograd.Function):
    """With y the convolution's output and z = scale · y + shift the norm's, the gradient of y is
    scale · (dz + slope · y + offset). The last factor of `scale` goes on the far smaller kernel.

    The forward pass is PyTorch's. oneDNN would round `scale` to bf16, an error that all of a
    channel's pixels share, and that nearly doubled the gradients' distance from those in fp32.
    """

    @staticmethod
    def forward(
        ctx: Any,
        stride: int,
        norm: nn.BatchNorm2d,
        activation: str,
        weight: Tensor,
        gamma: Tensor,
        beta: Tensor,
        *parts: Tensor,
    ) -> Tensor:
        x = _joined(parts)
        weight = weight.to(x.dtype)
        y = F.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        statistics = norm.running_mean, norm.running_var
        out, mean, inverse = _aten.native_batch_norm(
            y, gamma, beta, *statistics, True, norm.momentum, norm.eps
        )
        if activation == "leaky":
            F.leaky_relu_(out, LEAK)
        elif activation == "silu":
            F.silu(out, inplace=True)
        # SiLU's input is computed again, which keeps two activations per layer in place of three.
        kept = out if activation == "leaky" else None
        # In fp32, memory is the scarcer, and the parts are mostly kept already by other layers.
        inputs = parts if x.dtype == torch.float32 else [x]
        ctx.save_for_backward(weight, y, mean, inverse, gamma * inverse, beta, kept, *inputs)
        ctx.stride, ctx.activation, ctx.widths = stride, activation, [p.shape[1] for p in parts]
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, y, mean, inverse, scale, beta, out, *inputs = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=_LAST)
        if ctx.activation == "leaky":
            dz = _aten.leaky_relu_backward(gradient, out, LEAK, True)
        elif ctx.activation == "silu":
            dz = _aten.native_batch_norm(y, scale, beta, mean, torch.ones_like(mean), False, 0, 0)[
                0
            ]
            _aten.silu_backward.grad_input(gradient, dz, grad_input=dz)
        else:
            dz = gradient.clone()
        _, d_gamma, d_beta = _aten.native_batch_norm_backward(
            dz, y, inverse, None, None, mean, inverse, True, 0, [False, True, True]
        )
        share = -y.shape[1] / y.numel()
        slope = (d_gamma * inverse).mul_(share).to(y.dtype)
        _add_affine(dz, y, slope, torch.addcmul(d_beta * share, mean, slope, value=-1))

        x, scale = _joined(inputs), scale.view(-1, 1, 1, 1)
        d_weight = _kernel_gradient(dz, x, weight, ctx.stride).to(mean.dtype).mul_(scale)
        # One gradient per part: slices of a joint one would have to be copied.
        kernels = (weight * scale.to(x.dtype)).split(ctx.widths, 1)
        d_parts = [
            _input_gradient(dz, x, kernel, ctx.stride) if needed else None
            for kernel, needed in zip(kernels, ctx.needs_input_grad[6:], strict=True)
        ]
        return None, None, None, d_weight, d_gamma, d_beta, *d_parts


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return (torch.cat(list(parts), 1) if len(parts) > 1 else parts[0]).contiguous(
        memory_format=_LAST
    )


def _add_affine(total: Tensor, y: Tensor, scale: Tensor, shift: Tensor) -> None:
    if onednn_is_faster(y.dtype) and onednn_works(y.dtype):
        _add_affine_in_one_pass(total, y, scale, shift)
    else:
        total.addcmul_(y, scale.view(-1, 1, 1)).add_(shift.view(-1, 1, 1))


def _add_affine_in_one_pass(total: Tensor, y: Tensor, scale: Tensor, shift: Tensor) -> None:
    """A depthwise 1×1 convolution is a scale and shift per channel."""
    conv = y, scale.view(-1, 1, 1, 1), shift.to(y.dtype), [0, 0], [1, 1], [1, 1], len(scale)
    _onednn._convolution_pointwise_.binary(total, *conv, "add", 1.0, None, [], None)


def _kernel_gradient(dy: Tensor, x: Tensor, weight: Tensor, stride: int) -> Tensor:
    height, width = x.shape[2:]
    if weight.shape[-1] == stride == 1 and height * width <= 1024 and onednn_is_faster(x.dtype):
        # On small maps, oneDNN's matrix product is a quarter faster than its convolution.
        dy, x = (tensor.permute(0, 2, 3, 1).flatten(0, 2) for tensor in (dy, x))
        return (dy.T @ x)[..., None, None]
    return _backward(dy, x, weight, stride, [False, True, False])[1]


def _input_gradient(dy: Tensor, x: Tensor, kernel: Tensor, stride: int) -> Tensor:
    shape = len(x), kernel.shape[1], *x.shape[2:]
    unread = torch.empty(shape, dtype=x.dtype, memory_format=_LAST)
    return _backward(dy, unread, kernel, stride, [True, False, False])[0]


def _backward(
    dy: Tensor, x: Tensor, weight: Tensor, stride: int, wanted: list[bool]
) -> tuple[Tensor, ...]:
    geometry = [stride] * 2, [weight.shape[-1] // 2] * 2, [1, 1], False, [0, 0], 1
    return _aten.convolution_backward(dy, x, weight, None, *geometry, wanted)
