"""The points of mAP50 that each kind of error costs, as TIDE defines them (Bolya et al., 2020).

A kind's cost is what mAP50 would gain if all errors of that kind were mended, and no others.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from nets.evaluation.curves import curve_at_one_iou
from nets.evaluation.detections import Detections
from nets.evaluation.matches import View, class_mean
from nets.evaluation.matching import judge
from nets.evaluation.overlaps import MIN_IOU, best_pairs, find_overlaps
from nets.samples import Truth

NEAR_IOU = 0.1
"""A box that overlaps no object by more than this lies on the background."""


class Kind(IntEnum):
    CLASSIFICATION = 0
    LOCALISATION = 1
    BOTH = 2
    DUPLICATE = 3
    BACKGROUND = 4
    MISSED = 5


HIT = -1


@dataclass(frozen=True, kw_only=True)
class Errors:
    """The D detections that count at IoU 0.5, by class and then falling score, and M targets."""

    truth: Truth
    found: Detections
    kind: NDArray
    """(D,) a `Kind`, or `HIT`."""
    claims: NDArray
    """(D,) the target that it would find if its class or its box were mended, or -1."""
    missed: NDArray[np.bool_]
    """(M,) not found, and not claimed either."""

    def costs(self, counts: NDArray) -> NDArray:
        """(R, kinds) had image i appeared `counts[r, i]` times."""
        before = self._map50(counts, None)
        return np.stack([self._map50(counts, kind) - before for kind in Kind], -1)

    def _map50(self, counts: NDArray, mended: Kind | None) -> NDArray:
        """A mended box becomes a hit on the target that it claims, or else is dropped.

        Missed targets are taken off the labels, since a box made up for one would need a score.
        """
        truth, found = self.truth, self.found
        changed = self.kind == mended if mended is not None else np.zeros(len(found), bool)
        moved = changed & (self.claims >= 0)
        hit, false = (self.kind == HIT) | moved, (self.kind != HIT) & ~changed
        labels = found.labels.copy()
        labels[moved] = truth.labels[self.claims[moved]]
        order = np.arange(len(found))
        if mended == Kind.CLASSIFICATION:
            order = np.lexsort((found.image, -found.scores, labels))
        starts = np.searchsorted(labels[order], np.arange(len(truth.classes) + 1))
        wanted = ~truth.crowd & ~(self.missed & (mended == Kind.MISSED))

        values = np.full((len(counts), len(truth.classes)), np.nan)
        for label in np.unique(truth.labels[~truth.crowd]).tolist():
            rows = order[starts[label] : starts[label + 1]]
            targets = counts.take(truth.image[wanted & (truth.labels == label)], 1).sum(1)
            weights = counts.take(found.image[rows], 1)
            precision = curve_at_one_iou(weights, hit[rows], false[rows], targets)
            # A class whose objects were all missed has lost all of its AP to that.
            values[:, label] = np.where(targets > 0, precision.mean(-1), 1)
        return class_mean(values)


def find_errors(truth: Truth, detections: Detections) -> Errors:
    """Hits are those of COCO's mAP50, and boxes that it ignores are no errors."""
    matches, found, taken = judge(truth, detections)
    counted = (matches.counted[View.ALL] & 1).astype(bool)
    found, hit = found[counted], (matches.hits[View.ALL, counted] & 1).astype(bool)

    pairs = find_overlaps(
        found.boxes, found.image, truth.boxes, truth.image, truth.regions, NEAR_IOU
    )
    pairs = pairs[~hit[pairs.detection] & ~truth.crowd[pairs.target]]
    same = found.labels[pairs.detection] == truth.labels[pairs.target]
    own, other = best_pairs(pairs[same]), best_pairs(pairs[~same])

    kind, aim = np.where(hit, HIT, Kind.BACKGROUND), np.full(len(found), -1)
    # Where several kinds fit a box, the later one here holds.
    kind[other.detection[other.iou > NEAR_IOU]] = Kind.BOTH
    kind[own.detection[own.iou > MIN_IOU]] = Kind.DUPLICATE
    for mendable, fitting in (
        (Kind.CLASSIFICATION, other[other.iou >= MIN_IOU]),
        (Kind.LOCALISATION, own[own.iou <= MIN_IOU]),
    ):
        kind[fitting.detection], aim[fitting.detection] = mendable, fitting.target

    # Of the boxes that aim at a free target, the most confident one claims it.
    free = ~truth.crowd & ~taken
    rivals = np.flatnonzero(aim >= 0)
    rivals = rivals[free[aim[rivals]]]
    rivals = rivals[np.argsort(-found.scores[rivals], kind="stable")]
    claimed, first = np.unique(aim[rivals], return_index=True)
    claims = np.full(len(found), -1)
    claims[rivals[first]], free[claimed] = claimed, False
    return Errors(truth=truth, found=found, kind=kind, claims=claims, missed=free)
