"""One listing from every format that a dataset's folder holds labels in."""

import json
import os
from collections.abc import Callable
from functools import cache as once
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from nets.errors import InputError
from orchestrator.datasets.cache import cached_table
from orchestrator.datasets.folders import Tree, stamp
from orchestrator.datasets.formats import FORMATS, advice
from orchestrator.datasets.formats.base import Annotation, Entry, Listing, class_names
from orchestrator.datasets.labels import read_labels
from orchestrator.datasets.merging import Merge, Probe, merge
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import digest_of
from orchestrator.datasets.problems import Problem

Found = Callable[[], tuple[dict[str, Listing], dict[str, InputError]]]
"""Runs `_find_all`, which an unchanged dataset never needs again."""


def combine(
    tree: Tree, name: str, first: Listing, options: DataOptions, key: str, probe: Probe, cache: Path
) -> tuple[str, Listing]:
    """The first listing that was found, of format `name`, merged with those of later formats.

    Gives the leading format's name too. `key` is what messages call the options.
    """
    if options.names:
        # Only YOLO's labels and those of the user's own reader can be numbers.
        if name != "yolo" and ":" not in name:
            raise InputError(f"{key}.names: {name} labels name their classes. Remove it.")
        first.classes = class_names(options.names, f"{key}.names")
    elif first.class_conflict:
        raise InputError(f"{first.class_conflict} Or give the right list as {key}.names.")
    complete = first.classes and all(entry.annotation for entry in first.entries)
    if tree.root.is_file() and first.exhaustive and not complete:
        # The labels or names that a description lacks may lie beside its images.
        files = [file for entry in first.entries for file in entry[:2] if file]
        folder = Path(os.path.commonpath(files))
        tree = Tree(first.root if folder.is_relative_to(first.root) else folder)
    found = once(partial(_find_all, tree, name, first))
    if not options.format and (state := _state_if_several(tree, name, first, found, cache)):
        state = digest_of(state, options.drawn_on, key)
        read = partial(read_labels, drawn_on=options.drawn_on, cache=cache)
        merged = Merge(*_kept(cache, state, lambda: merge(*found(), probe, read, key)))
        name, first = merged.format, _listing(merged, state, found)
    if first.entries and not any(entry.annotation for entry in first.entries):
        image, _, _, listed_in = first.entries[0]
        hint = f"\n{tree.root}: {advice(tree, options.format)}" if tree.root.is_dir() else ""
        raise InputError(
            f"{listed_in or tree.root}: no label files for images such as {image}.{hint}"
        )
    return name, first


def _state_if_several(tree: Tree, name: str, first: Listing, found: Found, cache: Path) -> str:
    """A digest of all the files if a later format finds labels too, and otherwise nothing."""
    own = {entry.annotation for entry in first.entries} | set(tree.images)
    spare = [_stamp(file) for file in tree.files if file not in own]
    state = digest_of(name, list(FORMATS), tree.images, spare)
    if not spare or not _kept(cache, state, lambda: len(found()[0] | found()[1]) > 1):
        return ""
    stamps = [_stamp(file) for file in tree.files if file in own]
    return digest_of(state, stamps, first.entries, first.classes, first.variant)


def _stamp(file: str) -> str:
    try:
        return stamp(file)
    except InputError:
        return file  # A broken link matters only to a reader that needs it.


def _kept(cache: Path, state: str, compute: Callable[[], object]) -> Any:
    """What `compute` gives, through JSON, computed once for each state of the files."""
    path = cache / "labels" / f"{state}.arrow"
    table = cached_table(path, lambda: pa.table({"json": [json.dumps(compute())]}))
    return json.loads(table["json"][0].as_py())


def _find_all(
    tree: Tree, name: str, first: Listing
) -> tuple[dict[str, Listing], dict[str, InputError]]:
    """The listings of the first format and of those after it, and the errors of any that fail."""
    listings, errors = {name: first}, {}
    claimed = {entry.annotation for entry in first.entries}
    for other in list(FORMATS)[list(FORMATS).index(name) + 1 :]:
        try:
            listing = FORMATS[other](tree)
        except InputError as error:
            errors[other] = error
            continue
        files = {entry.annotation for entry in listing.entries} - {None} if listing else set()
        if listing and (listing.exhaustive or not files <= claimed):
            listings[other] = listing
            claimed |= files
    return listings, errors


def _listing(merged: Merge, state: str, found: Found) -> Listing:
    indices: dict[tuple[str, int | str | None], int] = {
        (name, label): index
        for name, renaming in merged.renamings.items()
        for number, (text, index) in enumerate(renaming)
        for label in (number, text)
        if index is not None
    }

    def parse(entry: Entry) -> Annotation:
        name, own = merged.labelled_by[entry.image]
        annotation = found()[0][name].parse(Entry(*own))
        # A class that was not merged has only boxes without area.
        boxes = [
            box._replace(label=indices.get((name, box.label)))
            for box in annotation.boxes
            if box.label is None or (name, box.label) in indices
        ]
        return annotation._replace(boxes=boxes)

    return Listing(
        root=Path(merged.root),
        entries=[Entry(*entry) for entry in merged.entries],
        parse=parse,
        classes=tuple(merged.classes),
        variant=state,
        problems=[Problem(*problem) for problem in merged.problems],
        notes=merged.notes,
    )
