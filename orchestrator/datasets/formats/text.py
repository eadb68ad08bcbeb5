"""DOTA, KITTI, VisDrone and ExDark: a text file per image, with a box in pixels on each line."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from nets.errors import InputError
from orchestrator.datasets.folders import (
    MAX_LABEL_BYTES,
    Tree,
    base,
    parent,
    read_bytes,
    read_lines,
    stem,
)
from orchestrator.datasets.formats.base import Annotation, Box, Entry, Listing
from orchestrator.datasets.formats.geometry import hull
from orchestrator.datasets.formats.per_image import files_like, orphans, paired
from orchestrator.datasets.formats.values import is_number, number, numbers
from orchestrator.datasets.lists import list_lines
from orchestrator.datasets.problems import place

Row = Callable[[int, str, str], Box | None]
"""Takes a line's number, its text and its place. Gives None for a header, and raises `InputError`
for a line that is not of its format."""
LINES_TRIED = 8
DOTA_HEADERS = ("imagesource", "gsd", "acquisition")
KITTI_VIEWS = ("image_3", "prev_2", "prev_3")
"""The right camera and earlier frames, which are named like the labelled images."""
VISDRONE_CLASSES = (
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
EXDARK_LIST = "imageclasslist.txt"
EXDARK_SPLITS = {"1": "train", "2": "val", "3": "test"}


def _parse(row: Row, entry: Entry) -> Annotation:
    file = str(entry.annotation)
    boxes = (row(line, text, place(file, line)) for line, text in read_lines(file))
    return Annotation([box for box in boxes if box])


def _find(tree: Tree, row: Row, images: list[str] | None = None) -> Listing | None:
    def fits(start: str) -> bool:
        for text in start.splitlines()[:LINES_TRIED]:
            with suppress(InputError):
                if text.strip() and row(0, text.strip(), ""):
                    return True
        return False

    labels = [(file, stem(file)) for file in files_like(tree, ".txt", fits)]
    return paired(tree, labels, partial(_parse, row), images)


def find_dota(tree: Tree) -> Listing | None:
    return _find(tree, _dota_row)


def _dota_row(line: int, text: str, where: str) -> Box | None:
    """Four corners in pixels, a class and a difficulty."""
    if text.lower().lstrip("'\"").startswith(DOTA_HEADERS):
        return None
    fields = text.partition(" #")[0].replace(";", " ").replace(", ", " ").split()
    if len(fields) < 9:
        fields = text.replace(",", " ").split()
    corners, words = fields[:8], fields[8:]
    if not words or is_number(words[0]) or words[0].startswith("#"):
        raise InputError(f"{where}: expected DOTA's `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`.")
    # Tools that cut DOTA into tiles give 2 for an object that is cut.
    difficult = is_number(words[-1]) and number(words.pop(), where) != 0
    return Box(line, " ".join(words), hull(numbers(corners, where)), difficult=difficult)


def find_kitti(tree: Tree) -> Listing | None:
    images = [image for image in tree.images if base(parent(image)) not in KITTI_VIEWS]
    if (listing := _find(tree, _kitti_row, images)) is None:
        return None
    # `test.txt` numbers the unlabelled images in `testing`, which start from 0 again.
    held = {entry.image for entry in listing.entries if entry.split == "val"}
    wrong = {e.listed_in for e in listing.entries if e.split == "test" and e.image in held} - {None}
    listing.entries = [entry for entry in listing.entries if entry.listed_in not in wrong]
    listing.problems = [problem for problem in listing.problems if problem.file not in wrong]
    return listing


def _kitti_row(line: int, text: str, where: str) -> Box:
    fields = text.partition(" #")[0].replace(";", " ").split()
    words = next((i for i, field in enumerate(fields) if i and is_number(field)), len(fields))
    if len(fields) - words not in (14, 15) or is_number(fields[0]):
        raise InputError(
            f"{where}: expected KITTI's class and 14 numbers, of which the 4th to 7th are the box."
        )
    x1, y1, x2, y2 = numbers(fields[words + 3 : words + 7], where)
    name = " ".join(fields[:words])
    return Box(line, None if name.lower() == "dontcare" else name, (x1, y1, x2, y2))


def find_visdrone(tree: Tree) -> Listing | None:
    if listing := _find(tree, _visdrone_row):
        listing.classes = VISDRONE_CLASSES
    return listing


def _visdrone_row(line: int, text: str, where: str) -> Box:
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
    return Box(line, VISDRONE_CLASSES[int(category) - 1], corners, difficult=score == 0)


def find_exdark(tree: Tree) -> Listing | None:
    """bbGt labels, named after the image with its extension, and a list of the splits."""
    texts = tree.ending(".txt")
    # The download has labels whose image extension differs from the image's, so both are cut.
    labels = {_bare(file): file for file in texts if base(file).lower() != EXDARK_LIST}
    first = next((labels[name] for name in map(_bare, tree.images) if name in labels), None)
    if first is None or b"bbgt" not in read_bytes(first, MAX_LABEL_BYTES)[:32].lower():
        return None
    lists = [file for file in texts if base(file).lower() == EXDARK_LIST]
    splits = _exdark_splits(lists[0]) if lists else {}
    entries = [
        Entry(image, labels.get(_bare(image)), splits.get(_bare(image)) or tree.split_of(image))
        for image in tree.images
    ]
    problems = orphans([file for file in labels.values() if "." in stem(file)], entries)
    return Listing(tree.root, entries, partial(_parse, _bbgt_row), problems=problems)


def _bare(file: str) -> str:
    name = stem(file)
    is_label = file.lower().endswith(".txt")
    return name.rpartition(".")[0] if is_label and "." in name else name


def _exdark_splits(file: str) -> dict[str, str]:
    splits = {}
    for line, text in list_lines(file):
        if "|" in text:
            continue
        name, *codes = text.rsplit(maxsplit=4)
        if len(codes) != 4 or codes[-1] not in EXDARK_SPLITS:
            raise InputError(
                f"{place(file, line)}: expected `name class light place split`, the split being "
                "1 (train), 2 (val) or 3 (test)."
            )
        splits[stem(name)] = EXDARK_SPLITS[codes[-1]]
    return splits


def _bbgt_row(line: int, text: str, where: str) -> Box | None:
    if text.startswith("%"):
        return None
    name, *fields = text.split()
    if len(fields) < 4:
        raise InputError(f"{where}: expected `class left top width height`.")
    x, y, width, height, *flags = numbers(fields, where)
    return Box(line, name, (x, y, x + width, y + height), crowd=len(flags) > 5 and flags[5] == 1)
