"""Which detections overlap which labelled boxes, for a whole dataset at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nets.samples import Truth
from nets.spatial import Grid, run_starts

MIN_IOU = 0.5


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
    boxes: NDArray,
    groups: NDArray,
    targets: NDArray,
    target_groups: NDArray,
    regions: NDArray,
    least: float = MIN_IOU,
) -> Overlaps:
    """Pairs in one group with an IoU of `least` or more, which is at most 0.5.

    As in COCO, the overlap with a crowd region is the share of the detection that lies inside it.
    """
    boxes, targets = np.asarray(boxes, np.float64), np.asarray(targets, np.float64)
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    left, top, right, bottom = np.ascontiguousarray(targets.T)
    area, target_area = areas(boxes), areas(targets)

    parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    # A target that covers half of a box covers its centre. One that covers less lies near it.
    margin = (targets[:, 2:] - targets[:, :2]) * (0.5 / least - 1)
    reach = targets + np.hstack([-margin, margin])
    for d, t in Grid((boxes[:, :2] + boxes[:, 2:]) / 2, groups, reach, target_groups).pairs():
        width = np.minimum(x2[d], right[t]) - np.maximum(x1[d], left[t])
        height = np.minimum(y2[d], bottom[t]) - np.maximum(y1[d], top[t])
        near = np.flatnonzero((width > 0) & (height > 0))
        d, t, shared = d[near], t[near], (width * height)[near]
        iou = shared / np.where(regions[t], area[d], area[d] + target_area[t] - shared)
        near = np.flatnonzero(iou >= least)
        parts.append((d[near], t[near], iou[near]))
    pairs = Overlaps(*map(np.concatenate, zip(*parts, strict=True)))
    return pairs[np.argsort(pairs.detection * len(targets) + pairs.target)]
