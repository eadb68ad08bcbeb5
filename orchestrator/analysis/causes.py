"""The cause of each clear verdict: the kind of error that changed most, and where the change lies.

A cause is looked for only behind a verdict, so a study names a false one no more often than it
gives a false verdict. That leaves each test here its plain level, which a few seeds can reach.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.explanation import Aspect, Difference, Explanation
from orchestrator.analysis.measures import is_fraction
from orchestrator.analysis.profiles import WHOLE
from orchestrator.analysis.sequential import Rule
from orchestrator.analysis.verdicts import Comparison, bounds

ONE_SIDED = 0.1
"""The two-sided level that makes a test 5% in the direction of the verdict."""
LEAST_SHARE = 1 / 3
"""A cause has this share of the change in mAP, and of all changes that go the verdict's way."""
LOOSE = Aspect("error", "loose")
"""Not one of the six kinds: what boxes that pass at IoU 0.5 lose at the metric's stricter ones."""


@dataclass(frozen=True)
class Cause:
    variant: str
    better: bool
    errors: list[Difference]
    """One kind of error, or two that share the change. None if only its place is clear."""
    place: Difference | None
    """The size, class or slice in which it differs clearly more than in the others."""
    objects: Difference | None
    """The size whose share of objects found differs clearly more than the other sizes' does."""


def causes(explanation: Explanation) -> list[Cause]:
    """The champion's first, and then by the size of the difference."""
    findings, study = explanation.findings, explanation.findings.study
    verdicts = [c for c in findings.comparisons if c.verdict != "unclear" and not c.equivalent]
    # Errors on the whole validation split say nothing about a loss, a time or one class's score.
    about_accuracy = is_fraction(study.metric) and not study.metric.startswith(("class/", "set/"))
    if not (verdicts and about_accuracy and explanation.profiles):
        return []
    whole = explanation.values(WHOLE)
    errors = {
        each: explanation.values(each) for each in explanation.aspects if each.group == "error"
    }
    if errors:
        errors[LOOSE] = explanation.values("iou/0.50") - whole
    overall, *kinds = _tested(explanation, {Aspect("whole", ""): whole} | errors, ONE_SIDED)
    places = _Contrasts(explanation, ("size", "class", "slice"))
    objects = _Contrasts(explanation, ("found",))

    def cause(found: Comparison) -> Cause | None:
        name, sign = found.variant, 1 if found.verdict == "better" else -1
        if (change := sign * overall[name].difference) > 0:
            leading = _leading([kind[name] for kind in kinds], -sign, change)
            place, size = places.standing_out(name, sign), objects.standing_out(name, sign)
            if leading or place:
                return Cause(name, sign > 0, leading, place, size)
        return None

    best = findings.best.name if findings.best else ""
    verdicts.sort(key=lambda each: (each.variant != best, -abs(each.difference)))
    return list(filter(None, map(cause, verdicts)))


def _tested(
    explanation: Explanation, values: dict[Aspect, NDArray], alpha: float
) -> list[dict[str, Difference]]:
    """For each aspect, each variant's difference with an interval of its own."""
    if not values:
        return []
    variants, stacked = explanation.findings.grid.variants, np.stack(list(values.values()))
    paired = explanation.paired(stacked, Rule(1, 1, alpha=alpha), together=False)
    return [
        {
            name: Difference(name, aspect, mean, gap, *bounds(gap, half_width))
            for name, mean, gap, half_width in zip(variants, *rows, strict=True)
        }
        for aspect, *rows in zip(values, *(each.tolist() for each in paired), strict=True)
    ]


def _leading(kinds: list[Difference], sign: int, change: float) -> list[Difference]:
    """`sign` is the way in which an error's cost must move, and `change` that of the mAP."""
    moved = [each for each in kinds if sign * each.difference > 0]
    moved.sort(key=lambda each: -abs(each.difference))
    if not (moved and moved[0].clear):
        return []
    first, *rest = moved
    named = [first, *(k for k in rest[:1] if k.clear and k.difference / first.difference >= 0.5)]
    explained, total = (sum(abs(each.difference) for each in some) for some in (named, moved))
    return named if explained >= LEAST_SHARE * max(total, change) else []


class _Contrasts:
    """Each size or class against the mean of the others, and each slice against the whole."""

    def __init__(self, explanation: Explanation, groups: tuple[str, ...]) -> None:
        aspects = [a for a in explanation.aspects if a.group in groups and explanation.measured(a)]
        own, contrasts = {aspect: explanation.values(aspect) for aspect in aspects}, {}
        for group in groups:
            members = [aspect for aspect in aspects if aspect.group == group]
            total = sum(np.nan_to_num(own[each]) for each in members)
            count = sum(np.isfinite(own[each]) for each in members)
            for aspect in members:
                if group == "slice":
                    contrasts[aspect] = own[aspect] - explanation.values(WHOLE)
                elif len(members) > 1:
                    with np.errstate(invalid="ignore"):
                        contrasts[aspect] = own[aspect] - (total - own[aspect]) / (count - 1)
        self._own = _tested(explanation, {each: own[each] for each in contrasts}, ONE_SIDED)
        self._contrasts = _tested(explanation, contrasts, ONE_SIDED / max(len(contrasts), 1))

    def standing_out(self, variant: str, sign: int) -> Difference | None:
        pairs = zip(self._own, self._contrasts, strict=True)
        passed = [
            own[variant]
            for own, contrast in pairs
            if all(d.clear and sign * d.difference > 0 for d in (own[variant], contrast[variant]))
            and _out_of_proportion(own[variant], contrast[variant])
        ]
        return max(passed, key=lambda each: abs(each.difference), default=None)


def _out_of_proportion(own: Difference, contrast: Difference) -> bool:
    """When all scores shrink by the same share, the highest loses the most points by itself."""
    value, difference = own.value - contrast.value, own.difference - contrast.difference
    others, itself = max(value, value - difference), max(own.value, own.value - own.difference)
    return abs(own.difference) * others > difference * np.sign(own.difference) * itself
