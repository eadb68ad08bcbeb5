"""The level at which to test each comparison, so that a whole study errs no more than it may.

As in Dunnett's test, it allows for the baseline that the comparisons share. As in Pocock's, it is
the same at every look. No formula covers both with a moderated variance, so studies without any
true difference are simulated, from a fixed seed.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtr

from orchestrator.analysis.intervals import moderated, quantile, running_moments

EQUAL, UNEQUAL = 0.9, 1.2
"""The shares of the error rate to aim at with equal noise, and with one side `NOISIER`."""
NOISIER = 4
WITH_LOOKS = 0.8
"""Many looks aim lower still. Real noise is not quite normal, and `max_seeds` may be raised."""
SIMULATED_SEEDS = 32
"""Later looks are tested at a level that falls as 1 / seeds, so that together they cost little."""
STUDY_SCORES = 256
"""A study with more scores is simulated with fewer comparisons, and Bonferroni covers the rest."""
SCORES = 2_000_000
MOST_STUDIES = 100_000


def levels(
    seeds: NDArray, comparisons: int, first: int, last: int, alpha: float, *, common: bool = True
) -> NDArray:
    """The two-sided level for comparisons that have `seeds` pairs.

    A study looks at every number of seeds from `first` to `last`. Without `common`, the
    comparisons may also be independent of each other.
    """
    if first < last:
        decay = np.minimum(max(first, SIMULATED_SEEDS) / np.maximum(seeds, 1), 1)
        return _level(comparisons, first, last, alpha, common) * decay
    sizes, index = np.unique(seeds.clip(2, SIMULATED_SEEDS), return_inverse=True)
    return np.array([_level(comparisons, n, n, alpha, common) for n in sizes.tolist()])[index]


@cache
def _level(comparisons: int, first: int, last: int, alpha: float, common: bool) -> float:
    if comparisons == 1 and first == last:
        return alpha  # Student's test is exact.
    alpha *= WITH_LOOKS if first < last else 1
    seeds = min(last, SIMULATED_SEEDS)
    count = min(comparisons, STUDY_SCORES // seeds)
    unsimulated = max(1 - max(first, seeds) / last, 0)
    found = []
    for smallest, share in _null_studies(count, min(first, seeds), seeds, alpha, common):
        # Siegmund's (1985) rate of crossing, z φ(z) for each unit of log seeds, bounds the rest.
        z = -ndtri(smallest / 2)
        later = count * unsimulated * z * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        errors = np.arange(1, len(smallest) + 1) / len(smallest) + later
        found.append(smallest[np.argmax(errors > share * alpha)])
    return float(min(found)) * count / comparisons


def _null_studies(
    count: int, first: int, last: int, alpha: float, common: bool
) -> list[tuple[NDArray, float]]:
    """For each kind of noise, every study's smallest p-value, sorted, and the share to aim at.

    Those above `alpha` are given as `alpha`, since no level is higher.
    """
    studies = min(SCORES // ((count + 1) * last), MOST_STUDIES)
    # RandomState's stream is frozen, so verdicts stay the same across NumPy releases.
    noise = np.random.RandomState(0).standard_normal((studies, count + 1, last)).astype(np.float32)
    kinds = [(1, 1, EQUAL)]
    if count > 1:
        kinds += [(NOISIER, 1, UNEQUAL), (1, NOISIER, UNEQUAL)] + [(0, 1, EQUAL)] * (not common)
    results = []
    for baseline, variant, share in kinds:
        scales = np.array([variant] + [1] * (count - 1), np.float32)[:, None]
        _, mean, variance = running_moments(scales * noise[:, 1:] - baseline * noise[:, :1])
        smallest = np.full(studies, alpha)
        for size in range(first, last + 1):
            shared, freedom = moderated(
                variance[..., size - 1], np.full((1, count), size - 1), np.ones((1, count), bool)
            )
            statistic = np.abs(mean[..., size - 1]) * np.sqrt(size / np.fmax(shared, 1e-30))
            notable = np.nonzero(statistic > quantile(freedom.max(), alpha))
            np.minimum.at(smallest, notable[0], 2 * stdtr(freedom[notable], -statistic[notable]))
        results.append((np.sort(smallest).clip(1e-12), share))
    return results
