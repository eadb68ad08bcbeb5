"""What formats with one label file for each image share."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import islice, takewhile

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, parent, read_lines, stem
from orchestrator.datasets.formats.base import (
    Annotation,
    Box,
    Entry,
    Listing,
    given_splits,
    orphans,
    without_masks,
)
from orchestrator.datasets.problems import place

HEAD_BYTES = 1 << 16
FILES_TRIED = 5
LINES_TRIED = 8


def head(file: str) -> str:
    """The start of a file, to tell its format by. It may be anything, so nothing is refused."""
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as stream:  # noqa: PTH123
            return stream.read(HEAD_BYTES)
    except OSError:
        return ""


def files_like(tree: Tree, extension: str, fits: Callable[[str], bool]) -> list[str]:
    """A format's files. A folder is of the format if the `head` of one of its first few `fits`."""
    folders = defaultdict(list)
    for file in tree.ending(extension):
        folders[parent(file)].append(file)
    stems = set(map(stem, tree.images)) if folders else set()
    found, blank = [], []
    for files in folders.values():
        named = [file for file in files if stem(file) in stems] or files
        if not (starts := list(islice(filter(str.strip, map(head, named)), FILES_TRIED))):
            blank += named
        elif any(map(fits, starts)):
            found += [file for file in files if stem(file) in stems or fits(head(file))]
    return found and found + blank  # A folder of background images has only blank files.


def text_labels(
    tree: Tree, row: Callable[[int, str, str], Box | None], images: list[str] | None = None
) -> Listing | None:
    """For text files with a box on each line. `row` takes a line's number, its text and its place.

    It gives None for a header, and raises `InputError` for a line that is not of its format.
    """

    def fits(start: str) -> bool:
        for text in start.splitlines()[:LINES_TRIED]:
            with suppress(InputError):
                if text.strip() and row(0, text.strip(), ""):
                    return True
        return False

    def parse(entry: Entry) -> Annotation:
        file = str(entry.annotation)
        boxes = (row(line, text, place(file, line)) for line, text in read_lines(file))
        return Annotation([box for box in boxes if box])

    labels = [(file, stem(file)) for file in files_like(tree, ".txt", fits)]
    return paired(tree, labels, parse, images)


def is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?|[-+]?(nan|inf)", text, re.IGNORECASE) is not None


def paired(
    tree: Tree,
    labels: Iterable[tuple[str, str]],
    parse: Callable[[Entry], Annotation],
    images: list[str] | None = None,
) -> Listing | None:
    """Each image with its label file. `labels` holds each file with the stem of its image."""
    by_stem: dict[str, dict[str, str]] = defaultdict(dict)
    for file, name in labels:
        by_stem[name][parent(file)] = file
    if not by_stem:
        return None

    @cache
    def closeness(images: str, labels: str) -> tuple[int, int] | None:
        """Of two folders. None if they are of different splits."""
        if len({tree.split_of(f"{folder}/") for folder in (images, labels)} - {None}) > 1:
            return None
        ours, theirs = images.split("/"), labels.split("/")
        shared = len(list(takewhile(bool, map(str.__eq__, ours, theirs))))
        return shared + (ours == theirs), len({*ours[shared:]} & {*theirs[shared:]})

    def entries_of(image: str) -> list[Entry]:
        """One for each of the closest label files. If there are several, they must agree."""
        found = by_stem.get(stem(image), {})
        ranks = {
            f: rank for folder, f in found.items() if (rank := closeness(parent(image), folder))
        }
        closest = [file for file, rank in ranks.items() if rank == max(ranks.values())]
        return [Entry(image, file, None) for file in closest] or [Entry(image, None, None)]

    notes: list[str] = []
    entries = without_masks(
        [e for image in images or tree.images for e in entries_of(image)], notes
    )
    labelled = {parent(entry.image) for entry in entries if entry.annotation}
    if not labelled:
        return None
    files = [file for found in by_stem.values() for file in found.values()]
    problems = orphans(files, entries)
    # Benchmarks keep their test labels to themselves.
    withheld = Counter(
        parent(e.image)
        for e in entries
        if parent(e.image) not in labelled and tree.split_of(e.image) == "test"
    )
    notes += [
        f"Left out the {n} images in {folder}: none has labels." for folder, n in withheld.items()
    ]
    entries = [entry for entry in entries if parent(entry.image) not in withheld]
    return Listing(
        root=tree.root,
        entries=given_splits(tree, entries, [str(tree.root)], problems),
        parse=parse,
        problems=problems,
        notes=notes,
    )
