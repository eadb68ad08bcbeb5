"""Merging the listings of several formats: what agrees is combined, and a conflict is an error."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from nets.errors import InputError
from orchestrator.datasets.agreement import Source, difference, lacking, learn_names
from orchestrator.datasets.entries import label_files
from orchestrator.datasets.folders import Tree, parent, split_named, stem
from orchestrator.datasets.formats import FORMATS, find
from orchestrator.datasets.formats.base import Annotation, Entry, Listing
from orchestrator.datasets.formats.yolo_names import plain
from orchestrator.datasets.labels import read_labels
from orchestrator.datasets.options import DataOptions, DrawnOn
from orchestrator.datasets.parts import keep_boxes
from orchestrator.datasets.probes import Probes

Probe = Callable[[list[str]], Probes]
Errors = dict[str, InputError]
"""Why each of these formats' labels cannot be read."""


def combine(tree: Tree, first: Listing, probe: Probe, options: DataOptions, key: str) -> Listing:
    """The first listing that was found, merged with those that later formats find.

    `key` is what messages call the options.
    """
    listings, errors = [first], Errors()
    claimed = {entry.annotation for entry in first.entries}
    if set(tree.files) <= {*claimed, *tree.images}:
        return first
    for name in list(FORMATS)[list(FORMATS).index(first.format) + 1 :]:
        try:
            listing = find(tree, name)
        except InputError as error:
            errors[name] = error
            continue
        files = {entry.annotation for entry in listing.entries} - {None} if listing else set()
        if listing and (listing.exhaustive or not files <= claimed):
            listings.append(listing)
            claimed |= files
    if len(listings) == 1 and not errors:
        return first
    return _merge(listings, errors, probe, options.drawn_on, key)


def _merge(
    listings: list[Listing], errors: Errors, probe: Probe, drawn_on: DrawnOn, key: str
) -> Listing:
    """The leading listing, which is an exhaustive one or else the first, decides on the images."""
    listings.sort(key=lambda listing: not listing.exhaustive)
    files = _relevant_images(listings)
    probes, numbers = probe(files), {file: number for number, file in enumerate(files)}
    sources = []
    for listing in listings:
        try:
            sources.append(_read(listing, files, probes, drawn_on))
        except InputError as error:
            if listing.exhaustive:
                raise
            errors[listing.format] = error
    if not sources:
        raise errors[listings[0].format]
    lead = sources[0].listing
    in_lead = {numbers[entry.image] for entry in lead.entries if entry.image in numbers}
    copies: dict[int, int] = {}
    for position, source in enumerate(sources[1:], 1):
        found = _copies(source, sources[0], files, probes.contents)
        sources[position] = _moved(source, found, in_lead if lead.exhaustive else None)
        copies |= found
    _compare(sources, key)

    chosen = _choose(sources, numbers)
    kept = _without_masks((in_lead - copies.keys()) | chosen.keys(), chosen, files)
    notes = [note for source in sources for note in source.listing.notes]
    complete = kept <= chosen.keys() and any(any(source.names) for source in sources)
    for name, failure in errors.items():
        if not complete:
            others = " and ".join(source.format for source in sources)
            raise InputError(
                f"{failure}\nThe {others} labels leave images or classes undescribed. To use them "
                f"without the {name} labels, set {key}.format={lead.format}."
            )
        notes.append(
            f"Left out the {name} labels, which cannot be read: {str(failure).splitlines()[0]}"
        )
    entries = []
    for source in sources:
        for entry in source.listing.entries:
            own = numbers.get(entry.image, -1)
            if (number := copies.get(own, own)) in kept:
                label = chosen[number].entries[number].annotation if number in chosen else None
                claim = entry if source is sources[0] else _claim(entry, own == number, lead)
                entries.append(claim._replace(image=files[number], annotation=label))
    used = [source for source in sources if source.entries] or sources
    if len(used) > 1:
        counts = " and ".join(f"{len(source.entries)} in {source.format}" for source in used)
        notes.append(f"Combined the labels of {len(chosen)} images, which agree: {counts} format.")
    classes = _classes(sources, chosen, key)
    indices = {plain(name): index for index, name in enumerate(classes)}
    return Listing(
        root=lead.root,
        entries=list(dict.fromkeys(entries)),
        parse=lambda entry: _parse(chosen, numbers[entry.image], indices),
        classes=classes,
        problems=list(dict.fromkeys(p for source in sources for p in source.listing.problems)),
        notes=list(dict.fromkeys(notes)),
        format=used[0].format,
    )


def _parse(chosen: dict[int, Source], image: int, indices: dict[str, int]) -> Annotation:
    """An image's boxes from its chosen source, with the merged classes' indices as labels."""
    source = chosen[image]
    annotation, names = source.listing.parse(source.entries[image]), dict(enumerate(source.names))
    boxes = []
    for box in annotation.boxes:
        name = names.get(box.label) if isinstance(box.label, int) else box.label
        index = indices.get(plain(name)) if name else None
        # A class that was not merged has only boxes without area.
        if index is not None or box.label is None:
            boxes.append(box._replace(label=index))
    return annotation._replace(boxes=boxes)


def _relevant_images(listings: list[Listing]) -> list[str]:
    lead, *others = listings
    images = {entry.image for entry in lead.entries}
    labelled = {entry.image for other in others for entry in other.entries if entry.annotation}
    if lead.exhaustive:
        stems = set(map(stem, images))
        labelled = {image for image in labelled if stem(image) in stems}
    return sorted(images | labelled)


def _read(listing: Listing, files: list[str], probes: Probes, drawn_on: DrawnOn) -> Source:
    labelled = label_files(listing)
    entries = [labelled.get(file, Entry(file)) for file in files]
    # The problems and notes of the boxes that are chosen come from reading the merged listing.
    aside = replace(listing, entries=entries, problems=[], notes=[])
    truth, _ = read_labels(aside, probes, drawn_on)
    numbered = not listing.classes and all(n == f"class{i}" for i, n in enumerate(truth.classes))
    names = [None if numbered else name for name in truth.classes]
    return Source(listing, {n: e for n, e in enumerate(entries) if e.annotation}, truth, names)


def _copies(
    source: Source, leading: Source, files: list[str], contents: list[str]
) -> dict[int, int]:
    """The leading image that each of the source's is the original of, as converters copy them.

    It has the same stem, and the same bytes or, if it was resized or re-encoded, the same boxes.
    """
    lead = leading.listing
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
        if same := [n for n in candidates if contents[n] == contents[own]]:
            copies[own] = max(same, key=lambda n: (files[n] in in_a_split, n == own))
        elif len(candidates) == 1 and candidates[0] not in source.entries:
            unsure[own] = candidates[0]
    if unsure:
        moved = _moved(source, unsure, set(unsure.values()))
        differing = moved.truth.image[lacking(moved, leading, by_name=False)]
        alike = set(unsure.values()) & leading.entries.keys() - set(differing.tolist())
        alike -= set(leading.truth.image[lacking(leading, moved, by_name=False)].tolist())
        copies |= {own: number for own, number in unsure.items() if number in alike}
    return {own: number for own, number in copies.items() if own != number}


def _moved(source: Source, copies: dict[int, int], only: set[int] | None) -> Source:
    """The source with its labels on the copies of its images, and on no images but `only`."""
    entries = {copies.get(own, own): entry for own, entry in source.entries.items()}
    entries = {n: entry for n, entry in entries.items() if only is None or n in only}
    truth = source.truth
    image = np.array([copies.get(own, own) for own in truth.image.tolist()], np.int64)
    boxes = truth.boxes * np.tile(truth.sizes[image] / truth.sizes[truth.image], 2)
    truth = keep_boxes(replace(truth, image=image, boxes=boxes), np.isin(image, list(entries)))
    return replace(source, entries=entries, truth=truth)


def _compare(sources: list[Source], key: str) -> None:
    for one, other in permutations(sources, 2):
        if None in one.names:
            learn_names(one, other)
    for one, other in combinations(sources, 2):
        if found := difference(one, other):
            raise InputError(
                f"{found} Remove the outdated labels, or set {key}.format to {one.format} or "
                f"{other.format}."
            )


def _choose(sources: list[Source], numbers: dict[str, int]) -> dict[int, Source]:
    """Whose boxes each image gets: the first source's, unless only a later one has flags."""
    chosen = {number: source for source in reversed(sources) for number in source.entries}
    for source in reversed(sources):
        truth = source.truth
        for number in np.unique(truth.image[truth.crowd]).tolist():
            if (truth.sizes[numbers[source.entries[number].image]] == truth.sizes[number]).all():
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


def _classes(sources: list[Source], chosen: dict[int, Source], key: str) -> tuple[str, ...]:
    """The leading source's classes, and then the others' that have boxes in use."""
    classes: dict[str, str] = {}
    nameless, added = [], []
    for source in sources:
        in_use = [image for image, owner in chosen.items() if owner is source]
        used = set(source.truth.labels[np.isin(source.truth.image, in_use)].tolist())
        for label, name in enumerate(source.names):
            if name is None and label in used:
                source.names[label] = name = f"class{label}"
                nameless.append((source, label))
            if name and plain(name) not in classes and (source is sources[0] or label in used):
                classes[plain(name)] = name
                added += [(source, label)] if source is not sources[0] else []
    if nameless and (added := [pair for pair in added if pair[0] is not nameless[0][0]]):
        (one, number), (other, label) = nameless[0], added[0]
        raise InputError(
            f"Class {number} in {one.file_with(number)} has no name, and may or may not be "
            f"{other.names[label]!r} in {other.file_with(label)}. Add a classes.txt, or set "
            f"{key}.names."
        )
    return tuple(classes.values())
