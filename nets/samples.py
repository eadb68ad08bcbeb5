"""The data that training and evaluation take."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
"""RGB pixels, shaped (height, width, 3). May be a read-only view of a memory map."""


@dataclass(frozen=True, kw_only=True)
class Truth:
    """The labels of N images holding M boxes, ordered by image."""

    classes: tuple[str, ...]
    names: Sequence[str]
    """(N,) a unique name per image."""
    sizes: NDArray[np.int64]
    """(N, 2) original width and height."""
    image: NDArray[np.int64]
    """(M,) index of each box's image, ascending."""
    boxes: NDArray[np.float64]
    """(M, 4) x1, y1, x2, y2 in original pixels."""
    labels: NDArray[np.int64]
    """(M,) indices into `classes`."""
    crowd: NDArray[np.bool_]
    """(M,) regions that are neither trained on nor counted as hits or misses."""
    difficult: NDArray[np.bool_] | None = None
    """(M,) which of those regions are single hard objects, as in Pascal VOC. None: no such flag."""

    @property
    def regions(self) -> NDArray[np.bool_]:
        """(M,) the `crowd` boxes that stand for any number of objects, and not for one."""
        return self.crowd if self.difficult is None else self.crowd & ~self.difficult


@dataclass(frozen=True, kw_only=True)
class Samples:
    """Labelled images, each resized by `nets.images.fit` so that its long side is `image_size`."""

    truth: Truth
    images: Sequence[Image]
    image_size: int
    added: int = 0
    """How many of the last images are generated, pasted or repeated, and not the dataset's own."""


@dataclass(frozen=True, kw_only=True)
class Targets:
    """The T boxes of one augmented batch, on the host and ordered by image. T may be 0."""

    image: NDArray[np.int64]
    """(T,) index within the batch."""
    boxes: NDArray[np.float32]
    """(T, 4) x1, y1, x2, y2 in input pixels."""
    labels: NDArray[np.int64]
    """(T,)"""
