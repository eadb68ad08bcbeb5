"""The scale, crops and length of a quick run, chosen from the data under a fixed budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any, Self

import numpy as np

from nets.samples import Truth
from orchestrator.datasets.parts import Dataset
from orchestrator.study.settings import VARIED, Choice
from orchestrator.words import plural

BUDGET = 15_000 * 128**2
"""The pixels that one trial trains on."""
VISIBLE = 16
"""The side, in pixels, that nine objects in ten should have at least: two of the finest cells."""
SIZES = 160, 1024
CROPS = 128, 192
STEP = 32
MOST_EPOCHS = 300
"""A few dozen images are known by heart long before the budget is spent."""
RARITY_POWER = 0.5
RARE = 3
"""A class is rare if another has this many times its boxes."""
VALIDATION_SHARE = 0.25
"""Of training's arithmetic. In time it is under half of that, as a forward pass alone is faster."""
VALIDATIONS = 2, 8


@dataclass(frozen=True)
class Objects:
    """Sides are shares of the image's long side."""

    small: float
    """Nine objects in ten are larger, by the root of their area."""
    large: float
    """Nine in ten are shorter, by their long side."""
    image_side: int
    """The median long side of the images, in pixels."""
    rare_classes: int

    @classmethod
    def of(cls, truth: Truth) -> Self:
        trained = ~truth.crowd
        boxes, labels, long_sides = truth.boxes[trained], truth.labels[trained], truth.sizes.max(1)
        sides = (boxes[:, 2:] - boxes[:, :2]) / long_sides[truth.image[trained], None]
        counts = np.bincount(labels)
        # mAP counts every class alike, so a rare class's objects weigh more.
        weighted: dict[str, Any] = {"weights": counts[labels] ** -0.5, "method": "inverted_cdf"}
        return cls(
            small=float(np.quantile(np.sqrt(sides.prod(1)), 0.1, **weighted)),
            large=float(np.quantile(sides.max(1), 0.9, **weighted)),
            image_side=int(np.median(long_sides)),
            rare_classes=int(np.count_nonzero(RARE * counts[counts > 0] <= counts.max())),
        )


def choose(dataset: Dataset, own: Mapping[str, Any]) -> Choice:
    """Only keys that are not among the user's `own` are chosen, and they suit those that are."""
    size, crop = own.get("train.image_size"), own.get("train.crop", "unset")
    if size is not None and "train.epochs" in own:
        return Choice()  # They say what a trial may cost.
    if any(own.get(key) for key in ("synthetic.images", "synthetic.path")):
        return Choice(reasons=["Images stay small and whole, to match the generated ones."])
    objects, keys, reasons = Objects.of(dataset.train.truth), dict[str, Any](), list[str]()
    if size is None and crop is not None:
        size, limit = _size(objects, crop if isinstance(crop, int) else CROPS[1])
        keys["train.image_size"] = size
        reasons.append(
            f"Quick mode scales the images to {size} px, where nine objects in ten measure at "
            f"least {objects.small * size:.0f} px{limit}."
        )
    whole = size is VARIED  # Sizes are compared on whole images, as in a full run.
    size = size if isinstance(size, int) else SIZES[0]
    if crop == "unset" and not whole and (fitting := _crop(objects, size)) < size:
        keys["train.crop"] = crop = fitting
        reasons.append(
            f"Training is on crops of {crop} px, mostly around objects. Whole images are scored."
        )
    side = min(crop, size) if isinstance(crop, int) else CROPS[0] if crop is VARIED else size
    images, epochs = len(dataset.train), own.get("train.epochs")
    if epochs is None:
        keys["train.epochs"] = epochs = _within(round(BUDGET / side**2 / images), 1, MOST_EPOCHS)
        limit = "the most that it runs" if epochs == MOST_EPOCHS else "which spends its budget"
        what = "crops" if side < size else "images"
        reasons.append(
            f"A trial sees {epochs * images:,} {what} in {plural(epochs, 'epoch')}, {limit}."
        )
    if isinstance(epochs, int):
        affordable = VALIDATION_SHARE * 3 * epochs * images * side**2 / len(dataset.val) / size**2
        keys["train.validate_every"] = ceil(epochs / _within(int(affordable), *VALIDATIONS))
    if objects.rare_classes and "train.rare_classes" not in own:
        keys["train.rare_classes"] = RARITY_POWER
        count = objects.rare_classes
        reasons.append(
            f"{count} rare {'classes are' if count > 1 else 'class is'} drawn more often."
        )
    return Choice(keys, reasons)


def _size(objects: Objects, largest_crop: int) -> tuple[int, str]:
    """With what kept it from being larger, if anything did."""
    limits = {
        "": _rounded_up(VISIBLE / max(objects.small, 1e-6)),
        ". The images have no more detail": _rounded_up(objects.image_side),
        ". At a larger size the large objects would not fit in a crop": (
            int(largest_crop / max(objects.large, 1e-6)) // STEP * STEP
        ),
        ". That is the most that it takes": SIZES[1],
    }
    reason = min(limits, key=limits.__getitem__)
    return max(limits[reason], SIZES[0]), reason


def _crop(objects: Objects, size: int) -> int:
    """About the smallest that holds nine objects in ten."""
    return max(round(objects.large * size / STEP) * STEP, CROPS[0])


def _rounded_up(side: float) -> int:
    return ceil(side / STEP) * STEP


def _within(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)
