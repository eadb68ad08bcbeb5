"""What a detector found."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Detections:
    """D boxes. A `Predictor` orders them by image, then by falling score."""

    image: NDArray[np.int64]
    """(D,) index of each box's image."""
    boxes: NDArray[np.floating]
    """(D, 4) x1, y1, x2, y2 in original pixels."""
    scores: NDArray[np.floating]
    """(D,) from 0 to 1."""
    labels: NDArray[np.int64]
    """(D,) class indices."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: NDArray | slice) -> "Detections":
        return Detections(
            image=self.image[rows],
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=self.labels[rows],
        )

    @staticmethod
    def joined(parts: Sequence["Detections"]) -> "Detections":
        return Detections(
            image=np.concatenate([np.empty(0, np.int64), *(part.image for part in parts)]),
            boxes=np.concatenate([np.empty((0, 4), np.float32), *(part.boxes for part in parts)]),
            scores=np.concatenate([np.empty(0, np.float32), *(part.scores for part in parts)]),
            labels=np.concatenate([np.empty(0, np.int64), *(part.labels for part in parts)]),
        )


@dataclass(frozen=True)
class Found:
    """One image's result."""

    size: tuple[int, int]
    """Original width and height."""
    detections: Detections
