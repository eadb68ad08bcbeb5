"""The score against the number of training images, in a study that varies `data.fraction`."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from orchestrator.analysis.contrasts import estimates, gains
from orchestrator.analysis.findings import Findings
from orchestrator.analysis.verdicts import Verdict, verdict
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


def curves(findings: Findings) -> list[Curve]:
    """The points' intervals hold together, and so do the gains'."""
    grid, lines = findings.grid, _lines(findings.study)
    if not lines:
        return []
    row = {name: index for index, name in enumerate(grid.variants)}
    names = list(dict.fromkeys(each.name for line in lines.values() for each in line))
    steps = [(a.name, b.name) for line in lines.values() for a, b in pairwise(line)]
    own = [row[name] for name in names]
    means = estimates(replace(grid, replicates=None), lambda rows: rows[own], grid.flat[own])
    scores, gaps = dict(zip(names, means, strict=True)), gains(grid, steps)

    def point(before: Variant | None, variant: Variant) -> Point:
        mean, low, high = scores[variant.name]
        if np.isfinite([low, grid.span]).all():
            low, high = max(low, 0), min(high, grid.span)
        gap = gaps[before.name, variant.name] if before else None
        gain = Gain(*gap, verdict(*gap[1:], grid.better)) if gap else None
        if gain and findings.too_low is not None:
            gain = replace(gain, verdict="unclear")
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
