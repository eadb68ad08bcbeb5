"""What formats with one label file for each image share."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, base, nearest, parent, split_named, stem
from orchestrator.datasets.formats.base import Annotation, Entry, Listing, named_for_images
from orchestrator.datasets.formats.labelfile import head
from orchestrator.datasets.formats.split_lists import given_splits
from orchestrator.datasets.parts import grouped
from orchestrator.datasets.problems import Problem

FILES_TRIED = 5


def files_like(tree: Tree, extension: str, fits: Callable[[str], bool]) -> list[str]:
    """A format's files. A folder is of the format if the `head` of one of its first few `fits`."""
    found, blank = [], []
    for files in grouped(tree.ending(extension), parent).values():
        named = [file for file in files if stem(file) in tree.stems] or files
        if not (starts := list(islice(filter(str.strip, map(head, named)), FILES_TRIED))):
            blank += named
        elif any(map(fits, starts)):
            found += [file for file in files if stem(file) in tree.stems or fits(head(file))]
    return found and found + blank  # A folder of background images has only blank files.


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
        entries += [Entry(image, found[f]) for f in folders] or [Entry(image)]
    return entries


def _words(folder: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", folder.lower()))


def paired(
    tree: Tree,
    labels: list[tuple[str, str]],
    parse: Callable[[Entry], Annotation],
    images: list[str] | None = None,
) -> Listing | None:
    """Each image with its label file. `labels` holds each file with the stem of its image."""
    if not labels:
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
    entries = given_splits(tree, entries, [str(tree.root)], problems)
    return Listing(tree.root, entries, parse, problems=problems, notes=notes)


def without_masks(entries: list[Entry]) -> list[Entry]:
    """Less the folders of masks, previews or copies, whose files claim the images' labels."""
    claims: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in entries:
        if entry.annotation:
            claims[entry.annotation][parent(entry.image)] = entry.image
    choices: dict[tuple[str, ...], str] = {}
    owners = {}
    for annotation, images in claims.items():
        if (key := (parent(annotation), *images)) not in choices:
            choices[key] = _owner(annotation, images)
        owners[annotation] = choices[key]
    if all(len(images) == 1 for images in claims.values()):
        return entries
    # Masks may outnumber images, so a folder stays only if it is named or placed like the images'.
    losers = {folder for key, owner in choices.items() for folder in key[1:] if folder != owner}
    unused = losers - {owner for key, owner in choices.items() if _holds_images(owner, key[0])}
    return [
        e._replace(annotation=None) if e.annotation and owners[e.annotation] != folder else e
        for e in entries
        if (folder := parent(e.image)) not in unused
    ]


def _holds_images(folder: str, label_folder: str) -> bool:
    return folder == label_folder or named_for_images(folder)


def _owner(annotation: str, images: dict[str, str]) -> str:
    """Which of these folders, each given with its image, the label file belongs to."""
    home = parent(annotation)
    if len(images) == 1 or home in images:
        return home if home in images else next(iter(images))
    real = nearest(filter(named_for_images, images), home)
    real = [f for f in real if split_named(base(f)) == split_named(base(home))] or real
    real = [f for f in real if f.count("/") == min(other.count("/") for other in real)]
    if not real or not all(filecmp.cmp(images[real[0]], images[f], False) for f in real[1:]):
        raise InputError(
            f"{annotation}: fits images in {' and '.join(sorted(images)[:3])}. Keep the "
            "dataset's images in a folder called `images`, and move the others out."
        )
    return real[0]


def orphans(label_files: Iterable[str], entries: list[Entry]) -> list[Problem]:
    used = {entry.annotation for entry in entries}
    spare = [file for file in label_files if file not in used]
    stems = {stem(entry.image) for entry in entries} if spare else set()
    return [
        Problem("unused label", file, None, "lies too far from the image of this name")
        if stem(file) in stems
        else Problem("label without image", file, None, "no image of a known type has this name")
        for file in spare
    ]
