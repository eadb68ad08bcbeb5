"""Which detections overlap which labelled boxes, for a whole dataset at once."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

MIN_IOU = 0.5
_PAIRS_AT_ONCE = 2**17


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


def find_overlaps(
    boxes: NDArray, groups: NDArray, targets: NDArray, target_groups: NDArray, crowd: NDArray
) -> Overlaps:
    """Pairs in one group with an IoU of `MIN_IOU` or more.

    As in COCO, the overlap with a crowd region is the share of the detection that lies inside it.
    """
    by_group = np.argsort(target_groups, kind="stable")
    per_group = np.bincount(target_groups, minlength=groups.max(initial=0) + 1)
    first = (per_group.cumsum() - per_group)[groups]
    count = per_group[groups]
    before = count.cumsum() - count
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T, np.float64)
    left, top, right, bottom = np.ascontiguousarray(targets[by_group].T, np.float64)

    parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for start, stop in pairwise([*run_starts(before // _PAIRS_AT_ONCE), len(boxes)]):
        d = np.repeat(np.arange(start, stop), count[start:stop])
        t = np.arange(len(d)) + before[start] + (first[d] - before[d])
        width = np.minimum(x2[d], right[t]) - np.maximum(x1[d], left[t])
        near = np.flatnonzero(width > 0)
        d, t, width = d[near], t[near], width[near]
        height = np.minimum(y2[d], bottom[t]) - np.maximum(y1[d], top[t])
        near = np.flatnonzero(height > 0)
        d, t, shared = d[near], by_group[t[near]], (width * height)[near]
        own = areas(boxes[d])
        iou = shared / np.where(crowd[t], own, own + areas(targets[t]) - shared)
        near = np.flatnonzero(iou >= MIN_IOU)
        parts.append((d[near], t[near], iou[near]))
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))
