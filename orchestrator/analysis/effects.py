"""Main effects and two-way interactions of crossed factors."""

from dataclasses import dataclass, replace
from itertools import combinations, product
from math import inf, prod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis import intervals
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.sequential import follow
from orchestrator.analysis.verdicts import Verdict, bounds, verdict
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

    weights = np.array(list(contrasts.values()))
    # Scaled to be as noisy as a difference of two variants, so that they can share a variance.
    scales = np.linalg.norm(weights, axis=1) / np.sqrt(2)
    weights /= scales[:, None]

    def contrast(rows: NDArray) -> NDArray:
        missing = np.tensordot(np.abs(weights), np.isnan(rows), 1) > 0
        return np.where(missing, np.nan, np.tensordot(weights, np.nan_to_num(rows), 1))

    varies = (intervals.moments(grid.first_look).variance > 1e-24).any()
    floor = np.full(len(weights), intervals.rounding_noise(grid.first_look) if varies else inf)
    # Later seeds go to variants picked by their scores, so only the first are a fair sample.
    rule = replace(grid.rule, last=grid.looks[0], common=False)
    found = follow(grid.differences(contrast, floor), rule).found
    result = []
    for index, name in enumerate(contrasts):
        mean, half_width = (float(scales[index] * each[index]) for each in found[:2])
        low, high = bounds(mean, half_width)
        kind: Literal["main", "interaction"] = "main" if name in mains else "interaction"
        decision = verdict(low, high, grid.better)
        result.append(Effect(kind, name, mean, low, high, decision, int(found.size[index])))
    return result
