"""Which images and objects training draws, when rare classes are to be seen more often."""

import numpy as np
from numpy.typing import NDArray

MOST_REPEATS = 8
"""Beyond this, a class of a few boxes would be learned by heart at the cost of the others."""


class Sampler:
    """Repeat-factor sampling (Gupta et al., 2019), counted in boxes.

    A box weighs (boxes of the commonest class / boxes of its own) ** `power`, and an image as much
    as its heaviest box. `image` and `labels` describe the boxes, in the order of their images.
    """

    def __init__(self, images: int, image: NDArray, labels: NDArray, power: float) -> None:
        boxes = np.bincount(labels, minlength=1)
        weights = ((boxes.max() / boxes[labels]) ** power).clip(max=MOST_REPEATS)
        repeats = np.ones(images)
        np.maximum.at(repeats, image, weights)
        self.pool = np.arange(images).repeat(np.rint(repeats).astype(int))
        """Each image's index, as many times as it is repeated."""
        self._starts = image.searchsorted(np.arange(images + 1))
        self._before = np.append(0, weights.cumsum())

    def epoch(self, rng: np.random.Generator) -> NDArray:
        """As many images as there are, so that repeating some adds no steps."""
        return rng.permutation(self.pool)[: len(self._starts) - 1]

    def boxes(self, images: NDArray, draws: NDArray) -> NDArray:
        """A box of each image, by its uniform draw from [0, 1). It is −1 where there is none."""
        first, end = self._starts[images], self._starts[images + 1]
        mark = self._before[first] + draws * (self._before[end] - self._before[first])
        found = np.minimum(self._before.searchsorted(mark, "right"), end) - 1
        return np.where(end > first, found, -1)
