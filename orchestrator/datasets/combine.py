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
from orchestrator.datasets.formats import FORMATS, advice, recognise
from orchestrator.datasets.formats.base import Annotation, Entry, Listing, class_names
from orchestrator.datasets.labels import read_labels
from orchestrator.datasets.merging import Merge, Probe, merge
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import digest_of
from orchestrator.datasets.problems import Problem


def combine(
    tree: Tree, options: DataOptions, key: str, probe: Probe, cache: Path
) -> tuple[str, Listing]:
    """The leading format's name, and the listing. `key` is what messages call the options."""
    name, first = recognise(tree, options.format)
    if tree.root.is_file() and first.exhaustive and not _complete(first):
        # The labels or names that a description lacks may lie beside its images.
        files = [file for entry in first.entries for file in entry[:2] if file]
        folder = Path(os.path.commonpath(files))
        beside_file = folder.is_relative_to(first.root)
        tree = Tree(first.root if beside_file else folder)
    found = once(partial(_find_all, tree, name, first, options, key))
    read = partial(read_labels, drawn_on=options.drawn_on, cache=cache)
    own = {entry.annotation for entry in first.entries} | set(tree.images)
    # Both answers are kept, so that an unchanged dataset does not parse its other labels again.
    spare = [_stamp(file) for file in tree.files if file not in own]
    state = digest_of(name, list(FORMATS), tree.images, spare)
    if (
        not options.format
        and spare
        and _kept(cache, state, lambda: len(found()[0] | found()[1]) > 1)
    ):
        stamps = [_stamp(file) for file in tree.files if file in own]
        state = digest_of(
            state,
            stamps,
            first.entries,
            first.classes,
            first.variant,
            options.names,
            options.drawn_on,
            key,
        )
        merged = Merge(*_kept(cache, state, lambda: merge(*found(), probe, read, key)))
        name, first = merged.format, _listing(merged, state, lambda: found()[0])
    else:
        _apply_names({name: first}, options, key)
    if first.entries and not any(entry.annotation for entry in first.entries):
        where = f"{first.entries[0].listed_in or tree.root}: no label files for images such as"
        raise InputError(f"{where} {first.entries[0].image}. {advice(tree, options.format)}")
    return name, first


def _complete(listing: Listing) -> bool:
    return bool(listing.classes) and all(entry.annotation for entry in listing.entries)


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
    tree: Tree, name: str, first: Listing, options: DataOptions, key: str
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
    _apply_names(listings, options, key)
    return listings, errors


def _apply_names(listings: dict[str, Listing], options: DataOptions, key: str) -> None:
    if options.names:
        # Only YOLO's labels and those of the user's own reader can be numbers.
        if not (numbered := [name for name in listings if name == "yolo" or ":" in name]):
            raise InputError(
                f"{key}.names: {next(iter(listings))} labels name their classes. Remove it."
            )
        listings[numbered[0]].classes = class_names(options.names, f"{key}.names")
    elif conflict := next((c for each in listings.values() if (c := each.class_conflict)), ""):
        raise InputError(f"{conflict} Correct or remove one of them, or set {key}.names.")


def _listing(merged: Merge, state: str, listings: Callable[[], dict[str, Listing]]) -> Listing:
    indices: dict[tuple[str, int | str | None], int] = {
        (name, label): index
        for name, renaming in merged.renamings.items()
        for number, (text, index) in enumerate(renaming)
        for label in (number, text)
        if index is not None
    }

    def parse(entry: Entry) -> Annotation:
        name, own = merged.labelled_by[entry.image]
        annotation = listings()[name].parse(Entry(*own))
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
