"""Comparing the boxes that two formats give for the same images."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nets.samples import Truth
from orchestrator.datasets.formats.base import Entry, Listing
from orchestrator.datasets.formats.yolo_names import plain
from orchestrator.datasets.parts import Indices

PIXELS, FRACTION = 1.5, 0.001
"""Converters count pixels from 0 or 1 and round them, and may keep three decimals of a fraction."""
_APART = 1e6
"""A distance in pixels that keeps the boxes of different images or classes from matching."""


@dataclass
class Source:
    """One format's labels, on images that are numbered alike for every format."""

    listing: Listing
    entries: dict[int, Entry]
    """The images that it labels."""
    truth: Truth
    names: list[str | None]
    """None for a class that is only a number."""

    @property
    def format(self) -> str:
        return self.listing.format

    def file_with(self, label: int) -> str | None:
        """A label file that has a box of this class."""
        return self.entries[int(self.truth.image[self.truth.labels == label][0])].annotation


def _nearest(one: Source, other: Source, by_name: bool) -> tuple[Indices, Indices]:
    """The indices of `one`'s boxes on shared images, and of each one's match in `other`, or -1."""
    # Importing SciPy takes longer than reading a cached dataset.
    from scipy.spatial import KDTree

    numbers: dict[str, int] = {}

    def points(source: Source) -> NDArray[np.float64]:
        keys = [plain(n or f"{source.format} {i}") for i, n in enumerate(source.names)]
        classes = np.array([numbers.setdefault(key, len(numbers)) * by_name for key in keys], int)
        truth = source.truth
        return np.column_stack([truth.image * _APART, classes[truth.labels] * _APART, truth.boxes])

    shared = np.flatnonzero(np.isin(one.truth.image, list(other.entries)))
    if not len(other.truth.boxes):
        return shared, np.full(len(shared), -1)
    distances, matches = KDTree(points(other)).query(points(one)[shared], p=np.inf)
    near = distances <= PIXELS + FRACTION * one.truth.sizes[one.truth.image[shared]].max(axis=1)
    return shared, np.where(near, matches, -1)


def lacking(one: Source, other: Source, by_name: bool = True) -> Indices:
    """The indices of `one`'s boxes that `other` should have too, and has not."""
    shared, matches = _nearest(one, other, by_name)
    sides = one.truth.boxes[shared, 2:] - one.truth.boxes[shared, :2]
    # Converters drop crowds and difficult objects, and rounding can leave nothing of a sliver.
    return shared[(matches < 0) & ~one.truth.crowd[shared] & (sides.min(axis=1) > 1)]


def learn_names(numbered: Source, named: Source) -> None:
    """Give each class without a name the one that most of its boxes have in `named`."""
    shared, matches = _nearest(numbered, named, by_name=False)
    found = matches >= 0
    labels = numbered.truth.labels[shared[found]], named.truth.labels[matches[found]]
    for (own, theirs), _ in Counter(zip(*labels, strict=True)).most_common():
        if numbered.names[own] is None and named.names[theirs] not in numbered.names:
            numbered.names[own] = named.names[theirs]


def difference(one: Source, other: Source) -> str:
    """The first box on which the two disagree, as a sentence, or nothing."""
    missing = [(one, other, lacking(one, other)), (other, one, lacking(other, one))]
    images = {image for source, _, boxes in missing for image in source.truth.image[boxes]}
    for has, lacks, boxes in missing:
        if len(boxes):
            box, image = boxes[0], int(has.truth.image[boxes[0]])
            corners = ", ".join(f"{value:.0f}" for value in has.truth.boxes[box])
            shared, matches = _nearest(has, lacks, by_name=False)
            match = matches[shared == box][0]
            theirs = "no such box" if match < 0 else _class_of(lacks, match)
            return (
                f"{has.entries[image].annotation} has {_class_of(has, box)} at [{corners}] in "
                f"{has.entries[image].image}, where {lacks.entries[image].annotation} has "
                f"{theirs}. The {one.format} and {other.format} labels differ on {len(images)} of "
                f"the {len(one.entries.keys() & other.entries.keys())} images that both cover."
            )
    return ""


def _class_of(source: Source, box: int) -> str:
    label = source.truth.labels[box]
    return repr(name) if (name := source.names[label]) else f"class {label}"
