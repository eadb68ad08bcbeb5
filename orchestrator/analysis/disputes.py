"""Labels that every model disputes, ranked by how likely it is that the label is at fault.

Models also agree on their own faults: all may miss the same tiny object. So each dispute is weighed
by how often the models are right about similar cases, much as in confident learning (Northcutt et
al., 2021).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nets.evaluation.detections import Detections
from nets.evaluation.names import SCORING_CONFIDENCE
from nets.evaluation.outcomes import NONE, Outcomes, outcomes
from nets.evaluation.overlaps import MIN_IOU, Overlaps, areas, best_pairs, find_overlaps
from nets.samples import Truth

Kind = Literal["no label", "no object", "other class", "other box"]

FAINT = 0.01
"""As a share of a model's threshold: the lowest score that shows it has noticed something."""
HESITANT = 0.5
"""Likewise: the lowest score with which it can join the others in a dispute."""
TOUCHING = 0.1
"""The least IoU at which a box can be meant for a label."""
REPEATING = 0.3
"""The IoU with a found label from which a false box is only a second box on that object."""
CAPABLE = 0.7
"""The share of the best F1 that a model needs to have a say."""
PEERS = 20
LIKELY = 0.5
"""The suspicion from which a dispute is shown as a likely error."""


@dataclass(frozen=True)
class Model:
    """One trial on its validation images."""

    truth: Truth
    detections: Detections
    """Down to `HESITANT`."""
    threshold: float
    noticed: NDArray
    """For each label: 0 if no box is near it, up to 1 if one that is reaches the threshold."""

    @classmethod
    def of(cls, truth: Truth, detections: Detections, threshold: float) -> "Model":
        shares = detections.scores / max(threshold, SCORING_CONFIDENCE)
        faint, best = shares > FAINT, np.full(len(truth.labels), FAINT)
        near = _near(detections[faint], truth.boxes, truth.image, REPEATING)
        np.maximum.at(best, near.target, shares[faint][near.detection])
        noticed = 1 - np.log(best.clip(max=1)) / np.log(FAINT)
        return cls(truth, detections[detections.scores >= HESITANT * threshold], threshold, noticed)

    @cached_property
    def confident(self) -> Outcomes:
        return outcomes(self.truth, self.detections[self.detections.scores >= self.threshold])


class Dispute(NamedTuple):
    kind: Kind
    suspicion: float
    """From 0 to 1. It ranks the disputes, and is not a probability."""
    image: int
    row: int
    """The label in the truth, or `NONE`."""
    label: int = NONE
    """The class that the models give. With `box` and `score`, it is unset for `no object`."""
    box: tuple[float, ...] = ()
    """The mean of theirs."""
    score: float = np.nan


def capable(models: Sequence[Model]) -> list[Model]:
    """Those whose F1 is near the best. A far weaker one would veto most disputes."""
    judged = [model.confident for model in models]
    scores = [
        2 * j.hit.sum() / max(j.hit.sum() + j.counted.sum() + j.missed.sum(), 1) for j in judged
    ]
    return [m for m, f1 in zip(models, scores, strict=True) if f1 > CAPABLE * max(scores)]


def disputes(models: Sequence[Model]) -> list[Dispute]:
    """Of one truth, the most suspect first."""
    truth = models[0].truth
    found, real = np.any([model.confident.found for model in models], 0), ~truth.crowd
    unfound, usual = real & ~found, np.zeros(len(found))
    # The share that some model finds, of the labels of the same class and a similar size.
    usual[real] = _among_peers(found[real], truth.labels[real], areas(truth.boxes[real]))

    listed = list(_from_false_boxes(models, unfound, usual))
    unfound[[each.row for each in listed if each.row != NONE]] = False
    rows = np.flatnonzero(unfound)
    suspicion = usual[rows] * (1 - np.mean([model.noticed[rows] for model in models], 0))
    listed += [
        Dispute("no object", float(value), int(truth.image[row]), int(row))
        for row, value in zip(rows, suspicion, strict=True)
    ]
    return sorted(listed, key=lambda each: -each.suspicion)


def _from_false_boxes(
    models: Sequence[Model], unfound: NDArray, usual: NDArray
) -> Iterator[Dispute]:
    truth, (agreed, sure, trust) = models[0].truth, _agreed_false_boxes(models)
    near = _near(agreed, truth.boxes, truth.image, TOUCHING)
    near = near[~truth.crowd[near.target]]
    repeats = near.detection[~unfound[near.target] & (near.iou >= REPEATING)]
    same_class = agreed.labels[near.detection] == truth.labels[near.target]
    meant = best_pairs(near[unfound[near.target] & (same_class | (near.iou >= MIN_IOU))])
    target = np.full(len(agreed), NONE)
    target[meant.detection] = meant.target
    dropped = (np.isin(np.arange(len(agreed)), repeats) | ~sure) & (target == NONE)

    disputed = set()
    for index in np.flatnonzero(~dropped):
        row, label = int(target[index]), int(agreed.labels[index])
        right, right_class = trust[index].tolist()
        kind: Kind
        if row == NONE:
            kind, suspicion = "no label", right
        elif row in disputed:
            continue
        elif truth.labels[row] == label:
            kind, suspicion = "other box", right * float(usual[row])
        else:
            kind, suspicion = "other class", right_class * float(usual[row])
        disputed.add(row)
        box, score = tuple(agreed.boxes[index].tolist()), float(agreed.scores[index])
        yield Dispute(kind, suspicion, int(agreed.image[index]), row, label, box, score)


def _agreed_false_boxes(models: Sequence[Model]) -> tuple[Detections, NDArray, NDArray]:
    """The N false boxes that every model has, best first, whether each reaches the threshold on
    average, and how far it can be trusted (N, 2).

    That is the share of hits among the models' detections of the same class and a similar score:
    of all those, and of those that lie on a label.
    """
    classes, agreed = len(models[0].truth.classes), None
    for model in models:
        judged = outcomes(model.truth, model.detections)
        own, hit = judged.detections[judged.counted], judged.hit[judged.counted]
        on_label, right_class = judged.target[judged.counted] != NONE, np.zeros(len(own))
        right_class[on_label] = _among_peers(
            hit[on_label], own[on_label].labels, own[on_label].scores
        )
        trust = _among_peers(hit, own.labels, own.scores), right_class
        values = np.column_stack([own.boxes, own.scores, own.scores - model.threshold, *trust])
        false, values = own[~hit], values[~hit]
        if agreed is None:
            agreed, sums = false, values
            continue
        groups = [each.image * classes + each.labels for each in (agreed, false)]
        no_regions = np.zeros(len(false), bool)
        pairs = find_overlaps(agreed.boxes, groups[0], false.boxes, groups[1], no_regions)
        # Of several boxes there, the model's surest is taken.
        pairs = best_pairs(replace(pairs, iou=false.scores[pairs.target].astype(float)))
        agreed, sums = agreed[pairs.detection], sums[pairs.detection] + values[pairs.target]
    assert agreed is not None
    means = sums / len(models)  # Four corners, the score, its lead on the threshold, and trust.
    rows = np.argsort(-means[:, 4], kind="stable")
    agreed = replace(agreed[rows], boxes=means[rows, :4], scores=means[rows, 4])
    # One object may have several boxes, of one class or more. The best stands for them.
    pairs = _near(agreed, agreed.boxes, agreed.image, REPEATING)
    alone = np.setdiff1d(np.arange(len(rows)), pairs.detection[pairs.target < pairs.detection])
    return agreed[alone], means[rows[alone], 5] >= 0, means[rows[alone], 6:]


def _near(found: Detections, boxes: NDArray, images: NDArray, iou: float) -> Overlaps:
    return find_overlaps(found.boxes, found.image, boxes, images, np.zeros(len(boxes), bool), iou)


def _among_peers(values: NDArray, classes: NDArray, order: NDArray) -> NDArray:
    """For each item, the mean value of the `PEERS` of its class just before it in `order`.

    Those are a little smaller or less sure, which errs on the side of the labels. The first items
    take peers after them too. One more with the value 0 is added, so that a few prove little.
    """
    rows = np.lexsort((order, classes))
    own, places = classes[rows], np.arange(len(rows))
    first = np.maximum(places - PEERS, own.searchsorted(own))
    end = np.minimum(first + PEERS + 1, own.searchsorted(own, "right"))
    sums, means = np.append(0, values[rows].cumsum()), np.empty(len(rows))
    means[rows] = (sums[end] - sums[first] - values[rows]) / (end - first)
    return means
