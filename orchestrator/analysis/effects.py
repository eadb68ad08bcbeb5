"""Main effects and two-way interactions of crossed factors."""

from dataclasses import dataclass
from itertools import combinations, product
from math import inf, isfinite, prod
from typing import Literal

import numpy as np

from orchestrator.analysis import intervals
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.verdicts import Verdict, verdict
from orchestrator.study.record import Study


@dataclass(frozen=True)
class Effect:
    kind: Literal["main", "interaction"]
    name: str
    difference: float
    """Main: a level minus the factor's first. Interaction: what two levels give together beyond
    the sum of what each gives alone. Both are averaged over the other factors."""
    low: float
    high: float
    verdict: Verdict
    seeds: int
    """Those on which every variant involved finished."""


def effects(study: Study, grid: Grid) -> list[Effect]:
    """Intervals hold simultaneously among themselves. Empty unless factors are fully crossed."""
    factors = {name: levels for name, levels in study.factors.items() if len(levels) > 1}
    levels = {variant.name: variant.levels for variant in study.variants}
    cells = [tuple(str(levels.get(v, {}).get(f)) for f in factors) for v in grid.variants]
    if len(factors) < 2 or len(cells) != prod(map(len, factors.values())):
        return []
    if set(cells) != set(product(*factors.values())):
        return []
    signs = [
        {
            f"{factor}: {level}": 1.0 * (column == level) - (column == names[0])
            for level in names[1:]
        }
        for (factor, names), column in zip(factors.items(), np.array(cells).T, strict=True)
    ]
    mains = {name: sign for factor in signs for name, sign in factor.items()}
    contrasts = {name: 2 * sign / np.abs(sign).sum() for name, sign in mains.items()}
    for first, second in combinations(signs, 2):
        for a, b in product(first, second):
            sign = first[a] * second[b]
            contrasts[f"{a} × {b}"] = 4 * sign / np.abs(sign).sum()

    # Later rounds go to variants picked by their scores, so only the first is a fair sample.
    scores = grid.scores[:, : grid.looks[0]]
    weights = np.array(list(contrasts.values()))
    values = np.where(
        np.abs(weights) @ np.isnan(scores) > 0, np.nan, weights @ np.nan_to_num(scores)
    )
    varies = (intervals.student(scores, intervals.ALPHA).spread > 1e-12).any()
    floor = intervals.rounding_noise(scores) * np.linalg.norm(weights, axis=1) / np.sqrt(2)
    found = intervals.student(values, intervals.ALPHA / len(contrasts), floor if varies else inf)
    result = []
    for name, mean, half_width, _, size in zip(
        contrasts, *(a.tolist() for a in found), strict=True
    ):
        low, high = (mean - half_width, mean + half_width) if isfinite(half_width) else (-inf, inf)
        kind: Literal["main", "interaction"] = "main" if name in mains else "interaction"
        result.append(Effect(kind, name, mean, low, high, verdict(low, high, grid.better), size))
    return result
