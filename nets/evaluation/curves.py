"""Precision and recall of one class, for R weightings of its detections at once.

Detections come in falling score order. `weights` (R, D) says how often each appears, and `targets`
(R,) how many there are to find. Bit i of `hits` and `counted` (D,) speaks of `IOUS[i]`.
"""

import numpy as np
from numpy.typing import NDArray

IOUS = np.linspace(0.5, 0.95, 10)
EVERY_IOU = (1 << len(IOUS)) - 1
RECALLS = np.linspace(0, 1, 101)
CONFIDENCES = np.linspace(0, 1, 1000)


def coco_curves(weights: NDArray, hits: NDArray, counted: NDArray, targets: NDArray) -> NDArray:
    """(R, IoUs, recalls): the best precision at each recall or beyond."""
    found, seen = _running_totals(weights, hits, counted)
    return _envelope_at(found, seen, targets, RECALLS)


def curve_at_one_iou(weights: NDArray, hit: NDArray, false: NDArray, targets: NDArray) -> NDArray:
    """(R, recalls): as `coco_curves`, from a plain flag (D,) for true and for false positives."""
    rows = np.flatnonzero(hit)
    end = rows.max(initial=0)
    found = _sums_before(weights[:, rows])
    seen = found.copy()
    seen[:, 1:] += _sums_before(weights[:, :end] * false[:end])[:, rows]
    return _envelope_at(found[:, None], seen[:, None], targets, RECALLS)[:, 0]


def yolov7_curves(weights: NDArray, hits: NDArray, counted: NDArray, targets: NDArray) -> NDArray:
    """(R, IoUs, recalls): YOLOv7's interpolated envelope, in closed form.

    Between two hits the envelope is flat at the later one's value. After the last, it falls from
    the precision of all detections together to zero, over 0.01 of recall.
    """
    found, seen = _running_totals(weights, hits, counted)
    total = found[..., -1:]
    past = RECALLS - total / np.maximum(targets, 1)[:, None, None]
    rows = np.flatnonzero(counted != EVERY_IOU)
    ignored = weights[:, rows] @ (~counted[rows, None] >> np.arange(len(IOUS)) & 1)
    judged = weights.sum(1, keepdims=True) - ignored
    tail = total / np.maximum(judged, 1)[..., None] * (1 - past / 0.01).clip(0, 1)
    return np.where(past < 0, _envelope_at(found, seen, targets, np.nextafter(RECALLS, 2)), tail)


def confidence_curves(
    weights: NDArray, hits: NDArray, counted: NDArray, steps: NDArray, targets: NDArray
) -> NDArray:
    """(2, R, confidences): precision and recall at IoU 0.5 when lower scores are dropped."""
    above = np.bincount(steps, minlength=len(CONFIDENCES))[::-1].cumsum()[::-1]
    hit_rows = np.flatnonzero(hits & 1)
    found = _sums_before(weights[:, hit_rows])[:, np.searchsorted(hit_rows, above)]
    seen = _sums_before(weights * (counted & 1))[:, above]
    # As in YOLOv7, a class that the threshold has silenced is precise; one never detected is not.
    precision = np.where(seen > 0, found / np.maximum(seen, 1), seen[:, :1] > 0)
    return np.stack([precision, found / np.maximum(targets, 1)[:, None]])


def harmonic_mean(precision: NDArray, recall: NDArray) -> NDArray:
    return 2 * precision * recall / np.maximum(precision + recall, np.finfo(float).tiny)


def _sums_before(values: NDArray) -> NDArray[np.int32]:
    """Running sums along the last axis, led by a zero."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1), np.int32)
    np.cumsum(values, -1, np.int32, sums[..., 1:])
    return sums


def _running_totals(weights: NDArray, hits: NDArray, counted: NDArray) -> tuple[NDArray, NDArray]:
    """Hits and detections so far (R, IoUs, 1 + S), at the S detections whose fate depends on IoU.

    Most detections are false at every IoU. They are summed once, not once per IoU.
    """
    false = (counted == EVERY_IOU) & (hits == 0)
    rows = np.flatnonzero(~false & (counted != 0))
    end = rows.max(initial=0)
    false_before = _sums_before(weights[:, :end] * false[:end])[:, rows]
    bits = np.arange(len(IOUS), dtype=np.uint16)[:, None]
    own = weights[:, None, rows]
    found = _sums_before(own * (hits[rows] >> bits & 1))
    seen = _sums_before(own * (counted[rows] >> bits & 1))
    seen[..., 1:] += false_before[:, None]
    return found, seen


def _envelope_at(found: NDArray, seen: NDArray, targets: NDArray, recalls: NDArray) -> NDArray:
    weightings, ious, points = found.shape
    envelope = np.zeros((weightings, ious, points + 1))
    envelope[..., :-1] = found / np.maximum(seen, 1)
    envelope = np.maximum.accumulate(envelope[..., ::-1], -1)[..., ::-1]

    # The fewest hits whose recall, as a rounded quotient, reaches each level.
    total = np.maximum(targets, 1)[:, None]
    needed = np.ceil(recalls * total).astype(np.int64)
    needed -= (needed - 1) / total >= recalls
    needed += needed / total < recalls

    # Lifting each curve above the one before lets a single search serve them all.
    curve = np.arange(weightings * ious).reshape(weightings, ious, 1)
    lift = curve * (total.max() + 2)
    first = np.searchsorted((found + lift).ravel(), needed[:, None] + lift) - curve * points
    return np.take_along_axis(envelope, first, -1)
