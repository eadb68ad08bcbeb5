"""The names of YOLO's class numbers, from descriptions and class lists."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, base, list_folder, parent, read_lines, suffix
from orchestrator.datasets.formats import coco
from orchestrator.datasets.formats.base import CLASS_FILES, Entry, Listing
from orchestrator.datasets.formats.values import class_names
from orchestrator.datasets.formats.yolo_yaml import Description
from orchestrator.datasets.parts import grouped

_OTHER_LISTS = ("class_names.txt", "class_list.txt", "label_list.txt", "names.txt", "class.txt")
Lists = dict[str, tuple[str, ...]]
"""Class names, by the file that gives them."""
Renumbered = dict[str, list[int]]
"""For a label folder that is read by its own list: each of its classes' index in the listing."""


@cache
def plain(name: str) -> str:
    """The same text for `Traffic light` and `traffic_light`."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).casefold()


def name_classes(listing: Listing, tree: Tree, descriptions: Sequence[Description]) -> Renumbered:
    """Set the listing's classes. Lists that cover the same labels must agree."""
    covering = _covering(tree.root, listing.entries, descriptions)
    if any(covering.values()):
        return _agree(listing, covering, {str(description.file) for description in descriptions})
    if names := coco.names_in(tree.root):
        listing.classes = names
    elif elsewhere := _read(tree.files, (*CLASS_FILES, *_OTHER_LISTS), ".names"):
        _agree(listing, {"": elsewhere}, set())
        listing.notes.append(f"The class names come from {' and '.join(elsewhere)}.")
    return {}


def _covering(
    root: Path, entries: list[Entry], descriptions: Sequence[Description]
) -> dict[str, Lists]:
    """For each label folder, the lists of its descriptions and those in it or above it."""
    folders = {e.image: parent(e.annotation or e.image) for e in entries}
    labelled = {parent(entry.annotation) for entry in entries if entry.annotation}
    covering: dict[str, Lists] = {f: {} for f in sorted(labelled or set(folders.values()))}
    for description in (d for d in descriptions if d.classes):
        own = {folders.get(entry.image) for entry in description.entries}
        own = (
            own or {f for f in covering if Path(f).is_relative_to(description.root)} or {*covering}
        )
        for folder in own & covering.keys():
            covering[str(folder)][str(description.file)] = description.classes
    in_folder = cache(lambda folder: _read(list_folder(folder)[0], CLASS_FILES))
    for folder, lists in covering.items():
        above = [str(path) for path in Path(folder).parents if path.is_relative_to(root)]
        for place in [*reversed(above), folder, str(root)]:
            lists |= in_folder(place)
        if not lists:  # Above the dataset's folder, a list may be another dataset's.
            lists |= in_folder(parent(folder))
    return covering


def _agree(listing: Listing, covering: dict[str, Lists], declared: set[str]) -> Renumbered:
    chosen: Lists = {}
    for folder, lists in covering.items():
        if conflict := _conflict(lists):
            raise InputError(conflict)
        if lists:
            # labelImg adds to its list as it goes, so the longest is the latest.
            file = next(
                (f for f in lists if f in declared), max(lists, key=lambda f: len(lists[f]))
            )
            chosen[folder] = lists[file]
    everywhere = {file: names for lists in covering.values() for file, names in lists.items()}
    if not (conflict := _conflict(everywhere)):
        listing.classes = max(chosen.values(), key=len)
        return {}
    if len(chosen) < len(covering):
        raise InputError(conflict)
    listing.notes.append("The label folders have different class lists. Each is read by its own.")
    spellings = grouped((name for names in chosen.values() for name in names), plain)
    listing.classes = tuple(names[0] for names in spellings.values())
    indices = {key: index for index, key in enumerate(spellings)}
    return {folder: [indices[plain(name)] for name in names] for folder, names in chosen.items()}


def _read(files: list[str], names: Sequence[str], ending: str = "") -> Lists:
    found = [file for file in files if base(file).lower() in names or suffix(file) == ending]
    lists = {file: class_names([name for _, name in read_lines(file)], file) for file in found}
    return {file: classes for file, classes in lists.items() if classes}


def _conflict(lists: Lists) -> str:
    longest = max(lists, key=lambda file: len(lists[file]), default="")
    for file, names in lists.items():
        for index, (one, other) in enumerate(zip(lists[longest], names, strict=False)):
            # Some lists number their lines, as in `0: car`.
            if len({plain(re.sub(rf"^{index}[\s:,]+", "", name)) for name in (one, other)}) > 1:
                return (
                    f"Class {index} is {one!r} in {longest} and {other!r} in {file}. Correct or "
                    "remove one of them."
                )
    return ""
