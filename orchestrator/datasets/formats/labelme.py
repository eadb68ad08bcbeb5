"""LabelMe, and the tools that share its format: a JSON file per image."""

import math
from collections import defaultdict
from contextlib import suppress
from typing import Any

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, stem
from orchestrator.datasets.formats.base import Annotation, Box, Entry, Listing
from orchestrator.datasets.formats.geometry import ellipse_hull, hull
from orchestrator.datasets.formats.labelfile import read_json
from orchestrator.datasets.formats.per_image import files_like, paired
from orchestrator.datasets.formats.values import numbers, stated_size

BOXLESS = ("point", "points", "line", "linestrip")
IGNORE, BACKGROUND = "__ignore__", "_background_"


def find(tree: Tree) -> Listing | None:
    files = files_like(tree, ".json", lambda start: '"shapes"' in start or '"imageData"' in start)
    # The file's own name comes first, since renaming a pair leaves `imagePath` behind.
    labels = [(file, stem(file) if stem(file) in tree.stems else _image(file)) for file in files]
    return paired(tree, labels, parse)


def _image(file: str) -> str:
    with suppress(InputError, KeyError, TypeError, AttributeError):
        return stem(read_json(file)["imagePath"].replace("\\", "/"))
    return stem(file)


def parse(entry: Entry) -> Annotation:
    file = str(entry.annotation)
    try:
        return _annotation(read_json(file), file)
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InputError(
            f"{file}: LabelMe needs `shapes`, each with a `label` and `points` as [[x, y], ...]."
        ) from None


def _annotation(document: dict[str, Any], file: str) -> Annotation:
    objects: dict[tuple[str, bool, object], list[float]] = defaultdict(list)
    boxless = []
    for position, shape in enumerate(document["shapes"]):
        kind = shape.get("shape_type") or "polygon"
        label = "" if shape["label"] is None else str(shape["label"]).strip()
        if kind in BOXLESS or label == BACKGROUND:
            boxless.append(kind if kind in BOXLESS else label)
            continue
        where = f"{file}, shapes[{position}]"
        points = numbers([value for x, y in shape["points"] for value in (x, y)], where)
        if not (points and label):
            raise InputError(
                f"{where}: a shape needs a `label` and `points`. Correct or remove it."
            )
        if kind == "circle":
            x, y, *edge = points
            radius = math.dist((x, y), edge)
            points = list(ellipse_hull(x, y, radius, radius, 0))
        # Polygons of one label and group are the visible parts of one object.
        group = shape.get("group_id") if kind == "polygon" else None
        key = position if group is None else f"group {group}"
        objects[label, shape.get("difficult") is True, key] += points
    boxes = [
        Box(None, None if label == IGNORE else label, hull(points), difficult=difficult)
        for (label, difficult, _), points in objects.items()
    ]
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"), file)
    return Annotation(boxes, size=size, boxless=tuple(boxless))
