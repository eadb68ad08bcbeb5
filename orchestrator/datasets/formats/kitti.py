"""KITTI: a text file per image, with a class and 14 numbers per line, of which 4 are the box."""

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, base, parent
from orchestrator.datasets.formats.base import Box, Listing, numbers
from orchestrator.datasets.formats.per_image import is_number, text_labels

OTHER_VIEWS = ("image_3", "prev_2", "prev_3")
"""The right camera and earlier frames, which are named like the labelled images."""


def find(tree: Tree) -> Listing | None:
    images = [image for image in tree.images if base(parent(image)) not in OTHER_VIEWS]
    if (listing := text_labels(tree, _row, images)) is None:
        return None
    # `test.txt` numbers the unlabelled images in `testing`, which start from 0 again.
    held = {entry.image for entry in listing.entries if entry.split == "val"}
    wrong = {e.listed_in for e in listing.entries if e.split == "test" and e.image in held} - {None}
    listing.entries = [entry for entry in listing.entries if entry.listed_in not in wrong]
    listing.problems = [problem for problem in listing.problems if problem.file not in wrong]
    return listing


def _row(line: int, text: str, where: str) -> Box:
    fields = text.partition(" #")[0].replace(";", " ").split()
    words = next((i for i, field in enumerate(fields) if i and is_number(field)), len(fields))
    if len(fields) - words not in (14, 15) or is_number(fields[0]):
        raise InputError(
            f"{where}: expected KITTI's class and 14 numbers, of which the 4th to 7th are the box."
        )
    x1, y1, x2, y2 = numbers(fields[words + 3 : words + 7], where)
    name = " ".join(fields[:words])
    return Box(line, None if name.lower() == "dontcare" else name, (x1, y1, x2, y2))
