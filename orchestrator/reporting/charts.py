"""Geometry for the page's inline SVG, which is far quicker to make than Matplotlib's."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, isfinite, log10
from typing import Literal, Self

import numpy as np

from orchestrator.study.record import Direction

WIDTH, HEIGHT = 520, 300
LEFT, RIGHT, TOP, BOTTOM = 56, 505, 12, 256


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    start: float
    end: float

    @classmethod
    def covering(cls, values: Sequence[float], start: float, end: float) -> Self:
        """Maps the finite `values`, with a little room, onto `start` to `end`."""
        known = [value for value in values if isfinite(value)] or [0]
        low, high = min(known), max(known)
        room = 0.04 * (high - low) if high - low > 1e-9 else 0.05 * abs(high) or 1
        low, high = low - room, high + room
        unit = 10 ** floor(log10((high - low) / 7))
        step = next(unit * m for m in (1, 2, 5, 10) if (high - low) / (unit * m) <= 7)
        ticks = [index * step for index in range(ceil(low / step), floor(high / step) + 1)]
        return cls(low, high, ticks, start, end)

    def __call__(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


@dataclass(frozen=True)
class Mark:
    kind: Literal["line", "band", "dots", "steps"]
    x: Sequence[float]
    y: Sequence[float]
    colour: int | None = None
    """An index into the page's palette; grey if None."""
    titles: Sequence[str] = ()


class Chart:
    def __init__(self, x_label: str, y_label: str, marks: list[Mark]) -> None:
        self.x_label, self.y_label, self.marks = x_label, y_label, marks
        self.x = Axis.covering([x for mark in marks for x in mark.x], LEFT, RIGHT)
        self.y = Axis.covering([y for mark in marks for y in mark.y], BOTTOM, TOP)

    def positions(self, mark: Mark) -> list[tuple[float, float]]:
        return [(self.x(x), self.y(y)) for x, y in zip(mark.x, mark.y, strict=True)]

    def path(self, mark: Mark) -> str:
        (x, y), *rest = self.positions(mark)
        segment = "H{}V{}" if mark.kind == "steps" else "L{},{}"
        return f"M{x},{y}" + "".join(segment.format(*point) for point in rest)


def frontier(
    x: Sequence[float], y: Sequence[float], better: Direction, better_x: Direction = "lower"
) -> Mark:
    """The best `y` reached by each `x`, starting from the best `x`."""
    order = np.argsort(x if better_x == "lower" else np.negative(x), kind="stable")
    best = np.maximum if better == "higher" else np.minimum
    return Mark("steps", np.take(x, order).tolist(), best.accumulate(np.take(y, order)).tolist())


def difference_axis(intervals: Sequence[tuple[float, float, float]], also: Sequence[float]) -> Axis:
    """Percent positions for (difference, low, high) as they are shown, with room for `also`.

    Intervals far wider than the median run off the edge, or one would flatten all the others.
    """
    widths = [high - low for _, low, high in intervals if isfinite(low)]
    reach = 2 * float(np.quantile(widths or [0], 0.5, method="lower"))
    ends = [
        end
        for middle, low, high in intervals
        for end in ((low, high) if high - low <= 2 * reach else (middle,))
    ]
    return Axis.covering([0, *ends, *also], 2, 98)
