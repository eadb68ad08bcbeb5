"""The convolutions that every YOLO block is made of."""

import copy
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nets.config import Part
from nets.models import fused
from nets.models.folding import Foldable, M, fold_norm

Fast = Literal["silu", "leaky", "none"]
"""The activations that the fused kernels know."""
Activation = Fast | Callable[[int], nn.Module]
"""One of those, or what makes a module for a number of channels."""
LEAKY = Part(kind="LeakyReLU", args={"negative_slope": fused.LEAK})
Gate = Callable[[Tensor], Tensor]
Features = Tensor | list[Tensor]
"""A list stands for the concatenation of its members' channels."""
NORM_EPS, NORM_MOMENTUM = 1e-3, 0.03


def scaled(channels: int, width: float) -> int:
    """`channels` times the width multiplier, rounded up to a multiple of 8."""
    return max(math.ceil(round(channels * width / 8, 6)), 1) * 8


def made(activation: Activation, channels: int) -> Fast | nn.Module:
    """What a layer of `channels` keeps and gives to `activate`."""
    return activation if isinstance(activation, str) else activation(channels)


def activate(x: Tensor, activation: Fast | nn.Module) -> Tensor:
    """Apply the activation, overwriting `x` unless the backward pass needs it."""
    if isinstance(activation, nn.Module):
        return activation(x)
    if activation == "silu":
        return F.silu(x, inplace=not x.requires_grad)
    return F.leaky_relu_(x, fused.LEAK) if activation == "leaky" else x


def concatenate(features: Features) -> Tensor:
    return features if isinstance(features, Tensor) else torch.cat(features, 1)


class Kernel(nn.Conv2d):
    """A convolution whose weights are unset until `draw`, so counting and loading are quick."""

    def reset_parameters(self) -> None:
        """Leave the memory untouched."""

    def draw(self) -> None:
        super().reset_parameters()


class Norm(nn.BatchNorm2d):
    """Batch norm that does not count batches, which would cost a kernel launch per layer."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, NORM_EPS, NORM_MOMENTUM)

    def forward(self, x: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        assert self.momentum is not None
        return F.batch_norm(
            x, *statistics, self.weight, self.bias, self.training, self.momentum, self.eps
        )


class FoldedConv(nn.Module):
    """A biased convolution and its activation."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        stride: int,
        activation: Fast | nn.Module,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)
        self.stride, self.padding, self.groups = stride, weight.shape[-1] // 2, groups
        self.activation = copy.deepcopy(activation)
        self.one_kernel = False
        """Whether oneDNN also applies the activation, which no gradient or export can follow."""

    def forward(self, x: Features, gate: Gate | None = None) -> Tensor:
        x = concatenate(x)
        if self.one_kernel and gate is None and isinstance(self.activation, str):
            x = x.to(self.weight.dtype)
            return fused.activated_conv(x, self.weight, self.bias, self.stride, self.activation)
        x = F.conv2d(x, self.weight, self.bias, self.stride, self.padding, groups=self.groups)
        return activate(x if gate is None else gate(x), self.activation)


class Conv(Foldable):
    """Convolution, batch norm, activation: the papers' CBS. A gate acts before the activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.conv = Kernel(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.bn = Norm(outputs)
        self.activation = made(activation, outputs)

    def forward(self, x: Features, gate: Gate | None = None) -> Tensor:
        parts = x if isinstance(x, list) else [x]
        if gate is None and self.bn.training and fused.suits(parts[0], self.conv):
            if isinstance(self.activation, str):
                return fused.conv_norm_activation(parts, self.conv, self.bn, self.activation)
            return self.activation(fused.conv_norm_activation(parts, self.conv, self.bn, "none"))
        x = self.bn(self.conv(concatenate(x)))
        if gate is not None:
            # The gate's backward pass may need its own output, which the activation overwrites.
            x = gate(x).clone()
        return activate(x, self.activation)

    def fold(self) -> FoldedConv:
        weight, bias = fold_norm(self.conv.weight, self.bn)
        return FoldedConv(weight, bias, self.conv.stride[0], self.activation, self.conv.groups)


class RepConv(Foldable):
    """A 3×3 and a 1×1 branch, summed, that fold into one 3×3 convolution (Ding et al., 2021).

    With `identity`, a third branch is the normalised input.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation,
        stride: int = 1,
        groups: int = 1,
        identity: bool = False,
    ) -> None:
        super().__init__()
        self.dense = Conv(inputs, outputs, "none", 3, stride, groups)
        self.point = Conv(inputs, outputs, "none", 1, stride, groups)
        self.identity = Norm(inputs) if identity else None
        self.activation = made(activation, outputs)

    def forward(self, x: Tensor) -> Tensor:
        total = self.dense(x).add_(self.point(x))
        total = total if self.identity is None else total.add_(self.identity(x))
        return activate(total, self.activation)

    def fold(self) -> FoldedConv:
        weight, bias = fold_norm(self.dense.conv.weight, self.dense.bn)
        point_weight, point_bias = fold_norm(self.point.conv.weight, self.point.bn)
        weight[:, :, 1:2, 1:2] += point_weight
        conv = self.dense.conv
        if self.identity is not None:
            same = nn.init.dirac_(torch.empty_like(weight), conv.groups)
            same, shift = fold_norm(same, self.identity)
            weight, bias = weight + same, bias + shift
        return FoldedConv(weight, bias + point_bias, conv.stride[0], self.activation, conv.groups)


def no_autocast(x: Tensor) -> AbstractContextManager:
    """Turns mixed precision off on the device of `x`."""
    return nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False)


class Precise(nn.Module):
    """Runs an output layer in fp32 in evaluation mode: bf16 would round boxes and tie scores."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Any:
        if self.training:
            return self.layer(x)
        with no_autocast(x):
            return self.layer(x.float())


def precast(model: M, dtype: torch.dtype) -> M:
    """Ready a folded model, in place, for many passes under autocast to `dtype`.

    Weights become channels-last, and those that autocast would cast at each pass are cast once.
    """
    outputs = {layer.layer for layer in model.modules() if isinstance(layer, Precise)}
    for layer in model.modules():
        if isinstance(layer, FoldedConv) and layer not in outputs:
            layer.weight.data, layer.bias.data = layer.weight.to(dtype), layer.bias.to(dtype)
    return channels_last(model)


def channels_last(model: M) -> M:
    """Lay out its 4-D tensors as training does. `Module.to` would fail on one with five axes."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
    return model


def join_kernels(model: M) -> M:
    """Let oneDNN run each activated layer of a precast model as one kernel, where that is faster.

    Latencies are measured without this, since only YOLO's layers would gain from it.
    """
    for layer in model.modules():
        if isinstance(layer, FoldedConv) and layer.activation != "none" and layer.groups == 1:
            centred = layer.padding == layer.weight.shape[-1] // 2
            layer.one_kernel = centred and fused.suits_inference(layer.weight)
    return model
