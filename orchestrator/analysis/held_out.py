"""The champion's gain on data that did not choose it. The best of several flatters itself."""

from dataclasses import dataclass, replace
from math import inf, isfinite, sqrt
from typing import Literal

import numpy as np

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.verdicts import Verdict, judge


@dataclass(frozen=True)
class HeldOut:
    source: Literal["test split", "left-out seeds"]
    difference: float
    low: float = -inf
    high: float = inf
    """Left-out seeds give no interval, since each also chooses for all the others."""
    verdict: Verdict = "unclear"
    covers_images: bool = False
    same_choice: bool | None = None
    """Whether every choice without one seed falls on the champion."""


def held_out(findings: Findings) -> HeldOut | None:
    """None if the baseline is the champion, or nothing is left to measure on."""
    best = findings.best
    if not (best and best.comparison and findings.has_verdicts):
        return None
    return _on_test_split(findings, best.name) or _on_left_out_seeds(findings, best.name)


def _on_test_split(findings: Findings, best: str) -> HeldOut | None:
    study, whole = findings.study, findings.grid
    rows, key = [0, whole.variants.index(best)], f"test/{study.metric}"
    sides = next(each for each in findings.standings if each.name == best).sides(key)
    trials = [trial for side in sides for trial in side.finished]
    if not (trials and isfinite(sides[0].mean(key) - sides[1].mean(key))):
        return None
    pair = study.model_copy(
        update={"trials": trials, "metric": key, "views": [], "max_seeds": None}
    )
    tested = Grid.of_study(pair)
    own = [0, tested.variants.index(best)]  # A search's grid has only the variants with trials.
    grid = replace(
        whole,
        variants=[study.baseline, best],
        seeds=tested.seeds,
        scores=tested.scores[own],
        lost=tested.lost[own],
        looks=tested.looks,
        replicates=None,
        by_fold=None,  # Every fold is tested on the same images.
    )
    if whole.replicates is not None and study.test_images and study.validation_images:
        # Test images are of the same kind, so they move a score alike but for their number.
        columns = [whole.seeds.index(seed) for seed in grid.seeds]
        scale = sqrt(study.validation_images / study.test_images)
        grid = replace(grid, replicates=scale * whole.replicates[rows][:, columns])
    (found,) = judge(grid)
    covered = found.image_half_width is not None
    return HeldOut("test split", found.difference, found.low, found.high, found.verdict, covered)


def _on_left_out_seeds(findings: Findings, best: str) -> HeldOut | None:
    """For each seed, choose on the others and measure that choice on this one."""
    grid, sign = findings.grid, findings.grid.rule.sign
    rivals = {s.name for s in findings.standings if not (s.lost or findings.breaks_guard(s))}
    rows = [0, *(i for i, name in enumerate(grid.variants) if i and name in {best, *rivals})]
    gains = sign * (grid.scores[rows] - grid.scores[0])
    own = rows.index(grid.variants.index(best))
    known = np.isfinite(gains)
    if known[own].sum() < 2:
        return None
    with np.errstate(invalid="ignore", divide="ignore"):
        others = (np.nansum(gains, 1, keepdims=True) - gains) / (known.sum(1, keepdims=True) - 1)
    seeds = np.flatnonzero(known[own])
    chosen = np.where(np.isfinite(others), others, -inf)[:, seeds].argmax(0)
    difference = float(sign * gains[chosen, seeds].mean())
    return HeldOut("left-out seeds", difference, same_choice=bool((chosen == own).all()))
