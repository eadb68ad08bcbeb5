"""From any format's annotations to clean boxes in the pixels of the upright image."""

from collections import Counter
from collections.abc import Mapping, Sequence
from unicodedata import normalize

import numpy as np

from nets.errors import InputError, suggest
from nets.samples import Truth
from orchestrator.datasets.folders import base
from orchestrator.datasets.formats.base import Annotation, Box, Entry, Label, Listing
from orchestrator.datasets.formats.geometry import LARGEST_FRACTION, Size
from orchestrator.datasets.options import DrawnOn
from orchestrator.datasets.orientation import Frame, decide, evidence, frame_size, same_shape, turn
from orchestrator.datasets.parts import grouped
from orchestrator.datasets.probes import Probes
from orchestrator.datasets.problems import Problem, place, raise_all

MAX_BOXES = 10_000
MAX_CLASSES = 10_000
ROUNDING = 0.05
"""An overhang of up to this many pixels comes from rounded fractions, and is clipped silently."""


def read_labels(listing: Listing, probes: Probes, drawn_on: DrawnOn) -> tuple[Truth, int]:
    """The entries' boxes, and their count before empty and repeated ones were dropped.

    `probes` are of the entries' images. What is found adds to the listing's problems and notes.
    """
    sizes, orientations = list(map(tuple, probes.sizes.tolist())), probes.orientations.tolist()
    annotations = _parse_all(listing)
    boxes_read = sum(len(annotation.boxes) for annotation in annotations.values())
    turned = {
        image: evidence(annotation, sizes[image], orientations[image])
        for image, annotation in annotations.items()
        if orientations[image] != 1 and annotation.boxes
    }
    frames = decide(turned) if drawn_on == "auto" else dict.fromkeys(turned, drawn_on)
    kept = {}
    for image in list(annotations):
        turn_by = orientations[image] if frames.get(image) == "stored" else 1
        entry, size = listing.entries[image], sizes[image]
        kept[image] = _clean(annotations.pop(image), entry, size, turn_by, listing.problems)

    classes, indices = _classes(listing, {box.label for own in kept.values() for box in own})
    listing.notes += [*_orientation_notes(frames, listing.entries), *_lookalike_notes(classes)]
    rows = [
        (image, label, box)
        for image, own in kept.items()
        for box in own
        for label in (range(len(classes)) if box.label is None else [indices[box.label]])
    ]
    boxes = [box for _, _, box in rows]
    truth = Truth(
        classes=classes,
        names=[entry.image.removeprefix(f"{listing.root}/") for entry in listing.entries],
        sizes=probes.sizes,
        image=np.array([image for image, _, _ in rows], np.int64),
        boxes=np.array([box.corners for box in boxes], np.float64).reshape(-1, 4),
        labels=np.array([label for _, label, _ in rows], np.int64),
        crowd=np.array([box.crowd or box.difficult or box.label is None for box in boxes], bool),
        difficult=np.array([box.difficult for box in boxes], bool),
    )
    return truth, boxes_read


def _parse_all(listing: Listing) -> dict[int, Annotation]:
    """By the entries' positions."""
    classes, annotations, errors = set(listing.classes), {}, []
    for image, entry in enumerate(listing.entries):
        if entry.annotation is not None:
            try:
                annotations[image] = listing.parse(entry)
                _check(annotations[image], entry, classes)
            except InputError as error:
                errors.append(str(error))
    raise_all(errors)
    _refuse_fractions(annotations, listing.entries)
    return annotations


def _classes(listing: Listing, labels: set[Label]) -> tuple[tuple[str, ...], dict[Label, int]]:
    """The classes' names, and each label's index among them."""
    if numbers := [label for label in labels if isinstance(label, int)]:
        unnamed = tuple(f"class{number}" for number in range(max(numbers) + 1))
        return listing.classes or unnamed, {number: number for number in numbers}
    names = listing.classes or sorted(map(str, labels - {None}))
    # macOS spells an accented letter as two characters, and other systems as one.
    spellings = grouped(names, lambda name: normalize("NFC", name)).values()
    classes = tuple(own[0] for own in spellings)
    return classes, {name: index for index, own in enumerate(spellings) for name in own}


def _check(annotation: Annotation, entry: Entry, classes: set[str]) -> None:
    file = str(entry.annotation)
    if len(annotation.boxes) > MAX_BOXES:
        raise InputError(
            f"{file}: {len(annotation.boxes):,} boxes for {base(entry.image)}, over the limit of "
            f"{MAX_BOXES:,} per image. Cut it into tiles."
        )
    for line, label, *_ in annotation.boxes:
        if label is None:
            continue
        if isinstance(label, str):
            if classes and label not in classes:
                raise InputError(
                    f"{place(file, line)}: {label!r} is not in the class list. "
                    f"{suggest(label, classes)}"
                )
        elif classes and label >= len(classes):
            raise InputError(
                f"{place(file, line)}: class {label} is beyond the {len(classes)} class names, "
                f"numbered 0 to {len(classes) - 1}. Add its name, or correct the label."
            )
        elif label >= MAX_CLASSES:
            raise InputError(f"{place(file, line)}: class {label} is over the limit of 9,999.")


def _refuse_fractions(annotations: Mapping[int, Annotation], entries: list[Entry]) -> None:
    """In a format of pixels, they would all be read as specks in the top left corner."""
    in_pixels = {i: own.boxes for i, own in annotations.items() if own.boxes and not own.relative}
    largest = max((max(box.corners) for own in in_pixels.values() for box in own), default=0)
    if 0 < largest <= LARGEST_FRACTION:
        raise InputError(
            f"{entries[min(in_pixels)].annotation}: no coordinate in the dataset is over "
            f"{largest:g}, and this format takes pixels. Multiply fractions by the image's sides."
        )


def _lookalike_notes(classes: Sequence[str]) -> list[str]:
    """They stay apart, since `A` and `a` can be two classes."""
    groups = grouped(classes, lambda name: normalize("NFKC", name).casefold().rstrip("."))
    return [
        f"The classes {' and '.join(map(repr, names))} are kept apart. If they are one, spell them "
        "alike."
        for names in groups.values()
        if len(names) > 1
    ]


def _orientation_notes(frames: Mapping[int, Frame | None], entries: list[Entry]) -> list[str]:
    notes = []
    if stored := list(frames.values()).count("stored"):
        notes.append(f"The boxes of {stored} images are turned with their EXIF orientation.")
    if unknown := [entries[image].image for image, frame in frames.items() if frame is None]:
        notes.append(
            f"{len(unknown)} images, such as {base(unknown[0])}, have an EXIF orientation, and the "
            "labels do not show whether the labelling tool applied it. Their boxes are taken as "
            "upright. If they miss the objects on the contact sheet, set data.drawn_on=stored."
        )
    return notes


def _clean(
    annotation: Annotation, entry: Entry, size: Size, orientation: int, problems: list[Problem]
) -> list[Box]:
    """`orientation` is the turn that the boxes need, which is 1 if they were drawn upright."""

    def report(kind: str, line: int | None, message: str) -> None:
        subject = "" if line else f"{base(entry.image)}: "
        problems.append(Problem(kind, str(entry.annotation), line, subject + message))

    width, height = size
    canvas = frame_size("stored", size, orientation)
    x_scale, y_scale = canvas if annotation.relative else (1.0, 1.0)
    if (stated := annotation.size) and stated != size:
        actions = []
        if stated != canvas and same_shape(canvas, stated) and not annotation.relative:
            x_scale, y_scale = canvas[0] / stated[0], canvas[1] / stated[1]
            actions.append("scaled to match")
        if orientation != 1:
            actions.append("turned with the image's EXIF rotation")
        sides = f"labelled as {stated[0]:g}×{stated[1]:g}, is {width}×{height}"
        report(
            "size mismatch", None, f"{sides}; boxes {' and '.join(actions) or 'used as written'}"
        )
    for kind, count in Counter(annotation.boxless).items():
        report("shape without a box", None, f"{count} × {kind}; not used")

    rows: dict[Box, None] = {}
    for line, label, (x1, y1, x2, y2), crowd, difficult in annotation.boxes:
        x1, y1, x2, y2 = x1 * x_scale, y1 * y_scale, x2 * x_scale, y2 * y_scale
        if orientation != 1:
            x1, y1, x2, y2 = turn((x1, y1, x2, y2), orientation, size)
        clipped = (max(x1, 0.0), max(y1, 0.0), min(x2, width), min(y2, height))
        row = Box(None, label, clipped, crowd, difficult)
        if clipped[2] <= clipped[0] or clipped[3] <= clipped[1]:
            report("empty box", line, "has no area inside the image; dropped")
        elif row in rows:
            report("repeated box", line, "repeats an earlier box; dropped")
        else:
            rows[row] = None
            if (overhang := max(-x1, -y1, x2 - width, y2 - height)) > ROUNDING:
                report("overhanging box", line, f"overhangs by {overhang:.1f} px; clipped")
    return list(rows)
