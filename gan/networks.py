"""ConSinGAN's growing generator and patch critic (Hinz et al., WACV 2021).

Parameters are fp32. Each pass computes in the type of its input.
"""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gan.config import GanConfig
from gan.pyramid import Size, enlarge

SLOPE = 0.05
MARGIN = 6
"""Pixels that a stage's three unpadded convolutions take off each axis."""


class Conv(nn.Conv2d):
    def __init__(
        self, inputs: int, outputs: int, std: float, rng: torch.Generator, padding: int = 0
    ) -> None:
        super().__init__(inputs, outputs, 3, padding=padding, device="meta")
        weight = std * torch.randn(outputs, inputs, 3, 3, generator=rng)
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))
        self.bias = nn.Parameter((2 * torch.rand(outputs, generator=rng) - 1) / (3 * inputs**0.5))

    def forward(self, features: Tensor) -> Tensor:
        assert self.bias is not None
        weight, bias = self.weight.to(features.dtype), self.bias.to(features.dtype)
        return F.conv2d(features, weight, bias, padding=self.padding)

    def spread(self, gradient: Tensor) -> Tensor:
        """The gradient at the input, from that at the output. It is differentiable in turn."""
        return F.conv_transpose2d(gradient, self.weight.to(gradient.dtype))


def _unit(conv: nn.Module, features: Tensor) -> Tensor:
    return F.leaky_relu_(conv(features), SLOPE)


class Generator(nn.Module):
    """It starts with one stage. `grow` adds the next, until there is one for each of `sizes`."""

    amplitudes: Tensor

    def __init__(
        self, channels: int, config: GanConfig, sizes: Sequence[Size], rng: torch.Generator
    ) -> None:
        super().__init__()
        filters, std = config.filters, config.weight_std
        self.channels, self.filters, self.sizes = channels, filters, sizes
        self.head = Conv(channels, filters, std, rng, padding=1)
        first = nn.Sequential(*(Conv(filters, filters, std, rng) for _ in range(3)))
        self.stages = nn.ModuleList([first])
        self.tail = Conv(filters, channels, std, rng, padding=1)
        self.register_buffer("amplitudes", torch.zeros(len(sizes)))
        self.amplitudes[0] = 1

    def grow(self) -> None:
        self.stages.append(copy.deepcopy(self.stages[-1]))

    def noise(self, count: int, rng: torch.Generator, dtype: torch.dtype) -> list[Tensor]:
        """A Gaussian input for each stage so far, on the device of `rng`."""
        later = self.sizes[1 : len(self.stages)]
        shapes = [(*self.sizes[0], self.channels)]
        shapes += [(height + MARGIN, width + MARGIN, self.filters) for height, width in later]
        return [
            torch.randn(count, *shape, generator=rng, device=rng.device).to(dtype).movedim(3, 1)
            for shape in shapes
        ]

    def forward(self, noise: Sequence[Tensor]) -> Tensor:
        """fp32 images in [−1, 1], at the size of the last stage that `noise` reaches."""
        return self.unbounded(noise).tanh()

    def unbounded(self, noise: Sequence[Tensor]) -> Tensor:
        """Before tanh, whose slope would round to zero much sooner in bf16."""
        height, width = self.sizes[0]
        features = enlarge(_unit(self.head, noise[0]), (height + 2, width + 2))
        features = self._stage(0, F.pad(features, (2, 2, 2, 2)))
        for stage in range(1, len(noise)):
            height, width = self.sizes[stage]
            wider = enlarge(features, (height + MARGIN, width + MARGIN))
            detail = self._stage(stage, wider.addcmul(noise[stage], self.amplitudes[stage]))
            features = detail + enlarge(features, (height, width))
        return self.tail(features).float()

    def _stage(self, stage: int, features: Tensor) -> Tensor:
        for conv in self.stages[stage].children():
            features = _unit(conv, features)
        return features


class Critic(nn.Module):
    """Scores every 11 px patch."""

    def __init__(self, channels: int, config: GanConfig, rng: torch.Generator) -> None:
        super().__init__()
        filters, std = config.filters, config.weight_std
        self.units = [Conv(inputs, filters, std, rng) for inputs in (channels, *[filters] * 3)]
        self.body = nn.ModuleList(self.units)
        self.tail = Conv(filters, 1, std, rng)

    def forward(self, images: Tensor) -> Tensor:
        """(B,) the mean score of each image's patches."""
        for conv in self.units:
            images = _unit(conv, images)
        return self.tail(images).float().mean((1, 2, 3))

    def penalty(self, image: Tensor) -> Tensor:
        """The mean of (norm − 1)², for the norm across channels of the summed score's gradient.

        The critic is piecewise linear, so that gradient depends on the weights only through the
        backward pass. Writing that pass out spares autograd a second trip, all of zeros.
        """
        with torch.no_grad():
            outputs = [image]
            for conv in self.units:
                outputs.append(_unit(conv, outputs[-1]))
        height, width = outputs[-1].shape[2:]
        gradient = self.tail.spread(image.new_ones(1, 1, height - 2, width - 2))
        for conv, output in zip(self.units[::-1], outputs[:0:-1], strict=True):
            gradient = conv.spread(
                torch.ops.aten.leaky_relu_backward(gradient, output, SLOPE, True)
            )
        return (gradient.float().norm(dim=1) - 1).square().mean()
