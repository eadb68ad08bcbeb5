"""Pascal VOC's rule for difficult objects, against plain loops over the detections."""

from dataclasses import replace

import numpy as np
import pytest

from nets.evaluation.confusion import confusion_matrix
from nets.evaluation.curves import IOUS, RECALLS
from nets.evaluation.detections import Detections
from nets.evaluation.matches import View
from nets.evaluation.metrics import score
from nets.evaluation.outcomes import outcomes
from nets.samples import Truth

BANDS = {View.ALL: (0, np.inf), View.SMALL: (0, 32**2), View.MEDIUM: (32**2, 96**2)}
BANDS[View.LARGE] = (96**2, np.inf)
EASY, HARD = [0, 0, 10, 10], [40, 40, 90, 90]


def area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def overlap(box, target, region):
    width, height = (
        max(min(box[i + 2], target[i + 2]) - max(box[i], target[i]), 0) for i in (0, 1)
    )
    shared = width * height
    return shared / (area(box) if region else area(box) + area(target) - shared)


def overlaps(truth, found):
    """For each detection, its overlap with each target of its image and class."""
    targets, regions = truth.boxes.tolist(), truth.crowd & ~truth.difficult
    return [
        {
            t: overlap(box, targets[t], regions[t])
            for t in np.flatnonzero((truth.image == image) & (truth.labels == label)).tolist()
        }
        for box, image, label in zip(found.boxes.tolist(), found.image, found.labels, strict=True)
    ]


def verdicts(truth, found, ious, view, threshold):
    """1 for a hit, 0 for a false detection and None for an ignored one."""
    regions, taken = truth.crowd & ~truth.difficult, set()
    low, high = BANDS.get(view, (0, np.inf))
    for box, iou in zip(found.boxes, ious, strict=True):
        best = max((t for t in iou if not regions[t]), key=iou.get, default=None)
        reached = [t for t in iou if iou[t] > threshold or (view in BANDS and iou[t] == threshold)]
        if best in reached and truth.difficult[best]:
            yield None
        elif view in BANDS:
            free = [t for t in reached if t not in taken and not truth.difficult[t]]
            wanted = [t for t in free if not regions[t] and low <= area(truth.boxes[t]) <= high]
            choice = max(reversed(wanted or free), key=iou.get, default=None)
            if free and not regions[choice]:
                taken.add(choice)
            yield 1 if wanted else None if free or not low <= area(box) <= high else 0
        else:
            first = best in reached and best not in taken
            if first:
                taken.add(best)
            in_region = view == View.OPERATING and any(regions[t] and iou[t] >= 0.5 for t in iou)
            yield 1 if first else None if in_region else 0


def flagged(random_case, seed, **options):
    truth, found = random_case(seed, images=2, crowd=0.4, **options)
    difficult = truth.crowd & (np.random.default_rng(seed).random(len(truth.crowd)) < 0.8)
    found = found[:90]
    return replace(truth, difficult=difficult), found[
        np.lexsort((found.image, -found.scores, found.labels))
    ]


@pytest.mark.parametrize("seed", range(30))
def test_every_view_follows_the_rule(random_case, seed):
    truth, found = flagged(random_case, seed, classes=2, ties=seed % 2)
    matches, ious = score(truth, found).matches, overlaps(truth, found)
    for view in View:
        for bit in range(len(IOUS)) if view in BANDS else [0]:
            hits, counted = (each[view] >> bit & 1 for each in (matches.hits, matches.counted))
            expected = list(verdicts(truth, found, ious, view, IOUS[bit]))
            assert np.where(counted, hits, None).tolist() == expected


@pytest.mark.parametrize("seed", range(10))
def test_yolov7_map_leaves_out_excused_detections(random_case, seed):
    truth, found = flagged(random_case, seed, classes=1, ties=False)
    ious = overlaps(truth, found)
    judged = [each for each in verdicts(truth, found, ious, View.YOLOV7, 0.5) if each is not None]
    if targets := (~truth.crowd).sum():
        hits = np.cumsum(judged)
        recall, precision = hits / targets, hits / np.arange(1, len(hits) + 1)
        envelope = np.maximum.accumulate(np.r_[0, precision[::-1], 1])[::-1]
        curve = np.interp(RECALLS, np.r_[0, recall, recall[-1] + 0.01], envelope)
        expected = np.trapezoid(curve, RECALLS)
        assert score(truth, found).metrics["yolov7_map50"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("boxes", "label", "false"),
    [
        ([HARD], 0, 0),
        ([HARD, [41, 41, 90, 90]], 0, 0),
        ([[45, 45, 50, 50], [60, 60, 70, 70], [80, 45, 85, 50]], 0, 3),
        ([HARD], 1, 1),
    ],
)
def test_only_a_match_with_a_difficult_object_is_excused(boxes, label, false):
    truth = Truth(
        classes=("ship", "buoy"),
        names=["only"],
        sizes=np.array([[100, 100]]),
        image=np.zeros(2, int),
        boxes=np.array([EASY, HARD], float),
        labels=np.array([label, 0]),
        crowd=np.array([False, True]),
        difficult=np.array([False, True]),
    )
    count = len(boxes) + 1
    found = Detections(
        image=np.zeros(count, int),
        boxes=np.float32([*boxes, EASY]),
        scores=np.linspace(0.9, 0.5, count),
        labels=np.full(count, label),
    )
    metrics = score(truth, found).metrics
    assert metrics["map50"] == pytest.approx(1 / (1 + false))
    assert metrics["precision"] == pytest.approx(1 / (1 + false))
    assert metrics["yolov7_map50"] == pytest.approx(1 / (1 + false), abs=0.01)
    expected = np.zeros((3, 3), int)
    expected[label, label], expected[2, label] = 1, false
    assert np.array_equal(confusion_matrix(outcomes(truth, found)), expected)
