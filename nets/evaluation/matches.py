"""The verdict on every detection: the one source of metrics, curves and image resampling."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from nets.errors import InputError, suggest
from nets.evaluation import curves
from nets.evaluation.names import METRICS
from nets.files import atomic

FORMAT_VERSION = 1
_CELLS_AT_ONCE = 2**21
_OF_TARGETS = ("images", "target_image", "target_label", "wanted")


class View(IntEnum):
    """A way to judge detections: COCO's four size bands, then two on YOLOv7's matches."""

    ALL = 0
    SMALL = 1
    MEDIUM = 2
    LARGE = 3
    YOLOV7 = 4
    OPERATING = 5
    """For precision, recall and F1. Unlike `YOLOV7`, it excuses detections on crowd regions."""


AVERAGE_PRECISIONS = {
    "map50": (View.ALL, slice(0, 1)),
    "map50_95": (View.ALL, slice(None)),
    "map75": (View.ALL, slice(5, 6)),
    "map_small": (View.SMALL, slice(None)),
    "map_medium": (View.MEDIUM, slice(None)),
    "map_large": (View.LARGE, slice(None)),
    "yolov7_map50": (View.YOLOV7, slice(0, 1)),
    "yolov7_map50_95": (View.YOLOV7, slice(None)),
}
"""Each mAP's view, and the part of `curves.IOUS` that it averages."""


def class_mean(values: NDArray) -> NDArray:
    """The mean over the last axis, leaving out the NaN of classes without targets."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, -1) / np.isfinite(values).sum(-1)


def summarise_operating(precision: NDArray, recall: NDArray) -> dict[str, NDArray]:
    return {"precision": precision, "recall": recall, "f1": curves.harmonic_mean(precision, recall)}


@dataclass(frozen=True, kw_only=True)
class Matches:
    """D detections, by class and then falling score, judged against M targets.

    Methods take `counts` (R, N): how often each image appears in each of R resamples.
    """

    images: int
    starts: NDArray
    """(classes + 1,) where each class's detections begin."""
    image: NDArray
    """(D,)"""
    step: NDArray[np.uint16]
    """(D,) the last of `curves.CONFIDENCES` that the score reaches."""
    hits: NDArray[np.uint16]
    """(views, D) a bit per IoU threshold: a true positive."""
    counted: NDArray[np.uint16]
    """(views, D) likewise: a true or a false positive, as opposed to ignored."""
    target_image: NDArray
    """(M,)"""
    target_label: NDArray
    """(M,)"""
    wanted: NDArray[np.bool_]
    """(views, M) whether missing the target costs recall."""

    @property
    def classes(self) -> int:
        return len(self.starts) - 1

    @property
    def once(self) -> NDArray[np.int32]:
        """The `counts` of the dataset as it is."""
        return np.ones((1, self.images), np.int32)

    def resampled(self, metric: str, counts: NDArray) -> NDArray[np.float64]:
        """(R,) the metric had image i appeared `counts[r, i]` times; NaN with nothing to find.

        Precision, recall and F1 are those at each resample's own best-F1 confidence.
        """
        if metric not in METRICS:
            raise InputError(f"'{metric}' is not a metric. {suggest(metric, METRICS)}")
        if counts.ndim != 2 or counts.shape[1] != self.images:
            raise ValueError(f"counts must have the shape (R, {self.images}), not {counts.shape}")
        cells = len(self.image) + len(curves.CONFIDENCES) * self.classes
        size = max(_CELLS_AT_ONCE // cells, 1)
        values = np.empty(len(counts))
        for start in range(0, len(counts), size):
            part = counts[start : start + size].astype(np.int32)
            if metric in AVERAGE_PRECISIONS:
                view, ious = AVERAGE_PRECISIONS[metric]
                value = class_mean(self.average_precisions(view, part)[:, ious].mean(1))
            else:
                precision, recall, _ = self.best_f1(part)
                value = summarise_operating(class_mean(precision), class_mean(recall))[metric]
            values[start : start + size] = value
        return values

    def precision_curves(self, view: View, counts: NDArray) -> Iterator[tuple[int, NDArray]]:
        """Each class that has targets, with its precision (R, IoUs, recalls)."""
        method = curves.yolov7_curves if view == View.YOLOV7 else curves.coco_curves
        for label, rows, weights, targets in self._by_class(view, counts):
            precision = method(weights, self.hits[view, rows], self.counted[view, rows], targets)
            precision[targets == 0] = np.nan
            yield label, precision

    def average_precisions(
        self, view: View, counts: NDArray, known: Mapping[int, NDArray] | None = None
    ) -> NDArray:
        """(R, IoUs, classes), NaN for a class without targets. `known` are `precision_curves`."""
        values = np.full((len(counts), len(curves.IOUS), self.classes), np.nan)
        for label, precision in known.items() if known else self.precision_curves(view, counts):
            values[..., label] = (
                np.trapezoid(precision, curves.RECALLS)
                if view == View.YOLOV7
                else precision.mean(-1)
            )
        return values

    def best_f1(self, counts: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Precision and recall (R, classes) at the confidence (R,) with the best mean F1."""
        values = self._confidence_curves(counts, self.step)
        f1 = np.nansum(curves.harmonic_mean(values[0], values[1]), -1)
        # The middle of several equally good thresholds is the safest on new images.
        best = (f1 == f1.max(1, keepdims=True)).cumsum(1)
        step = (2 * best >= best[:, -1:]).argmax(1)
        precision, recall = values[:, np.arange(len(counts)), step]
        return precision, recall, curves.CONFIDENCES[step]

    def precision_and_recall(self, kept: NDArray) -> tuple[NDArray, NDArray]:
        """Both (1, classes), counting only the best `kept` (classes,) detections of each class."""
        sizes = np.diff(self.starts)
        passed = np.arange(len(self.image)) < np.repeat(self.starts[:-1] + kept, sizes)
        precision, recall = self._confidence_curves(self.once, passed.astype(np.uint16))[:, :, 1]
        return precision, recall

    def _confidence_curves(self, counts: NDArray, step: NDArray) -> NDArray:
        """(2, R, confidences, classes) precision and recall, NaN for a class without targets."""
        view = View.OPERATING
        values = np.full((2, len(counts), len(curves.CONFIDENCES), self.classes), np.nan)
        for label, rows, weights, targets in self._by_class(view, counts):
            values[..., label] = curves.confidence_curves(
                weights, self.hits[view, rows], self.counted[view, rows], step[rows], targets
            )
            values[:, targets == 0, :, label] = np.nan
        return values

    def _by_class(
        self, view: View, counts: NDArray
    ) -> Iterator[tuple[int, slice, NDArray, NDArray]]:
        images, labels = self.target_image[self.wanted[view]], self.target_label[self.wanted[view]]
        for label in np.unique(labels).tolist():
            rows = slice(self.starts[label], self.starts[label + 1])
            targets = counts.take(images[labels == label], 1).sum(1)
            yield label, rows, counts.take(self.image[rows], 1), targets

    def save(self, path: Path) -> None:
        # Between one hit or confidence step and the next, order changes no metric, and
        # detections that are sorted by image compress far better.
        hit = self.hits.any(0)
        fence = hit | np.roll(hit, 1) | (self.step != np.roll(self.step, 1))
        fence[self.starts[self.starts < len(fence)]] = True
        order = np.lexsort((*self.counted, self.image, fence.cumsum()))
        tidy = replace(self, image=self.image[order], counted=self.counted.take(order, 1))
        arrays = {field.name: getattr(tidy, field.name) for field in fields(self)}
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, version=FORMAT_VERSION, **arrays)

    @classmethod
    def load(cls, path: Path, same_targets: "Matches | None" = None) -> "Matches":
        """With matches that are known to have the `same_targets`, those are not read again."""
        known = {name: getattr(same_targets, name) for name in _OF_TARGETS if same_targets}
        try:
            with np.load(path) as file:
                if file["version"] > FORMAT_VERSION:
                    raise InputError(f"{path}: written by a newer version. Upgrade to read it.")
                arrays = known | {f.name: file[f.name] for f in fields(cls) if f.name not in known}
        except (OSError, EOFError, ValueError, KeyError, BadZipFile) as error:
            raise InputError(f"{path}: not readable as saved matches ({error}).") from None
        return cls(images=int(arrays.pop("images")), **arrays)
