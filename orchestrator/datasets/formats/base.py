"""What a format provides, and what several formats share."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, base, list_folder, parent, read_lines, stem, suffix
from orchestrator.datasets.lists import NameIndex, list_lines
from orchestrator.datasets.problems import Problem

CLASS_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels", "labels.txt")
IMAGE_FOLDER = re.compile(r"(jpe?g|png)?(image|img)s?", re.IGNORECASE)
SPLIT_LISTS = {
    "train": ("train", "trainval"),
    "val": ("val", "valid", "validation"),
    "test": ("test",),
}


class Entry(NamedTuple):
    image: str
    annotation: str | None
    """None if the image has no label file."""
    split: str | None


class Box(NamedTuple):
    line: int | None
    label: int | str | None
    """A class index or name. None marks a region in which every class is ignored."""
    corners: tuple[float, float, float, float]
    crowd: bool = False
    """A region of many objects, as in COCO."""
    difficult: bool = False
    """One object that a detector need not find, as in Pascal VOC."""


class Annotation(NamedTuple):
    boxes: list[Box]
    relative: bool = False
    """Whether the corners are fractions of the image's sides, instead of pixels."""
    size: tuple[float, float] | None = None
    """The image's width and height according to the label file."""
    boxless: tuple[str, ...] = ()
    """The kinds of its shapes that give no box, such as points and lines."""


@dataclass(kw_only=True)
class Listing:
    """A dataset's files. Labels are parsed apart, and only when a file has changed."""

    root: Path
    entries: list[Entry]
    parse: Callable[[Entry], Annotation]
    classes: tuple[str, ...] = ()
    """Empty if only the labels themselves tell."""
    variant: str = ""
    """Anything outside the label files that changes what `parse` makes of them."""
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def numbers(values: Iterable[object], where: str) -> list[float]:
    parsed = []
    for value in values:
        try:
            number = float(str(value).replace(",", "."))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f"{where}: {str(value)[:40]!r} is not a number. Correct or remove it.")
        parsed.append(number)
    return parsed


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


def without_masks(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """Less the folders of masks or previews, which are named like the images and claim labels."""
    claims = defaultdict(set)
    for entry in entries:
        claims[entry.annotation].add(parent(entry.image))
    unused: set[str] = set()
    for annotation, folders in claims.items():
        if annotation and len(folders) > 1:
            real = {f for f in folders if f == parent(annotation)} or {
                f for f in folders if any(map(IMAGE_FOLDER.fullmatch, f.split("/")[-2:]))
            }
            if len(real) != 1:
                raise InputError(
                    f"{annotation}: fits images in {' and '.join(sorted(folders)[:3])}. Keep the "
                    "dataset's images in a folder called `images`, and move the others out."
                )
            unused |= folders - real
    notes += [
        f"Ignored {folder}: its files are named like the images." for folder in sorted(unused)
    ]
    return [entry for entry in entries if parent(entry.image) not in unused]


def orphans(label_files: Iterable[str], entries: list[Entry]) -> list[Problem]:
    used = {entry.annotation for entry in entries}
    return [
        Problem("label without image", file, None, "no image has this name")
        for file in label_files
        if file not in used
    ]


def given_splits(
    tree: Tree, entries: list[Entry], list_folders: Iterable[str], problems: list[Problem]
) -> list[Entry]:
    """Entries split by `train.txt` and its kin in these folders, or else by folder names."""
    files = {
        stem(file): file
        for folder in list_folders
        for file in list_folder(folder)[0]
        if suffix(file) == ".txt"
    }
    lists = {
        split: file
        for split, names in SPLIT_LISTS.items()
        if (file := next((files[n] for n in names if n in files and list_lines(files[n])), None))
    }
    if not lists:
        return [Entry(e.image, e.annotation, tree.split_of(e.image)) for e in entries]
    index = NameIndex([entry.image for entry in entries])
    members = {split: set(index.listed(file, problems)) for split, file in lists.items()}
    if stem(lists.get("train", "")) == "trainval":
        members["train"] -= members.get("val", set())
    result = []
    for position, entry in enumerate(entries):
        splits = [split for split in members if position in members[split]]
        if (own := tree.split_of(entry.image)) in splits:
            splits = [str(own)]  # A bare name matches its namesakes in the other splits' folders.
        result += [entry._replace(split=split) for split in splits] or [entry]
    return result
