"""A dataset as it is on disk: every image and box, before anything is split or dropped."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nets.errors import InputError
from orchestrator.datasets.cache import unwritable
from orchestrator.datasets.combine import combine
from orchestrator.datasets.entries import left_out, settle
from orchestrator.datasets.folders import WORKSPACE_MARK, Tree
from orchestrator.datasets.formats import recognise
from orchestrator.datasets.formats.base import Entry
from orchestrator.datasets.labels import read_labels
from orchestrator.datasets.looks import Looks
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
    looks: Looks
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
    """`key` is what messages call the options."""
    path = Path(str(options.path)).expanduser().resolve()
    tree = Tree(path)

    def probe(files: list[str]) -> Probes:
        return probe_images(files, cache / "images" / f"{digest_of(str(path))}.arrow", progress)

    format_name, listing = recognise(tree, options.format)
    _mark(cache)
    format_name, listing = combine(tree, format_name, listing, options, key, probe, cache)
    listing.entries = entries = settle(listing, options.resplit, key)
    if not entries:
        raise InputError(f"{path}: lists no images.")
    unlabelled = [entry.image for entry in entries if entry.annotation is None]
    if options.unlabelled == "ask":
        _refuse_mostly_unlabelled(entries, path, key)
    fate = "skipped" if options.unlabelled == "skip" else "taken as background"
    problems = [Problem("no label file", image, None, fate) for image in unlabelled]

    files = [entry.image for entry in entries]
    probes = probe(files)
    prefix = f"{listing.root}/"
    problems += [
        Problem("damaged image", file, None, flaw)
        for file, flaw in zip(files, probes.flaws, strict=True)
        if flaw
    ]
    names = [file.removeprefix(prefix) for file in files]
    labels = read_labels(listing, names, probes, options.drawn_on, cache)
    if not labels.truth.classes:
        raise InputError(f"{path}: the label files hold no boxes. Check that they are complete.")
    notes = [*listing.notes, *labels.notes, *left_out(tree, entries)]
    if format_name == "yolo" and not listing.classes:
        notes.append(f"No class names found. Add a classes.txt, or set {key}.names.")
    if unlabelled:
        notes.append(f"{len(unlabelled)} images have no label file and are {fate}.")
    return Corpus(
        source=str(path),
        format=format_name,
        everything=Part.whole(labels.truth, Pool(files, probes.contents)),
        given=np.array([entry.split or "" for entry in entries], "U5"),
        usable=np.flatnonzero(
            [options.unlabelled != "skip" or bool(e.annotation) for e in entries]
        ),
        looks=probes.looks,
        boxes_read=labels.boxes_read,
        problems=[*listing.problems, *labels.problems, *problems],
        notes=notes,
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
    try:
        cache.mkdir(parents=True, exist_ok=True)
        if not (mark := cache / WORKSPACE_MARK).exists():
            mark.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
    except OSError as error:
        raise unwritable(cache, error) from None
