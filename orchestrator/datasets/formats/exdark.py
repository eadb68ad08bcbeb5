"""ExDark: bbGt text labels, named after the image with its extension, and a split list."""

from functools import partial

from nets.errors import InputError
from orchestrator.datasets.folders import MAX_LABEL_BYTES, Tree, base, read_bytes, stem
from orchestrator.datasets.formats.base import Box, Entry, Listing, numbers
from orchestrator.datasets.formats.per_image import orphans
from orchestrator.datasets.formats.text import read_rows
from orchestrator.datasets.lists import list_lines
from orchestrator.datasets.problems import place

SPLIT_LIST = "imageclasslist.txt"
SPLIT_CODES = {"1": "train", "2": "val", "3": "test"}


def find(tree: Tree) -> Listing | None:
    texts = tree.ending(".txt")
    # The download has labels whose image extension differs from the image's, so both are cut.
    labels = {_bare(file): file for file in texts if base(file).lower() != SPLIT_LIST}
    first = next((labels[name] for name in map(_bare, tree.images) if name in labels), None)
    if first is None or b"bbgt" not in read_bytes(first, MAX_LABEL_BYTES)[:32].lower():
        return None
    lists = [file for file in texts if base(file).lower() == SPLIT_LIST]
    splits = _splits(lists[0]) if lists else {}
    entries = [
        Entry(image, labels.get(_bare(image)), splits.get(_bare(image)) or tree.split_of(image))
        for image in tree.images
    ]
    problems = orphans([file for file in labels.values() if "." in stem(file)], entries)
    return Listing(tree.root, entries, partial(read_rows, _row), problems=problems)


def _bare(file: str) -> str:
    name = stem(file)
    is_label = file.lower().endswith(".txt")
    return name.rpartition(".")[0] if is_label and "." in name else name


def _splits(file: str) -> dict[str, str]:
    splits = {}
    for line, text in list_lines(file):
        if "|" in text:
            continue
        name, *codes = text.rsplit(maxsplit=4)
        if len(codes) != 4 or codes[-1] not in SPLIT_CODES:
            raise InputError(
                f"{place(file, line)}: expected `name class light place split`, the split being "
                "1 (train), 2 (val) or 3 (test)."
            )
        splits[stem(name)] = SPLIT_CODES[codes[-1]]
    return splits


def _row(line: int, text: str, where: str) -> Box | None:
    if text.startswith("%"):
        return None
    name, *fields = text.split()
    if len(fields) < 4:
        raise InputError(f"{where}: expected `class left top width height`.")
    x, y, width, height, *flags = numbers(fields, where)
    return Box(line, name, (x, y, x + width, y + height), crowd=len(flags) > 5 and flags[5] == 1)
