"""Real objects pasted into real training images: the cheap alternative to generating images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from nets.samples import Image, Samples

MOST_OBJECTS = 3
"""Each image gains from one to this many, if they find a place."""
OBJECTS_TRIED, PLACES_TRIED = 24, 24
MARGIN = 0.15
"""The surroundings that an object brings along to fade out in, as a share of its size."""
PEERS = 64
"""An object goes near where one of this many of its class and about its size lies."""
JITTER = 0.05
"""How near, as a share of the image's sides."""
TOLERANCE = 12
"""In levels of 255: how far a place may differ from an object's surroundings, if they are plain."""


@dataclass(frozen=True)
class Paste:
    donor: int
    """The image that the object comes from."""
    box: int
    """Its row among the labels."""
    patch: NDArray[np.int64]
    """x1, y1, x2, y2 of the object and its margin, in the donor."""
    margin: int
    shift: NDArray[np.int64]
    """What takes those four to their place in the new image."""


def with_pasted_objects(samples: Samples, hosts: list[int], seed: int) -> Samples:
    """The images at `hosts`, each with objects from any of `samples` added after its own."""
    planner = _Planner(samples, np.random.default_rng(seed))
    plans = [planner.plan(host) for host in hosts]
    truth, rows, boxes = samples.truth, [], []
    for host, pastes in zip(hosts, plans, strict=True):
        own = planner.rows(host)
        moved = [(planner.boxes[each.box] + each.shift) / planner.scales[host] for each in pastes]
        rows.append(np.array([*own, *(each.box for each in pastes)], np.int64))
        boxes.append(np.vstack([truth.boxes[own], *moved]))
    every = np.concatenate(rows)
    truth = replace(
        truth,
        names=[f"{truth.names[host]} pasted" for host in hosts],
        sizes=truth.sizes[hosts],
        image=np.arange(len(hosts)).repeat([len(each) for each in rows]),
        boxes=np.vstack(boxes),
        labels=truth.labels[every],
        crowd=truth.crowd[every],
        difficult=None if truth.difficult is None else truth.difficult[every],
    )
    return replace(samples, truth=truth, images=_Pasted(samples.images, hosts, plans))


class _Planner:
    """Chooses objects and their places. All is in the pixels of the resized images."""

    def __init__(self, samples: Samples, rng: np.random.Generator) -> None:
        self.truth, self.images, self.rng = samples.truth, samples.images, rng
        truth = self.truth
        self.shapes = np.array([image.shape[1::-1] for image in self.images])
        self.scales = np.tile(self.shapes / truth.sizes, 2)
        self.boxes = truth.boxes * self.scales[truth.image]
        self.sizes = np.sqrt((self.boxes[:, 2:] - self.boxes[:, :2]).prod(1))
        self.starts = truth.image.searchsorted(np.arange(len(self.images) + 1))
        # By class and then by size, so that an object's peers are its neighbours here.
        order = np.lexsort((self.sizes, truth.labels))
        self.objects = order[~truth.crowd[order]]
        self.classes = truth.labels[self.objects]

    def rows(self, image: int) -> NDArray[np.int64]:
        return np.arange(self.starts[image], self.starts[image + 1])

    def plan(self, host: int) -> list[Paste]:
        rows = self.rows(host)
        pastes, taken = list[Paste](), self.boxes[rows]
        own = [self._surroundings(row) for row in rows[~self.truth.crowd[rows]][:PEERS]]
        if not own:  # Nothing shows which of its ground suits an object.
            return []
        wanted = self.rng.integers(1, MOST_OBJECTS + 1)
        for rank in self.rng.integers(len(self.objects), size=OBJECTS_TRIED).tolist():
            if len(pastes) < wanted and (paste := self._paste(rank, host, taken, own)):
                pastes.append(paste)
                taken = np.vstack([taken, paste.patch + paste.shift])
        return pastes

    def _patch(self, box: int) -> tuple[NDArray[np.int64], int]:
        """The whole pixels of an object and its margin, which may overhang, and that margin."""
        margin = max(round(MARGIN * self.sizes[box]), 2)
        corners = np.floor(self.boxes[box, :2]) - margin, np.ceil(self.boxes[box, 2:]) + margin
        return np.concatenate(corners).astype(np.int64), margin

    def _surroundings(self, box: int) -> NDArray:
        """The look of a band beyond an object's margin, where its own glow or shadow has ended."""
        patch, margin = self._patch(box)
        outer = (patch + 2 * margin * np.array([-1, -1, 1, 1])).clip(0)
        pixels = _cut(self.images[self.truth.image[box]], outer)
        band = np.ones(pixels.shape[:2], np.uint8)
        _cut(band, patch.clip(0) - np.tile(outer[:2], 2))[:] = 0
        return _look(pixels, band)

    def _paste(self, rank: int, host: int, taken: NDArray, own: list[NDArray]) -> Paste | None:
        """The object of that rank at the free place that is most like its surroundings.

        The place must also be like the surroundings of one of the host's `own` objects.
        Otherwise a ship from a bright sea would be put on land.
        """
        box = self.objects[rank]
        donor, (patch, margin) = self.truth.image[box], self._patch(box)
        others = self.boxes[np.setdiff1d(self.rows(donor), box)]
        # It may be cut off by the edge, or bring part of another object along without a label.
        if not _is_free(patch[None], self.shapes[donor], others)[0]:
            return None
        places = self._places(rank, patch, self.shapes[host])
        if not len(places := places[_is_free(places, self.shapes[host], taken)]):
            return None
        image = self.images[host]
        looks = np.array([_look(_cut(image, place)) for place in places])
        misfit_here = np.min([_misfit(looks, each) for each in own], 0)
        misfit = np.maximum(misfit_here, _misfit(looks, self._surroundings(box)))
        if misfit.min() > 1:
            return None
        return Paste(donor, box, patch, margin, places[misfit.argmin()] - patch)

    def _places(self, rank: int, patch: NDArray, shape: NDArray) -> NDArray[np.int64]:
        """Drawn from where such objects lie, so that a car stays on the road at its distance."""
        first, last = self.classes.searchsorted(self.classes[rank] + np.arange(2))
        span = max(rank - PEERS // 2, first), min(rank + PEERS // 2, last)
        peers = self.objects[self.rng.integers(*span, size=PLACES_TRIED)]
        centres = self.boxes[peers].reshape(-1, 2, 2).mean(1) / self.shapes[self.truth.image[peers]]
        centres = self.rng.normal(centres, JITTER) * shape
        corners = np.rint(centres - (sides := patch[2:] - patch[:2]) / 2).astype(np.int64)
        return np.hstack([corners, corners + sides])


def _is_free(places: NDArray, shape: NDArray, boxes: NDArray) -> NDArray[np.bool_]:
    """Which places lie inside an image of that width and height, and meet none of the boxes."""
    low, high = places[:, None, :2], places[:, None, 2:]
    meets = np.all((low < boxes[:, 2:]) & (high > boxes[:, :2]), axis=2)
    return np.all((low >= 0) & (high <= shape), axis=(1, 2)) & ~np.any(meets, axis=1)


def _look(pixels: Image, mask: NDArray | None = None) -> NDArray:
    """(3, 2) each colour's mean and standard deviation."""
    return np.hstack(cv2.meanStdDev(pixels, mask=mask))


def _misfit(looks: NDArray, wanted: NDArray) -> NDArray:
    """How far each look is from the wanted one. Up to 1 is alike, and rough ground allows more."""
    return np.abs(looks - wanted).sum(2).mean(1) / (TOLERANCE + wanted[:, 1].mean() / 4)


def _cut(image: Image, box: NDArray) -> Image:
    return image[box[1] : box[3], box[0] : box[2]]


class _Pasted(Sequence[Image]):
    """Each image is put together when it is read, so thousands take no memory."""

    def __init__(self, images: Sequence[Image], hosts: list[int], plans: list[list[Paste]]) -> None:
        self._images, self._hosts, self._plans = images, hosts, plans

    def __len__(self) -> int:
        return len(self._hosts)

    def __getitem__(self, index: Any) -> Any:
        image = self._images[self._hosts[index]].copy()
        for paste in self._plans[index]:
            place = _cut(image, paste.patch + paste.shift)
            rows, columns = (_fade(side, paste.margin) for side in place.shape[:2])
            share = np.minimum.outer(rows, columns)
            pixels = _cut(self._images[paste.donor], paste.patch)
            place[:] = cv2.blendLinear(pixels, place, share, 1 - share)
        return image


def _fade(side: int, margin: int) -> NDArray[np.float32]:
    """1 between the margins, and falling towards 0 across them."""
    steps = np.arange(1, side + 1, dtype=np.float32)
    return np.minimum(np.minimum(steps, steps[::-1]) / (margin + 1), 1)
