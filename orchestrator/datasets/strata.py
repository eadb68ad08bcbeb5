"""Giving each class its share: of a made split, of every fold, and of a fraction."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from nets.samples import Truth
from orchestrator.datasets.parts import Indices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

AT_ONCE = 32
"""How many units from each of two splits are tried against each other, which bounds the time."""
PASSES = 6
SIZE_SLACK = 0.1
"""How far from its share of the images a split may move for the sake of its classes."""
RESOLUTION = 1e6
"""Costs are whole numbers of this many steps, so that every machine makes the same split."""


def count_classes(truth: Truth) -> int:
    """Those that have a box."""
    return len(np.unique(truth.labels[~truth.crowd]))


def box_counts(truth: Truth) -> "csr_array":
    """(images, classes + 1): each image's boxes by class. The last column marks background."""
    from scipy.sparse import coo_array  # Slower to import than a cached dataset is to read.

    images, labels = truth.image[~truth.crowd], truth.labels[~truth.crowd]
    empty = np.setdiff1d(np.arange(len(truth.names)), images)
    cells = np.r_[images, empty], np.r_[labels, np.full(len(empty), len(truth.classes))]
    shape = len(truth.names), len(truth.classes) + 1
    return coo_array((np.ones(len(cells[0]), np.int64), cells), shape=shape).tocsr()


def stratified(
    made: Mapping[str, Indices],
    shares: Mapping[str, int],
    units: Sequence[list[int]],
    truth: Truth,
) -> dict[str, Indices]:
    """`made`, after its splits have traded whole units until no trade evens out the classes.

    A unit is a list of images that belong together. One that `made` has cut stays as it is.
    """
    where = np.zeros(len(truth.names), np.int64)
    for number, members in enumerate(made.values()):
        where[members] = number
    pieces = [(unit, len(set(where[unit].tolist())) == 1) for unit in units]
    whole = [unit for unit, uncut in pieces if uncut]
    if not whole:
        return dict(made)
    trade = _Trade(made, shares, whole, truth)
    homes = where[[unit[0] for unit in whole]]
    for _ in range(PASSES):
        before = homes.copy()
        for pair in combinations(range(len(made)), 2):
            sides = [np.flatnonzero(homes == split) for split in pair]
            for start in range(0, max(map(len, sides)), AT_ONCE):
                some = (side[start % max(len(side), 1) :][:AT_ONCE] for side in sides)
                trade.among(np.concatenate(list(some)), homes, list(pair))
        if (homes == before).all():
            break
    where[np.concatenate(whole)] = homes.repeat([len(unit) for unit in whole])
    return {split: np.flatnonzero(where == number) for number, split in enumerate(made)}


class _Trade:
    """Lowers the Hellinger distance between each class's shares and the wanted ones.

    By that measure a rare class counts as much as a common one, and having none of it in a split
    is far worse than having a few too many. Column 0 counts images, and the others boxes.
    """

    def __init__(
        self,
        made: Mapping[str, Indices],
        shares: Mapping[str, int],
        units: Sequence[list[int]],
        truth: Truth,
    ) -> None:
        from scipy.sparse import csr_array, hstack

        images = len(truth.names)
        by_image = hstack([csr_array(np.ones((images, 1), np.int64)), box_counts(truth)], "csr")
        members, ends = np.concatenate(units), np.cumsum([0, *map(len, units)])
        membership = csr_array((np.ones_like(members), members, ends), (len(units), images))
        self.by_unit = membership @ by_image
        self.by_split = np.array([by_image[indices].sum(0) for indices in made.values()])
        self.totals = self.by_split.sum(0)
        self.wanted = np.array([shares[split] for split in made]) / sum(shares.values())
        # Single images can be traded one for one, so their splits keep their sizes.
        self.slack = np.minimum(SIZE_SLACK * self.wanted * images, len(members) / len(units) - 1)

    def among(self, units: Indices, homes: Indices, pair: list[int]) -> None:
        """Make the best move or swap of these units between two splits, while there is one."""
        counts = self.by_unit[units].toarray()
        columns = np.flatnonzero(counts.any(0))
        # A last row of zeros stands for giving nothing in return.
        counts = np.vstack([counts[:, columns], np.zeros_like(columns)])
        while True:
            given, taken = (np.append(np.flatnonzero(homes[units] == s), -1) for s in pair)
            flow = counts[given, None] - counts[taken]
            costs = self._cost(pair[0], columns, -flow) + self._cost(pair[1], columns, flow)
            first, second = np.unravel_index(costs.argmin(), costs.shape)
            if costs[first, second] >= costs[-1, -1] - len(columns):  # Less may be rounding.
                return
            self.by_split[pair[0], columns] -= flow[first, second]
            self.by_split[pair[1], columns] += flow[first, second]
            for unit, split in ((given[first], pair[1]), (taken[second], pair[0])):
                if unit >= 0:
                    homes[units[unit]] = split

    def _cost(self, split: int, columns: Indices, change: NDArray) -> NDArray:
        """Infinite where the change would empty the split, or take it too far from its size."""
        counts, wanted = self.by_split[split, columns] + change, self.wanted[split]
        gaps = np.sqrt(counts / self.totals[columns]) - np.sqrt(wanted)
        steps = np.rint(RESOLUTION * gaps * gaps)
        size, sizes = wanted * self.totals[0], counts[..., 0]
        allowed = max(abs(self.by_split[split, 0] - size), self.slack[split])
        fits = (sizes > 0) & (np.abs(sizes - size) <= allowed)
        # The images weigh as much as all the classes together.
        cost = steps[..., 1:].sum(-1) + steps[..., 0] * np.count_nonzero(self.totals[1:])
        fits[-1, -1] = True
        return np.where(fits, cost, np.inf)


def stratified_order(truth: Truth, seed: int) -> Indices:
    """All the images in a random order of which every beginning is a stratified sample.

    An image's stratum is its rarest class. The order starts with one image of each.
    """
    counts = box_counts(truth).tocoo()
    images_with = np.bincount(counts.col, minlength=counts.shape[1])
    by_rarity = np.argsort(images_with, kind="stable")
    rarest = np.full(counts.shape[0], len(by_rarity))
    np.minimum.at(rarest, counts.row, np.argsort(by_rarity)[counts.col])
    # The legacy generator's stream is frozen, so a NumPy upgrade never changes a fraction.
    shuffled = np.random.RandomState(seed).permutation(len(rarest))
    strata = by_rarity[rarest[shuffled]]
    sizes = np.bincount(strata)
    turn = np.argsort(np.argsort(strata, kind="stable")) - (np.cumsum(sizes) - sizes)[strata]
    is_background = strata == len(truth.classes)
    return shuffled[np.argsort((turn + is_background / 2) / sizes[strata], kind="stable")]
