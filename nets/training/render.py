"""Turns layouts into pixels on the training device."""

import warnings
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from nets.hardware import upload
from nets.images import GREY
from nets.samples import Image, Samples
from nets.training.layout import Layout
from nets.training.memory import stay_resident


def _tensor(image: Image) -> Tensor:
    """(3, H, W), sharing the image's memory."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(image).permute(2, 0, 1)


def _overlap(
    place: Sequence[int], width: int, height: int
) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """The rows and columns of the canvas that a tile covers, and those of its image."""
    x, y, left, top, right, bottom = place
    left, top = max(x, left), max(y, top)
    right, bottom = max(min(x + width, right), left), max(min(y + height, bottom), top)
    on_canvas = slice(top, bottom), slice(left, right)
    return on_canvas, (slice(top - y, bottom - y), slice(left - x, right - x))


def _mix(scenes: Tensor, layout: Layout) -> Tensor:
    images, partners = scenes.split([len(scenes) - len(layout.mixed), len(layout.mixed)])
    for index, weight, partner in zip(layout.mixed, layout.mix_weights, partners, strict=True):
        images[index].lerp_(partner, float(weight))
    return images


class SceneRenderer:
    """For a CPU: one scene at a time, so that its canvas stays in the cache."""

    def __init__(self, samples: Samples, size: int = 0) -> None:
        self.images, self.size = samples.images, size or samples.image_size

    def render(self, layout: Layout) -> Tensor:
        """(B, 3, S, S) in [0, 1], channels-last."""
        size, side = self.size, 2 * self.size
        scenes = np.empty((len(layout.matrices), size, size, 3), np.float32)
        canvas = np.empty((side, side, 3), np.float32)
        # OpenCV puts a pixel's centre at its index, half a pixel before the layout does.
        inverse = np.linalg.inv(layout.matrices)[:, :2]
        inverse[..., 2] += (inverse[..., :2].sum(-1) - 1) / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for scene, tiles in groupby(layout.tiles, key=itemgetter(0)):
            canvas.fill(GREY)
            for _, index, *place in tiles:
                pixels = self.images[index]
                on_canvas, visible = _overlap(place, pixels.shape[1], pixels.shape[0])
                canvas[on_canvas] = pixels[visible]
            warp = canvas, inverse[scene], (size, size), scenes[scene], flags
            cv2.warpAffine(*warp, borderValue=(GREY,) * 3)
        return _mix(torch.from_numpy(scenes).permute(0, 3, 1, 2), layout).div_(255)


class BatchRenderer:
    """For a GPU: the whole batch in a few kernels."""

    def __init__(self, samples: Samples, device: torch.device, size: int = 0) -> None:
        self.images, self.size, self.device = samples.images, size or samples.image_size, device
        self.resident = device.type == "cpu" or _fits(samples.images, device)
        self._resident = cache(lambda index: self._load(self.images[index]))
        self._shape = cache(lambda index: self.images[index].shape)  # Reading one may build it.
        self.is_grey = cache(self._is_grey)
        self.steps = torch.arange(self.size, device=device)[:, None] + 0.5

    def _is_grey(self, index: int) -> bool:
        image = self.images[index]
        return all(np.array_equal(image[..., 0], image[..., channel]) for channel in (1, 2))

    def _load(self, image: Image) -> Tensor:
        pixels = _tensor(image)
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
        for scene, index, *place in layout.tiles:
            height, width, _ = self._shape(index)
            on_canvas, visible = _overlap(place, width, height)
            if self.resident:
                canvas[scene, :, *on_canvas] = self._resident(index)[:channels, *visible]
            elif (part := self.images[index][visible]).size:  # A crop is a small part of it.
                canvas[scene, :, *on_canvas] = self._load(np.ascontiguousarray(part))[:channels]

        # grid_sample takes canvas positions scaled to [−1, 1], and pads with zero, here grey.
        inverse = np.linalg.inv(layout.matrices)[:, :2] / self.size - [0, 0, 1]
        per_x, per_y, origin = upload(inverse.astype(np.float32), self.device)[:, None].unbind(-1)
        grid = (self.steps * per_x + origin)[:, None] + (self.steps * per_y)[:, :, None]
        images = grid_sample(canvas.float().sub_(GREY), grid, align_corners=False)
        return _mix(images, layout).add(GREY).div_(255)


def _fits(images: Sequence[Image], device: torch.device) -> bool:
    _, total = torch.cuda.mem_get_info(device)
    return stay_resident(sum(image.nbytes for image in images), total)
