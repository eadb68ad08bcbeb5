"""An ablation's rows from the baseline to everything, and what each adds to an earlier one."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from orchestrator.analysis.contrasts import gains
from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.verdicts import Verdict, verdict
from orchestrator.study.record import Study, Variant


@dataclass(frozen=True)
class Step:
    variant: str
    before: str
    """The variant that it builds on."""
    difference: float
    low: float
    high: float
    verdict: Verdict
    equivalent: bool
    pairs: int
    survivors: bool


def additions(study: Study, variant: Variant) -> list[tuple[str, str]]:
    """The factors that are not at their first level, with their levels."""
    levels = {factor: str(variant.levels.get(factor)) for factor in study.factors}
    return [(name, level) for name, level in levels.items() if level != study.factors[name][0]]


def in_order(findings: Findings) -> list[Standing]:
    """With crossed factors: none of them, each alone, each pair, and so on. Else the file's order.

    A view's other baseline keeps its place.
    """
    study = findings.study
    place = {variant.name: index for index, variant in enumerate(study.variants)}
    first = study.view.planned.get("baseline", study.baseline) if study.view else study.baseline
    rows = sorted(findings.standings, key=lambda each: (each.name != first, place[each.name]))
    if len(factors := list(study.factors)) < 2:
        return rows

    def rank(standing: Standing) -> tuple[int, list[int]]:
        added = additions(study, standing.variant)
        return len(added), [factors.index(factor) for factor, _ in added]

    return sorted(rows, key=rank)


def steps(findings: Findings) -> list[Step]:
    """Empty where every variant builds on the first, so that the comparisons say it all.

    A step from the baseline is that comparison. The others' intervals hold together.
    """
    study, grid, rows = findings.study, findings.grid, in_order(findings)
    if study.search or not findings.has_verdicts:
        return []
    before = _predecessors(study, [standing.variant for standing in rows])
    if set(before.values()) <= {rows[0].name}:
        return []
    found = gains(grid, [(old, new) for new, old in before.items() if old != study.baseline])
    compared = {comparison.variant: comparison for comparison in findings.comparisons}
    row, result = {name: index for index, name in enumerate(grid.variants)}, []
    for new, old in before.items():
        if old == study.baseline:
            own = compared[new]
            mean, low, high = own.difference, own.low, own.high
            pairs, survivors = own.pairs, own.survivors
        else:
            (mean, low, high), both = found[old, new], [row[old], row[new]]
            pairs = int(np.isfinite(grid.scores[both]).all(0).sum())
            survivors = bool((grid.lost[both] & grid.ended[both].all(0)).any())
        decision, equivalent = verdict(low, high, grid.better), max(-low, high) < grid.margin
        result.append(Step(new, old, mean, low, high, decision, equivalent, pairs, survivors))
    return result


def _predecessors(study: Study, rows: list[Variant]) -> dict[str, str]:
    """For each row but the first, the one that it builds on."""
    first = rows[0]
    if len(study.factors) > 1:  # Itself without its last factor.
        named = {tuple(additions(study, each)): each.name for each in rows}
        return {name: named[key[:-1]] for key, name in named.items() if key and key[:-1] in named}
    # One factor's levels may add up, in their settings or in names such as "A+B".
    base = _entries(first)
    ways: list[Callable[[Variant], set]] = [
        lambda each: _entries(each) - base,
        lambda each: {part.strip() for part in each.name.split("+")} - {"", first.name},
    ]
    for parts_of in ways:
        parts = {each.name: parts_of(each) for each in rows}
        before = {
            name: max(
                (other for other in parts if other == first.name or parts[other] < parts[name]),
                key=lambda other: len(parts[other]),
            )
            for name in list(parts)[1:]
        }
        if set(before.values()) != {first.name}:
            return before
    if _is_ladder(rows) and not study.fraction_factor:  # Fractions have their own curves.
        return {new.name: old.name for old, new in pairwise(rows)}
    return {}


def _entries(variant: Variant) -> set[Hashable]:
    """Its settings, with each entry of a list apart."""
    return {
        (key, json.dumps(entry, sort_keys=True))
        for key, value in variant.settings.items()
        for entry in (value if isinstance(value, list) else [value])
    }


def _is_ladder(rows: list[Variant]) -> bool:
    """The rows differ only in numbers, each of which rises or falls all the way."""
    keys = {key for each in rows for key in each.settings}
    columns = ([each.settings.get(key) for each in rows] for key in keys)
    varied = [values for values in columns if any(value != values[0] for value in values)]
    return bool(varied) and all(
        {type(value) for value in values} <= {int, float}
        and abs(np.sign(np.diff(np.array(values))).sum()) == len(rows) - 1
        for values in varied
    )
