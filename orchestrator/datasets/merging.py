"""Merging the listings of several formats: what agrees is combined, and a conflict is an error."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import fields, replace
from itertools import combinations, permutations
from typing import Any, NamedTuple

import numpy as np

from nets.errors import InputError
from orchestrator.datasets.agreement import Source, difference, lacking, learn_names
from orchestrator.datasets.entries import label_files
from orchestrator.datasets.folders import parent, split_named, stem
from orchestrator.datasets.formats.base import Entry, Listing
from orchestrator.datasets.formats.yolo_names import plain
from orchestrator.datasets.labels import Labels
from orchestrator.datasets.parts import pick
from orchestrator.datasets.probes import Probes
from orchestrator.datasets.problems import Problem

Probe = Callable[[list[str]], Probes]
Read = Callable[[Listing, list[str], Probes], Labels]
Renaming = list[tuple[str | None, int | None]]
"""Each of a format's classes: its name, and its index among the merged classes."""


class Merge(NamedTuple):
    """The outcome, in values that JSON can hold."""

    format: str
    root: str
    entries: list[Entry]
    labelled_by: dict[str, tuple[str, Entry]]
    """For each image, the format whose boxes are used and that format's entry."""
    classes: list[str]
    renamings: dict[str, Renaming]
    """By format."""
    problems: list[Problem]
    notes: list[str]


def merge(
    listings: dict[str, Listing], errors: dict[str, InputError], probe: Probe, read: Read, key: str
) -> Merge:
    """The leading listing, which is an exhaustive one or else the first, decides on the images."""
    listings = dict(sorted(listings.items(), key=lambda item: not item[1].exhaustive))
    files = _relevant_images(list(listings.values()))
    probes, numbers = probe(files), {file: number for number, file in enumerate(files)}
    sources, errors = [], dict(errors)
    for name, listing in listings.items():
        try:
            sources.append(_read(name, listing, numbers, probes, read))
        except InputError as error:
            if listing.exhaustive:
                raise
            errors[name] = error
    if not sources:
        raise errors[next(iter(listings))]
    lead = listings[sources[0].format]
    in_lead = {numbers[entry.image] for entry in lead.entries if entry.image in numbers}
    copies: dict[int, int] = {}
    for position, source in enumerate(sources[1:], 1):
        found = _copies(source, sources[0], lead, files, probes)
        sources[position] = _moved(source, found, probes, in_lead if lead.exhaustive else None)
        copies |= found
    _compare(sources, probes, key)

    chosen = _choose(sources, probes, numbers)
    kept = _without_masks((in_lead - copies.keys()) | chosen.keys(), chosen, files)
    notes = [note for source in sources for note in listings[source.format].notes]
    complete = kept <= chosen.keys() and any(any(source.names) for source in sources)
    for name, failure in errors.items():
        if not complete:
            others = " and ".join(source.format for source in sources)
            raise InputError(
                f"{failure}\nThe {others} labels leave images or classes undescribed. To use them "
                f"without the {name} labels, set {key}.format={sources[0].format}."
            )
        notes.append(
            f"Left out the {name} labels, which cannot be read: {str(failure).splitlines()[0]}"
        )
    classes, renamings = _classes(sources, chosen, key)
    entries = []
    for source in sources:
        for entry in listings[source.format].entries:
            own = numbers.get(entry.image, -1)
            if (number := copies.get(own, own)) in kept:
                label = chosen[number].entries[number].annotation if number in chosen else None
                claim = entry if source is sources[0] else _claim(entry, own == number, lead)
                entries.append(claim._replace(image=files[number], annotation=label))
    used = [source for source in sources if source.entries] or sources
    if len(used) > 1:
        counts = " and ".join(f"{len(source.entries)} in {source.format}" for source in used)
        notes.append(f"Combined the labels of {len(chosen)} images, which agree: {counts} format.")
    return Merge(
        format=used[0].format,
        root=str(lead.root),
        entries=list(dict.fromkeys(entries)),
        labelled_by={files[n]: (source.format, source.entries[n]) for n, source in chosen.items()},
        classes=classes,
        renamings=renamings,
        problems=list(dict.fromkeys(p for s in sources for p in listings[s.format].problems)),
        notes=list(dict.fromkeys(notes)),
    )


def _relevant_images(listings: list[Listing]) -> list[str]:
    lead, *others = listings
    images = {entry.image for entry in lead.entries}
    labelled = {entry.image for other in others for entry in other.entries if entry.annotation}
    if lead.exhaustive:
        stems = set(map(stem, images))
        labelled = {image for image in labelled if stem(image) in stems}
    return sorted(images | labelled)


def _read(
    name: str, listing: Listing, numbers: dict[str, int], probes: Probes, read: Read
) -> Source:
    entries = {numbers[image]: e for image, e in label_files(listing).items() if image in numbers}
    rows = np.array(list(entries), np.int64)
    columns: list[Any] = [getattr(probes, field.name) for field in fields(probes)]
    columns = [
        pick(column, rows) if isinstance(column, list) else column[rows] for column in columns
    ]
    listing = replace(listing, entries=list(entries.values()))
    truth = read(listing, [entry.image for entry in listing.entries], Probes(*columns)).truth
    numbered = not listing.classes and all(n == f"class{i}" for i, n in enumerate(truth.classes))
    return Source(
        format=name,
        entries=entries,
        image=rows[truth.image],
        boxes=truth.boxes,
        labels=truth.labels,
        flagged=truth.crowd,
        names=[None if numbered else name for name in truth.classes],
    )


def _copies(
    source: Source, leading: Source, lead: Listing, files: list[str], probes: Probes
) -> dict[int, int]:
    """The leading image that each of the source's is the original of, as converters copy them.

    It has the same stem, and the same bytes or, if it was resized or re-encoded, the same boxes.
    """
    in_a_split = {entry.image for entry in lead.entries if entry.split}
    listed = {entry.image for entry in lead.entries}
    namesakes = defaultdict(list)
    for number, file in enumerate(files):
        if number in leading.entries or file in in_a_split or (lead.exhaustive and file in listed):
            namesakes[stem(file)].append(number)
    copies, unsure = {}, {}
    for own in source.entries:
        candidates = namesakes[stem(files[own])]
        if own in candidates and files[own] in in_a_split:
            continue
        if same := [n for n in candidates if probes.contents[n] == probes.contents[own]]:
            copies[own] = max(same, key=lambda n: (files[n] in in_a_split, n == own))
        elif len(candidates) == 1 and candidates[0] not in source.entries:
            unsure[own] = candidates[0]
    if unsure:
        moved = _moved(source, unsure, probes, set(unsure.values()))
        differing = moved.image[lacking(moved, leading, probes.sizes, by_name=False)]
        alike = set(unsure.values()) & leading.entries.keys() - set(differing.tolist())
        alike -= set(leading.image[lacking(leading, moved, probes.sizes, by_name=False)].tolist())
        copies |= {own: number for own, number in unsure.items() if number in alike}
    return {own: number for own, number in copies.items() if own != number}


def _moved(source: Source, copies: dict[int, int], probes: Probes, only: set[int] | None) -> Source:
    """The source with its labels on the copies of its images, and on no images but `only`."""
    target = np.arange(len(probes.sizes))
    target[list(copies)] = list(copies.values())
    entries = {copies.get(own, own): entry for own, entry in source.entries.items()}
    entries = {n: entry for n, entry in entries.items() if only is None or n in only}
    image = target[source.image]
    boxes = source.boxes * np.tile(probes.sizes[image] / probes.sizes[source.image], 2)
    keep = np.isin(image, list(entries))
    return replace(
        source,
        entries=entries,
        image=image[keep],
        boxes=boxes[keep],
        labels=source.labels[keep],
        flagged=source.flagged[keep],
    )


def _compare(sources: list[Source], probes: Probes, key: str) -> None:
    for one, other in permutations(sources, 2):
        if None in one.names:
            learn_names(one, other, probes.sizes)
    for one, other in combinations(sources, 2):
        if found := difference(one, other, probes.sizes):
            raise InputError(
                f"{found} Remove the outdated labels, or set {key}.format to {one.format} or "
                f"{other.format}."
            )


def _choose(sources: list[Source], probes: Probes, numbers: dict[str, int]) -> dict[int, Source]:
    """Whose boxes each image gets: the first source's, unless only a later one has flags."""
    chosen = {number: source for source in reversed(sources) for number in source.entries}
    for source in reversed(sources):
        for number in np.unique(source.image[source.flagged]).tolist():
            if (probes.sizes[numbers[source.entries[number].image]] == probes.sizes[number]).all():
                chosen[number] = source
    return chosen


def _without_masks(images: set[int], chosen: dict[int, Source], files: list[str]) -> set[int]:
    """Less the namesakes of labelled images in folders that have no labels at all."""
    labelled = [file for n, s in chosen.items() for file in (files[n], s.entries[n].image)]
    stems, folders = set(map(stem, labelled)), set(map(parent, labelled))
    return {n for n in images if parent(files[n]) in folders or stem(files[n]) not in stems}


def _claim(entry: Entry, same_file: bool, lead: Listing) -> Entry:
    """What a further format says about an image's split, with the file or folder that says it."""
    if entry.listed_in or not entry.split:
        return entry
    label = entry.annotation
    if label and stem(label) != stem(entry.image) and split_named(stem(label)):
        return entry._replace(listed_in=label)
    if same_file and split_named(parent(entry.image)) == entry.split and lead.exhaustive:
        return entry._replace(split=None)  # A description may call the `test` folder `val`.
    return entry._replace(listed_in=parent(entry.image))


def _classes(
    sources: list[Source], chosen: dict[int, Source], key: str
) -> tuple[list[str], dict[str, Renaming]]:
    """The leading source's classes, and then the others' that have boxes in use."""
    classes: dict[str, str] = {}
    nameless, added = [], []
    for source in sources:
        in_use = [image for image, owner in chosen.items() if owner is source]
        used = set(source.labels[np.isin(source.image, in_use)].tolist())
        for label, name in enumerate(source.names):
            if name is None and label in used:
                source.names[label] = name = f"class{label}"
                nameless.append((source, label))
            if name and plain(name) not in classes and (source is sources[0] or label in used):
                classes[plain(name)] = name
                added += [(source, label)] if source is not sources[0] else []
    if nameless and (added := [pair for pair in added if pair[0] is not nameless[0][0]]):
        one, other = (s.entries[int(s.image[s.labels == n][0])] for s, n in (nameless[0], added[0]))
        raise InputError(
            f"Class {nameless[0][1]} in {one.annotation} has no name, and may or may not be "
            f"{added[0][0].names[added[0][1]]!r} in {other.annotation}. Add a classes.txt, or set "
            f"{key}.names."
        )
    positions = {name: index for index, name in enumerate(classes)}
    return list(classes.values()), {
        source.format: [(n, positions.get(plain(n)) if n else None) for n in source.names]
        for source in sources
    }
