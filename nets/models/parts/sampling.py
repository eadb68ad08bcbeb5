"""Reading features between their pixels, for the modules that learn where to look.

`grid_sample` would do, but it is slow on channels-last features, rounds positions to the features'
precision, and has no deterministic gradient on a GPU.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nets.models.layers import no_autocast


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
    with no_autocast(x):
        return _blend(table, index, weights).view(*shape, channels)


def _neighbours(positions: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    """The two pixels around each position along one axis, and their shares."""
    before = positions.detach().floor()
    past, first = positions - before, before.long()
    found = []
    for at, share in ((first, 1 - past), (first + 1, past)):
        inside = at.clamp(0, size - 1)
        found.append((inside, share * (inside == at)))
    return found


def _blend(table: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """Row i is Σₖ weights[i, k] · table[index[i, k]]."""
    eager_cpu = table.is_cpu and not torch.compiler.is_compiling()
    return (_Bags if eager_cpu else _Gathers).apply(table, index, weights)


class _Gathers(torch.autograd.Function):
    """For GPUs and export. Autograd would keep each gathered copy, and sum gradients in bf16."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(table, index, weights)
        taps = zip(index.unbind(1), weights.unbind(1), strict=True)
        terms = (table.index_select(0, at) * weight[:, None] for at, weight in taps)
        return sum(terms, next(terms)).to(table.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        table, index, weights = ctx.saved_tensors
        gradient, d_table, d_weights = widened(gradient), widened(torch.zeros_like(table)), []
        for at, weight in zip(index.unbind(1), weights.unbind(1), strict=True):
            d_table.index_add_(0, at, gradient * weight[:, None])
            d_weights.append((table.index_select(0, at) * gradient).sum(1))
        return d_table.to(table.dtype), None, torch.stack(d_weights, 1)


class _Bags(torch.autograd.Function):
    """For a CPU, where `embedding_bag` blends in one pass but has a slow gradient for its table."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(table, index, weights)
        return _bags(table.detach(), index, weights.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        table, index, weights = (each.detach() for each in ctx.saved_tensors)
        gradient, read = gradient.contiguous(), index.flatten()
        # A row of the table gets a blend of the gradients of the samples that read it.
        order = read.int().argsort(stable=True)
        counts = read.bincount(minlength=len(table))
        readers, shares = order // index.shape[1], weights.flatten()[order]
        d_table = _bags(gradient, readers, shares, counts.cumsum(0) - counts)
        with torch.enable_grad():
            blended = _bags(table, index, weights.requires_grad_())
        return d_table, None, torch.autograd.grad(blended, weights, gradient)[0]


def _bags(table: Tensor, index: Tensor, weights: Tensor, starts: Tensor | None = None) -> Tensor:
    weights = weights.to(table.dtype)
    return F.embedding_bag(index, table, starts, mode="sum", per_sample_weights=weights)
