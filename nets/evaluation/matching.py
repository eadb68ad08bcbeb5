"""Judging each detection a hit, a false alarm or neither, by the COCO and YOLOv7 protocols."""

import numpy as np
from numpy.typing import NDArray

from nets.evaluation.caps import detection_caps
from nets.evaluation.curves import CONFIDENCES, EVERY_IOU, IOUS
from nets.evaluation.detections import Detections
from nets.evaluation.matches import Matches, View
from nets.evaluation.overlaps import (
    Overlaps,
    areas,
    best_pairs,
    find_overlaps,
    places_in_group,
    split_difficult,
)
from nets.samples import Truth
from nets.spatial import run_starts

_BANDS = {
    View.ALL: (0, np.inf),
    View.SMALL: (0, 32**2),
    View.MEDIUM: (32**2, 96**2),
    View.LARGE: (96**2, np.inf),
}


def match(truth: Truth, detections: Detections) -> Matches:
    return judge(truth, detections)[0]


def judge(truth: Truth, detections: Detections) -> tuple[Matches, Detections, NDArray[np.bool_]]:
    """The matches, the detections in their order, and which targets (M,) mAP50 counts as found."""
    images, classes = len(truth.sizes), len(truth.classes)
    # Narrow integers are sorted by radix. Equal scores go by image, as in pycocotools.
    image = detections.image.astype(np.min_scalar_type(images))
    labels = detections.labels.astype(np.min_scalar_type(classes))
    order = np.lexsort((image, -detections.scores, labels))
    found = detections[order]
    groups = found.image * classes + found.labels
    pairs = find_overlaps(
        found.boxes, groups, truth.boxes, truth.image * classes + truth.labels, truth.regions
    )
    pairs, on_difficult = split_difficult(pairs, np.ones(len(pairs.iou), bool), truth)

    hits = np.zeros((len(View), len(found)), np.uint16)
    counted = np.full_like(hits, EVERY_IOU)
    wanted = np.tile(~truth.crowd, (len(View), 1))
    for view in View:
        reached = _iou_bits(on_difficult.iou, inclusive=view in _BANDS)
        counted[view, on_difficult.detection] &= ~reached

    places = places_in_group(groups.astype(np.min_scalar_type(images * classes)))
    within_limit = places < detection_caps(truth).per_class
    area, target_area = areas(found.boxes), areas(truth.boxes)
    for view, (low, high) in _BANDS.items():
        wanted[view] &= (low <= target_area) & (target_area <= high)
        counted[view] *= within_limit & (low <= area) & (area <= high)
    bands = slice(len(_BANDS))
    scored = pairs[within_limit[pairs.detection]]
    hits[bands], excused, taken = _coco(scored, groups, wanted[bands], truth)
    counted[bands] = (counted[bands] & ~excused) | hits[bands]

    on_crowd = truth.crowd[pairs.target]
    hits[[View.YOLOV7, View.OPERATING]] = _yolov7(pairs[~on_crowd], len(found))
    in_crowd = pairs.detection[on_crowd]
    counted[View.OPERATING, in_crowd] = hits[View.OPERATING, in_crowd]

    # Compared in the scores' own format, as a `Predictor` compares them with a threshold.
    steps = np.searchsorted(CONFIDENCES.astype(found.scores.dtype), found.scores, "right") - 1
    matches = Matches(
        images=images,
        starts=np.searchsorted(found.labels, np.arange(classes + 1)),
        image=image[order],
        step=steps.astype(np.uint16),
        hits=hits,
        counted=counted,
        target_image=truth.image,
        target_label=truth.labels,
        wanted=wanted,
    )
    return matches, found, (taken[View.ALL] & 1).astype(bool)


def _iou_bits(iou: NDArray, *, inclusive: bool) -> NDArray[np.uint16]:
    passed = np.searchsorted(IOUS, iou, "right" if inclusive else "left")
    return ((1 << passed) - 1).astype(np.uint16)


def _coco(
    pairs: Overlaps, groups: NDArray, wanted: NDArray, truth: Truth
) -> tuple[NDArray, NDArray, NDArray]:
    """IoU bits (bands, D) of the detections that take a wanted target, and an unwanted one, and
    those (bands, M) of the targets that are taken.

    In score order, each takes the best free target: wanted ones first, then by IoU, then the later
    one. Images and classes do not compete, so each turn serves one detection from all of them.
    """
    bands = len(wanted)
    starts = run_starts(pairs.detection)
    turn = places_in_group(groups[pairs.detection[starts]])
    turn = np.repeat(turn, np.diff(starts, append=len(pairs.iou)))

    # Each band gets its own copy of the pairs, the detections and the targets.
    band = np.repeat(np.arange(bands), len(turn))
    detection = np.tile(pairs.detection, bands) + band * len(groups)
    target = np.tile(pairs.target, bands) + band * wanted.shape[1]
    iou, turn = np.tile(pairs.iou, bands), np.tile(turn, bands)
    is_wanted = wanted.ravel()[target]
    preferred = np.lexsort((-target, -iou, ~is_wanted, detection))
    choice = np.empty_like(preferred)
    choice[preferred] = places_in_group(detection[preferred])

    reach = _iou_bits(iou, inclusive=True)
    reusable = np.tile(truth.crowd, bands)
    taken = np.zeros(wanted.size, np.uint16)
    placed = np.zeros(bands * len(groups), np.uint16)
    hits = np.zeros_like(placed)
    stage = turn * (choice.max(initial=0) + 1) + choice
    order = np.argsort(stage, kind="stable")
    for rows in np.split(order, run_starts(stage[order])[1:]):
        d, t = detection[rows], target[rows]
        won = reach[rows] & ~placed[d] & ~taken[t]
        placed[d] |= won
        hits[d] |= won * is_wanted[rows]
        taken[t] |= won * ~reusable[t]
    return hits.reshape(bands, -1), (placed & ~hits).reshape(bands, -1), taken.reshape(bands, -1)


def _yolov7(pairs: Overlaps, detections: int) -> NDArray[np.uint16]:
    """IoU bits (D,): a detection tries its best target only, and the first to try one has it."""
    tries = best_pairs(pairs[pairs.iou > IOUS[0]])
    winners = tries[np.unique(tries.target, return_index=True)[1]]
    hits = np.zeros(detections, np.uint16)
    hits[winners.detection] = _iou_bits(winners.iou, inclusive=False)
    return hits
