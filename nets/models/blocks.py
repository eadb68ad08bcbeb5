"""YOLOv7's blocks. The order of each concatenation is that of the official weights."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from nets.models.fused import with_dense_gradient
from nets.models.layers import Activation, Conv, Features, Gate, concatenate, no_autocast


class Elan(nn.Module):
    """Two 1×1 convolutions, a chain of 3×3 ones from the second, and a closing 1×1 over them all.

    Both 1×1 convolutions read the input, so they are one layer, `pair`, whose first half feeds the
    chain. The closing convolution sees every `every`-th output of the chain.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: Activation,
        *,
        hidden: int,
        chain: Sequence[int],
        every: int,
    ) -> None:
        super().__init__()
        self.hidden, self.every = hidden, every
        self.pair = Conv(inputs, 2 * hidden, activation)
        self.chain = nn.ModuleList(
            Conv(before, after, activation, 3)
            for before, after in zip([hidden, *chain], chain, strict=False)
        )
        self.close = Conv(2 * hidden + sum(chain[::-every]), outputs, activation)

    def forward(self, x: Tensor, gate: Gate | None = None) -> Tensor:
        x, bypass = self.pair(x).split(self.hidden, 1)
        start, steps = x, []
        for conv in self.chain:
            x = conv(x)
            steps.append(x)
        return self.close([*steps[:: -self.every], start, bypass], gate)


class Bottleneck(nn.Sequential):
    def __init__(self, channels: int, activation: Activation) -> None:
        super().__init__(
            Conv(channels, channels, activation), Conv(channels, channels, activation, 3)
        )

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + x


class C3(nn.Module):
    """YOLOv5's block of residual bottlenecks beside a bypass, then a 3×3 convolution if `tail`."""

    def __init__(
        self, inputs: int, outputs: int, activation: Activation, depth: int, tail: int | None = None
    ) -> None:
        super().__init__()
        self.fork = Conv(inputs, outputs, activation)
        self.bottlenecks = nn.Sequential(
            *(Bottleneck(outputs // 2, activation) for _ in range(depth))
        )
        self.join = Conv(outputs, outputs, activation)
        self.tail = Conv(outputs, tail, activation, 3) if tail else None

    def forward(self, x: Tensor, gate: Gate | None = None) -> Tensor:
        x, bypass = self.fork(x).chunk(2, 1)
        both = [self.bottlenecks(x), bypass]
        return self.join(both, gate) if self.tail is None else self.tail(self.join(both), gate)


class Concat(nn.Module):
    """The fusion that YOLOv7 uses."""

    def forward(self, branches: Sequence[Features]) -> Tensor:
        nested = (each if isinstance(each, list) else [each] for each in branches)
        return concatenate([part for each in nested for part in each])


class Down(nn.Module):
    """Halves the resolution by pooling and by striding, and joins the two with an optional skip."""

    def __init__(self, inputs: int, hidden: int, activation: Activation, fusion: nn.Module) -> None:
        super().__init__()
        self.pooled = Conv(inputs, hidden, activation)
        self.reduce = Conv(inputs, hidden, activation)
        self.strided = Conv(hidden, hidden, activation, 3, 2)
        self.fusion = fusion

    def forward(self, x: Tensor, *skip: Tensor) -> Tensor:
        return self.fusion([[self.strided(self.reduce(x)), self.pooled(F.max_pool2d(x, 2))], *skip])


class StridedDown(nn.Module):
    """Any layer that halves the resolution, joined with a skip."""

    def __init__(self, strided: nn.Module, fusion: nn.Module) -> None:
        super().__init__()
        self.strided, self.fusion = strided, fusion

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.fusion([self.strided(x), skip])


class Nearest(nn.Module):
    """Doubles the resolution by repeating each pixel."""

    def forward(self, x: Tensor) -> Tensor:
        # CUDA autocast would upsample in fp32, and so widen the whole concatenation.
        with no_autocast(x):
            return F.interpolate(x, scale_factor=2.0)


class Up(nn.Module):
    def __init__(
        self,
        inputs: int,
        lateral: int,
        hidden: int,
        activation: Activation,
        sampler: nn.Module,
        fusion: nn.Module,
    ) -> None:
        super().__init__()
        self.reduce = Conv(inputs, hidden, activation)
        self.lateral = Conv(lateral, hidden, activation)
        self.sampler, self.fusion = sampler, fusion

    def forward(self, x: Tensor, lateral: Tensor) -> Tensor:
        x = self.sampler(self.reduce(x))
        return self.fusion([self.lateral(lateral), with_dense_gradient(x)])


class Spp(nn.Module):
    """Spatial pyramid pooling beside a bypass. `deep` is SPPCSPC; without it, tiny's form."""

    def __init__(self, inputs: int, hidden: int, activation: Activation, *, deep: bool) -> None:
        super().__init__()
        self.deep = deep
        self.pair = Conv(inputs, 2 * hidden, activation)
        self.before = nn.Sequential()
        self.after = nn.Sequential(Conv(4 * hidden, hidden, activation))
        if deep:
            self.before.extend([Conv(hidden, hidden, activation, kernel) for kernel in (3, 1)])
            self.after.append(Conv(hidden, hidden, activation, 3))
        self.close = Conv(2 * hidden, hidden, activation)

    def forward(self, x: Tensor) -> Tensor:
        x, bypass = self.pair(x).chunk(2, 1)
        pools = [self.before(x)]
        for _ in range(3):  # Chained 5×5 pools are pools of 5, 9 and 13.
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        x = self.after(pools if self.deep else pools[::-1])
        return self.close([x, bypass])
