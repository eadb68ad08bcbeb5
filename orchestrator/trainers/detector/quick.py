"""The scale, crops and length of a quick run, chosen from the data under a fixed budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Self

import numpy as np

from nets.config import YOLO_ARCHS
from nets.samples import Truth
from orchestrator.datasets.parts import Dataset
from orchestrator.study.settings import Choice
from orchestrator.words import listing, plural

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
COST_KEYS = "train.epochs", "train.crop", "data.fraction"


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


def choose(dataset: Dataset, own: Mapping[str, Any], varied: Mapping[str, Sequence[Any]]) -> Choice:
    """Only keys that are not among the user's `own` are chosen, and they suit those that are.

    `varied` has the values that levels or a search give a key. Other variants get the chosen one.
    """
    if (reasons := _left_alone(own, varied)) is not None:
        return Choice(reasons=reasons)
    objects, keys, reasons = Objects.of(dataset.train.truth), dict[str, Any](), []
    size, crop = own.get("train.image_size"), own.get("train.crop")
    whole = "train.crop" in own and crop is None
    if size is None and not whole:
        size, reason = _size(objects, crop or CROPS[1])
        keys["train.image_size"] = size
        reasons.append(reason)
    size = size or SIZES[0]
    if "train.crop" not in own and (fitting := _crop(objects, size)) < size:
        keys["train.crop"] = crop = fitting
        if "train.crop" not in varied:
            reasons.append(
                f"It trains on crops of {crop} px, mostly around objects, and scores whole images."
            )
    side, images = min(crop or size, size), len(dataset.train)
    if not own.get("data.equal_updates"):
        images = max(round(images * own.get("data.fraction", 1)), 1)
    if (epochs := own.get("train.epochs")) is None:
        keys["train.epochs"] = epochs = _within(round(BUDGET / side**2 / images), 1, MOST_EPOCHS)
        limit = "the most that it runs" if epochs == MOST_EPOCHS else "which spends its budget"
        seen = f"{epochs * images:,} {'crops' if side < size else 'images'}"
        changed = listing([key for key in COST_KEYS if key in varied])
        reasons.append(
            f"A trial sees {seen} in {plural(epochs, 'epoch')}, {limit}"
            + (f", unless it has its own {changed}." if changed else ".")
        )
    affordable = VALIDATION_SHARE * 3 * epochs * images * side**2 / len(dataset.val) / size**2
    keys["train.validate_every"] = ceil(epochs / _within(int(affordable), *VALIDATIONS))
    if objects.rare_classes and "train.rare_classes" not in {*own, *varied}:
        keys["train.rare_classes"] = RARITY_POWER
        count = objects.rare_classes
        reasons.append(
            f"{count} rare {'classes are' if count > 1 else 'class is'} drawn more often."
        )
    return Choice(keys, reasons)


def _left_alone(own: Mapping[str, Any], varied: Mapping[str, Sequence[Any]]) -> list[str] | None:
    """For a study in which nothing is chosen, what to tell the user."""

    def values(key: str) -> list[Any]:
        return [each for each in (own.get(key), *varied.get(key, ())) if each]

    if "train.image_size" in varied:
        return ["Image sizes are compared on whole images, as in a full run."]
    if "train.image_size" in own and "train.epochs" in own:
        costly = own["train.image_size"] > CROPS[1] and "train.crop" not in {*own, *varied}
        return ["With your size and epochs, training is on whole images. See train.crop."] * costly
    if values("synthetic.images") or values("synthetic.path"):
        return ["Images stay small and whole, to match the generated ones."]
    # Their anchors follow the image's size and not the objects', so enlarging would handicap them.
    if any(arch not in YOLO_ARCHS for arch in values("model.arch")):
        return ["Images stay small and whole, as the anchors of the other detectors need."]
    return None


def _size(objects: Objects, largest_crop: int) -> tuple[int, str]:
    """With a sentence about it, and about what kept it from being larger."""
    fits = int(largest_crop / max(objects.large, 1e-6)) // STEP * STEP
    limits = {
        "": _rounded_up(VISIBLE / max(objects.small, 1e-6)),
        " The images have no more detail.": _rounded_up(objects.image_side),
        " At a larger size the large objects would not fit in a crop.": fits,
        " That is the most that it takes: for more, set train.image_size.": SIZES[1],
    }
    limit = min(limits, key=limits.__getitem__)
    size = max(limits[limit], SIZES[0])
    return size, (
        f"Quick mode scales the images to {size} px, where nine objects in ten measure at least "
        f"{objects.small * size:.0f} px.{limit * (size < limits[''])}"
    )


def _crop(objects: Objects, size: int) -> int:
    """About the smallest that holds nine objects in ten."""
    return max(round(objects.large * size / STEP) * STEP, CROPS[0])


def _rounded_up(side: float) -> int:
    return ceil(side / STEP) * STEP


def _within(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)
