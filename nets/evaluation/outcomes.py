"""What became of each detection and label at IoU 0.5: a hit, a false box or a miss."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nets.evaluation.detections import Detections
from nets.evaluation.overlaps import find_overlaps, split_difficult
from nets.samples import Truth

NONE = -1


@dataclass(frozen=True)
class Outcomes:
    """Of D detections and M labels."""

    truth: Truth
    detections: Detections
    target: NDArray[np.int64]
    """(D,) the label that each detection took, whatever its class, or `NONE`."""
    counted: NDArray[np.bool_]
    """(D,) it is a hit or a false box, as opposed to ignored."""

    @cached_property
    def hit(self) -> NDArray[np.bool_]:
        """(D,) it took a label of its own class."""
        return np.append(self.truth.labels, NONE)[self.target] == self.detections.labels

    @cached_property
    def false(self) -> NDArray[np.bool_]:
        """(D,)"""
        return self.counted & ~self.hit

    @cached_property
    def found(self) -> NDArray[np.bool_]:
        """(M,) a hit took it."""
        return np.bincount(self.target[self.hit], minlength=len(self.truth.labels)) > 0

    @cached_property
    def missed(self) -> NDArray[np.bool_]:
        """(M,)"""
        return ~self.found & ~self.truth.crowd


def outcomes(truth: Truth, detections: Detections) -> Outcomes:
    """In score order, a detection takes a free label at IoU 0.5: one of its own class if it can,
    else the one it overlaps most. A detection left on a crowd region is not counted, nor is one
    that VOC's rule gives to a difficult object.
    """
    pairs = find_overlaps(
        detections.boxes, detections.image, truth.boxes, truth.image, truth.regions
    )
    own_class = detections.labels[pairs.detection] == truth.labels[pairs.target]
    pairs, on_difficult = split_difficult(pairs, own_class, truth)
    in_crowd = pairs.detection[truth.crowd[pairs.target]]
    pairs = pairs[~truth.crowd[pairs.target]]
    mistaken = detections.labels[pairs.detection] != truth.labels[pairs.target]
    pairs = pairs[np.lexsort((-pairs.iou, -detections.scores[pairs.detection], mistaken))]

    taken: dict[int, int] = {}
    free = [True] * len(truth.labels)
    for detection, label in zip(pairs.detection.tolist(), pairs.target.tolist(), strict=True):
        if free[label] and detection not in taken:
            free[label], taken[detection] = False, label
    target = np.full(len(detections), NONE)
    target[list(taken)] = list(taken.values())

    counted = np.ones(len(detections), bool)
    counted[in_crowd] = target[in_crowd] != NONE
    counted[on_difficult.detection] = False
    return Outcomes(truth, detections, target, counted)
