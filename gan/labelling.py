"""Boxes for a generated image, or the reason to throw it away."""

from dataclasses import dataclass
from typing import Literal, get_args

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from gan.scenes import Scene

Method = Literal["agreed", "mask", "detector"]
Rejection = Literal[
    "blank", "copy", "collapsed", "empty", "fragment", "unlabelled", "unconfirmed", "faint"
]
REJECTIONS: tuple[Rejection, ...] = get_args(Rejection)

BLANK = 0.25
"""Contrast, as a share of the source's, below which an image shows nothing."""
ALIKE = 0.2
"""Root mean square difference of two thumbnails, over the source's contrast."""
THUMBNAIL = (32, 32)
SPECK = 0.05
"""A region of the mask below this share of the source's smallest box is noise."""
FRAGMENT = 0.4
"""Between that and this share, it may or may not be an object."""
FAINT = 0.7
"""An object needs this share of the contrast of the source's faintest."""
DOUBT = 0.75
"""A detection above this share of the detector's threshold may be an object."""
SAME_OBJECT = 0.5
OTHER_OBJECT = 0.2
"""Boxes are of one object above the first IoU, and of two below the second."""


@dataclass(frozen=True)
class Opinion:
    """What a detector sees in one image."""

    boxes: NDArray
    labels: NDArray[np.int64]
    certainty: NDArray
    """Each score over the detector's confidence threshold."""


def mask_regions(masks: NDArray[np.bool_], classes: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The boxes, labels and areas of the connected regions of (classes, H, W) masks."""
    found = [
        cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)[2][1:]
        for mask in masks
    ]
    regions = np.vstack(found).astype(np.float64)
    boxes = np.hstack([regions[:, :2], regions[:, :2] + regions[:, 2:4]])
    return boxes, classes.repeat([len(each) for each in found]), regions[:, 4]


class Judge:
    """Takes one source's samples in turn, and remembers those that it accepts."""

    def __init__(self, source: Scene, method: Method) -> None:
        """`source` is at the samples' size."""
        self.method, self.classes = method, np.unique(source.labels)
        self._contrast = max(float(source.image.std()), 1.0)
        self._smallest = float((source.boxes[:, 2:] - source.boxes[:, :2]).prod(1).min())
        self._faintest = _least_contrast(source)
        self._seen = _thumbnail(source.image)[None]

    def __call__(
        self, image: NDArray[np.uint8], masks: NDArray[np.bool_], opinion: Opinion | None
    ) -> Scene | Rejection:
        """`opinion` is None only for the method `mask`."""
        if image.std() < BLANK * self._contrast:
            return "blank"
        thumbnail = _thumbnail(image)
        alike = np.square(self._seen - thumbnail).mean(1) < (ALIKE * self._contrast) ** 2
        if alike.any():
            return "copy" if alike[0] else "collapsed"
        found = self._label(masks, opinion)
        if isinstance(found, str):
            return found
        if not len(found[0]):
            return "empty"
        if _least_contrast(scene := Scene(image, *found)) < FAINT * self._faintest:
            return "faint"
        self._seen = np.vstack([self._seen, thumbnail])
        return scene

    def _label(
        self, masks: NDArray[np.bool_], opinion: Opinion | None
    ) -> tuple[NDArray, NDArray] | Rejection:
        if opinion and self.method == "detector":
            sure = opinion.certainty >= 1
            return opinion.boxes[sure].astype(np.float64), opinion.labels[sure]
        boxes, labels, areas = mask_regions(masks, self.classes)
        kept = areas >= SPECK * self._smallest
        boxes, labels, whole = boxes[kept], labels[kept], areas[kept] >= FRAGMENT * self._smallest
        if not (opinion and len(boxes)):
            return (boxes, labels) if whole.all() else "fragment"
        seen, certainty = opinion.boxes.astype(np.float64), opinion.certainty
        alike = (_overlap(boxes, seen) >= SAME_OBJECT) & (labels[:, None] == opinion.labels)
        support = alike * certainty
        # A fragment is an object if the detector takes it for one, and otherwise background.
        confirmed = support.max(1, initial=0) >= 1
        if not (confirmed[whole].all() and confirmed.any()):
            return "unconfirmed"
        matches = seen[support[confirmed].argmax(1)]
        # This also catches touching objects, which make one region of the mask.
        if (_overlap(matches, seen[certainty >= DOUBT]).max(0) < OTHER_OBJECT).any():
            return "unlabelled"
        return (boxes[confirmed] + matches) / 2, labels[confirmed]


def _overlap(first: NDArray, second: NDArray) -> NDArray:
    from torchvision.ops import box_iou  # Slow to import, and every sweep imports this module.

    return box_iou(torch.from_numpy(first), torch.from_numpy(second)).numpy()


def _least_contrast(scene: Scene) -> float:
    """The least standard deviation of the pixels in and just around a box."""
    grey, margins = scene.image.mean(2), np.ceil((scene.boxes[:, 2:] - scene.boxes[:, :2]) / 8) + 1
    windows = (scene.boxes + np.hstack([-margins, margins])).clip(0).astype(int).tolist()
    return min(float(grey[y1:y2, x1:x2].std()) for x1, y1, x2, y2 in windows)


def _thumbnail(image: NDArray[np.uint8]) -> NDArray[np.float32]:
    grey = image.mean(2, dtype=np.float32)
    return cv2.resize(grey, THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32).ravel()
