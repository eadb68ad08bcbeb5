"""Finding the points that lie in boxes, with work that follows the number found."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

_PAIRS_AT_ONCE = 2**17
_SIDE = 2**14
"""Cells along each side of a grid. Whatever lies beyond it shares the outermost cells."""
_SLACK = 1e-6
"""Pixels. Rounding cannot move a point that lies on a box's edge further than this."""


def run_starts(values: NDArray) -> NDArray[np.int64]:
    """Where each run of equal, non-negative values begins."""
    return np.flatnonzero(np.diff(values, prepend=-1))


def ranges(starts: NDArray, lengths: NDArray) -> tuple[NDArray, NDArray]:
    """Ranges of integers laid end to end: which range each item is from, and its value."""
    owner = np.repeat(np.arange(len(starts)), lengths)
    return owner, np.arange(len(owner)) + (starts + lengths - lengths.cumsum())[owner]


class Grid:
    """Points (N, 2) and boxes (M, 4) as x1, y1, x2, y2. Only those of one group can meet.

    Each group has its own cells, a quarter as wide and tall as its mean box. The points are sorted
    by cell, so those in one row of a box's cells are a slice.
    """

    def __init__(self, points: NDArray, groups: NDArray, boxes: NDArray, box_groups: NDArray):
        size = max(groups.max(initial=0), box_groups.max(initial=0)) + 1
        members = np.bincount(box_groups, minlength=size)
        sides = (boxes[:, 2:] - boxes[:, :2]).clip(min=0)
        totals = np.column_stack([np.bincount(box_groups, side, size) for side in sides.T])

        def cells(xy: NDArray, group: NDArray) -> tuple[NDArray, NDArray]:
            """The row, counted through all groups, and the column."""
            cell = np.maximum(totals[group] / (4 * members[group, None]), _SLACK)
            column, row = (xy / cell + _SIDE // 2).clip(0, _SIDE - 1).astype(np.int64).T
            return group * np.int64(_SIDE) + row, column

        usable = np.flatnonzero((members[groups] > 0) & np.isfinite(points[:, 0] + points[:, 1]))
        row, column = cells(points[usable], groups[usable])
        keys = row * _SIDE + column
        order = np.argsort(keys)
        self._keys, self._points = keys[order], usable[order]
        self._top, self._left = cells(boxes[:, :2] - _SLACK, box_groups)
        self._bottom, self._right = cells(boxes[:, :2] + sides + _SLACK, box_groups)

    def pairs(self, first: int = 0, last: int | None = None) -> Iterator[tuple[NDArray, NDArray]]:
        """Point and box indices, in pieces, for the boxes from `first` up to `last`.

        They include every point inside a box, and some that are just outside it.
        """
        top, bottom = self._top[first:last], self._bottom[first:last]
        box, row = ranges(top, bottom + 1 - top)
        box += first
        starts = self._keys.searchsorted(row * _SIDE + self._left[box])
        counts = self._keys.searchsorted(row * _SIDE + self._right[box], "right") - starts
        before = counts.cumsum() - counts
        for start, stop in pairwise([*run_starts(before // _PAIRS_AT_ONCE), len(counts)]):
            owner, place = ranges(starts[start:stop], counts[start:stop])
            yield self._points[place], box[start + owner]
