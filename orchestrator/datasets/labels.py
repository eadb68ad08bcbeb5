"""From any format's annotations to clean boxes in the pixels of the upright image."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from nets.errors import InputError, suggest
from nets.samples import Truth
from orchestrator.datasets.cache import cached_table
from orchestrator.datasets.folders import base, stamp
from orchestrator.datasets.formats.base import Annotation, Entry, Listing
from orchestrator.datasets.formats.geometry import LARGEST_FRACTION, Corners
from orchestrator.datasets.options import DrawnOn
from orchestrator.datasets.orientation import (
    Frame,
    Size,
    decide,
    evidence,
    frame_size,
    same_shape,
    stated_size,
    turn,
)
from orchestrator.datasets.parts import digest_of
from orchestrator.datasets.probes import Probes
from orchestrator.datasets.problems import Problem, place, raise_all

MAX_BOXES = 10_000
MAX_CLASSES = 10_000
ROUNDING = 0.05
"""An overhang of up to this many pixels comes from rounded fractions, and is clipped silently."""
CORNERS = ("x1", "y1", "x2", "y2")
Row = tuple[int | str | None, Corners, bool, bool]
"""A label, corners, and the crowd and difficult flags."""


@dataclass(frozen=True)
class Labels:
    truth: Truth
    boxes_read: int
    """Before empty and repeated ones were dropped."""
    problems: list[Problem]
    notes: list[str]


def read_labels(
    listing: Listing, names: Sequence[str], probes: Probes, drawn_on: DrawnOn, cache: Path
) -> Labels:
    sizes = probes.sizes
    stamps = {
        file: stamp(file) for file in dict.fromkeys(e.annotation for e in listing.entries) if file
    }
    files = [entry[:2] for entry in listing.entries]
    key = digest_of(
        files,
        list(stamps.values()),
        listing.classes,
        listing.variant,
        sizes,
        probes.orientations,
        drawn_on,
    )
    table = cached_table(
        cache / "labels" / f"{key}.arrow", lambda: _parse_all(listing, probes, drawn_on)
    )
    classes, boxes_read, problems, notes = json.loads(table.schema.metadata[b"summary"])
    truth = Truth(
        classes=tuple(classes),
        names=names,
        sizes=sizes,
        image=table["image"].to_numpy(),
        boxes=np.column_stack([table[corner].to_numpy() for corner in CORNERS]),
        labels=table["label"].to_numpy(),
        crowd=table["crowd"].to_numpy(),
        difficult=table["difficult"].to_numpy(),
    )
    return Labels(truth, boxes_read, [Problem(*problem) for problem in problems], notes)


def _parse_all(listing: Listing, probes: Probes, drawn_on: DrawnOn) -> pa.Table:
    sizes, orientations = probes.sizes.tolist(), probes.orientations.tolist()
    indices = {name: index for index, name in enumerate(listing.classes)}
    annotations: dict[int, Annotation] = {}
    errors = []
    for image, entry in enumerate(listing.entries):
        if entry.annotation is not None:
            try:
                annotations[image] = listing.parse(entry)
                _check(annotations[image], entry, indices)
            except InputError as error:
                errors.append(str(error))
    raise_all(errors)
    boxes_read = sum(len(annotation.boxes) for annotation in annotations.values())
    _refuse_fractions(annotations, listing.entries)

    turned = {
        image: evidence(annotation, tuple(sizes[image]), orientations[image])
        for image, annotation in annotations.items()
        if orientations[image] != 1 and annotation.boxes
    }
    frames = decide(turned) if drawn_on == "auto" else dict.fromkeys(turned, drawn_on)
    problems: list[Problem] = []
    kept = {}
    for image in list(annotations):
        turn_by = orientations[image] if frames.get(image) == "stored" else 1
        entry, size = listing.entries[image], tuple(sizes[image])
        kept[image] = _clean(annotations.pop(image), entry, size, turn_by, problems)
    notes = _orientation_notes(frames, listing.entries)

    found = {label for own in kept.values() for label, *_ in own if label is not None}
    numbered = range(1 + max((label for label in found if isinstance(label, int)), default=-1))
    classes = listing.classes or [f"class{i}" for i in numbered] or sorted(map(str, found))
    # macOS spells an accented letter as two characters, and other systems as one.
    spellings: dict[str, str] = {}
    same = {name: spellings.setdefault(normalize("NFC", name), name) for name in classes}
    classes = classes if numbered else list(spellings.values())
    positions = {name: index for index, name in enumerate(classes)}
    indices = {name: positions[name if numbered else same[name]] for name in same}
    notes += _lookalike_notes(classes)
    rows = [
        (each, corners, crowd or label is None, difficult, image)
        for image, own in kept.items()
        for label, corners, crowd, difficult in own
        for each in (classes if label is None else [label])
    ]
    corners = np.array([corners for _, corners, *_ in rows]).reshape(-1, 4)
    columns = {
        "image": np.array([image for *_, image in rows], np.int64),
        "label": np.array([indices[n] if isinstance(n, str) else n for n, *_ in rows], np.int64),
        "crowd": np.array([crowd or difficult for *_, crowd, difficult, _ in rows], bool),
        "difficult": np.array([difficult for *_, difficult, _ in rows], bool),
        **dict(zip(CORNERS, corners.T, strict=True)),
    }
    return pa.table(
        columns, metadata={"summary": json.dumps([classes, boxes_read, problems, notes])}
    )


def _check(annotation: Annotation, entry: Entry, classes: dict[str, int]) -> None:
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
    groups = defaultdict(list)
    for name in classes:
        groups[normalize("NFKC", name).casefold().rstrip(".")].append(repr(name))
    return [
        f"The classes {' and '.join(names)} are kept apart. If they are one, spell them alike."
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
) -> list[Row]:
    """`orientation` is the turn that the boxes need, which is 1 if they were drawn upright."""

    def report(kind: str, line: int | None, message: str) -> None:
        subject = "" if line else f"{base(entry.image)}: "
        problems.append(Problem(kind, str(entry.annotation), line, subject + message))

    width, height = size
    canvas = frame_size("stored", size, orientation)
    x_scale, y_scale = canvas if annotation.relative else (1.0, 1.0)
    if (stated := stated_size(annotation)) and stated != size:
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

    rows: dict[Row, None] = {}
    for line, label, (x1, y1, x2, y2), crowd, difficult in annotation.boxes:
        x1, y1, x2, y2 = x1 * x_scale, y1 * y_scale, x2 * x_scale, y2 * y_scale
        if orientation != 1:
            x1, y1, x2, y2 = turn((x1, y1, x2, y2), orientation, size)
        clipped = (max(x1, 0.0), max(y1, 0.0), min(x2, width), min(y2, height))
        row = (label, clipped, crowd, difficult)
        if clipped[2] <= clipped[0] or clipped[3] <= clipped[1]:
            report("empty box", line, "has no area inside the image; dropped")
        elif row in rows:
            report("repeated box", line, "repeats an earlier box; dropped")
        else:
            rows[row] = None
            if (overhang := max(-x1, -y1, x2 - width, y2 - height)) > ROUNDING:
                report("overhanging box", line, f"overhangs by {overhang:.1f} px; clipped")
    return list(rows)
