"""From any format's annotations to clean boxes in the pixels of the upright image."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.ExifTags
import PIL.Image
import pyarrow as pa
from numpy.typing import NDArray

from nets.errors import InputError, suggest
from nets.samples import Truth
from orchestrator.datasets.cache import cached_table
from orchestrator.datasets.folders import base, stamp
from orchestrator.datasets.formats.base import Annotation, Entry, Listing
from orchestrator.datasets.parts import digest_of
from orchestrator.datasets.probes import Probes
from orchestrator.datasets.problems import Problem, place, raise_all

MAX_BOXES = 10_000
MAX_CLASSES = 10_000
ROUNDING = 0.05
"""An overhang of up to this many pixels comes from rounded fractions, and is clipped silently."""
CORNERS = ("x1", "y1", "x2", "y2")
Corners = tuple[float, float, float, float]
Row = tuple[int | str, Corners, bool, bool]
"""A label, corners, and the crowd and difficult flags."""


@dataclass(frozen=True)
class Labels:
    truth: Truth
    boxes_read: int
    """Before empty and repeated ones were dropped."""
    problems: list[Problem]


def read_labels(listing: Listing, names: Sequence[str], probes: Probes, cache: Path) -> Labels:
    sizes = probes.sizes
    stamps = {
        file: stamp(file) for file in dict.fromkeys(e.annotation for e in listing.entries) if file
    }
    files = [entry[:2] for entry in listing.entries]
    key = digest_of(files, list(stamps.values()), listing.classes, listing.variant, sizes)
    table = cached_table(cache / "labels" / f"{key}.arrow", lambda: _parse_all(listing, sizes))
    classes, boxes_read, problems = json.loads(table.schema.metadata[b"summary"])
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
    return Labels(truth, boxes_read, [Problem(*problem) for problem in problems])


def _parse_all(listing: Listing, sizes: NDArray[np.int64]) -> pa.Table:
    rows: list[Row] = []
    images: list[int] = []
    problems: list[Problem] = []
    errors = []
    boxes_read = 0
    indices = {name: index for index, name in enumerate(listing.classes)}
    for image, (entry, (width, height)) in enumerate(
        zip(listing.entries, sizes.tolist(), strict=True)
    ):
        if entry.annotation is None:
            continue
        try:
            annotation = listing.parse(entry)
            _check(annotation, entry, indices)
        except InputError as error:
            errors.append(str(error))
            continue
        boxes_read += len(annotation.boxes)
        kept = _clean(annotation, entry, width, height, problems)
        rows += kept
        images += [image] * len(kept)
    raise_all(errors)
    found = {label for label, *_ in rows}
    numbered = range(1 + max((label for label in found if isinstance(label, int)), default=-1))
    classes = listing.classes or [f"class{i}" for i in numbered] or sorted(map(str, found))
    indices = {name: index for index, name in enumerate(classes)}
    corners = np.array([corners for _, corners, *_ in rows]).reshape(-1, 4)
    columns = {
        "image": np.array(images, np.int64),
        "label": np.array([indices[n] if isinstance(n, str) else n for n, *_ in rows], np.int64),
        "crowd": np.array([crowd or difficult for *_, crowd, difficult in rows], bool),
        "difficult": np.array([difficult for *_, difficult in rows], bool),
        **dict(zip(CORNERS, corners.T, strict=True)),
    }
    return pa.table(columns, metadata={"summary": json.dumps([classes, boxes_read, problems])})


def _check(annotation: Annotation, entry: Entry, classes: dict[str, int]) -> None:
    file = str(entry.annotation)
    if len(annotation.boxes) > MAX_BOXES:
        raise InputError(
            f"{file}: {len(annotation.boxes):,} boxes for {base(entry.image)}, over the limit of "
            f"{MAX_BOXES:,} per image. Cut it into tiles."
        )
    for line, label, *_ in annotation.boxes:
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


def _clean(
    annotation: Annotation, entry: Entry, width: int, height: int, problems: list[Problem]
) -> list[Row]:
    def report(kind: str, line: int | None, message: str) -> None:
        subject = "" if line else f"{base(entry.image)}: "
        problems.append(Problem(kind, str(entry.annotation), line, subject + message))

    x_scale, y_scale = (width, height) if annotation.relative else (1.0, 1.0)
    orientation = 1
    if annotation.size and min(annotation.size) > 0 and annotation.size != (width, height):
        stated_width, stated_height = annotation.size
        action = "boxes used as written"
        if annotation.size == (height, width) and (orientation := _orientation(entry.image)) > 4:
            action = "boxes turned with the image's EXIF rotation"
        elif abs(width / stated_width * stated_height / height - 1) < 0.01:
            x_scale, y_scale = width / stated_width, height / stated_height
            action = "boxes scaled to match"
        stated = f"{stated_width:g}×{stated_height:g}"
        report("size mismatch", None, f"labelled as {stated}, is {width}×{height}; {action}")

    rows: dict[Row, None] = {}
    for line, label, (x1, y1, x2, y2), crowd, difficult in annotation.boxes:
        if orientation > 4:
            x1, y1, x2, y2 = y1, x1, y2, x2
            if orientation in (6, 7):
                x1, x2 = width - x2, width - x1
            if orientation in (7, 8):
                y1, y2 = height - y2, height - y1
        x1, y1, x2, y2 = x1 * x_scale, y1 * y_scale, x2 * x_scale, y2 * y_scale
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


def _orientation(file: str) -> int:
    with PIL.Image.open(file) as image:
        return image.getexif().get(PIL.ExifTags.Base.Orientation, 1)
