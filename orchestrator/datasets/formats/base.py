"""What a format provides, and the names that datasets give their files."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.datasets.folders import base, list_folder, read_lines
from orchestrator.datasets.formats.geometry import Corners, Size
from orchestrator.datasets.formats.values import class_names
from orchestrator.datasets.parts import Item
from orchestrator.datasets.problems import Problem

CLASS_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt")
IMAGE_FOLDER = re.compile(r"(jpe?g|png)?(image|img)s?", re.IGNORECASE)
SPLIT_LISTS = {
    "train": ("train", "trainval"),
    "val": ("val", "valid", "validation"),
    "test": ("test",),
}
LIST_FILES = {*CLASS_FILES, *(f"{name}.txt" for names in SPLIT_LISTS.values() for name in names)}
"""The names of files that list classes or images, and are no label files."""
Label = int | str | None
"""A class index or name. None marks a region in which every class is ignored."""


class Entry(NamedTuple):
    image: str
    annotation: str | None = None
    """None if the image has no label file."""
    split: str | None = None
    listed_in: str | None = None
    """The file that gives the split, for messages. None if a folder's name does."""


class Box(NamedTuple):
    line: int | None
    label: Label
    corners: Corners
    crowd: bool = False
    """A region of many objects, as in COCO."""
    difficult: bool = False
    """One object that a detector need not find, as in Pascal VOC."""


class Annotation(NamedTuple):
    boxes: list[Box]
    relative: bool = False
    """Whether the corners are fractions of the image's sides, instead of pixels."""
    size: Size | None = None
    """The image's width and height according to the label file."""
    boxless: tuple[str, ...] = ()
    """The kinds of its shapes that give no box, such as points and lines."""


@dataclass
class Listing:
    """A dataset's files. Labels are parsed apart, and only when a file has changed."""

    root: Path
    entries: list[Entry]
    parse: Callable[[Entry], Annotation]
    classes: tuple[str, ...] = ()
    """Empty if only the labels themselves tell."""
    variant: str = ""
    """Anything outside the label files that changes what `parse` makes of them."""
    exhaustive: bool = False
    """Whether a file such as `data.yaml` says that these images, and no others, are the dataset."""
    class_conflict: str = ""
    """Why `classes` cannot be trusted. It stops the reading, unless the user gives the names."""
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    format: str = ""

    def files(self) -> list[str]:
        """Its images and their label files."""
        return [file for entry in self.entries for file in entry[:2] if file]


def sample(items: Sequence[Item], count: int) -> Sequence[Item]:
    """Up to `count` of the items, evenly spread."""
    return items[:: math.ceil(len(items) / count) or 1]


def class_file(folders: Iterable[str]) -> tuple[str, ...]:
    """The names in the first class list that these folders hold, or none."""
    for folder in dict.fromkeys(folders):
        files = {base(file).lower(): file for file in list_folder(folder)[0]}
        if file := next((files[name] for name in CLASS_FILES if name in files), None):
            return class_names([name for _, name in read_lines(file)], file)
    return ()


def named_for_images(folder: str) -> bool:
    return any(map(IMAGE_FOLDER.fullmatch, folder.split("/")[-2:]))
