"""Adding seeds, in rounds, only where they can still change the answer."""

import numpy as np

from orchestrator.analysis.grid import Grid
from orchestrator.analysis.verdicts import judge
from orchestrator.study.record import Study


def next_round(study: Study) -> list[tuple[str, int]]:
    """The (variant, seed) pairs to train next, once every trial so far has ended.

    It replays the looks that the report replays, so both rest on the same intervals.
    """
    if study.max_seeds is None or not study.baseline:
        return []
    grid = Grid.of_study(study)
    ended, scored = grid.ended, np.isfinite(grid.scores).any(1)
    wanted = np.zeros_like(ended)
    for row, comparison in enumerate(judge(grid, study.margin), start=1):
        both = [0, row]
        hopeless = (grid.lost[both].any(1) & ~scored[both]).any()
        if comparison.verdict != "unclear" or comparison.equivalent or hopeless:
            continue
        size = next((size for size in grid.looks if not ended[both, :size].all()), 0)
        wanted[both, :size] = True
    return [
        (grid.variants[row], grid.seeds[seed]) for seed, row in np.argwhere((wanted & ~ended).T)
    ]
