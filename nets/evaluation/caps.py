"""How many detections of an image are scored: COCO's numbers, unless the labels need more."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nets.samples import Truth

if TYPE_CHECKING:  # Scoring does not import PyTorch.
    from nets.models.base import ModelSpec

COCO_PER_CLASS = 100
COCO_PER_IMAGE = 300
HEADROOM = 2
"""A raised cap allows this many detections per object, so that false ones push no true one out."""
PROPOSALS_PER_OBJECT = 4


@dataclass(frozen=True, kw_only=True)
class Caps:
    per_class: int
    """The detections per image and class that COCO's metrics count."""
    per_image: int
    """The detections that NMS keeps."""
    objects: int
    """The labelled objects in the fullest image."""

    @property
    def raised(self) -> bool:
        return (self.per_class, self.per_image) != (COCO_PER_CLASS, COCO_PER_IMAGE)


COCO_CAPS = Caps(per_class=COCO_PER_CLASS, per_image=COCO_PER_IMAGE, objects=0)


def detection_caps(truth: Truth) -> Caps:
    """COCO's caps if a perfect detector stays within them, else ones that fit the fullest image."""
    single = ~truth.regions  # A difficult object's detection takes a place too.
    image, labels = truth.image[single], truth.labels[single]
    objects, of_one_class = (
        int(np.unique(groups, return_counts=True)[1].max(initial=0))
        for groups in (image, image * len(truth.classes) + labels)
    )
    room = 0 if of_one_class <= COCO_PER_CLASS and objects <= COCO_PER_IMAGE else HEADROOM
    return Caps(
        per_class=max(room * of_one_class, COCO_PER_CLASS),
        per_image=max(room * objects, COCO_PER_IMAGE),
        objects=objects,
    )


def proposal_share(image_size: int) -> float:
    """Faster R-CNN has its usual proposals from 640 px up, and fewer in step with the area."""
    return min(max((image_size / 640) ** 2, 1 / 16), 1)


def proposal_cap(image_size: int, caps: Caps = COCO_CAPS) -> int:
    """Faster R-CNN's proposals per image: the usual number, unless `caps` call for more."""
    usual = round(1000 * proposal_share(image_size))
    if caps.raised or caps.objects > usual:
        return max(usual, PROPOSALS_PER_OBJECT * caps.objects)
    return usual


def raised_caps(truth: Truth, spec: "ModelSpec | None" = None) -> list[str]:
    """Each cap that these labels raise, in words. A model's own caps need its `spec`."""
    caps, raised = detection_caps(truth), []
    if caps.raised:
        raised.append(f"{caps.per_image} detections per image and {caps.per_class} per class")
    if spec and spec.config.arch == "faster-rcnn":
        proposals = proposal_cap(spec.image_size, caps)
        if proposals > proposal_cap(spec.image_size):
            raised.append(f"{proposals} Faster R-CNN proposals")
    return raised


def caps_notes(truth: Truth, name: str, spec: "ModelSpec | None" = None) -> list[str]:
    """A sentence for the user if the set called `name` raises a cap."""
    if not (raised := raised_caps(truth, spec)):
        return []
    caps = detection_caps(truth)
    usual = f" COCO's caps are {COCO_PER_IMAGE} and {COCO_PER_CLASS}." if caps.raised else ""
    return [
        f"With up to {caps.objects} objects in an image, {name} is scored on up to "
        f"{', from '.join(raised)}.{usual}"
    ]


def scoring_rules(truth: Truth, spec: "ModelSpec | None" = None) -> str:
    """How scoring these labels departs from plain COCO scoring. Empty if it does not.

    Stored scores hold only for the rules that they were computed under.
    """
    difficult = int((truth.crowd & ~truth.regions).sum())
    rules = [f"VOC's rule for {difficult} difficult boxes"] if difficult else []
    return "; ".join(rules + raised_caps(truth, spec))
