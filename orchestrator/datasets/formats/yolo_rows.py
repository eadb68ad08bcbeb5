"""The rows of YOLO label files: boxes, polygons, rotated boxes and boxes with keypoints."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import cv2
import numpy as np
from numpy.typing import NDArray

from nets.errors import InputError
from orchestrator.datasets.folders import parent, read_lines
from orchestrator.datasets.formats.base import Annotation, Box, Entry, sample
from orchestrator.datasets.formats.geometry import LARGEST_FRACTION, centred, hull, rotated_hull
from orchestrator.datasets.formats.values import numbers
from orchestrator.datasets.formats.yolo_names import Renumbered
from orchestrator.datasets.problems import place

ROWS_SAMPLED = 500
MOST = 0.8
"""The share of rows, or of a row's keypoints, from which a pattern holds for all of them."""
_OBB_HEADER = "YOLO_OBB"
"""The first line of labelImg-OBB's files, whose rows are in pixels and end in degrees."""
_FRACTION = re.compile(r"-?([012]?([.,]\d*)?|[\d.]+e[-+]\d+)", re.IGNORECASE)


def _fields(text: str) -> list[str]:
    text = text.partition("#")[0]
    fields = text.replace(";", " ").replace(", ", " ").split()
    return fields if len(fields) > 1 else text.split(",")


def starts_with_a_box(file: str) -> bool:
    with suppress(InputError, IndexError):
        return len(numbers(_fields(read_lines(file)[0][1]), file)) >= 5
    return False


def of_another_format(files: Sequence[str]) -> bool:
    """Whether these files have long rows of pixels or words, as DOTA, KITTI and VisDrone do."""
    verdicts = []
    for file in sample(files, 8):
        with suppress(InputError):  # `parse` reports it.
            if rows := [_fields(text) for _, text in read_lines(file)[:3]]:
                verdicts.append(
                    ":" in rows[0][0]
                    or any(len(r) >= 8 and not all(map(_FRACTION.fullmatch, r[1:8])) for r in rows)
                )
    return bool(verdicts) and all(verdicts)


@dataclass
class Rows:
    """Parses a dataset's label files. What a long row is can only be told from many of them."""

    entries: list[Entry]
    task: str
    renumbered: Renumbered = field(default_factory=dict)

    def parse(self, entry: Entry) -> Annotation:
        file = str(entry.annotation)
        lines = read_lines(file)
        in_pixels = bool(lines) and lines[0][1].upper() == _OBB_HEADER
        indices = self.renumbered.get(parent(file))
        boxes = []
        for line, text in lines[in_pixels:]:
            where = place(file, line)
            label, *values = numbers(_fields(text), where)
            degrees = values.pop() if in_pixels and len(values) == 5 else 0.0
            if len(values) > 4 and self._has_keypoints(where, len(values)):
                values = values[:4]
            _check(label, values, in_pixels, where)
            if indices and label >= len(indices):
                raise InputError(
                    f"{where}: class {label:g} is beyond the {len(indices)} names in its folder's "
                    "class list. Add its name, or correct the label."
                )
            corners = centred(*values) if len(values) == 4 else hull(values)
            index = indices[int(label)] if indices else int(label)
            boxes.append(Box(line, index, rotated_hull(corners, degrees)))
        return Annotation(boxes, relative=not in_pixels)

    def _has_keypoints(self, where: str, count: int) -> bool:
        task = self.task or self._task_of_rows
        if task == "either":
            raise InputError(
                f"{where}: {count + 1} values fit a box with {(count - 4) // 2} keypoints as well "
                f"as a polygon. In a data.yaml, write `kpt_shape: [{(count - 4) // 2}, 2]` for "
                "keypoints, or `task: segment` for polygons."
            )
        return task == "pose"

    def _long_rows(self) -> Iterator[list[float]]:
        files = list(dict.fromkeys(entry.annotation for entry in self.entries if entry.annotation))
        # Every 16th file first, so that the sample spans the dataset.
        for file in (file for start in range(16) for file in files[start::16]):
            with suppress(InputError):  # `parse` reports it.
                rows = (numbers(_fields(text), file) for _, text in read_lines(file))
                yield from islice((row for row in rows if len(row) > 6), 10)

    @cached_property
    def _task_of_rows(self) -> str:
        labelled = list(islice(self._long_rows(), ROWS_SAMPLED))
        lengths = {(row[0], len(row)) for row in labelled}
        # A class has a fixed number of keypoints.
        if not lengths or len(lengths) > len({label for label, _ in lengths}):
            return "polygons"
        rows = [np.array(row[1:]) for row in labelled]
        if all((len(row) - 4) % 3 == 0 and np.isin(row[6::3], (0, 1, 2)).all() for row in rows):
            no_polygons = any(len(row) % 2 or 2 in row[6::3] for row in rows)
            if no_polygons or np.mean([_fits_pose(row, 3) for row in rows]) >= MOST:
                return "pose"
        if any(len(row) % 2 for row in rows):
            return "polygons"  # `parse` refuses the odd rows.
        pose = np.mean([_fits_pose(row, 2) for row in rows]) >= MOST
        return "either" if pose and np.mean(list(map(_is_outline, rows))) < MOST else "polygons"


def _check(label: float, values: list[float], in_pixels: bool, where: str) -> None:
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{where}: {len(values) + 1} values. Write `class x y width height`, or a class and "
            "the x y of 3 or more corners, with no column for a confidence or the angle of a "
            "rotated box. For keypoints, put `kpt_shape` in a data.yaml."
        )
    if label < 0 or not label.is_integer():
        raise InputError(f"{where}: class {label:g} is not a whole number from 0 up.")
    if max(values) > LARGEST_FRACTION and not in_pixels:
        raise InputError(
            f"{where}: {max(values):g} looks like a pixel coordinate. YOLO labels are "
            "fractions from 0 to 1: divide by the image's width and height."
        )


def _fits_pose(row: NDArray[np.float64], columns: int) -> bool:
    """Whether the row starts with a box inside the image, and goes on with points in that box."""
    centre, size = row[:2], row[2:4]
    points = row[4:].reshape(-1, columns)[:, :2]
    points = points[(points > 0).any(axis=1)]  # Unseen keypoints are written as 0 or -1.
    inside = (abs(points - centre) <= 0.65 * size).all(axis=1)
    return bool((abs(centre - 0.5) + size / 2 <= 0.55).all() and inside.sum() >= MOST * len(points))


def _is_outline(row: NDArray[np.float64]) -> bool:
    """Whether the points run around an area, which a centre, a size and keypoints seldom do."""
    points = row.reshape(-1, 2).astype(np.float32)
    if len(points) == 4 and np.allclose(points[0] + points[2], points[1] + points[3], atol=2e-3):
        return True  # A rotated box.
    corners = cv2.convexHull(points, returnPoints=False).ravel().astype(int)
    return bool(
        len(points) > 3
        and (points >= 0).all()
        and 0 in corners
        and (abs(points[1] - points[0]) <= points[1] / 2).all()
        and cv2.contourArea(points) >= 0.7 * cv2.contourArea(points[corners]) > 0
    )
