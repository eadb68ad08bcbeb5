"""A labelled image as the channels that a GAN learns: its colours, then a box mask per class.

Generating the mask with the image is SinGAN-Seg's idea (Thambawita et al., 2022).
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MASK = 0.5
"""A mask is +MASK in a box and −MASK outside, where tanh still has a slope."""
GREY_TOLERANCE = 2.0
"""Mean spread of a pixel's three levels. JPEG leaves a little colour in grey images."""


@dataclass(frozen=True)
class Scene:
    image: NDArray[np.uint8]
    """(H, W, 3) RGB."""
    boxes: NDArray[np.float64]
    """(M, 4) x1, y1, x2, y2 in pixels."""
    labels: NDArray[np.int64]
    """(M,) class indices."""


class Channels:
    """The layout of one source's channels, which its samples share."""

    def __init__(self, source: Scene) -> None:
        self.classes = np.unique(source.labels)
        self.colours = 1 if np.ptp(source.image, axis=2).mean() <= GREY_TOLERANCE else 3

    def encode(self, scene: Scene) -> Tensor:
        """(C, H, W) in [−1, 1]."""
        pixels = torch.tensor(scene.image).permute(2, 0, 1) / 127.5 - 1
        masks = torch.full((len(self.classes), *pixels.shape[1:]), -MASK)
        corners = np.rint(scene.boxes).astype(int).clip(0).tolist()
        for (x1, y1, x2, y2), label in zip(corners, scene.labels, strict=True):
            masks[self.classes.searchsorted(label), y1:y2, x1:x2] = MASK
        return torch.cat([pixels if self.colours == 3 else pixels.mean(0, keepdim=True), masks])

    def rgb(self, samples: Tensor) -> Tensor:
        """(B, 3, H, W) in [−1, 1], from samples (B, C, H, W)."""
        return samples[:, : self.colours].expand(-1, 3, -1, -1)

    def images(self, samples: Tensor) -> NDArray[np.uint8]:
        """(B, H, W, 3) RGB."""
        levels = ((self.rgb(samples) + 1) * 127.5).round().byte()
        return levels.permute(0, 2, 3, 1).contiguous().cpu().numpy()

    def masks(self, samples: Tensor) -> NDArray[np.bool_]:
        """(B, classes, H, W), in the order of `classes`."""
        return (samples[:, self.colours :] > 0).cpu().numpy()
