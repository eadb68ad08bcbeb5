"""Guesses at where one image lies in another, from their landmarks."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.alignment import MIN_CELLS, SIDE, Map
from orchestrator.datasets.gallery import Gallery
from orchestrator.datasets.landmarks import COUNT, shared_regions
from orchestrator.datasets.parts import Indices

KEPT = 16
TRIED_DIRECTLY = 8
TRIED_INDIRECTLY = 2
"""How many guesses are kept and tried for one image, which bounds the time."""
_POINTS = np.vstack([(np.mgrid[:12, :12].reshape(2, -1) + 0.5) / 12, np.ones(144)])
BLOCK = 4096


class Guesses(NamedTuple):
    first: Indices
    second: Indices
    votes: Indices
    maps: NDArray[np.float64]
    """(P, 3, 3) from the first image to the second."""

    def at(self, positions: NDArray) -> "Guesses":
        return Guesses(*(column[positions] for column in self))


def guess_regions(gallery: Gallery, images: Indices) -> Guesses:
    """Each image's best guesses, by ascending first image."""
    pairs, votes, in_pixels = shared_regions(gallery.landmarks()[images])
    first, second = images[np.vstack([pairs, pairs[:, ::-1]])].T
    backwards, at = np.divmod(best_of_each(first, np.tile(votes, 2), KEPT), max(len(pairs), 1))
    sizes = gallery.sizes[images[pairs[at]]]
    maps = np.tile(np.eye(3), (len(at), 1, 1))
    maps[:, :2] = in_pixels[at] / sizes[:, 1, :, None]
    maps[:, :, :2] *= sizes[:, 0, None]
    maps[backwards == 1] = np.linalg.inv(maps[backwards == 1])
    kept = backwards * len(pairs) + at
    return Guesses(first[kept], second[kept], votes[at], maps)


def direct(guesses: Guesses, queries: Indices, references: Indices) -> Guesses:
    own = guesses.at(np.isin(guesses.first, queries) & np.isin(guesses.second, references))
    return own.at(best_of_each(own.first, own.votes, TRIED_DIRECTLY))


def confirmed(maps: Mapping[tuple[int, int], Map]) -> Guesses:
    first, second = np.array(list(maps)).T
    return Guesses(first, second, np.full(len(maps), COUNT), np.array(list(maps.values())))


def indirect(guesses: Guesses, queries: Indices, onward: Guesses) -> Guesses:
    """From a query to an image, and onward from that.

    Tiles that meet at a corner have too few landmarks in common to find each other.
    """
    onward = onward.at(onward.votes > 1)
    there = guesses.at(np.isin(guesses.first, queries) & np.isin(guesses.second, onward.first))
    there = there.at(there.votes > 1)
    there, onward = (leg.at(best_of_each(leg.first, leg.votes, 4)) for leg in (there, onward))
    starts, ends = (onward.first.searchsorted(there.second, side) for side in ("left", "right"))
    legs, offsets = np.nonzero(np.arange(4) < (ends - starts)[:, None])
    a, b = there.at(legs), onward.at(starts[legs] + offsets)
    both = Guesses(a.first, b.second, np.minimum(a.votes, b.votes), b.maps @ a.maps)
    both = both.at(share_inside(both.maps) > MIN_CELLS / SIDE**2)
    return both.at(best_of_each(both.first, both.votes, TRIED_INDIRECTLY))


def share_inside(maps: NDArray[np.floating]) -> NDArray[np.float64]:
    """For (P, 3, 3) maps, how much of the first image lies in the second."""
    blocks = (maps[start : start + BLOCK, :2] for start in range(0, len(maps) + 1, BLOCK))
    return np.concatenate([(np.abs(m @ _POINTS - 0.5) < 0.5).all(1).mean(1) for m in blocks])


def best_of_each(owners: Indices, scores: NDArray, count: int) -> Indices:
    """The positions of each owner's `count` highest scores, by owner and then best first."""
    order = np.lexsort((-scores, owners))
    return order[np.arange(len(order)) - np.searchsorted(owners[order], owners[order]) < count]
