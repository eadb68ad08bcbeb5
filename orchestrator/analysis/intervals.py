"""Variances of paired differences, each its own and shared with the other comparisons.

Seeds run along the last axis and NaN marks a seed without a pair. Leading axes are free, so one
call serves a study or a hundred thousand simulated ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, stdtrit

ALPHA = 0.05
BORROWED = 0.625
"""The degrees of freedom that a variance borrows at most, for each of its own."""
LENT = 0.25
"""Those that it borrows at most, for each that the other comparisons have."""
MOST_BORROWED = 4
"""So with many seeds a comparison stands on its own variance."""
OUTLIER = 8
"""No comparison lends more than this many times the median variance."""
PLAUSIBLE = 0.002
"""Each tail of a variance's confidence limits. If the others' variance is below them, nothing is
borrowed. If it is above them, the upper limit is."""
MOST_EXAMPLES = 20_000
"""A score that counts more hardly ever ties."""


class Moments(NamedTuple):
    size: NDArray
    mean: NDArray
    variance: NDArray
    """NaN with fewer than two values."""


def running_moments(values: NDArray) -> Moments:
    """Of the first value, the first two, and so on."""
    known = np.isfinite(values)
    # Measured from the first value, so that large values with a small spread lose no digits.
    origin = np.take_along_axis(values, known.argmax(-1)[..., None], -1)
    shifted = np.where(known, values - origin, 0)
    size, total = known.cumsum(-1, dtype=np.int32), shifted.cumsum(-1)
    count = size.astype(values.dtype)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = total / count
        squares = np.maximum((shifted**2).cumsum(-1) - total * mean, 0)
        return Moments(size, origin + mean, np.where(size > 1, squares / (count - 1), np.nan))


def moments(values: NDArray) -> Moments:
    return Moments(*(each[..., -1] for each in running_moments(values)))


def moderated(variance: NDArray, freedom: NDArray, lends: NDArray) -> tuple[NDArray, NDArray]:
    """Each variance (..., comparisons) shrunk towards the others', and its degrees of freedom.

    This is Smyth's moderated variance (2004) with a fixed weight, since a few variances cannot
    tell how alike they are. The limits keep a wild or a silent variant from spoiling the rest.
    """
    median = (np.maximum(lends.sum(-1, keepdims=True), 1) - 1) // 2
    typical = np.take_along_axis(np.sort(np.where(lends, variance, np.inf)), median, -1)
    weights = (freedom * lends).astype(variance.dtype)
    squares = weights * np.where(lends, np.minimum(variance, OUTLIER * typical), 0)
    others = weights.sum(-1, keepdims=True) - weights
    prior = (squares.sum(-1, keepdims=True) - squares) / np.maximum(others, 1)
    own = np.maximum(freedom, 1)
    each = np.arange(1, own.max(initial=1) + 1)
    least, most = (each / chdtri(each, [[PLAUSIBLE], [1 - PLAUSIBLE]]))[:, own - 1]
    borrowed = np.minimum(BORROWED * freedom, LENT * others).clip(max=MOST_BORROWED)
    borrowed = borrowed * (prior >= least * variance)
    prior = np.minimum(prior, most * variance)
    return (own * variance + borrowed * prior) / (own + borrowed), freedom + borrowed


def quantile(freedom: NDArray | float, level: NDArray | float) -> NDArray:
    """Student's two-sided quantile, infinite without a degree of freedom."""
    return np.where(freedom >= 1, -stdtrit(np.maximum(freedom, 1), level / 2), np.inf)


def unpaired_half_width(first: NDArray, second: NDArray, alpha: float, floor: float = 0) -> float:
    """Welch's standard error with the smaller sample's degrees of freedom.

    Satterthwaite's estimate of the degrees of freedom undercovers at three seeds; this does not.
    """
    sides = moments(first), moments(second)
    variance = sum(np.fmax(side.variance, floor**2) / side.size for side in sides)
    return float(quantile(min(int(side.size) for side in sides) - 1, alpha) * np.sqrt(variance))


def rounding_noise(scores: NDArray) -> float:
    """The spread that rounding alone gives to a difference of two of these scores.

    Scores that are rounded, or counted like an accuracy, can differ by the very same amount on
    every seed. That is no proof of a difference, so no spread is taken to be smaller than this.
    """
    known = scores[np.isfinite(scores)]
    digits = next((d for d in range(7) if (np.abs(known - known.round(d)) <= 1e-12).all()), 7)
    counted = (unit * _counting_step(known / unit) for unit in (1, 100) if (known <= unit).all())
    return float(max(10.0**-digits, next(counted, 0)) / np.sqrt(6))


def _counting_step(shares: NDArray) -> float:
    """1 / n if they are all whole numbers out of n examples, to single precision. Else 0."""
    examples = np.arange(1, MOST_EXAMPLES + 1)
    for share in np.unique(shares):
        counts = share * examples
        examples = examples[np.abs(counts - counts.round()) <= 2e-7 * np.abs(counts)]
        if not len(examples):
            return 0
    # A few short decimals, such as 0.5 and 0.75, have a small denominator by chance.
    return 0 if 100 % examples[0] == 0 else 1 / examples[0]
