"""Telling a copy from another picture of the same backdrop, by the objects in the two."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.alignment import SIDE, Map, Overlay
from orchestrator.datasets.parts import Indices

SAME_BOX = 0.7
"""The IoU from which two boxes of one class mark the same thing."""
MAX_COMPARED = 256
VISIBLE_CELLS = 2
"""A narrower object may not show in a thumbnail."""
SAME_DETAIL, SAME_LEVELS, SAME_PLAIN_LEVELS = 0.5, 0.89, 0.75
"""The correlations from which two backdrops are one."""
EDGE_SLACK = 0.5
"""The share of an edge's contrast that resampling explains."""
MOVED = 0.75 * SIDE * SIDE
"""With fewer cells in common, two images are not from a fixed camera."""
_AROUND = np.ones((3, 3), np.uint8)


class Objects(NamedTuple):
    boxes: NDArray[np.float64]
    """(M, 4) x1, y1, x2, y2 in fractions of the image's sides."""
    labels: Indices

    def mapped(self, onto: Map) -> "Objects":
        """The boxes around the mapped boxes."""
        centres = (self.boxes[:, :2] + self.boxes[:, 2:]) / 2 @ onto[:2, :2].T + onto[:2, 2]
        reach = (self.boxes[:, 2:] - self.boxes[:, :2]) / 2 @ np.abs(onto[:2, :2]).T
        return Objects(np.concatenate([centres - reach, centres + reach], axis=1), self.labels)

    def overlaps(self, others: "Objects") -> NDArray[np.float64]:
        """Each box's highest IoU with a box of its class among the others."""
        a, b = self.boxes[:, None], others.boxes
        sides = np.minimum(a[..., 2:], b[:, 2:]) - np.maximum(a[..., :2], b[:, :2])
        both = np.maximum(sides, 0).prod(axis=2) * (self.labels[:, None] == others.labels)
        either = (a[..., 2:] - a[..., :2]).prod(axis=2) + (b[:, 2:] - b[:, :2]).prod(axis=1) - both
        return (both / either).max(axis=1, initial=0)

    def windows(self) -> list[tuple[slice, slice]]:
        """The thumbnail cells that each box touches."""
        corners = self.boxes * SIDE
        cells = np.concatenate([np.floor(corners[:, :2]), np.ceil(corners[:, 2:])], axis=1)
        return [np.s_[y1:y2, x1:x2] for x1, y1, x2, y2 in cells.clip(0, SIDE).astype(int).tolist()]

    def sample(self) -> "Objects":
        """Few enough to compare with any number of others."""
        step = len(self.boxes) // MAX_COMPARED + 1
        return Objects(self.boxes[::step], self.labels[::step])


def backdrop_agrees(objects: Objects, laid: Overlay, plain: bool) -> bool:
    """Whether the match goes beyond the first image's objects, which may merely be alike."""
    margin = np.array([-3, -3, 3, 3]) / SIDE
    backdrop = _outside(Objects(objects.boxes + margin, objects.labels).windows(), laid)
    correlation = laid.correlation(backdrop, plain=False)
    if correlation is None:
        return plain
    # Edges can line up by chance, as in a mosaic, but the grey levels between them seldom do.
    levels = np.corrcoef(laid.below[backdrop > 0], laid.above[backdrop > 0])[0, 1]
    return correlation > SAME_DETAIL and levels > (SAME_PLAIN_LEVELS if plain else SAME_LEVELS)


def _outside(windows: list[tuple[slice, slice]], laid: Overlay) -> NDArray[np.uint8]:
    """The shared cells outside the windows, or all of them if few are."""
    backdrop = laid.shared.copy()
    for window in windows:
        backdrop[window] = 0
    return (
        backdrop if 5 * cv2.countNonZero(backdrop) > cv2.countNonZero(laid.shared) else laid.shared
    )


def objects_differ(first: Objects, second: Objects, laid: Overlay) -> bool:
    """Whether the region that two images share holds different objects.

    Labels alone do not settle it, as a copy may have been labelled a second time. A box that the
    other image lacks counts if the pixels in it differ too, or if all are too small to see.
    """
    if not len(first.boxes) + len(second.boxes):
        return False
    second = second.mapped(np.linalg.inv(laid.map))
    some, others = first.sample(), second.sample()
    both = Objects(np.vstack([some.boxes, others.boxes]), np.append(some.labels, others.labels))
    windows = both.windows()
    shared = np.array([laid.shared[window].any() for window in windows])
    if not shared.any():
        return False
    overlaps = np.concatenate([some.overlaps(second), others.overlaps(first)])
    if cv2.countNonZero(laid.shared) < MOVED and 2 * (overlaps[shared] > 0.3).sum() >= shared.sum():
        return False  # The view has moved, and the same objects with it.
    if not overlaps[shared].any():
        widths = (both.boxes[shared, 2:] - both.boxes[shared, :2]).min(axis=1)
        if widths.max() * SIDE < VISIBLE_CELLS:
            return True

    change, usual = _change(laid, _outside(windows, laid))
    changed = []
    for index in np.flatnonzero(shared).tolist():
        if overlaps[index] >= SAME_BOX:
            changed.append(change[windows[index]].mean() > usual)
        elif change[windows[index]].max() > usual:
            return True
    # Boxes in the same places can still hold other things, as on a conveyor.
    return 2 * sum(changed) > len(changed)


def _change(overlay: Overlay, backdrop: NDArray[np.uint8]) -> tuple[NDArray, float]:
    """Each cell's difference in grey levels at equal brightness and contrast, and the most that
    noise explains, judging by the backdrop."""
    below, above = overlay.below, overlay.above
    spread_a, spread_b = (cv2.meanStdDev(s, mask=overlay.shared)[1].item() for s in (below, above))
    gain = (spread_a + 1) / (spread_b + 1)
    above = above * gain + (cv2.mean(below, backdrop)[0] - gain * cv2.mean(above, backdrop)[0])
    change = cv2.absdiff(below, above)
    usual = 8 + 4 * cv2.mean(change, backdrop)[0]
    # An edge that both images have may be out of line by a cell, or sharper in one.
    edges = np.minimum(*(cv2.morphologyEx(s, cv2.MORPH_GRADIENT, _AROUND) for s in (below, above)))
    return np.maximum(change - edges * EDGE_SLACK, 0) * overlay.shared, usual
