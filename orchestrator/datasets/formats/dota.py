"""DOTA: a text file per image, with four corners in pixels, a class and a difficulty per line."""

from nets.errors import InputError
from orchestrator.datasets.folders import Tree
from orchestrator.datasets.formats.base import Box, Listing, numbers
from orchestrator.datasets.formats.geometry import hull
from orchestrator.datasets.formats.per_image import is_number, text_labels

HEADERS = ("imagesource", "gsd", "acquisition")


def find(tree: Tree) -> Listing | None:
    return text_labels(tree, _row)


def _row(line: int, text: str, where: str) -> Box | None:
    if text.lower().lstrip("'\"").startswith(HEADERS):
        return None
    fields = text.partition(" #")[0].replace(";", " ").replace(", ", " ").split()
    if len(fields) < 9:
        fields = text.replace(",", " ").split()
    corners, words = fields[:8], fields[8:]
    if not words or is_number(words[0]) or words[0].startswith("#"):
        raise InputError(f"{where}: expected DOTA's `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`.")
    # Tools that cut DOTA into tiles give 2 for an object that is cut.
    difficult = is_number(words[-1]) and numbers([words.pop()], where) != [0]
    return Box(line, " ".join(words), hull(numbers(corners, where)), difficult=difficult)
