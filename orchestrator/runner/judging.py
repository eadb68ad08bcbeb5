"""Successive halving for trials that cannot pause. They run on, and are stopped when they lose."""

import math

from orchestrator.search.halving import LAST_USEFUL_RUNG, rungs
from orchestrator.study.record import Trial
from orchestrator.study.schema import SearchSection
from orchestrator.trainers.contract import NOT_FINITE

LONGEST = 100_000
"""Epochs, up to which a trial of unknown length has rungs when `grace_epochs` places the first."""
Row = dict[str, float]


class Rungs:
    """Finds the rows of a running trial's history by which it is judged.

    Where a trainer cannot say how long its trials are, `epochs` is 0. The rungs are then shares of
    the length of the first trial that finishes, and until one has, none is stopped.
    """

    def __init__(self, section: SearchSection, metric: str) -> None:
        self._section, self._metric = section, metric
        self._lengths: dict[int, float] = {}
        """For each number of `epochs`, the last epoch of the first such trial that finished."""

    def nominal(self, epochs: int) -> int:
        """The length that places a trial's rungs."""
        section = self._section
        return epochs or (LONGEST if section.grace_epochs else max(section.halving**2, 1))

    def of(self, epochs: int, warmup_epochs: float) -> list[int]:
        section = self._section
        return rungs(self.nominal(epochs), warmup_epochs, section.halving, section.grace_epochs)

    def finished(self, epochs: int, trial: Trial) -> None:
        self._lengths.setdefault(epochs, trial.history[-1]["epoch"] if trial.history else 0)

    def row(self, epochs: int, rung: int, trial: Trial) -> Row | None:
        """The first that has the metric from the rung on. It is empty if the rung comes too late to
        be of use, and None if the trial is not there yet."""
        length, epoch = self._lengths.get(epochs, epochs or math.inf), float(rung)
        if not (epochs or self._section.grace_epochs):
            epoch = rung * length / self.nominal(epochs)
        elif not epochs and rung > max(LAST_USEFUL_RUNG * length, self._section.grace_epochs or 0):
            return {}
        names = {self._metric, NOT_FINITE + self._metric}
        rows = (row for row in trial.history if row["epoch"] >= epoch and names & row.keys())
        row = next(rows, None)
        return {} if row and row["epoch"] >= length else row
