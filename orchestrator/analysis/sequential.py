"""Intervals over seeds and images that hold at every look, and when each comparison stops.

Arrays are (..., comparisons, seeds), as in `intervals`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from orchestrator.analysis.calibration import levels
from orchestrator.analysis.intervals import ALPHA, moderated, quantile, running_moments

MOST_SEEDS = 1000
"""`seeds_needed` counts no further."""
LIKELY = 0.8
EXHAUSTED = 0.9
"""Seeds stop once endless ones would leave this share of the interval."""
WITHIN_REACH = 0.5
"""A variant is not dropped if this share of its interval would settle it: that answer is cheap."""
_FUTURE = np.unique(np.geomspace(3, MOST_SEEDS, 120).round().astype(int))
_COST_OF_LOOKS = 4
"""About how many times lower the level of a test is when it is repeated after every seed."""


@dataclass(frozen=True)
class Rule:
    first: int
    last: int
    """The seeds at the first and the last look. A study with fixed seeds has one look."""
    margin: float = 0
    sign: int = 1
    """-1 where lower is better. With 0 neither is, so no variant is dropped."""
    alpha: float = ALPHA
    common: bool = True
    """The comparisons share a baseline."""


@dataclass(frozen=True)
class Differences:
    values: NDArray
    floor: NDArray | float = 0
    """The least standard deviation of each comparison. Infinite where seeds tell nothing."""
    replicates: NDArray | None = None
    """(..., seeds, R): how far each value moves on R other validation sets."""
    by_fold: NDArray | None = None
    """(..., seeds, folds): the values are their means. They replace the replicates."""


class Intervals(NamedTuple):
    mean: NDArray
    half_width: NDArray
    """Infinite where there is no interval."""
    least: NDArray
    """The half-width that endless seeds would leave. NaN where that is unknown."""
    spread: NDArray
    """The moderated standard deviation over seeds."""
    size: NDArray

    @property
    def clear(self) -> NDArray:
        return np.abs(self.mean) > self.half_width

    @property
    def exhausted(self) -> NDArray:
        return self.least >= EXHAUSTED * self.half_width

    def within(self, margin: float) -> NDArray:
        return np.abs(self.mean) + self.half_width < margin

    def settled(self, margin: float) -> NDArray:
        return self.clear | self.within(margin)


class Outcome(NamedTuple):
    found: Intervals
    seeds: NDArray
    """Those of the look that each interval belongs to."""
    dropped: NDArray
    stopped: NDArray
    """Settled, dropped or beyond the help of seeds."""


class Looks:
    """The intervals after any number of seeds, from running sums that are taken once."""

    def __init__(self, differences: Differences, rule: Rule) -> None:
        self.rule, self.floor = rule, np.square(differences.floor)
        self.moments = running_moments(differences.values)
        self.folded = differences.by_fold is not None
        parts = differences.by_fold if self.folded else differences.replicates
        self.parts = 0 if parts is None else parts.shape[-1]
        self.over_parts = () if parts is None else _variances_over_parts(parts)

    def at(self, seeds: NDArray) -> Intervals:
        """With each comparison's first `seeds` (..., comparisons)."""
        rule, count = self.rule, seeds.shape[-1]
        size, mean, own, *over_parts = (
            np.take_along_axis(each, seeds[..., None] - 1, -1)[..., 0]
            for each in (*self.moments, *self.over_parts)
        )
        usable = (size > 1) & np.isfinite(self.floor)
        variance, freedom = moderated(
            np.where(usable, np.fmax(own, self.floor), 0),
            np.where(usable, size - 1, 0),
            usable & (own > 1e-6 * self.floor),
        )
        level = levels(size, count, rule.first, rule.last, rule.alpha, common=rule.common)
        critical = np.where(usable, _quantiles(freedom, level), 0)
        of_data, least, counted = self._data(size, *over_parts)
        of_seeds = critical * np.sqrt(np.maximum(variance - counted, 0) / np.maximum(size, 1))
        # Each part has its own critical value (Banerjee, 1961): the data are drawn once, whatever
        # the looks, and their variance has its own degrees of freedom.
        half_width = np.where(usable | (of_data > 0), np.hypot(of_seeds, of_data), np.inf)
        return Intervals(mean, half_width, least, np.where(usable, np.sqrt(variance), np.nan), size)

    def _data(self, size: NDArray, *variances: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The data's half-width, that with endless seeds, and the seed variance that it covers."""
        zero, alpha, count = np.zeros(size.shape), self.rule.alpha, size.shape[-1]
        if not variances:
            return zero, zero + np.nan, zero
        of_mean, lasting, passing = variances
        if not self.folded:
            # The seeds' variance already holds what the images do to one seed and not the next.
            critical = quantile(self.parts - 1, alpha / count)
            least = critical * np.sqrt(np.where(np.isfinite(self.floor), lasting, np.nan))
            return np.nan_to_num(least), least, zero
        if self.rule.first < self.rule.last:
            # At one of many looks, a few folds agree by chance more closely than seed noise allows.
            of_mean = np.fmax(of_mean, passing / np.maximum(size, 1))
        folds, varies = self.parts, of_mean > 1e-24
        variance, freedom = moderated(
            np.where(varies, np.fmax(of_mean, np.nan_to_num(self.floor, posinf=0)), 0),
            np.where(varies, folds - 1, 0),
            varies,
        )
        if self.rule.first < self.rule.last:
            alpha /= 2  # Part of this variance is the seeds', which every look draws anew.
        level = levels(np.array([folds]), count, folds, folds, alpha, common=self.rule.common)
        # Nadeau and Bengio's (2003) correction for the training images that folds share.
        factor = np.where(varies, _quantiles(freedom, level), 0) * np.sqrt(
            1 / folds + 1 / (folds - 1)
        )
        return factor * np.sqrt(variance), factor * np.sqrt(lasting), np.nan_to_num(passing) / folds


def _variances_over_parts(parts: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Running variances over folds or replicates, (..., seeds) each.

    They are that of the mean over seeds, its part that lasts from seed to seed, and one seed's part
    that does not. The lasting part is the mean covariance between two seeds.
    """
    centred = parts - parts.mean(-1, keepdims=True)
    known = np.isfinite(centred[..., 0])
    centred[~known] = 0
    seeds, freedom = known.cumsum(-1), parts.shape[-1] - 1
    totals = centred.cumsum(-2)
    of_total = np.einsum("...r,...r", totals, totals) / freedom
    of_each = np.einsum("...r,...r", centred, centred).cumsum(-1) / freedom
    with np.errstate(invalid="ignore", divide="ignore"):
        lasting = np.where(seeds > 1, (of_total - of_each) / (seeds * (seeds - 1)), np.nan)
        return of_total / seeds**2, np.maximum(lasting, 0), of_each / seeds - lasting


def _quantiles(freedom: NDArray, level: NDArray) -> NDArray:
    """Each distinct one is computed once, since they are slow."""
    pairs, index = np.unique(freedom + 1j * level, return_inverse=True)
    return quantile(pairs.real, pairs.imag)[index]


def follow(differences: Differences, rule: Rule, complete: NDArray | None = None) -> Outcome:
    """Look after each seed until every comparison has stopped, or has used its `complete` seeds.

    A comparison that has stopped keeps its interval, and goes on lending the variance that it had.
    """
    looks, shape = Looks(differences, rule), differences.values.shape
    limit = np.minimum(shape[-1] if complete is None else complete, rule.last)
    seeds = np.full(shape[:-1], rule.first)
    found, dropped = looks.at(seeds), np.zeros(shape[:-1], bool)
    current = ~dropped
    while True:
        settled = found.settled(rule.margin)
        if rule.first < rule.last:
            gain = rule.sign * found.mean
            leader = np.where(found.clear, gain, -np.inf).max(-1, keepdims=True)
            outdone = (leader > 0) & (gain + found.half_width < np.minimum(rule.margin, leader))
            soon = found._replace(half_width=WITHIN_REACH * found.half_width).settled(rule.margin)
            dropped |= current & outdone & ~soon
        stopped = settled | dropped | found.exhausted
        current = ~stopped & (seeds < limit)
        if not current.any():
            return Outcome(found, seeds, dropped, stopped)
        seeds = seeds + current
        later = looks.at(seeds)
        found = Intervals(*(np.where(current, *pair) for pair in zip(later, found, strict=True)))


def seeds_needed(found: Intervals, rule: Rule) -> NDArray:
    """The seeds in all that would probably settle each comparison, or 0 if seeds probably cannot.

    That is the predictive power: the true difference is as uncertain as the seeds so far leave it.
    """
    mean, _, least, spread, size = (each[..., None] for each in found)
    least, future = np.nan_to_num(least), np.append(_FUTURE, np.inf)
    critical = quantile(future - 1, rule.alpha / found.mean.shape[-1] / _COST_OF_LOOKS)
    half_width = np.hypot(critical * spread / np.sqrt(future), least)
    with np.errstate(invalid="ignore", divide="ignore"):
        drift = spread * np.sqrt(1 / size - 1 / future)

        def inside(bound: NDArray) -> NDArray:
            return ndtr((bound - mean) / drift) - ndtr((-bound - mean) / drift)

        chance = 1 - inside(half_width) + inside(np.clip(rule.margin - half_width, 0, half_width))
    enough = (chance >= LIKELY * chance[..., -1:]) & (future > size)
    needed = np.minimum(future[enough.argmax(-1)], MOST_SEEDS).astype(int)
    return np.where((chance[..., -1] < 0.5) | found.exhausted, 0, needed)
