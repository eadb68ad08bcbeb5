"""Each variant against the baseline in every part of its score.

The intervals are those of the verdicts: paired by seed, covering the choice of images or folds,
and valid at whichever seed a comparison stopped. Bonferroni's rule makes them hold together, over
the kinds of error and over all other parts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.evidence import Evidence
from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.intervals import rounding_noise
from orchestrator.analysis.measures import is_fraction
from orchestrator.analysis.profiles import SIZES, Profile, profile, split_metric
from orchestrator.analysis.sequential import Differences, Looks, Rule
from orchestrator.analysis.verdicts import bounds
from orchestrator.datasets.parts import grouped
from orchestrator.study.record import Study, Trial, optional
from orchestrator.workspace import Workspace

GROUPS = ("error", "size", "found", "class", "slice", "iou")


class Aspect(NamedTuple):
    """One part of a score, such as the class `ship`."""

    group: str
    name: str


@dataclass(frozen=True)
class Difference:
    """One variant in one aspect, on the seeds of its verdict. Scores are fractions."""

    variant: str
    aspect: Aspect
    value: float
    difference: float
    low: float
    high: float

    @property
    def clear(self) -> bool:
        return self.low > 0 or self.high < 0


class Paired(NamedTuple):
    """(aspects, variants) each. The baseline's difference and half-width are 0."""

    mean: NDArray
    difference: NDArray
    half_width: NDArray


class Explanation:
    """`profiles` are by identity. What none of them has is taken from the trials' metrics."""

    def __init__(self, findings: Findings, profiles: Mapping[str, Profile]) -> None:
        self.findings, self.profiles, study = findings, profiles, findings.study
        self._trials = _compared(findings)
        self._profiled = dict.fromkeys(key for each in profiles.values() for key in each.parts)
        stored = _fractions(self._trials)
        own = study.metric.rpartition("/")[2]
        by_part = any(k.startswith(("class/", "set/")) and k.endswith(f"/{own}") for k in stored)
        is_accuracy = is_fraction(own) and study.better == "higher"
        self.metric = own if by_part and is_accuracy else split_metric(study)
        """That of the classes and the slices."""
        named = ((self._aspect(key), key) for key in self._profiled | stored)
        self._keys = {aspect: key for aspect, key in named if aspect}
        self.aspects = sorted(self._keys, key=lambda aspect: GROUPS.index(aspect.group))

    def _aspect(self, key: str) -> Aspect | None:
        prefix, _, rest = key.partition("/")
        if prefix in ("class", "set"):
            name, _, metric = rest.rpartition("/")
            group = "slice" if prefix == "set" else prefix
            return Aspect(group, name) if metric == self.metric else None
        if key in (f"map_{size}" for size in SIZES):
            return Aspect("size", key.removeprefix("map_"))
        return Aspect(prefix, rest) if rest and key in self._profiled else None

    def measured(self, aspect: Aspect) -> bool:
        """Whether it comes from the matches, and so has the views and covers the images."""
        return self._keys[aspect] in self._profiled

    @cached_property
    def _values(self) -> dict[str, NDArray]:
        grid, keys = self.findings.grid, [*(self._profiled | dict.fromkeys(self._keys.values()))]
        widths = (len(values) for each in self.profiles.values() for values in each.parts.values())
        shape = *grid.scores.shape, self.findings.study.folds or 1, max(widths, default=1)
        values = np.full((len(keys), *shape), np.nan)
        row = {name: index for index, name in enumerate(grid.variants)}
        column = {seed: index for index, seed in enumerate(grid.seeds)}
        for trial in self._trials:
            own = values[:, row[trial.variant], column[trial.seed], trial.fold or 0]
            parts = self.profiles[trial.identity].parts if trial.identity in self.profiles else {}
            for index, key in enumerate(keys):
                if key in self._profiled:
                    own[index] = parts.get(key, nan)
                else:
                    own[index, 0] = trial.metrics.get(key, nan)
        return dict(zip(keys, values, strict=True))

    def values(self, of: Aspect | str) -> NDArray:
        """(variants, seeds, folds, 1 + replicates) of an aspect, or of a profile's part by name."""
        return self._values[of if isinstance(of, str) else self._keys[of]]

    @cached_property
    def differences(self) -> list[Difference]:
        """By aspect, then by variant, the baseline first."""
        grid, found = self.findings.grid, []
        for aspects in grouped(self.aspects, lambda aspect: aspect.group == "error").values():
            values = np.stack([self.values(aspect) for aspect in aspects])
            # An error that no trial makes, such as a wrong class where there is one, needs no test.
            tested = np.nan_to_num(values[..., 0]).any((1, 2, 3))
            paired = self.paired(
                values, replace(grid.rule, alpha=grid.alpha / max(tested.sum(), 1))
            )
            paired.half_width[~tested[:, None] & np.isfinite(paired.half_width)] = 0
            for aspect, *rows in zip(aspects, *(each.tolist() for each in paired), strict=True):
                for variant, mean, gap, half_width in zip(grid.variants, *rows, strict=True):
                    if isfinite(mean):
                        ends = _within_range(*bounds(gap, half_width), mean - gap, grid.span)
                        found.append(Difference(variant, aspect, mean, gap, *ends))
        return found

    def paired(self, values: NDArray, rule: Rule, *, together: bool = True) -> Paired:
        """Of several `values`, stacked. Without `together`, each variant is tested on its own."""
        found = np.full((3, *values.shape[:2]), np.nan)
        in_fold = np.isfinite(values[..., 0]).any((1, 2))  # A fold may lack a class or a slice.
        for folds, rows in grouped(range(len(values)), lambda row: tuple(in_fold[row])).items():
            if any(folds):
                found[:, rows] = self._paired(values[rows].compress(folds, 3), rule, together)
        return Paired(*found)

    def _paired(self, values: NDArray, rule: Rule, together: bool) -> Paired:
        grid, scores = self.findings.grid, values[..., 0].mean(-1)
        looks = [grid.looks[0] + each.look for each in self.findings.comparisons]
        seeds = np.array([scores.shape[-1], *looks])
        used = np.isfinite(scores - scores[:, :1]) & (np.arange(seeds[0]) < seeds[:, None])
        used |= np.isfinite(scores) & ~used.any(-1, keepdims=True)
        with np.errstate(invalid="ignore"):
            found = Paired(
                np.where(used, scores, 0).sum(-1) / used.sum(-1), *np.zeros((2, *used.shape[:2]))
            )
        if not looks:
            return found
        # Comparisons run along the axis before the seeds. With one there, each stands alone.
        shape = (len(values), len(looks)) + (() if together else (1,))
        gaps = (values[:, 1:] - values[:, :1]).reshape(*shape, *values.shape[2:])
        noise = [[rounding_noise(each[:, : grid.looks[0]])] for each in scores]
        differences = Differences(
            gaps[..., 0].mean(-1),
            np.where(grid.flat[1:] & grid.flat[0], np.inf, noise).reshape(shape),
            replicates=gaps[..., 0, 1:] if values.shape[-1] > 1 else None,
            by_fold=gaps[..., 0] if values.shape[-2] > 1 else None,
        )
        intervals = Looks(differences, rule).at(np.tile(seeds[1:], len(values)).reshape(shape))
        found.difference[:, 1:] = intervals.mean.reshape(shape[:2])
        found.half_width[:, 1:] = intervals.half_width.reshape(shape[:2])
        return found

    def precisions(self, standing: Standing) -> NDArray:
        """(seeds, recalls): each seed's precision-recall curve, as a mean over its folds."""
        own = (trial for trial in standing.finished if trial.identity in self.profiles)
        by_seed = grouped(own, lambda trial: trial.seed).values()
        return np.array(
            [np.mean([self.profiles[t.identity].precision for t in each], 0) for each in by_seed]
        )


def _within_range(low: float, high: float, baseline: float, span: float) -> tuple[float, float]:
    """A variant's own value lies between 0 and the top of the range."""
    top = span if isfinite(span) else 1
    return (max(low, -baseline), min(high, top - baseline)) if isfinite(low) else (low, high)


def _fractions(trials: list[Trial]) -> dict[str, None]:
    """The metrics that always lie between 0 and 1. A program may report its own in percent."""
    keys = dict.fromkeys(key for trial in trials for key in trial.metrics)
    others = {
        key for trial in trials for key, value in trial.metrics.items() if not 0 <= value <= 1
    }
    return {key: None for key in keys if key not in others}


def _compared(findings: Findings) -> list[Trial]:
    standings = findings.standings if findings.study.baseline else []
    return [trial for standing in standings for trial in standing.finished]


def profiles_of(study: Study, trials: list[Trial], workspace: Workspace) -> dict[str, Profile]:
    """By identity. A trial whose files cannot be read is left out, with a note in the study."""
    profiles, problems = {}, list[str]()
    evidence, views = Evidence(study, workspace), study.deciding_views
    for trial in trials:
        with optional("The analysis of a trial's errors", problems):
            if found := profile(evidence, trial, views):
                profiles[trial.identity] = found
    study.notes += [note for note in problems[:1] if note not in study.notes]
    return profiles


def explain(findings: Findings, workspace: Workspace) -> Explanation:
    return Explanation(findings, profiles_of(findings.study, _compared(findings), workspace))
