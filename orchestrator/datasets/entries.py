"""From all that a dataset's files say about each image to one label file and its splits."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, division_of, parent, split_named, stem
from orchestrator.datasets.formats.base import Annotation, Entry, Listing
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.parts import grouped
from orchestrator.datasets.problems import Problem

FOLDERS_SHOWN = 3
VAGUE_NAMES = {"minival": ("val",), "dev": ("val", "test"), "eval": ("val", "test")}
"""Words that may name a held-out split, and the splits that each can stand for."""
_VAGUE_WORD = re.compile(r"(?<![a-z])(minival|dev|eval)(?:elopment|uation|set)?(?![a-z])")


def label_files(listing: Listing) -> dict[str, Entry]:
    """An entry for each labelled image. Where it has several label files, they must agree."""
    chosen: dict[str, Entry] = {}
    for entry in listing.entries:
        if entry.annotation:
            first = chosen.setdefault(entry.image, entry)
            if first.annotation != entry.annotation and (
                _rounded(listing.parse(first)) != _rounded(listing.parse(entry))
            ):
                raise InputError(
                    f"{entry.image}: has different boxes in {first.annotation} and "
                    f"{entry.annotation}. Move the outdated labels out of the dataset's folder."
                )
    return chosen


def _rounded(annotation: Annotation) -> set[tuple[object, ...]]:
    digits = 4 if annotation.relative else 1
    return {(b.label, b.crowd, *(round(v, digits) for v in b.corners)) for b in annotation.boxes}


def settle(tree: Tree, listing: Listing, resplit: bool, key: str) -> list[Entry]:
    """One entry per image and split, in the order of the paths."""
    labels = label_files(listing)
    _fill_missing_splits(tree, listing)
    claims = grouped(listing.entries, lambda entry: entry.image)
    divisions = _Divisions(listing.entries, None if resplit else key)
    entries = []
    for image in sorted(claims):
        if len(own := claims[image]) == 1:
            entries += own
            continue
        if len(set(in_splits := [entry for entry in own if entry.split])) < len(in_splits):
            listing.problems.append(Problem("repeated image", image, None, "listed twice"))
        annotation = labels[image].annotation if image in labels else None
        splits = divisions.splits(in_splits)
        entries += [Entry(image, annotation, s) for s in splits] or [Entry(image, annotation)]
    return _rest_is_training(entries, listing.notes)


class _Divisions:
    """The ways in which a dataset divides its images: by a set of lists, a YAML or folders."""

    def __init__(self, entries: list[Entry], key: str | None) -> None:
        """Without the `key` that messages call the options, the first division always wins."""
        self._key = key
        self._division = cache(lambda listed_in: division_of(listed_in or ""))
        self._held_out: dict[str, set[str]] = defaultdict(set)
        for listed_in, split in {(entry.listed_in, entry.split) for entry in entries}:
            if split and split != "train":
                self._held_out[self._division(listed_in)].add(split)

    def splits(self, claims: list[Entry]) -> list[str]:
        """One image's splits. It has two only if one division gives both, which is a leak."""
        by_division: dict[str, dict[str, Entry]] = defaultdict(dict)
        for entry in claims:
            by_division[self._division(entry.listed_in)][str(entry.split)] = entry
        best: dict[str, Entry] = {}
        for other in by_division.values():
            if not best or (
                best.keys().isdisjoint(other)
                and self._prefer(next(iter(other.values())), next(iter(best.values())))
            ):
                best = other
        return sorted(best)

    def _prefer(self, later: Entry, first: Entry) -> bool:
        """Whether the later of two differing claims wins. Raises if they cannot both be true."""
        held = [self._held_out[self._division(entry.listed_in)] for entry in (first, later)]
        for own, entry, other in zip(held, (first, later), (later, first), strict=True):
            # A division with no validation split leaves it to another to cut one from training.
            if entry.split == "train" and (not own or (other.split == "val" and "val" not in own)):
                return other is later
        # A lone held-out split is called val by one tool and test by the next.
        if self._key is None or (
            "train" not in (first.split, later.split) and min(map(len, held)) < 2
        ):
            return False
        one, other_file = (entry.listed_in or "its folder's name" for entry in (first, later))
        raise InputError(
            f"{first.image}: is in {first.split} by {one}, and in {later.split} by {other_file}. "
            f"Move the outdated one away, give the path of a data.yaml, or set {self._key}.resplit"
            "=true to use neither."
        )


def _fill_missing_splits(tree: Tree, listing: Listing) -> None:
    """Where other images have splits, those in `dev` and its kin are the split that is missing."""
    entries = listing.entries
    for word, splits in VAGUE_NAMES.items():
        placed = {entry.image for entry in entries if entry.split}
        if not placed or all(entry.image in placed for entry in entries):
            return
        missing = [split for split in splits if all(entry.split != split for entry in entries)]
        own = _called(word, tree, listing) if missing else []
        # A folder called `dev` that holds other splits is no split itself.
        if any(entry.annotation for entry in own) and placed.isdisjoint(e.image for e in own):
            entries += [entry._replace(split=missing[0]) for entry in own]
            listing.notes.append(f"The images of `{word}` are the {missing[0]} split.")


def _called(word: str, tree: Tree, listing: Listing) -> list[Entry]:
    """The entries whose folder, list file or shared label file has this word in its name."""

    @cache
    def has_word(path: str) -> bool:
        steps = path.removeprefix(str(listing.root)).lower().split("/")
        return any(word in _VAGUE_WORD.findall(step) for step in steps if not split_named(step))

    listed: set[int] = set()
    index = NameIndex([entry.image for entry in listing.entries])
    for file in (file for file in tree.ending(".txt") if stem(file) == word):
        with suppress(InputError):  # `eval.txt` may as well hold scores.
            listed.update(index.listed(file, []))
    own = []
    for position, entry in enumerate(listing.entries):
        label = stem(entry.annotation or entry.image)
        shared = not label.startswith(stem(entry.image))
        if position in listed or has_word(parent(entry.image)) or (shared and has_word(label)):
            own.append(entry)
    return own


def _rest_is_training(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """Where only held-out splits are named, the other folders of labelled images are `train`."""
    splits = {entry.split for entry in entries}
    if "train" in splits or len(splits) < 2:
        return entries
    folders = {parent(entry.image) for entry in entries if entry.annotation and not entry.split}
    rest = {e.image for e in entries if not e.split and parent(e.image) in folders}
    if rest:
        notes.append(f"No training split is named, so it is the {len(rest)} images in no other.")
    return [entry._replace(split="train") if entry.image in rest else entry for entry in entries]


def left_out(tree: Tree, entries: list[Entry]) -> list[str]:
    """Notes on the folder's images that are not read, and on files that may be unread labels."""
    notes = []
    used = {entry.image for entry in entries}
    if folders := Counter(parent(image) for image in tree.images if image not in used):
        shown = [f"{count} in {folder}" for folder, count in folders.most_common(FOLDERS_SHOWN)]
        more = " and more elsewhere" if len(folders) > FOLDERS_SHOWN else ""
        notes.append(
            f"Left out {folders.total()} images that are not listed, or are masks or copies named "
            f"like others: {', '.join(shown)}{more}."
        )
    if unlabelled := {stem(entry.image) for entry in entries if entry.annotation is None}:
        known = {*tree.images, *(entry.annotation for entry in entries)}
        if unread := [
            file for file in tree.files if file not in known and stem(file) in unlabelled
        ]:
            notes.append(
                f"Not read: {len(unread)} files named like images that have no labels, such as "
                f"{unread[0]}."
            )
    return notes
