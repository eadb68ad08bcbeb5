"""Intervals for contrasts that the stopping rule did not watch."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.grid import Grid
from orchestrator.analysis.intervals import rounding_noise
from orchestrator.analysis.sequential import Looks
from orchestrator.analysis.verdicts import bounds

Estimate = tuple[float, float, float]
"""A mean and its interval."""


def estimates(grid: Grid, contrast: Callable[[NDArray], NDArray], flat: NDArray) -> list[Estimate]:
    """Of each row that `contrast` gives, on all the seeds that it has.

    The intervals hold together and at every look, and so wherever adaptive seeds stopped.
    """
    floor = np.where(flat, inf, rounding_noise(grid.first_look))
    looks = Looks(grid.differences(contrast, floor), replace(grid.rule, common=False))
    found = looks.at(np.full(len(flat), grid.scores.shape[1]))
    pairs = zip(found.mean.tolist(), found.half_width.tolist(), strict=True)
    return [(mean, *bounds(mean, half_width)) for mean, half_width in pairs]


def gains(grid: Grid, pairs: list[tuple[str, str]]) -> dict[tuple[str, str], Estimate]:
    """For each pair of variants, the second minus the first."""
    if not pairs:
        return {}
    row = {name: index for index, name in enumerate(grid.variants)}
    before, after = ([row[name] for name in side] for side in zip(*pairs, strict=True))
    flat = grid.flat[after] & grid.flat[before]
    found = estimates(grid, lambda rows: rows[after] - rows[before], flat)
    # An interval wider than the metric's range says nothing.
    found = [(mean, -inf, inf) if hi - lo > grid.span else (mean, lo, hi) for mean, lo, hi in found]
    return dict(zip(pairs, found, strict=True))
