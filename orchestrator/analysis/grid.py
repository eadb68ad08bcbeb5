"""One metric's scores, laid out by variant and seed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isfinite
from typing import Self

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.intervals import ALPHA, moments
from orchestrator.analysis.measures import has_range
from orchestrator.analysis.sequential import Differences, Rule
from orchestrator.study.record import Direction, Study, Trial

WAITING = ("pending", "running")
MARGIN_OF_RANGE = 0.01
"""The default margin of a score such as mAP: one point."""
MARGIN_OF_BASELINE = 0.02
"""That of any other metric, as a share of the baseline's mean."""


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
    """The numbers of seeds after which the study may stop. With fixed seeds there is one."""
    better: Direction
    percent: bool = False
    """The metric is a score such as mAP, which has a range."""
    stated_margin: float | None = None
    alpha: float = ALPHA
    replicates: NDArray | None = None
    """(variants, seeds, R): each trial's `replicates`, NaN where it has none."""
    by_fold: NDArray | None = None
    """(variants, seeds, folds) with cross-validation. `scores` are their means."""
    stops: bool = True
    """These comparisons decided the seeds. Otherwise each uses all the seeds that it has."""

    @property
    def ended(self) -> NDArray:
        return np.isfinite(self.scores) | self.lost

    @property
    def first_look(self) -> NDArray:
        """Whatever the stopping rule needs is taken from these scores, so that it never moves."""
        return self.scores[:, : self.looks[0]]

    @cached_property
    def flat(self) -> NDArray:
        """(variants,): its scores ignore the seed, so they are one run repeated."""
        return moments(self.first_look).variance < 1e-24

    @cached_property
    def span(self) -> float:
        """The top of the metric's range, for scores given as fractions or as percentages."""
        known = self.first_look[np.isfinite(self.first_look)]
        tops = (1, 100) if self.percent and (known >= 0).all() else ()
        return next((top for top in tops if (known <= top).all()), inf)

    @cached_property
    def margin(self) -> float:
        """Smaller differences do not matter."""
        if self.stated_margin is not None:
            return self.stated_margin
        if isfinite(self.span):
            return MARGIN_OF_RANGE * self.span
        return MARGIN_OF_BASELINE * abs(
            float(np.nan_to_num(moments(self.first_look[:1]).mean).sum())
        )

    @property
    def rule(self) -> Rule:
        sign = 1 if self.better == "higher" else -1
        return Rule(self.looks[0], self.looks[-1], self.margin, sign, self.alpha)

    def differences(self, contrast: Callable[[NDArray], NDArray], floor: NDArray) -> Differences:
        """`contrast` turns an array with a row per variant into one with a row per comparison."""
        parts = (
            None if each is None else contrast(each) for each in (self.replicates, self.by_fold)
        )
        return Differences(contrast(self.scores), floor, *parts)

    @classmethod
    def of_runs(
        cls,
        variants: Sequence[str],
        runs: Iterable[tuple[str, int, str, float | None, int]],
        seeds: Sequence[int],
        better: Direction,
        looks: Sequence[int] = (),
        folds: int = 0,
    ) -> Self:
        """From rows of variant, seed, status, score and fold, which is 0 without `folds`.

        A seed has a score only if all of its folds have, since some folds are harder than others.
        """
        row = {name: index for index, name in enumerate(variants)}
        column = {seed: index for index, seed in enumerate(seeds)}
        by_fold = np.full((len(variants), max(len(seeds), 1), folds or 1), np.nan)
        ended = np.zeros(by_fold.shape, bool)
        for variant, seed, status, score, fold in runs:
            place = row[variant], column[seed], fold
            ended[place] = status not in WAITING
            if status == "finished" and score is not None and isfinite(score):
                by_fold[place] = score
        scores = by_fold.mean(-1)
        lost, looks = ended.all(-1) & np.isnan(scores), list(looks) or [scores.shape[1]]
        grid = cls(list(variants), list(seeds), scores, lost, looks, better)
        return replace(grid, by_fold=by_fold) if folds else grid

    @classmethod
    def of_study(cls, study: Study) -> Self:
        """The `compare` trials: those of a search chose its finalists, so they flatter them."""
        trials = [trial for trial in study.trials if trial.stage == "compare"]
        entered = {trial.variant for trial in trials}
        names = [v.name for v in study.variants if study.search is None or v.name in entered]
        seeds = {trial.seed for trial in trials}
        looks = range(min(max(study.seeds, 2), study.max_seeds or 1), (study.max_seeds or 0) + 1)
        if looks:
            first = min(seeds, default=0)
            seeds |= set(range(first, max(first + looks[0], max(seeds, default=0))))
        metric, percent = study.deciding, study.declared(study.metric).percent
        grid = cls.of_runs(
            list(dict.fromkeys([study.baseline, *names] if study.baseline else names)),
            ((t.variant, t.seed, t.status, t.metrics.get(metric), t.fold or 0) for t in trials),
            sorted(seeds),
            study.better,
            looks,
            study.folds,
        )
        return replace(
            grid,
            percent=percent or has_range(study.metric, grid.first_look),
            stated_margin=study.margin,
            stops=not study.in_hindsight,
            alpha=ALPHA / study.dataset_count,
            replicates=None if study.folds else grid._replicates(trials, metric),
        )

    def _replicates(self, trials: list[Trial], metric: str) -> NDArray | None:
        known = {
            (t.variant, t.seed): t.replicates[metric] for t in trials if metric in t.replicates
        }
        if not known:
            return None
        replicates = np.full((*self.scores.shape, len(next(iter(known.values())))), np.nan)
        for row, column in np.argwhere(np.isfinite(self.scores)).tolist():
            replicates[row, column] = known.get((self.variants[row], self.seeds[column]), np.nan)
        return replicates
