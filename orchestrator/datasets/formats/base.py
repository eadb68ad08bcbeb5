"""What a format provides, and what several formats share."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nets.errors import InputError
from orchestrator.datasets.folders import (
    Tree,
    base,
    division_of,
    list_folder,
    parent,
    read_lines,
    stem,
)
from orchestrator.datasets.formats.geometry import Corners, Size
from orchestrator.datasets.lists import NameIndex, list_lines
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
SPLIT_LIST = re.compile(
    r"(\d{4}_)?(?P<word>train|trainval|val|valid|validation|test)(20\d\d|[_-]?(list|files|set))?"
)
"""The stem of a list such as `val.txt`, `2007_train.txt`, `train2017.txt` or `test_list.txt`."""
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


def number(value: object, where: str) -> float:
    try:
        parsed = float(str(value).replace(",", "."))
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise InputError(f"{where}: {str(value)[:40]!r} is not a number. Correct or remove it.")
    return parsed


def numbers(values: Iterable[object], where: str) -> list[float]:
    return [number(value, where) for value in values]


def is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?|[-+]?(nan|inf)", text, re.IGNORECASE) is not None


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def stated_size(width: object, height: object, where: str) -> Size | None:
    """Files that do not know an image's size leave it out, or write 0."""
    size = number(width or 0, where), number(height or 0, where)
    return size if min(size) > 0 else None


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


def class_names(names: Iterable[object], where: str) -> tuple[str, ...]:
    seen: dict[str, None] = {}
    for name in names:
        if name is None or isinstance(name, dict | list):
            raise InputError(f"{where}: class {len(seen)} is not a plain name. Put it in quotes.")
        if (text := str(name).strip()) in seen:
            raise InputError(f"{where}: two classes are called {text!r}. Rename one.")
        seen[text] = None
    return tuple(seen)


def named_for_images(folder: str) -> bool:
    return any(map(IMAGE_FOLDER.fullmatch, folder.split("/")[-2:]))


def given_splits(
    tree: Tree, entries: list[Entry], list_folders: Iterable[str], problems: list[Problem]
) -> list[Entry]:
    """An entry for each split that `train.txt` and its kin, or a folder's name, give an image.

    Lists in `list_folders` overrule the folders' names. Lists elsewhere must agree with them.
    """
    by_folder = [Entry(e.image, e.annotation, tree.split_of(e.image)) for e in entries]
    if not (groups := _split_lists(tree, entries)):
        return by_folder
    index = NameIndex([entry.image for entry in entries])
    folders_suffice = {"train", "val"} <= {entry.split for entry in by_folder}
    list_folders = set(list_folders)
    listed: list[Entry] = []
    overruled = False
    for lists in groups:
        members = {}
        for split, file in lists.items():
            expected = parent(file) in list_folders and stem(file) in SPLIT_LISTS[split]
            try:
                members[split] = set(index.listed(file, problems, near=True))
            except InputError:
                if expected:
                    raise
                problems.append(Problem("unused list", file, None, "names none of the images"))
            overruled |= expected
        if "trainval" in stem(lists.get("train", "")) and "train" in members:
            members["train"] -= members.get("val", set())
        for position in sorted(set().union(*members.values())):
            entry = by_folder[position]
            splits = [split for split in members if position in members[split]]
            if entry.split in splits:
                splits = [str(entry.split)]  # A bare name matches namesakes in the other splits.
            if entry.split or overruled or not folders_suffice:
                listed += [entry._replace(split=s, listed_in=lists[s]) for s in splits]
    return [*(entries if overruled else by_folder), *listed]


def _split_lists(tree: Tree, entries: list[Entry]) -> list[dict[str, str]]:
    """Each set of lists that divide the images between them, as a file for each split."""
    labels = {entry.annotation for entry in entries}
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for file in tree.ending(".txt"):
        if file not in labels and (match := SPLIT_LIST.fullmatch(stem(file))):
            folder = parent(file).lower()
            # VOC has lists for segmentation and other tasks beside those for detection.
            other_task = base(parent(folder)) == "imagesets" and base(folder) != "main"
            if not other_task and list_lines(file):
                key = division_of(stem(file).replace("trainval", "train"))
                groups[f"{folder}/{key}"][match["word"]] = file
    return [
        {
            split: file
            for split, words in SPLIT_LISTS.items()
            if (file := next((files[word] for word in words if word in files), ""))
        }
        for files in groups.values()
    ]
