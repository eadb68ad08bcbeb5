"""What formats with one label file for each image share."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import islice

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


def nearest_labels(tree: Tree, labels: Iterable[tuple[str, str]], images: list[str]) -> list[Entry]:
    """Each image with its label file from the folder most like its own, or from each of equals."""
    by_stem: dict[str, dict[str, str]] = defaultdict(dict)
    for file, name in labels:
        by_stem[name][parent(file)] = file

    @cache
    def likest(own: str, folders: tuple[str, ...]) -> list[str]:
        split, steps, words = tree.split_of(f"{own}/"), set(own.split("/")), _words(own)
        distances = {
            folder: (
                len(steps ^ set(folder.split("/"))),
                its != split,
                -len(words & _words(folder)),
            )
            for folder in folders
            if (its := tree.split_of(f"{folder}/")) in (split, None) or not split
        }
        least = min(distances.values(), default=None)
        return [folder for folder, distance in distances.items() if distance == least]

    entries = []
    for image in images:
        found = by_stem.get(stem(image), {})
        folders = likest(parent(image), tuple(found))
        entries += [Entry(image, found[f], None) for f in folders] or [Entry(image, None, None)]
    return entries


def _words(folder: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", folder.lower()))


def paired(
    tree: Tree,
    labels: Iterable[tuple[str, str]],
    parse: Callable[[Entry], Annotation],
    images: list[str] | None = None,
) -> Listing | None:
    """Each image with its label file. `labels` holds each file with the stem of its image."""
    if not (labels := list(labels)):
        return None
    entries = without_masks(nearest_labels(tree, labels, images or tree.images))
    labelled = {parent(entry.image) for entry in entries if entry.annotation}
    if not labelled:
        return None
    problems = orphans([file for file, _ in labels], entries)
    # Benchmarks keep their test labels to themselves.
    withheld = Counter(
        parent(e.image)
        for e in entries
        if parent(e.image) not in labelled and tree.split_of(e.image) == "test"
    )
    notes = [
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
