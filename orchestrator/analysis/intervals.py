"""Student intervals on paired differences, corrected for many comparisons and repeated looks.

Seeds run along the last axis and NaN marks a seed without a pair. Leading axes are free, so one
call serves a study or a hundred thousand simulated ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 1000
"""`seeds_needed` counts no further."""


class Intervals(NamedTuple):
    mean: NDArray
    half_width: NDArray
    """Infinite with fewer than two values."""
    spread: NDArray
    size: NDArray

    @property
    def clear(self) -> NDArray:
        return np.abs(self.mean) > self.half_width

    def within(self, margin: float | None) -> NDArray:
        return np.abs(self.mean) + self.half_width < (margin or 0)


def critical(freedom: NDArray, alpha: float) -> NDArray:
    """The two-sided t quantile, infinite without a degree of freedom."""
    quantiles = stdtrit(np.arange(1, np.max(freedom, initial=0) + 1), 1 - alpha / 2)
    return np.append(np.inf, quantiles)[np.maximum(freedom, 0)]


def student(values: NDArray, alpha: float, floor: NDArray | float = 0) -> Intervals:
    """Intervals for the mean, with the standard deviation taken to be at least `floor`."""
    size = np.isfinite(values).sum(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, -1) / size
        squares = np.nansum((values - mean[..., None]) ** 2, -1)
        spread = np.where(size > 1, np.maximum(np.sqrt(squares / (size - 1)), floor), np.nan)
        half_width = critical(size - 1, alpha) * spread / np.sqrt(size)
    return Intervals(mean, np.where(size > 1, half_width, np.inf), spread, size)


def unpaired_half_width(first: NDArray, second: NDArray, alpha: float, floor: float = 0) -> float:
    """Welch's standard error with the smaller sample's degrees of freedom.

    Satterthwaite's estimate of the degrees of freedom undercovers at three seeds; this does not.
    """
    a, b = student(first, alpha, floor), student(second, alpha, floor)
    freedom = np.minimum(a.size, b.size) - 1
    if freedom < 1:
        return np.inf
    return float(critical(freedom, alpha) * np.sqrt(a.spread**2 / a.size + b.spread**2 / b.size))


def rounding_noise(scores: NDArray) -> float:
    """The spread that rounding alone gives to a difference of two of these scores.

    Rounded scores can differ by the very same amount on every seed. That is no proof of a
    difference, so no spread is taken to be smaller than this.
    """
    known = scores[np.isfinite(scores)]
    digits = next((d for d in range(7) if np.allclose(known, known.round(d), 0, 1e-12)), 7)
    return float(10.0**-digits / np.sqrt(6))


def rounds(seeds: int, max_seeds: int) -> list[int]:
    """How many seeds a variant has at each look: doubling, with no short round at the end."""
    sizes = [min(max(seeds, 2), max(seeds, max_seeds))]
    while sizes[-1] < max_seeds:
        sizes.append(max_seeds if 2.5 * sizes[-1] > max_seeds else 2 * sizes[-1])
    return sizes


def error_rates(sizes: Sequence[int], comparisons: int) -> list[float]:
    """Each look's share of one comparison's share of `ALPHA`.

    All shares add up to `ALPHA`, so every interval of every look covers at once in 95% of studies
    whatever the rule for stopping. Later looks get more, since they can do more with it.
    """
    return [ALPHA / max(comparisons, 1) * size / sum(sizes) for size in sizes]


def sequential(
    differences: NDArray,
    sizes: Sequence[int],
    margin: float | None = None,
    floor: NDArray | float = 0,
    last_look: NDArray | None = None,
) -> tuple[Intervals, NDArray]:
    """Simultaneous intervals for `differences` (..., comparisons, seeds), and each one's look.

    A comparison stops at the first look that is clear or within `margin`, or at its `last_look`.
    A study with a fixed number of seeds has one look.
    """
    rates = error_rates(sizes, differences.shape[-2])
    kept = student(differences[..., : sizes[0]], rates[0], floor)
    look = np.zeros(kept.mean.shape, int)
    for index in range(1, len(sizes)):
        goes_on = ~(kept.clear | kept.within(margin))
        if last_look is not None:
            goes_on &= last_look >= index
        later = student(differences[..., : sizes[index]], rates[index], floor)
        kept = Intervals(
            *(np.where(goes_on, new, old) for new, old in zip(later, kept, strict=True))
        )
        look[goes_on] = index
    return kept, look


def seeds_needed(spread: NDArray, difference: NDArray, alpha: float) -> NDArray:
    """The seeds that find a true `difference` with probability `POWER`; `MOST_SEEDS` at most."""
    seeds = np.arange(2, MOST_SEEDS + 1)
    resolved = (critical(seeds - 1, alpha) + stdtrit(seeds - 1, POWER)) / np.sqrt(seeds)
    index = np.searchsorted(-resolved, -difference / spread)
    return seeds[np.minimum(index, len(seeds) - 1)]
