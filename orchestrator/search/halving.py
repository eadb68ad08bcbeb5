"""Asynchronous successive halving (Li et al. 2020): when trials are compared, and which go on."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

LAST_USEFUL_RUNG = 0.6
"""Past this share of its epochs, stopping a trial saves too little."""
TIE_BREAK = 1e-9
"""Early scores are often all zero. This much of the loss then decides."""

Standing = Sequence[float]
"""The metric, then any costs."""


def rungs(epochs: int, warmup_epochs: float, factor: int, grace: int | None) -> list[int]:
    """The epochs at which a trial is judged, ending with its last. `factor` 0 leaves only that."""
    found = []
    if factor:
        # Scores are near zero during warm-up, so a cut there would be a lottery.
        epoch = grace or max(math.ceil(epochs / factor**2), math.ceil(warmup_epochs) + 1)
        while epoch <= LAST_USEFUL_RUNG * epochs or (epoch == grace and epoch < epochs):
            found.append(epoch)
            epoch *= factor
    return [*found, epochs]


def score(row: Mapping[str, float], metric: str, higher: bool = True) -> float | None:
    """An epoch's score, turned so that higher is better. None if that epoch was not validated."""
    if metric not in row:
        return None
    return row[metric] * (1 if higher else -1) - TIE_BREAK * row.get("loss", 0)


def as_good(one: Standing, other: Standing) -> bool:
    """No less accurate, and no more costly."""
    return one[0] >= other[0] and all(a <= b for a, b in zip(one[1:], other[1:], strict=True))


class Rung:
    """The standings of all trials at one epoch. A trial's place changes as others arrive.

    A trial loses ties, or a rung at which nothing has learnt yet would stop nothing.
    """

    def __init__(self, factor: int) -> None:
        self.factor = factor
        self._rows: dict[int, int] = {}
        """By the trial's number."""
        self._values = np.empty((0, 0))
        """A row for each trial, turned so that higher is better in every column."""
        self._ahead = np.empty(0, int)
        """For each trial, how many others are as good."""

    def add(self, number: int, standing: Standing) -> None:
        own = np.array([standing[0], *(-cost for cost in standing[1:])])
        others = self._values.reshape(-1, len(own))
        self._ahead = np.append(self._ahead + (own >= others).all(1), (others >= own).all(1).sum())
        self._rows[number], self._values = len(others), np.vstack([others, own])

    def ahead_of(self, number: int) -> int:
        return int(self._ahead[self._rows[number]])

    def admits(self, number: int, slack: int = 1) -> bool:
        """Whether it is in the best `slack / factor` of all that have reached this rung so far."""
        return self.ahead_of(number) < slack * max(len(self._rows) // self.factor, 1)
