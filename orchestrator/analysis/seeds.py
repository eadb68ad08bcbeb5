"""Which seeds an adaptive study still needs, by the same looks that its report replays."""

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.floor import too_low
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.verdicts import outcome
from orchestrator.study.record import Study, Trial


def next_round(study: Study, ahead: int = 0) -> list[tuple[str, int]]:
    """The (variant, seed) pairs that the next look needs and that have not ended, seed by seed.

    With `ahead`, the open variants get so many seeds more. It is empty once the study is finished.
    """
    if study.max_seeds is None or not study.baseline:
        return []
    grid = Grid.of_study(study)
    counts = _seed_counts(grid, ahead)
    if too_low(study) is not None:  # No number of seeds would give a verdict.
        counts = np.minimum(counts, grid.looks[0])
    ended = np.pad(grid.ended, ((0, 0), (0, ahead + 1)))
    missing = (np.arange(ended.shape[1]) < counts[:, None]) & ~ended
    return [(grid.variants[row], grid.seeds[0] + i) for i, row in np.argwhere(missing.T).tolist()]


def spare_trials(study: Study) -> list[Trial]:
    """Those of a finished study that were trained ahead, and that no look came to need."""
    if study.max_seeds is None or not study.baseline:
        return []
    grid = Grid.of_study(study)
    ends = dict(zip(grid.variants, grid.seeds[0] + _seed_counts(grid, 0), strict=True))
    return [t for t in study.trials if t.stage == "compare" and t.seed >= ends[t.variant]]


def _seed_counts(grid: Grid, ahead: int) -> NDArray:
    """How many seeds each variant should have. The baseline runs as long as any other."""
    first, last = grid.looks[0], grid.looks[-1]
    if len(grid.variants) < 2:
        return np.array([first])
    _, seeds, _, stopped = outcome(grid)
    begun = (grid.ended[1:, :first] & grid.ended[0, :first]).all(1)
    counts = np.where(stopped, seeds, np.minimum(seeds + begun + ahead, last))
    return np.append(counts.max(), counts)
