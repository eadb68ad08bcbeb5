"""A dataset as it is on disk: every image and box, before anything is split or dropped."""

import os
from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nets.errors import InputError
from nets.samples import Truth
from orchestrator.datasets.cache import cached, writing
from orchestrator.datasets.entries import left_out, settle
from orchestrator.datasets.folders import WORKSPACE_MARK, Tree, stamp
from orchestrator.datasets.formats import advice, recognise
from orchestrator.datasets.formats.base import Entry, Listing
from orchestrator.datasets.formats.values import class_names
from orchestrator.datasets.labels import read_labels
from orchestrator.datasets.merging import Probe, combine
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import Indices, Part, Pool, digest_of
from orchestrator.datasets.probes import Probes, probe_images
from orchestrator.datasets.problems import Problem


@dataclass(frozen=True, kw_only=True)
class Corpus:
    source: str
    format: str
    everything: Part
    given: NDArray[np.str_]
    """(N,) each image's own split, or an empty string."""
    usable: Indices
    """The images, less those skipped for want of a label file."""
    looks: pa.Table
    boxes_read: int
    problems: list[Problem]
    notes: list[str]

    def once_each(self, indices: Indices) -> Indices:
        """Ascending, and without the repeats of a file that is listed in two splits."""
        files = self.everything.pool.files
        return np.array(sorted({files[i]: i for i in indices.tolist()}.values()), np.int64)


def read_corpus(
    options: DataOptions, cache: Path, progress: bool = False, key: str = "data"
) -> Corpus:
    """Read anew only if a file has changed. `key` is what messages call the options."""
    path = Path(str(options.path)).expanduser().resolve()
    tree = Tree(path)
    listing = recognise(tree, options.format)
    _mark(cache)
    _name_classes(listing, options.names, key)
    searched = _searched(tree, listing)
    # Of every file that this format or another may read.
    stamps = {file: stamp(file) for file in dict.fromkeys([*searched.files, *listing.files()])}
    decoded = cache / "images" / f"{digest_of(str(path))}.arrow"

    def probe(files: list[str]) -> Probes:
        own = [stamps.get(file) or stamp(file) for file in files]
        return probe_images(files, own, decoded, progress)

    def read() -> dict[str, Any]:
        combined = listing if options.format else combine(searched, listing, probe, options, key)
        _refuse_without_labels(searched, combined, options.format)
        return _read(tree, combined, probe, options, key)

    settings = options.model_dump(include={"format", "unlabelled", "drawn_on", "resplit"})
    described = vars(listing) | {"root": str(listing.root), "parse": None}
    state = digest_of(str(path), list(stamps.values()), described, settings, key)
    found = cached(cache / "labels", state, read)
    found["classes"] = tuple(found["classes"])  # JSON has only lists.
    found["problems"] = [Problem(*problem) for problem in found["problems"]]
    truth = Truth(**{field.name: found.pop(field.name) for field in fields(Truth)})
    files = found.pop("files")
    probes = probe(files)
    everything = Part.whole(truth, Pool(files, probes.contents))
    return Corpus(source=str(path), everything=everything, looks=probes.looks, **found)


def _name_classes(listing: Listing, names: tuple[str, ...], key: str) -> None:
    if names:
        # Only YOLO's labels and those of the user's own reader can be numbers.
        if listing.format != "yolo" and ":" not in listing.format:
            raise InputError(f"{key}.names: {listing.format} labels name their classes. Remove it.")
        listing.classes = class_names(names, f"{key}.names")
    elif listing.class_conflict:
        raise InputError(f"{listing.class_conflict} Or give the right list as {key}.names.")


def _searched(tree: Tree, listing: Listing) -> Tree:
    """The labels or names that a description lacks may lie beside its images."""
    complete = listing.classes and all(entry.annotation for entry in listing.entries)
    if complete or not (tree.root.is_file() and listing.exhaustive):
        return tree
    folder = Path(os.path.commonpath(listing.files()))
    return Tree(listing.root if folder.is_relative_to(listing.root) else folder)


def _read(
    tree: Tree, listing: Listing, probe: Probe, options: DataOptions, key: str
) -> dict[str, Any]:
    """The fields of a `Corpus` and of its `Truth` that are worth caching."""
    listing.entries = entries = settle(tree, listing, options.resplit, key)
    if options.unlabelled == "ask":
        _refuse_mostly_unlabelled(entries, tree.root, key)
    files = [entry.image for entry in entries]
    probes = probe(files)
    truth, boxes_read = read_labels(listing, probes, options.drawn_on)
    if not truth.classes:
        raise InputError(
            f"{tree.root}: the label files hold no boxes. Check that they are complete."
        )

    problems, notes = listing.problems, [*listing.notes, *left_out(tree, entries)]
    if listing.format == "yolo" and not listing.classes:
        notes.append(f"No class names found. Add a classes.txt, or set {key}.names.")
    skip = options.unlabelled == "skip"
    if unlabelled := [entry.image for entry in entries if entry.annotation is None]:
        fate = "skipped" if skip else "taken as background"
        problems += [Problem("no label file", image, None, fate) for image in unlabelled]
        notes.append(f"{len(unlabelled)} images have no label file and are {fate}.")
    flaws = zip(files, probes.flaws, strict=True)
    problems += [Problem("damaged image", file, None, flaw) for file, flaw in flaws if flaw]
    return vars(truth) | {
        "format": listing.format,
        "files": files,
        "given": np.array([entry.split or "" for entry in entries], "U5"),
        "usable": np.flatnonzero([bool(entry.annotation) or not skip for entry in entries]),
        "boxes_read": boxes_read,
        "problems": problems,
        "notes": notes,
    }


def _refuse_without_labels(tree: Tree, listing: Listing, wanted: str | None) -> None:
    if not listing.entries:
        raise InputError(f"{tree.root}: lists no images.")
    if not any(entry.annotation for entry in listing.entries):
        image, _, _, listed_in = listing.entries[0]
        hint = f"\n{tree.root}: {advice(tree, wanted)}" if tree.root.is_dir() else ""
        raise InputError(
            f"{listed_in or tree.root}: no label files for images such as {image}.{hint}"
        )


def _refuse_mostly_unlabelled(entries: list[Entry], path: Path, key: str) -> None:
    totals = Counter(entry.split for entry in entries)
    missing = Counter(entry.split for entry in entries if entry.annotation is None)
    for split, count in missing.items():
        # Images outside the splits of a split dataset are never used.
        if 2 * count > totals[split] and (split or len(totals) == 1):
            example = next(e.image for e in entries if e.split == split and e.annotation is None)
            raise InputError(
                f"{path}: {count} of the {totals[split]} images{f' in {split}' if split else ''} "
                f"have no label file, such as {example}. If they show no objects, set "
                f"{key}.unlabelled=background. To leave them out, set {key}.unlabelled=skip."
            )


def _mark(cache: Path) -> None:
    """Tag the cache, for backup tools and for a search of a dataset that holds the workspace."""
    with writing(cache):
        cache.mkdir(parents=True, exist_ok=True)
        if not (mark := cache / WORKSPACE_MARK).exists():
            mark.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
