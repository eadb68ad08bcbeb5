"""One metric's scores, laid out by variant and seed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Self

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.intervals import rounds
from orchestrator.study.record import Direction, Study

WAITING = ("pending", "running")


@dataclass(frozen=True)
class Grid:
    variants: list[str]
    """The baseline first."""
    seeds: list[int]
    scores: NDArray
    """(variants, seeds), NaN without a finished score."""
    lost: NDArray
    """(variants, seeds): the trial ended without a score."""
    looks: list[int]
    """How many of the seeds each round of adaptive seeds has; all of them when seeds are fixed."""
    better: Direction

    @property
    def ended(self) -> NDArray:
        return np.isfinite(self.scores) | self.lost

    @classmethod
    def of_runs(
        cls,
        variants: Sequence[str],
        runs: Iterable[tuple[str, int, str, float | None]],
        seeds: Sequence[int],
        better: Direction,
        looks: Sequence[int] = (),
    ) -> Self:
        """From rows of variant, seed, status and score."""
        row = {name: index for index, name in enumerate(variants)}
        column = {seed: index for index, seed in enumerate(seeds)}
        scores = np.full((len(variants), len(seeds)), np.nan)
        lost = np.zeros(scores.shape, bool)
        for variant, seed, status, score in runs:
            if status == "finished" and score is not None and isfinite(score):
                scores[row[variant], column[seed]] = score
            elif status not in WAITING:
                lost[row[variant], column[seed]] = True
        looks = list(looks) or [max(len(seeds), 1)]
        return cls(list(variants), list(seeds), scores, lost, looks, better)

    @classmethod
    def of_study(cls, study: Study) -> Self:
        """The `compare` trials: those of a search chose its finalists, so they flatter them."""
        trials = [trial for trial in study.trials if trial.stage == "compare"]
        entered = {trial.variant for trial in trials}
        names = [v.name for v in study.variants if study.search is None or v.name in entered]
        seeds = {trial.seed for trial in trials}
        looks = rounds(study.seeds, study.max_seeds) if study.max_seeds else []
        if looks:
            first = min(seeds, default=0)
            seeds |= set(range(first, first + looks[-1]))
        metric = study.deciding
        return cls.of_runs(
            list(dict.fromkeys([study.baseline, *names] if study.baseline else names)),
            ((t.variant, t.seed, t.status, t.metrics.get(metric)) for t in trials),
            sorted(seeds),
            study.better,
            looks,
        )
