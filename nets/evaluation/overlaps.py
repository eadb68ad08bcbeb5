"""Which detections overlap which labelled boxes, for a whole dataset at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from nets.samples import Truth

MIN_IOU = 0.5
_PAIRS_AT_ONCE = 2**17
_GRID = 2**14
"""Cells along each side of a grid. Whatever lies beyond it shares the outermost cells."""
_SLACK = 1e-6
"""Pixels. Rounding cannot move a centre that lies on a target's edge further than this."""


@dataclass(frozen=True)
class Overlaps:
    """Pairs of a detection and a target, ordered by detection and then by target."""

    detection: NDArray[np.int64]
    target: NDArray[np.int64]
    iou: NDArray[np.float64]

    def __getitem__(self, rows: NDArray | slice) -> "Overlaps":
        return Overlaps(self.detection[rows], self.target[rows], self.iou[rows])


def areas(boxes: NDArray) -> NDArray[np.float64]:
    x1, y1, x2, y2 = np.asarray(boxes, np.float64).T
    return (x2 - x1) * (y2 - y1)


def run_starts(values: NDArray) -> NDArray[np.int64]:
    """Where each run of equal, non-negative values begins."""
    return np.flatnonzero(np.diff(values, prepend=-1))


def places_in_group(groups: NDArray) -> NDArray[np.int64]:
    """For each item, how many earlier items have its group."""
    order = np.argsort(groups, kind="stable")
    starts = run_starts(groups[order])
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    return places


def best_pairs(pairs: Overlaps) -> Overlaps:
    """Each detection's pair with the highest IoU, or the first of several."""
    pairs = pairs[np.lexsort((-pairs.iou, pairs.detection))]
    return pairs[run_starts(pairs.detection)]


def split_difficult(pairs: Overlaps, own_class: NDArray, truth: Truth) -> tuple[Overlaps, Overlaps]:
    """Pascal VOC's rule: the pairs left to match, and those that excuse their detection.

    A detection is excused if, among the objects of its class, it overlaps a difficult one most.
    It then takes no other object. `own_class` marks the pairs whose two classes agree.
    """
    difficult = truth.crowd & ~truth.regions
    if not difficult.any():
        return pairs, pairs[:0]
    on_region = truth.regions[pairs.target]
    best = best_pairs(pairs[own_class & ~on_region])
    excused = best[difficult[best.target]]
    settled = difficult[pairs.target] | np.isin(pairs.detection, excused.detection)
    return pairs[on_region | ~settled], excused


def find_overlaps(
    boxes: NDArray, groups: NDArray, targets: NDArray, target_groups: NDArray, regions: NDArray
) -> Overlaps:
    """Pairs in one group with an IoU of `MIN_IOU` or more.

    As in COCO, the overlap with a crowd region is the share of the detection that lies inside it.
    """
    boxes, targets = np.asarray(boxes, np.float64), np.asarray(targets, np.float64)
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    left, top, right, bottom = np.ascontiguousarray(targets.T)
    area, target_area = areas(boxes), areas(targets)

    parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    # A target that covers half of a box covers its centre.
    for d, t in _near((boxes[:, :2] + boxes[:, 2:]) / 2, groups, targets, target_groups):
        width = np.minimum(x2[d], right[t]) - np.maximum(x1[d], left[t])
        height = np.minimum(y2[d], bottom[t]) - np.maximum(y1[d], top[t])
        near = np.flatnonzero((width > 0) & (height > 0))
        d, t, shared = d[near], t[near], (width * height)[near]
        iou = shared / np.where(regions[t], area[d], area[d] + target_area[t] - shared)
        near = np.flatnonzero(iou >= MIN_IOU)
        parts.append((d[near], t[near], iou[near]))
    pairs = Overlaps(*map(np.concatenate, zip(*parts, strict=True)))
    return pairs[np.argsort(pairs.detection * len(targets) + pairs.target)]


def _near(
    points: NDArray, groups: NDArray, targets: NDArray, target_groups: NDArray
) -> Iterator[tuple[NDArray, NDArray]]:
    """Indices of every point and target of one group where the point is inside, and a few more.

    Each group gets a grid whose cells are half as large as its mean target. With the points sorted
    by cell, those in one row of a target's cells are a slice, so the work follows the box count.
    """
    size = max(groups.max(initial=0), target_groups.max(initial=0)) + 1
    members = np.bincount(target_groups, minlength=size)
    sides = (targets[:, 2:] - targets[:, :2]).clip(min=0)
    totals = np.column_stack([np.bincount(target_groups, side, size) for side in sides.T])

    def cells(xy: NDArray, group: NDArray) -> tuple[NDArray, NDArray]:
        """The number of the grid's row, counted through all groups, and the column."""
        cell = np.maximum(totals[group] / (2 * members[group, None]), _SLACK)
        column, row = (xy / cell + _GRID // 2).clip(0, _GRID - 1).astype(np.int64).T
        return group * np.int64(_GRID) + row, column

    usable = np.flatnonzero((members[groups] > 0) & np.isfinite(points[:, 0] + points[:, 1]))
    row, column = cells(points[usable], groups[usable])
    keys = row * _GRID + column
    order = np.argsort(keys)
    keys, usable = keys[order], usable[order]

    top, left = cells(targets[:, :2] - _SLACK, target_groups)
    bottom, right = cells(targets[:, :2] + sides + _SLACK, target_groups)
    target, row = _ranges(top, bottom + 1 - top)
    first = keys.searchsorted(row * _GRID + left[target])
    count = keys.searchsorted(row * _GRID + right[target], "right") - first
    before = count.cumsum() - count
    for start, stop in pairwise([*run_starts(before // _PAIRS_AT_ONCE), len(count)]):
        owner, place = _ranges(first[start:stop], count[start:stop])
        yield usable[place], target[start + owner]


def _ranges(starts: NDArray, lengths: NDArray) -> tuple[NDArray, NDArray]:
    """Ranges of integers laid end to end: which range each item is from, and its value."""
    owner = np.repeat(np.arange(len(starts)), lengths)
    return owner, np.arange(len(owner)) + (starts + lengths - lengths.cumsum())[owner]
