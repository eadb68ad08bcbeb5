"""What the audit says about each split."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator.datasets.parts import Part

COCO_SIZES = {"small": 0, "medium": 32**2, "large": 96**2}


def describe(part: Part) -> dict[str, Any]:
    truth = part.truth
    areas = (truth.boxes[:, 2:] - truth.boxes[:, :2]).prod(axis=1)
    per_class = np.bincount(truth.labels, minlength=len(truth.classes))
    per_size, _ = np.histogram(areas, [*COCO_SIZES.values(), np.inf])
    sides = np.percentile(np.sqrt(areas), [0, 50, 100]).round(1).tolist() if len(areas) else []
    return {
        "images": len(part),
        "boxes": len(areas),
        "background": len(part) - len(np.unique(truth.image)),
        "crowd": int(truth.crowd.sum()),
        "classes": dict(zip(truth.classes, per_class.tolist(), strict=True)),
        "sizes": dict(zip(COCO_SIZES, per_size.tolist(), strict=True)),
        "side_px": dict(zip(("min", "median", "max"), sides, strict=False)),
        "digest": part.digest,
    }


def absent_classes(splits: Mapping[str, Part]) -> list[str]:
    """Notes on classes that can be learnt but not scored, or the reverse."""
    if not {"train", "val"} <= splits.keys():
        return []
    notes = []
    for lacking, other in (("train", "val"), ("val", "train")):
        truth = splits[lacking].truth
        if len(labels := np.setdiff1d(splits[other].truth.labels, truth.labels)):
            names = ", ".join(truth.classes[label] for label in labels)
            notes.append(f"Classes with boxes in {other} but none in {lacking}: {names}.")
    return notes
