"""Turns layouts into pixels, a batch at a time, on the training device."""

import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from nets.hardware import upload
from nets.images import GREY
from nets.samples import Image, Samples
from nets.training.layout import Layout

RESIDENT_SHARE = 0.1
"""The training images stay on a GPU when they take less than this share of its free memory."""


def _tensor(image: Image) -> Tensor:
    """(3, H, W), sharing the image's memory."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(image).permute(2, 0, 1)


class Renderer:
    def __init__(self, samples: Samples, device: torch.device) -> None:
        self.images, self.size, self.device = samples.images, samples.image_size, device
        self.resident = device.type == "cpu" or _fits(samples.images, device)
        self.pixels = cache(self._load) if self.resident else self._load
        self.is_grey = cache(self._is_grey)
        self.steps = torch.arange(self.size, device=device)[:, None] + 0.5

    def _is_grey(self, index: int) -> bool:
        image = self.images[index]
        return all(np.array_equal(image[..., 0], image[..., channel]) for channel in (1, 2))

    def _load(self, index: int) -> Tensor:
        pixels = _tensor(self.images[index])
        if self.device.type == "cpu":
            return pixels
        return pixels.pin_memory().to(self.device, non_blocking=True)

    def render(self, layout: Layout) -> Tensor:
        """(B, 3, S, S) in [0, 1], or (B, 1, S, S) when every tile is grey."""
        channels = 1 if all(self.is_grey(tile[1]) for tile in layout.tiles) else 3
        side, scenes = 2 * self.size, len(layout.matrices)
        canvas = torch.full(
            (scenes, side, side, channels), GREY, dtype=torch.uint8, device=self.device
        )
        canvas = canvas.permute(0, 3, 1, 2)
        for scene, index, x, y in layout.tiles:
            pixels = self.pixels(index)
            left, right = max(x, 0), min(x + pixels.shape[2], side)
            top, bottom = max(y, 0), min(y + pixels.shape[1], side)
            if left < right and top < bottom:
                visible = pixels[:channels, top - y : bottom - y, left - x : right - x]
                canvas[scene, :, top:bottom, left:right] = visible

        # grid_sample takes canvas positions scaled to [−1, 1], and pads with zero, here grey.
        inverse = np.linalg.inv(layout.matrices)[:, :2] / self.size - [0, 0, 1]
        per_x, per_y, origin = upload(inverse.astype(np.float32), self.device)[:, None].unbind(-1)
        grid = (self.steps * per_x + origin)[:, None] + (self.steps * per_y)[:, :, None]
        images = grid_sample(canvas.float().sub_(GREY), grid, align_corners=False)

        images, partners = images.split([scenes - len(layout.mixed), len(layout.mixed)])
        for index, weight, partner in zip(layout.mixed, layout.mix_weights, partners, strict=True):
            images[index].lerp_(partner, float(weight))
        return images.add(GREY).div_(255)


def _fits(images: Sequence[Image], device: torch.device) -> bool:
    free, _ = torch.cuda.mem_get_info(device)
    return sum(image.nbytes for image in images) < RESIDENT_SHARE * free
