"""The blocks that model files name. Each keeps its convolutions in the order of its checkpoints."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nets.models.layers import Activation, Conv, FoldedConv, Gate, activate, no_autocast


class PaddedConv(Conv):
    """A `Conv` whose padding is not half its kernel, which the fused kernels cannot run."""

    def forward(self, x: Tensor, gate: Gate | None = None) -> Tensor:  # type: ignore[override]
        x = self.bn(self.conv(x))
        return activate(x if gate is None else gate(x).clone(), self.activation)

    def fold(self) -> FoldedConv:
        folded = super().fold()
        folded.padding = int(self.conv.padding[0])
        return folded


class Join(nn.Module):
    """Gives a layer's several sources to `fusion` as one list."""

    def __init__(self, fusion: nn.Module) -> None:
        super().__init__()
        self.fusion = fusion

    def forward(self, *sources: Tensor) -> Tensor:
        return self.fusion(sources)


class Sum(nn.Module):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second


class Enlarge(nn.Upsample):
    def forward(self, input: Tensor) -> Tensor:
        # CUDA autocast would give fp32, and so widen the concatenation that follows.
        with no_autocast(input):
            return super().forward(input)


class Interleave(nn.Module):
    """Space to depth: each 2×2 patch becomes channels, column by column."""

    def forward(self, x: Tensor) -> Tensor:
        corners = [x[:, :, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return torch.cat(corners, 1).contiguous(memory_format=torch.channels_last)


class Focus(nn.Module):
    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self.interleave, self.conv = Interleave(), conv

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self.interleave(x))


class _Block(nn.Module):
    def __init__(self, activation: Activation, *convs: Sequence[int]) -> None:
        """Each of `convs` is its inputs and outputs, then any of kernel, stride and groups."""
        super().__init__()
        self.convs = nn.ModuleList(Conv(a, b, activation, *rest) for a, b, *rest in convs)


class GhostConv(_Block):
    """Half the channels are made from the other half by a depthwise 5×5 (Han et al., 2020)."""

    def __init__(
        self, inputs: int, outputs: int, act: Activation, kernel: int, stride: int, groups: int
    ) -> None:
        half = outputs // 2
        super().__init__(act, (inputs, half, kernel, stride, groups), (half, half, 5, 1, half))

    def forward(self, x: Tensor) -> Tensor:
        primary, cheap = self.convs
        x = primary(x)
        return torch.cat([x, cheap(x)], 1)


class Stem(_Block):
    """A strided convolution, then a strided branch beside a pooled one (Wang et al., 2018)."""

    def __init__(self, inputs: int, outputs: int, act: Activation) -> None:
        half = outputs // 2
        super().__init__(
            act, (inputs, half, 3, 2), (half, half), (half, half, 3, 2), (2 * half, outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        first, reduce, strided, close = self.convs
        x = first(x)
        return close([strided(reduce(x)), F.max_pool2d(x, 2)])


class DownC(_Block):
    """A strided branch at the input's width, beside a pooled one."""

    def __init__(self, inputs: int, outputs: int, act: Activation, stride: int) -> None:
        half, self.stride = outputs // 2, stride
        super().__init__(act, (inputs, inputs), (inputs, half, 3, stride), (inputs, half))

    def forward(self, x: Tensor) -> Tensor:
        mix, strided, pooled = self.convs
        return torch.cat([strided(mix(x)), pooled(F.max_pool2d(x, self.stride))], 1)


def _pyramid(x: Tensor, kernels: Sequence[int]) -> list[Tensor]:
    """`x` and its maxima over each window. A wider window is a small one over a narrower one."""
    pools = {1: x}
    for kernel in sorted(set(kernels) - {1}):
        last = max(pools)
        window = kernel - last + 1
        pools[kernel] = F.max_pool2d(pools[last], window, 1, window // 2)
    return [pools[kernel] for kernel in (1, *kernels)]


class Spp(_Block):
    """Spatial pyramid pooling between two 1×1 convolutions."""

    def __init__(self, inputs: int, outputs: int, act: Activation, kernels: Sequence[int]) -> None:
        half, self.kernels = inputs // 2, kernels
        super().__init__(act, (inputs, half), (half * (1 + len(kernels)), outputs))

    def forward(self, x: Tensor) -> Tensor:
        reduce, close = self.convs
        return close(_pyramid(reduce(x), self.kernels))


class SppCspC(_Block):
    """Pyramid pooling with three convolutions before it and two after, beside a bypass."""

    def __init__(
        self, inputs: int, outputs: int, act: Activation, expansion: float, kernels: Sequence[int]
    ) -> None:
        hidden, self.kernels = int(2 * outputs * expansion), kernels
        entry, wide, point = (inputs, hidden), (hidden, hidden, 3), (hidden, hidden)
        pooled = (hidden * (1 + len(kernels)), hidden)
        super().__init__(act, entry, entry, wide, point, pooled, wide, (2 * hidden, outputs))

    def forward(self, x: Tensor) -> Tensor:
        entry, bypass, wide, point, pooled, after, close = self.convs
        pools = _pyramid(point(wide(entry(x))), self.kernels)
        return close([after(pooled(pools)), bypass(x)])


class Residual(_Block):
    """Darknet's 1×1 and 3×3, or with `deep` ResNet's 1×1, 3×3 and 1×1, added to the input."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        act: Activation,
        shortcut: bool,
        groups: int,
        expansion: float,
        deep: bool,
    ) -> None:
        hidden, self.adds = int(outputs * expansion), shortcut and inputs == outputs
        wide = (hidden, hidden if deep else outputs, 3, 1, groups)
        super().__init__(act, (inputs, hidden), wide, *[(hidden, outputs)] * deep)

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for conv in self.convs:
            y = conv(y)
        return x + y if self.adds else y


class Csp(_Block):
    """Residual units beside a bypass (Wang et al., 2020), in one of three forms.

    In A, which is YOLOv5's C3, the paths part at the input. In B they part after the first
    convolution, at full width. C is A with a convolution after the units.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        act: Activation,
        depth: int,
        shortcut: bool,
        groups: int,
        expansion: float,
        *,
        form: str,
        deep: bool,
        unit_expansion: float,
    ) -> None:
        hidden, self.form = outputs if form == "B" else int(outputs * expansion), form
        bypass = (hidden if form == "B" else inputs, hidden)
        transition = [(hidden, hidden)] * (form == "C")
        super().__init__(act, (inputs, hidden), bypass, *transition, (2 * hidden, outputs))
        unit = (hidden, hidden, act, shortcut, groups, unit_expansion, deep)
        self.units = nn.Sequential(*(Residual(*unit) for _ in range(depth)))

    def forward(self, x: Tensor) -> Tensor:
        entry, bypass, *transition, close = self.convs
        start = entry(x)
        y = self.units(start)
        for conv in transition:
            y = conv(y)
        return close([y, bypass(start if self.form == "B" else x)])
