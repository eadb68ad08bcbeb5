"""The objects that one variant finds on most seeds and the other misses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nets.evaluation.outcomes import Outcomes

SWAPS = 64
Side = Sequence[Sequence[Outcomes]]
"""One variant's models, by fold and then by seed."""


class Changed(NamedTuple):
    """One object."""

    fold: int
    row: int
    """Its label in that fold's truth."""
    found: tuple[int, int]
    """On how many seeds the baseline finds it, and the variant."""
    example: int
    """The position of a seed on which the two differ in the usual direction."""


@dataclass(frozen=True)
class Changes:
    seeds: int
    gained: list[Changed]
    """The clearest first."""
    lost: list[Changed]
    chance: float
    """How many go each way, on average, between two variants that do not differ. NaN with one
    seed."""
    false_boxes: tuple[float, float]
    """The baseline's and the variant's mean. A lower threshold buys objects with false boxes."""


def changes(baseline: Side, variant: Side) -> Changes:
    """The two sides have the same folds, and seeds that correspond."""
    sides = baseline, variant
    found = np.array([np.hstack([[m.found for m in fold] for fold in side]) for side in sides])
    seeds = found.shape[1]
    starts = np.cumsum([0, *(len(fold[0].found) for fold in baseline)])
    before, after = found.sum(1)

    def listed(winner: int, won: NDArray) -> list[Changed]:
        rows = np.flatnonzero(won)
        # Among equals the order is shuffled, so that the first few are not all from one image.
        rows = np.random.default_rng(0).permutation(rows)
        rows = rows[np.argsort(-np.abs(after - before)[rows], kind="stable")]
        folds = starts.searchsorted(rows, "right") - 1
        examples = (found[winner] & ~found[1 - winner])[:, rows].argmax(0)
        counts = zip(before[rows].tolist(), after[rows].tolist(), strict=True)
        columns = folds.tolist(), (rows - starts[folds]).tolist(), counts, examples.tolist()
        return list(map(Changed, *columns))

    false = [sum(int(m.false.sum()) for fold in side for m in fold) / seeds for side in sides]
    return Changes(
        seeds=seeds,
        gained=listed(1, _wins(after, before, seeds)),
        lost=listed(0, _wins(before, after, seeds)),
        chance=_chance(found) if seeds > 1 else np.nan,
        false_boxes=(false[0], false[1]),
    )


def _wins(own: NDArray, other: NDArray, seeds: int) -> NDArray[np.bool_]:
    """Found on most seeds, missed by the other on most, and ahead on at least half of them."""
    return (2 * own > seeds) & (2 * other < seeds) & (2 * (own - other) >= seeds)


def _chance(found: NDArray) -> float:
    """The mean count when the two variants trade models on half of the seeds.

    That cancels a true difference, and changes nothing if there is none.
    """
    baseline, variant = found[:, :, (found[0] != found[1]).any(0)]
    seeds, rng, total = len(baseline), np.random.default_rng(0), 0
    for _ in range(SWAPS):
        swapped = (rng.permutation(seeds) < seeds // 2)[:, None]
        one = (swapped & baseline | ~swapped & variant).sum(0)
        other = (swapped & variant | ~swapped & baseline).sum(0)
        total += int(_wins(one, other, seeds).sum() + _wins(other, one, seeds).sum())
    return total / (2 * SWAPS)
