"""What it would take to settle the comparisons that are still open."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Literal

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.sequential import MOST_SEEDS
from orchestrator.analysis.timing import Pace
from orchestrator.analysis.verdicts import Comparison
from orchestrator.study.schema import MAX_TRIALS

FIRST_SEEDS = 3
"""For a study that has too few for an interval."""
FOLDS = 5


@dataclass(frozen=True)
class Settling:
    by: Literal["first seeds", "more seeds", "folds"]
    variants: list[str]
    """Those that it is for."""
    seeds: int
    """In all, for the variant that needs the most."""
    trials: int
    """That are still to be trained."""
    hours: float | None
    """On the study's hardware. None if its trials have no times."""


def open_comparisons(findings: Findings) -> list[Comparison]:
    return [each for each in findings.comparisons if not (each.settled or each.dropped)]


def settling(findings: Findings) -> Settling | None:
    """None if nothing is open, or no run that can be asked for is likely to help."""
    study, open_ = findings.study, open_comparisons(findings)
    folds, has = study.folds or 1, {s.name: len(s.trials) for s in findings.standings}
    most = min(MOST_SEEDS - 1, MAX_TRIALS // (len(has) * folds * study.dataset_count or 1))

    def cost(seeds: dict[str, int]) -> list[str]:
        """A name for each trial to come. The baseline runs as long as any other."""
        seeds = {study.baseline: max(seeds.values())} | seeds
        return [name for name in seeds for _ in range(seeds[name] * folds - has.get(name, 0))]

    by: Literal["first seeds", "more seeds", "folds"]
    if helped := {c.variant: n for c in open_ if (n := c.seeds_needed) and n <= most}:
        by, names, seeds = "more seeds", list(helped), max(helped.values())
        bounded = (each.variant for each in open_ if isfinite(each.low))
        trials = cost({name: helped.get(name, seeds) for name in bounded})
    elif len(findings.grid.seeds) == 1 and (names := [c.variant for c in open_ if c.pairs]):
        by, seeds = "first seeds", FIRST_SEEDS
        trials = cost(dict.fromkeys(has, seeds))
    elif not study.folds and (names := [each.variant for each in open_ if each.needs_images]):
        by, seeds = "folds", study.seeds
        trials = list(has) * seeds * FOLDS
    else:
        return None
    pace = Pace(study)
    hours = pace.together(map(pace.of, trials)) / 3600 if pace else None
    return Settling(by, names, seeds, len(trials), hours)


def together(ways: Sequence[Settling]) -> Settling | None:
    """Those of a study's datasets as one. Seeds come before folds, which start anew."""
    if not ways:
        return None
    by = min(ways, key=lambda way: way.by == "folds").by
    ways = [way for way in ways if way.by == by]
    names = list(dict.fromkeys(name for way in ways for name in way.variants))
    hours = sum(way.hours or 0 for way in ways) or None
    return Settling(by, names, max(w.seeds for w in ways), sum(w.trials for w in ways), hours)
