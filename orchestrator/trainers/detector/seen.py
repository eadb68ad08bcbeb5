"""Which of a dataset's images a model has been trained or validated on."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from nets.errors import InputError
from nets.models.seen import Seen
from orchestrator.datasets.parts import Dataset, Part

KEY = "model.weights"
GRID = 61
"""Boxes are compared on this many steps a side. A prime, so that few corners lie between two."""
UNSTRATIFIED_FORMAT = 1
"""Weights files of this format list no images, and are older than stratified splits."""


def _marks(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(xxhash.xxh3_64_hexdigest(text.encode()) for text in texts)


def _outlines(part: Part) -> tuple[str, ...]:
    """Of each image's name and boxes, which outlast converting or resizing it. "" without boxes."""
    truth, boxes = part.truth, defaultdict(list)
    steps = np.floor(GRID * truth.boxes / np.tile(truth.sizes[truth.image], 2) + 0.25).astype(int)
    for image, box in zip(truth.image.tolist(), steps.tolist(), strict=True):
        boxes[image].append(box)
    marks = _marks(f"{Path(file).stem}{sorted(boxes[i])}" for i, file in enumerate(part.files))
    return tuple(mark if boxes[index] else "" for index, mark in enumerate(marks))


def seen_in(dataset: Dataset, earlier: Seen | None) -> Seen:
    """What a model has seen once it has trained on `dataset`, starting from an `earlier` one."""
    parts = {"train": dataset.train, "val": dataset.val, "test": dataset.test}
    splits = {name: _marks(part.contents) for name, part in parts.items() if part}
    outlines = {name: _outlines(part) for name, part in parts.items() if part}
    if earlier:
        for own, inherited in ((splits, earlier.splits), (outlines, earlier.outlines)):
            own["train"] = tuple(dict.fromkeys(own["train"] + inherited.get("train", ())))
    return Seen(splits=splits, outlines=outlines, split_made=dataset.audit["split_made"])


def in_split(seen: Seen, split: str, part: Part) -> NDArray[np.bool_]:
    """For each image, whether the model had it in `split`. A file that it knows decides."""
    known = {mark for marks in seen.splits.values() for mark in marks}
    files, outlines = set(seen.splits.get(split, ())), set(seen.outlines.get(split, ())) - {""}
    marks = zip(_marks(part.contents), _outlines(part), strict=True)
    return np.array([a in files if a in known else b in outlines for a, b in marks], bool)


def refuse_unlisted(
    classes: Iterable[str], dataset: Dataset, name: str, key: str = KEY, format: int | None = None
) -> None:
    """Weights that list no images, but have this dataset's classes, were probably trained on it.

    Folds validate on every training image, and a stratified split on some of the earlier split's.
    """
    if set(classes) != set(dataset.classes):
        return
    if dataset.audit["folds"]:
        holder, fix = "data.folds", "Start from weights of other data"
    elif dataset.audit["split_stratified"] and format == UNSTRATIFIED_FORMAT:
        holder, fix = "a stratified split", "Set data.stratify=false for the split that it knew"
    else:
        return
    raise InputError(
        f"{key}: {name} has this dataset's classes and does not list its training images, "
        f"so {holder} may hold out some of them, which would inflate the scores. {fix}, or accept "
        "that with data.duplicates=keep."
    )


def refuse_trained_on(seen: Seen, dataset: Dataset, name: str, key: str = KEY) -> None:
    """Starting weights that know the held-out images would leak them into every trial."""
    for split, part in ({"val": dataset.val, "test": dataset.test} | dataset.sets).items():
        if part and (count := in_split(seen, "train", part).sum()):
            fix = "Split the data as for that model"
            if dataset.audit["folds"]:
                fix = "With data.folds, start from weights of other data"
            elif dataset.audit["split_stratified"]:
                fix += " (with data.stratify=false, if release 0.4.0 trained it)"
            raise InputError(
                f"{key}: {name} was trained on {count} of the {len(part)} images in "
                f"{split}, which would inflate the scores. {fix}, or accept it with "
                "data.duplicates=keep."
            )
