"""Reading features between their pixels, for the modules that learn where to look.

`grid_sample` would do, but it is slow on channels-last features, rounds positions to the features'
precision, and has no deterministic gradient on a GPU.
"""

import torch
from torch import Tensor, nn


def zero_conv(inputs: int, outputs: int, kernel: int = 1, bias: bool = True) -> nn.Conv2d:
    """A convolution that starts at zero. A `Kernel` would be drawn again."""
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=bias)
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


def widened(x: Tensor) -> Tensor:
    """At least fp32: from column 128 on, bf16 holds only whole positions."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def counting(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)


def sample(x: Tensor, rows: Tensor, columns: Tensor, gains: Tensor | None = None) -> Tensor:
    """Bilinear samples (B, ..., C) of `x` (B, C, H, W), which is zero outside its edges.

    `rows`, `columns` and `gains` are (B, ..., groups): each group of channels has its own
    positions. The pixels' centres are at whole numbers.
    """
    batch, channels, height, width = x.shape
    shape, groups = rows.shape[:-1], rows.shape[-1]
    table = x.permute(0, 2, 3, 1).reshape(-1, channels // groups)
    images = torch.arange(batch, device=x.device).view(-1, *[1] * len(shape))
    starts = images * (height * width * groups) + torch.arange(groups, device=x.device)
    above_below = [
        (starts + row * (width * groups), share if gains is None else share * gains)
        for row, share in _neighbours(rows, height)
    ]
    left_right = [(column * groups, share) for column, share in _neighbours(columns, width)]
    corners = [(row + column, a * b) for row, a in above_below for column, b in left_right]
    index, weights = (torch.stack(each, -1).view(-1, 4) for each in zip(*corners, strict=True))
    return _blend(table, index, weights).view(*shape, channels)


def _neighbours(positions: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    """The two pixels around each position along one axis, and their shares."""
    before = positions.detach().floor()
    past, first = positions - before, before.long()
    pixels = [(first, 1 - past), (first + 1, past)]
    return [(inside := at.clamp(0, size - 1), share * (inside == at)) for at, share in pixels]


def _blend(table: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    taps = zip(index.unbind(1), weights.unbind(1), strict=True)
    first, *rest = (table.index_select(0, at) * weight[:, None] for at, weight in taps)
    return sum(rest, first).to(table.dtype)
