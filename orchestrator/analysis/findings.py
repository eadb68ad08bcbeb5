"""What a study's trials say: each variant's standing, and the champion."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, isfinite, nan
from statistics import fmean, median

import numpy as np

from orchestrator.analysis.effects import Effect, effects
from orchestrator.analysis.floor import too_low
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.measures import Scale
from orchestrator.analysis.seeds import next_round
from orchestrator.analysis.verdicts import Comparison, contenders, judge
from orchestrator.study.record import Metric, Study, Trial, Variant


@dataclass(frozen=True)
class Standing:
    """One variant's `compare` trials."""

    variant: Variant
    trials: list[Trial]
    finished: list[Trial]
    """Those with a score in the study's metric."""
    missing: int
    """Planned trials that were never begun."""
    comparison: Comparison | None
    """None for the baseline."""
    baseline: "Standing | None"
    stranded: int = 0
    """Scored trials that are not in `finished`, since another fold of their seed has no score."""

    @property
    def name(self) -> str:
        return self.variant.name

    @property
    def seeds(self) -> int:
        """How many have a score."""
        return len({trial.seed for trial in self.finished})

    def values(self, metric: str) -> list[float]:
        return [value for t in self.finished if isfinite(value := t.metrics.get(metric, nan))]

    def mean(self, metric: str) -> float:
        return fmean(self.values(metric) or [nan])

    def on(self, seeds: Collection[int]) -> "Standing":
        """With only the scores of these seeds."""
        return replace(self, finished=[trial for trial in self.finished if trial.seed in seeds])

    def sides(self, metric: str) -> tuple["Standing", "Standing"]:
        """Itself and the baseline, on the verdict's seeds where both have this metric.

        A verdict without pairs is unpaired and uses every seed, or else has no difference at all.
        """
        found, baseline = self.comparison, self.baseline or self
        if found is None or (not found.seeds and isfinite(found.difference)):
            return self, baseline
        seeds = set(found.seeds)
        for side in (self, baseline):
            seeds &= {t.seed for t in side.finished if isfinite(t.metrics.get(metric, nan))}
        return self.on(seeds), baseline.on(seeds)

    def difference(self, metric: str) -> float:
        own, baseline = self.sides(metric)
        return own.mean(metric) - baseline.mean(metric)

    def adjusted(self, metric: str) -> float:
        """The baseline's mean plus its difference, so that luck in its seeds does not count.

        That is the plain mean whenever it has the baseline's seeds.
        """
        adjusted = (self.baseline or self).mean(metric) + self.difference(metric)
        return adjusted if isfinite(adjusted) else self.mean(metric)

    def spread(self, metric: str) -> float:
        values = self.values(metric)
        return float(np.std(values, ddof=1)) if len(values) > 1 else nan

    @cached_property
    def counts(self) -> Counter[str]:
        """Trials by status. `unscored` ones finished without the study's metric."""
        counts: Counter[str] = Counter(trial.status for trial in self.trials)
        counts["unscored"] = counts["finished"] - len(self.finished) - self.stranded
        counts["left out with their seed"] = self.stranded
        counts["finished"] = len(self.finished)
        counts["missing"] = self.missing
        return +counts

    @property
    def lost(self) -> int:
        return self.counts["failed"] + self.counts["pruned"] + self.counts["unscored"]


@dataclass(frozen=True)
class Guard:
    """A second metric, on which the champion may not fall far behind the baseline."""

    metric: Metric
    comparisons: dict[str, Comparison]
    """By variant."""
    broken_by: set[str]
    """The variants that keep too little of it, or are clearly worse on it."""


class Findings:
    """A study without a baseline has standings, but no comparisons and no champion."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.grid = Grid.of_study(study)
        self.label = study.declared(study.metric).label
        self.deciding = study.deciding
        """The key of the score that is compared, which may be the metric's mean over views."""
        self.views = f"{len(study.views) + 1}-view" if study.deciding_views else ""
        self.deciding_label = f"{self.views} {self.label}".lstrip()
        self._scales: dict[str, Scale] = {}
        self.comparisons = judge(self.grid) if study.baseline else []
        self.too_low = too_low(study) if self.comparisons else None
        """The best variant's mAP50, if that is too low for any verdict."""
        if self.too_low is not None:
            self.comparisons = [comparison.withheld() for comparison in self.comparisons]
        compared = {comparison.variant: comparison for comparison in self.comparisons}
        variants = {variant.name: variant for variant in study.variants}
        trials = defaultdict(list)
        for trial in sorted(study.trials, key=lambda trial: trial.seed):
            if trial.stage == "compare":
                trials[trial.variant].append(trial)
        self.standings: list[Standing] = []
        for name in self.grid.variants:
            if name in variants:
                own = trials[name]
                scored, folds = [trial for trial in own if self.scored(trial)], study.folds or 1
                finished = study.whole_seeds(scored)
                missing = max(study.seeds * folds - len(own), 0) if own or not study.search else 0
                comparison = compared.get(name)
                baseline = self.standings[0] if self.standings and comparison else None
                standing = Standing(variants[name], own, finished, missing, comparison, baseline)
                self.standings.append(replace(standing, stranded=len(scored) - len(finished)))
        self.scale = self.scale_of(study.metric)

    @property
    def has_verdicts(self) -> bool:
        return bool(self.comparisons) and self.too_low is None

    def scored(self, trial: Trial) -> bool:
        """Where nothing is ranked, a trial counts without the study's metric too."""
        has_metric = isfinite(trial.metrics.get(self.study.metric, nan))
        return trial.status == "finished" and (has_metric or not self.study.baseline)

    def scale_of(self, metric: str) -> Scale:
        """With the decimals that show the usual spread over seeds, and the usual interval."""
        if metric not in self._scales:
            scores = np.array([trial.metrics.get(metric, nan) for trial in self.study.trials])
            scale = Scale.of(metric, scores, self.study.declared(metric).percent)
            spreads = [standing.spread(metric) for standing in self.standings]
            widths = [(c.high - c.low) / 2 for c in self.comparisons if metric == self.study.metric]
            size = np.abs(scores[np.isfinite(scores)]).max(initial=0)
            for amounts in (spreads, widths):
                usual = median([each for each in amounts if 0 < each < inf] or [nan])
                scale = scale.showing(usual, size)
            self._scales[metric] = scale
        return self._scales[metric]

    def amount(self, value: float) -> str:
        """A difference in the study's metric, with its unit or else the metric's name."""
        return self.scale.amount(value) + ("" if self.scale.unit else f" in {self.label}")

    @cached_property
    def guards(self) -> list[Guard]:
        declared = self.study.metrics if self.comparisons else []
        return [
            self._guard(metric, metric.keep)
            for metric in declared
            if metric.keep is not None and metric.name != self.study.metric
        ]

    def _guard(self, metric: Metric, keep: float) -> Guard:
        study = self.study.model_copy(update={"metric": metric.name, "better": metric.better})
        judged = judge(replace(Grid.of_study(study), stated_margin=0))
        comparisons = {comparison.variant: comparison for comparison in judged}
        reference, sign = self.baseline.mean(metric.name), 1 if metric.better == "higher" else -1
        worst = sign * reference - (1 - keep + 1e-12) * abs(reference)

        def keeps(standing: Standing) -> bool:
            """Not if it lacks the metric, whose mean is then NaN."""
            enough = sign * standing.adjusted(metric.name) >= worst
            return enough and comparisons[standing.name].verdict != "worse"

        rivals = self.standings[1:] if isfinite(reference) else []
        return Guard(metric, comparisons, {s.name for s in rivals if s.finished and not keeps(s)})

    def breaks_guard(self, standing: Standing) -> bool:
        return any(standing.name in guard.broken_by for guard in self.guards)

    @cached_property
    def baseline(self) -> Standing:
        return self.standings[0]

    @cached_property
    def ranked(self) -> list[Standing]:
        """Best first. Ties go to the baseline, then to the file's order."""
        sign, metric = -1 if self.study.better == "higher" else 1, self.deciding
        return sorted(
            self.standings,
            key=lambda s: sign * round(s.adjusted(metric), 12) if s.finished else np.inf,
        )

    @cached_property
    def best(self) -> Standing | None:
        """The best of the variants that lost the smallest share of their trials, normally none.

        The baseline is the incumbent: its lost trials never hand the title to a lower score.
        A variant that breaks a guard is no candidate.
        """
        if not self.study.baseline:
            return None
        candidates = [s for s in self.ranked if s.finished and not self.breaks_guard(s)]
        sound = min(candidates, key=lambda s: s.lost / (s.lost + len(s.finished)), default=None)
        return next((s for s in candidates if s is sound or s is self.baseline), None)

    @cached_property
    def contenders(self) -> list[str]:
        """The variants that cannot be told from `best`, the best of them first."""
        tied = set(contenders(self.grid, self.best.name)) if self.best else set()
        return [standing.name for standing in self.ranked if standing.name in tied]

    @cached_property
    def champion(self) -> Trial | None:
        return self.median_trial(self.best) if self.best else None

    def median_trial(self, standing: Standing) -> Trial:
        """Of an even number, the worse of the middle two."""
        metric, lower = self.deciding, self.study.better == "lower"
        ordered = sorted(standing.finished, key=lambda trial: trial.metrics[metric], reverse=lower)
        return ordered[(len(ordered) - 1) // 2]

    def leaders(self, count: int) -> list[Standing]:
        """The baseline, the champion and the best of the rest: `count` in all, in file order."""
        if not self.study.baseline:
            return self.standings[:count]
        order = [self.baseline, self.best or self.baseline, *self.ranked]
        names = set(list(dict.fromkeys(standing.name for standing in order))[:count])
        return [standing for standing in self.standings if standing.name in names]

    @cached_property
    def effects(self) -> list[Effect]:
        """An interval wider than the metric's range says nothing, and is left out."""
        found = effects(self.study, self.grid) if self.has_verdicts else []
        wide = [each.high - each.low > self.grid.span for each in found]
        blank = partial(replace, low=-inf, high=inf, verdict="unclear")
        return [blank(each) if useless else each for each, useless in zip(found, wide, strict=True)]

    @cached_property
    def pairing_gain(self) -> float | None:
        gains = [c.pairing_gain for c in self.comparisons if c.pairing_gain is not None]
        return median(gains) if gains else None

    @cached_property
    def searched(self) -> list[Trial]:
        """The search's finished trials, best first."""
        trials = [t for t in self.study.trials if t.stage == "search" and self.scored(t)]
        higher = self.study.better == "higher"
        return sorted(trials, key=lambda trial: trial.metrics[self.study.metric], reverse=higher)

    @property
    def waiting(self) -> int:
        return sum(trial.status in ("pending", "running") for trial in self.study.counted)

    @cached_property
    def unfinished(self) -> bool:
        """It is still running, or was interrupted. To use up its hours is to finish."""
        return bool(self.waiting or (not self.study.out_of_time and next_round(self.study)))


def champion(study: Study) -> Trial | None:
    """The median seed of the best variant. See `Findings.best`."""
    return Findings(study).champion
