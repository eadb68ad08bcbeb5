"""Which predictions may answer for which box.

This depends on the labels and anchors alone, so it is worked out on the host. The device then
gets tensors whose shapes the host already knows, and never has to be waited for.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nets.samples import Targets


@dataclass(frozen=True)
class Candidates:
    """N (box, level, anchor, cell) combinations, ordered by image. A cell may recur."""

    target: NDArray[np.int64]
    """(N,) the box that proposed it."""
    level: NDArray[np.int64]
    """(N,)"""
    row: NDArray[np.int64]
    """(N,) index among the batch's predictions, ordered by image, level, anchor, y, x."""
    frame: NDArray[np.float32]
    """(N, 5) cell x, cell y, stride, anchor width, anchor height."""


def misfit(sizes: NDArray, anchors: NDArray) -> NDArray:
    """The worse side's ratio, at least 1, for broadcastable (..., 2) widths and heights."""
    ratio = sizes / anchors
    ratio = np.maximum(ratio, 1 / ratio)
    return np.maximum(ratio[..., 0], ratio[..., 1])


def neighbour_cells(
    targets: Targets, anchors: NDArray, strides: NDArray, image_size: int, ratio_limit: float
) -> Candidates:
    """For each anchor that suits a box: its centre's cell and the nearer neighbour on each axis.

    `anchors` is (levels, anchors per level, 2) in pixels.
    """
    sides = image_size // strides
    low, high = targets.boxes[:, :2], targets.boxes[:, 2:]
    suits = misfit((high - low)[:, None, None], anchors) < ratio_limit  # box, level, anchor

    centre = (low + high)[:, None] / 2 / strides[:, None]  # box, level, xy
    own = np.minimum(centre.astype(np.int64), sides[:, None] - 1)
    step = np.where(centre - own < 0.5, -1, 1)
    cells = np.stack([own, own + step * [1, 0], own + step * [0, 1]], axis=2)
    inside = ((cells >= 0) & (cells < sides[:, None, None])).all(-1)  # box, level, cell

    target, level, anchor, cell = np.nonzero(suits[..., None] & inside[:, :, None])
    xy, side = cells[target, level, cell], sides[level]
    starts = np.cumsum([0, *(anchors.shape[1] * sides**2)])
    within_level = (anchor * side + xy[:, 1]) * side + xy[:, 0]
    return Candidates(
        target=target,
        level=level,
        row=targets.image[target] * starts[-1] + starts[level] + within_level,
        frame=np.column_stack([xy, strides[level], anchors[level, anchor]]).astype(np.float32),
    )
