"""One source image at every stage's size, and the resizing of features between stages."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gan.config import GanConfig

Size = tuple[int, int]
"""Height and width."""


def stage_sizes(source: Size, config: GanConfig) -> list[Size]:
    """From coarse to fine. Most stages are small, since those decide the layout."""
    full = _scaled(source, max(min(config.size / max(source), 1), config.coarsest / min(source)))
    last = config.stages - 1
    ratio = (config.coarsest / min(full)) ** (1 / last)
    powers = [1 + (last - 1) * math.log(last - stage) / math.log(last) for stage in range(last)]
    return [*(_scaled(full, ratio**power) for power in powers), full]


def _scaled(size: Size, scale: float) -> Size:
    # Without the margin, a rounding error would turn 25 into 26.
    return math.ceil(size[0] * scale - 1e-6), math.ceil(size[1] * scale - 1e-6)


def shrink(images: Tensor, size: Size) -> Tensor:
    """Images (B, C, H, W) in [−1, 1], resized with antialiased cubic filtering."""
    return F.interpolate(images, size, mode="bicubic", antialias=True).clamp(-1, 1)


def enlarge(features: Tensor, size: Size) -> Tensor:
    """Bicubic resizing with aligned corners, of channels-last features (B, C, H, W).

    As two matrix products it is many times faster than PyTorch's kernel, above all backwards, and
    deterministic on a GPU.
    """
    batch, channels, height, width = features.shape
    down, across = (
        _cubic(old, new, features.dtype, features.device)
        for old, new in zip((height, width), size, strict=True)
    )
    rows = features.permute(0, 2, 3, 1).reshape(-1, width, channels)
    rows = torch.bmm(across.expand(len(rows), -1, -1), rows)
    rows = torch.bmm(down.expand(batch, -1, -1), rows.view(batch, height, -1))
    return rows.view(batch, *size, channels).permute(0, 3, 1, 2)


# Unbounded, since a CUDA graph keeps reading the matrices that it was captured with.
@cache
def _cubic(old: int, new: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The (new, old) matrix that resizes one axis."""
    matrix = F.interpolate(
        torch.eye(old)[None, None], (new, old), mode="bicubic", align_corners=True
    )
    return matrix[0, 0].to(device, dtype)
