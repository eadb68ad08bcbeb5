"""The score against the number of training images, in a study that varies `data.fraction`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.grid import Grid
from orchestrator.analysis.intervals import rounding_noise
from orchestrator.analysis.sequential import Looks
from orchestrator.analysis.verdicts import Verdict, bounds, verdict
from orchestrator.datasets.parts import grouped
from orchestrator.study.record import Study, Variant


@dataclass(frozen=True)
class Gain:
    """Over the next smaller fraction, paired by seed. Its interval covers the images too."""

    difference: float
    low: float
    high: float
    verdict: Verdict


@dataclass(frozen=True)
class Point:
    variant: str
    images: int
    mean: float
    low: float
    high: float
    """Over seeds and folds. The validation images are the same at every point, and left out."""
    gain: Gain | None


@dataclass(frozen=True)
class Curve:
    name: str
    """The levels of the other factors."""
    points: list[Point]
    """From the fewest images to the most."""


def curves(study: Study, grid: Grid) -> list[Curve]:
    """The points' intervals hold together, and so do the gains'."""
    lines = _lines(study)
    if not lines:
        return []
    row = {name: index for index, name in enumerate(grid.variants)}
    names = list(dict.fromkeys(each.name for line in lines.values() for each in line))
    steps = [(a.name, b.name) for line in lines.values() for a, b in pairwise(line)]
    own = [row[name] for name in names]
    fewer, more = ([row[name] for name in side] for side in zip(*steps, strict=True))
    means = _estimates(replace(grid, replicates=None), lambda rows: rows[own], grid.flat[own])
    gaps = _estimates(
        grid, lambda rows: rows[more] - rows[fewer], grid.flat[more] & grid.flat[fewer]
    )
    scores, gains = dict(zip(names, means, strict=True)), dict(zip(steps, gaps, strict=True))
    # An interval wider than the metric's range says nothing.
    gains = {step: (g[0], -inf, inf) if g[2] - g[1] > grid.span else g for step, g in gains.items()}

    def point(before: Variant | None, variant: Variant) -> Point:
        mean, low, high = scores[variant.name]
        if np.isfinite([low, grid.span]).all():
            low, high = max(low, 0), min(high, grid.span)
        gap = gains[before.name, variant.name] if before else None
        gain = Gain(*gap, verdict(*gap[1:], grid.better)) if gap else None
        return Point(variant.name, variant.images, mean, low, high, gain)

    return [Curve(name, list(map(point, [None, *line], line))) for name, line in lines.items()]


def _lines(study: Study) -> dict[str, list[Variant]]:
    """A factor with both kinds of level has two lines, which meet at the whole training split."""
    factor, lines = study.fraction_factor, {}

    def others(variant: Variant) -> str:
        return "+".join(str(level) for name, level in variant.levels.items() if name != factor)

    for name, variants in grouped(study.variants if factor else (), others).items():
        whole = [each for each in variants if each.settings.get("data.fraction", 1) == 1]
        rest = (each for each in variants if each not in whole)
        kinds = grouped(rest, lambda each: bool(each.settings.get("data.equal_updates")))
        for equal, own in kinds.items():
            label = ", ".join(filter(None, [name, "equal updates" * equal]))
            lines[label or "equal epochs"] = sorted(own + whole, key=lambda each: each.images)
    return {name: line for name, line in lines.items() if len(line) > 1}


def _estimates(
    grid: Grid, contrast: Callable[[NDArray], NDArray], flat: NDArray
) -> list[tuple[float, float, float]]:
    """The mean and the interval of each row that `contrast` gives, on all the seeds that it has."""
    floor = np.where(flat, inf, rounding_noise(grid.first_look))
    looks = Looks(grid.differences(contrast, floor), replace(grid.rule, common=False))
    found = looks.at(np.full(len(flat), grid.scores.shape[1]))
    pairs = zip(found.mean.tolist(), found.half_width.tolist(), strict=True)
    return [(mean, *bounds(mean, half_width)) for mean, half_width in pairs]
