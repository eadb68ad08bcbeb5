"""Which classes are taken for which."""

import numpy as np
from numpy.typing import NDArray

from nets.evaluation.detections import Detections
from nets.evaluation.overlaps import find_overlaps, split_difficult
from nets.samples import Truth


def confusion_matrix(truth: Truth, detections: Detections) -> NDArray[np.int64]:
    """Counts by [true class, predicted class], the last index being the background.

    In score order, a detection takes a free target at IoU 0.5: one of its own class if it can,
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

    background = len(truth.classes)
    actual = np.full(len(detections), background)
    missed = ~truth.crowd
    for detection, target in zip(pairs.detection.tolist(), pairs.target.tolist(), strict=True):
        if missed[target] and actual[detection] == background:
            missed[target], actual[detection] = False, truth.labels[target]

    counted = np.ones(len(detections), bool)
    counted[in_crowd] = actual[in_crowd] != background
    counted[on_difficult.detection] = False
    matrix = np.zeros((background + 1, background + 1), np.int64)
    np.add.at(matrix, (actual[counted], detections.labels[counted]), 1)
    np.add.at(matrix[:, background], truth.labels[missed], 1)
    return matrix
