"""YOLO text labels: `class x y width height`, or a polygon, in fractions of the image."""

import os
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, base, list_folder, parent, read_lines, stem, suffix
from orchestrator.datasets.formats import coco, yolo_yaml
from orchestrator.datasets.formats.base import (
    CLASS_FILES,
    IMAGE_FOLDER,
    SPLIT_LISTS,
    Annotation,
    Box,
    Entry,
    Listing,
    class_file,
    given_splits,
    numbers,
    orphans,
    without_masks,
)
from orchestrator.datasets.problems import Problem, place

LABEL_FOLDERS = ("labels", "label", "annotations", "yolo", "txt")
LARGEST_FRACTION = 1.5
"""Anything above this is pixels, not an overhanging box."""
_NOT_LABELS = {*CLASS_FILES, *(f"{name}.txt" for names in SPLIT_LISTS.values() for name in names)}


def find(tree: Tree) -> Listing | None:
    if description := yolo_yaml.find(tree.root):
        entries, problems = _pair(description.images)
        if not any(entry.annotation for entry in entries):
            raise InputError(
                f"{description.file}: no label files for images such as {entries[0].image}. "
                "Put them in a `labels` folder beside `images`, or next to the images."
            )
        return Listing(
            root=description.root,
            entries=entries,
            parse=partial(parse, keypoints=description.keypoints),
            variant="keypoints" if description.keypoints else "",
            classes=description.classes or _classes(description.root, entries),
            problems=problems,
            notes=description.notes,
        )
    entries, problems = _pair([(image, None) for image in tree.images])
    if not any(entry.annotation for entry in entries):
        return None
    notes: list[str] = []
    entries = without_masks(entries, notes)
    return Listing(
        notes=notes,
        root=tree.root,
        entries=given_splits(tree, entries, [str(tree.root)], problems),
        parse=parse,
        classes=_classes(tree.root, entries),
        problems=problems,
    )


def _classes(root: Path, entries: list[Entry]) -> tuple[str, ...]:
    folders = sorted({parent(entry.annotation) for entry in entries if entry.annotation})
    return class_file([str(root), *folders, *map(parent, folders)]) or coco.names_in(root)


def _pair(images: list[tuple[str, str | None]]) -> tuple[list[Entry], list[Problem]]:
    """Give each image its label file, from the first likely folder that has any of its folder's."""
    listed = cache(list_folder)

    @cache
    def labels_in(folder: str) -> dict[str, str]:
        texts = (file for file in listed(folder)[0] if suffix(file) == ".txt")
        return {stem(file): file for file in texts if base(file).lower() not in _NOT_LABELS}

    def likely_folders(folder: str) -> list[str]:
        steps = folder.split("/")
        siblings = [
            "/".join([sibling, *steps[depth + 1 :]])
            for depth in range(len(steps) - 1, 0, -1)
            if depth >= len(steps) - 2 or IMAGE_FOLDER.match(steps[depth])
            for sibling in label_folders("/".join(steps[:depth]))
        ]
        return [*siblings[:1], folder, *siblings[1:], *label_folders(folder)]

    @cache
    def label_folders(folder: str) -> list[str]:
        # The search reaches above the dataset, into folders that may be someone else's.
        children = listed(folder)[1] if os.access(folder or "/", os.R_OK) else []
        return [
            child for name in LABEL_FOLDERS for child in children if base(child).lower() == name
        ]

    stems = defaultdict(set)
    for image, _ in images:
        stems[parent(image)].add(stem(image))
    labels = {
        folder: next((f for f in map(labels_in, likely_folders(folder)) if names & f.keys()), {})
        for folder, names in stems.items()
    }
    entries = [
        Entry(image, labels[parent(image)].get(stem(image)), split) for image, split in images
    ]
    present = {
        stem(file) for folder in stems for file in listed(folder)[0] if suffix(file) != ".txt"
    }
    spare = {
        file for found in labels.values() for name, file in found.items() if name not in present
    }
    return entries, orphans(sorted(spare), entries)


def parse(entry: Entry, keypoints: bool = False) -> Annotation:
    file = str(entry.annotation)
    boxes = []
    for line, text in read_lines(file):
        where = place(file, line)
        text = text.partition("#")[0]
        fields = text.replace(";", " ").replace(", ", " ").split()
        label, *values = numbers(fields if len(fields) > 1 else text.split(","), where)
        if keypoints:
            values = values[:4]
        if len(values) < 4 or len(values) % 2:
            raise InputError(
                f"{where}: {len(values) + 1} values. Write `class x y width height`, or a class "
                "and the x y of 3 or more corners, with no confidence column."
            )
        if label < 0 or not label.is_integer():
            raise InputError(f"{where}: class {label:g} is not a whole number from 0 up.")
        if max(values) > LARGEST_FRACTION:
            raise InputError(
                f"{where}: {max(values):g} looks like a pixel coordinate. YOLO labels are "
                "fractions from 0 to 1: divide by the image's width and height."
            )
        if len(values) == 4:
            x, y, width, height = values
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        else:
            corners = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
        boxes.append(Box(line, int(label), corners))
    return Annotation(boxes, relative=True)


def yolo_text(boxes: NDArray, labels: NDArray, size: ArrayLike) -> str:
    """A label file, for boxes (M, 4) x1, y1, x2, y2 in an image of that width and height."""
    rows = (boxes / np.tile(size, 2)).tolist()
    return "".join(
        f"{label} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        for label, (x1, y1, x2, y2) in zip(labels.tolist(), rows, strict=True)
    )
