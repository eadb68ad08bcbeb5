"""VisDrone's detection task: a text file per image, with eight whole numbers per line."""

import re

from nets.errors import InputError
from orchestrator.datasets.folders import Tree
from orchestrator.datasets.formats.base import Box, Listing, numbers
from orchestrator.datasets.formats.per_image import text_labels

CLASSES = (
    "pedestrian",
    "people",
    "bicycle",
    "car",
    "van",
    "truck",
    "tricycle",
    "awning-tricycle",
    "bus",
    "motor",
)
"""Categories 1 to 10."""
IGNORED_REGION, OTHERS = 0, 11


def find(tree: Tree) -> Listing | None:
    if listing := text_labels(tree, _row):
        listing.classes = CLASSES
    return listing


def _row(line: int, text: str, where: str) -> Box:
    values = numbers(re.findall(r"[^\s,;]+", text.partition("#")[0]), where)
    # A YOLO row with a keypoint has eight values too, but its sides are fractions.
    if len(values) != 8 or not all(value.is_integer() for value in values[4:]) or 0 < values[2] < 1:
        raise InputError(
            f"{where}: expected VisDrone's `left,top,width,height,score,category,truncation,"
            "occlusion`."
        )
    x, y, width, height, score, category = values[:6]
    if score not in (0, 1) or not IGNORED_REGION <= category <= OTHERS:
        raise InputError(
            f"{where}: score {score:g} and category {category:g}. VisDrone's labels have a score "
            "of 0 or 1, and a category from 0 to 11."
        )
    corners = (x, y, x + width, y + height)
    if category in (IGNORED_REGION, OTHERS):
        return Box(line, None, corners)
    return Box(line, CLASSES[int(category) - 1], corners, difficult=score == 0)
