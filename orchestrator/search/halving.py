"""Asynchronous successive halving (Li et al. 2020): when trials are compared, and which go on."""

import math
from collections.abc import Mapping, Sequence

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


def survives(standing: Standing, earlier: Sequence[Standing], factor: int) -> bool:
    """Whether it is in the best `1 / factor` of all that have reached this rung so far.

    It loses ties, or a rung at which nothing has learnt yet would stop nothing.
    """
    places = max((len(earlier) + 1) // factor, 1)
    return sum(as_good(other, standing) for other in earlier) < places
