"""YOLO text labels: `class x y width height`, or a polygon, in fractions of the image."""

import os
import re
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nets.errors import InputError
from nets.images import IMAGE_SUFFIXES
from orchestrator.datasets.folders import Tree, base, list_folder, parent, stem, suffix
from orchestrator.datasets.formats import ignored, yolo_yaml
from orchestrator.datasets.formats.base import IMAGE_FOLDER, LIST_FILES, Entry, Listing
from orchestrator.datasets.formats.per_image import orphans, without_masks
from orchestrator.datasets.formats.split_lists import given_splits
from orchestrator.datasets.formats.yolo_names import name_classes
from orchestrator.datasets.formats.yolo_rows import Rows, of_another_format, starts_with_a_box
from orchestrator.datasets.parts import grouped
from orchestrator.datasets.problems import Problem

LABEL_FOLDERS = ("labels", "label", "annotations", "yolo", "txt")
_LABEL_FOLDER = re.compile(
    r"yolo[_ -]?(labels?|annotations?|txt)|(labels?|annotations?)[_ -]?(yolo|txt)"
)


def find(tree: Tree) -> Listing | None:
    notes: list[str] = []
    descriptions = yolo_yaml.find(tree, notes)
    listed = [description for description in descriptions if description.entries]
    if tree.root.is_file() and not listed:
        if not descriptions:
            return None
        tree = Tree(descriptions[0].root)
    root = tree.root
    if exhaustive := bool(listed) and listed[0].on_top:
        root = listed[0].root
        # Further descriptions are held against the top one, and add no images to it.
        images = {entry.image for entry in listed[0].entries}
        entries = [e for description in listed for e in description.entries if e.image in images]
        entries, problems = _pair(entries, root)
    else:
        entries, problems = _pair([Entry(image) for image in tree.images], root)
        labelled = {entry.image for entry in entries if entry.annotation}
        described = [entry for description in listed for entry in description.entries]
        if 2 * len(labelled & {entry.image for entry in described}) >= len(labelled) and listed:
            entries, problems = _pair(described, root)
        elif labelled:
            entries = given_splits(tree, without_masks(entries), [str(root)], problems)
        else:
            return None
    problems += _without_images(tree, entries, problems)
    images = {entry.image for entry in entries}
    descriptions = [
        description
        for description in descriptions
        if not description.entries or any(entry.image in images for entry in description.entries)
    ]
    notes += [note for description in descriptions for note in description.notes]
    rows = Rows(entries, task=next((d.task for d in descriptions if d.task), ""))
    listing = Listing(root, entries, rows.parse, problems=problems, notes=notes)
    tree = tree if root == tree.root else Tree(root)
    try:
        rows.renumbered = name_classes(listing, tree, descriptions)
    except InputError as error:
        listing.class_conflict = str(error)
    listing.exhaustive, listing.variant = exhaustive, repr((rows.task, rows.renumbered))
    return ignored.restored(listing)


def _without_images(tree: Tree, entries: list[Entry], known: list[Problem]) -> list[Problem]:
    """For label folders whose images are all missing, such as `labels/val` with no `images/val`."""
    seen = {parent(entry.annotation or "") for entry in entries} | {parent(p.file) for p in known}
    files = [
        file
        for file in tree.ending(".txt")
        if parent(file) not in seen and "labels" in file.lower().split("/")[-3:-1]
    ]
    return orphans([f for f in files if stem(f) not in tree.stems and _is_label(f)], [])


def _is_label(file: str) -> bool:
    """`train.txt` is a list of images, unless it holds the boxes of `train.jpg`."""
    return base(file).lower() not in LIST_FILES or starts_with_a_box(file)


def _pair(entries: list[Entry], root: Path) -> tuple[list[Entry], list[Problem]]:
    """An entry for each label file that an image has in a likely folder, or one without any."""
    listed = cache(list_folder)

    @cache
    def labels_in(folder: str) -> dict[str, str]:
        texts = (file for file in listed(folder)[0] if suffix(file) == ".txt")
        return {stem(file): file for file in texts if _is_label(file)}

    def likely_folders(folder: str) -> list[str]:
        steps = folder.split("/")
        siblings = [
            "/".join([sibling, *steps[depth + 1 :]])
            for depth in range(len(steps) - 1, 0, -1)
            if depth >= len(steps) - 2 or IMAGE_FOLDER.match(steps[depth])
            for sibling in label_folders("/".join(steps[:depth]), steps[depth])
        ]
        return list(dict.fromkeys([*siblings[:1], folder, *siblings[1:], *label_folders(folder)]))

    @cache
    def label_folders(folder: str, beside: str = "") -> list[str]:
        # The search reaches above the dataset, into folders that may be someone else's.
        children = listed(folder)[1] if os.access(folder or "/", os.R_OK) else []
        # `train_labels` belongs to `train_images`, and then `labels` belongs to another folder.
        twins = [IMAGE_FOLDER.sub(name, beside).lower() for name in LABEL_FOLDERS]
        names = dict.fromkeys([*(twin for twin in twins if twin != beside.lower()), *LABEL_FOLDERS])
        found = [child for name in names for child in children if base(child).lower() == name]
        return found + [c for c in children if _LABEL_FOLDER.fullmatch(base(c).lower())]

    images = grouped((entry.image for entry in entries), parent)
    stems = {folder: set(map(stem, own)) for folder, own in images.items()}
    fitting = {
        folder: [
            place
            for place in likely_folders(folder)
            if (shared := sorted(names & labels_in(place).keys()))
            and not of_another_format([labels_in(place)[name] for name in shared])
        ]
        for folder, names in stems.items()
    }
    first_choices = {places[0] for places in fitting.values() if places}
    for places in fitting.values():
        places[1:] = [
            p for p in places[1:] if p not in first_choices and Path(p).is_relative_to(root)
        ]
    paired = []
    for image, _, split, listed_in in entries:
        name = stem(image)
        files = [file for place in fitting[parent(image)] if (file := labels_in(place).get(name))]
        found = [Entry(image, file, split, listed_in) for file in files]
        paired += found or [Entry(image, None, split, listed_in)]
    beside = (file for folder in images for file in listed(folder)[0])
    present = {stem(file) for file in beside if suffix(file) in IMAGE_SUFFIXES}
    spare = {
        file
        for place in {place for places in fitting.values() for place in places}
        for name, file in labels_in(place).items()
        if name not in present
    }
    return paired, orphans(sorted(spare), paired)


def yolo_text(boxes: NDArray, labels: NDArray, size: ArrayLike) -> str:
    """A label file, for boxes (M, 4) x1, y1, x2, y2 in an image of that width and height."""
    rows = (boxes / np.tile(size, 2)).tolist()
    return "".join(
        f"{label} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        for label, (x1, y1, x2, y2) in zip(labels.tolist(), rows, strict=True)
    )
