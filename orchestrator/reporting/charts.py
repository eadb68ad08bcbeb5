"""Where things go in a chart. `drawing.svg.j2` turns that into the SVG of the page and the files.

Lengths are in units of which `WIDTH` make a column of an article, where `FONT` is 8 pt.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, floor, isfinite, log10, nan
from typing import NamedTuple, Self

import numpy as np

from orchestrator.reporting.exhibits import Chart, Intervals, Row, Series

WIDTH, FONT, LINE = 320, 11, 13
PLOT_HEIGHT, AXIS_HEIGHT, KEY_WIDTH = 170, 34, 28
MARKERS_PER_LINE = 5
MOST_ROWS = 40
"""In the figure of an interval plot, which must fit a page."""
LABEL_WIDTH = 130


class Style(NamedTuple):
    colour: str
    dash: str
    marker: str
    """A path around the origin."""
    filled: bool = True


CIRCLE = "m-3,0a3,3 0 1 0 6,0a3,3 0 1 0-6,0z"
SQUARE = "m-2.7,-2.7h5.4v5.4h-5.4z"
UP, DOWN = "m0,-3.8l3.5,6.3h-7z", "m0,3.8l3.5,-6.3h-7z"
DIAMOND = "m0,-3.9l3.4,3.9-3.4,3.9-3.4,-3.9z"
STYLES = [  # Okabe and Ito's colours, which colour-blind readers can tell apart, and a violet.
    Style("#1c2430", "none", CIRCLE),
    Style("#d55e00", "6 2", SQUARE),
    Style("#0072b2", "1.5 1.5", UP),
    Style("#009e73", "6 2 1.5 2", DIAMOND),
    Style("#cc79a7", "3 2", DOWN),
    Style("#e69f00", "10 2", CIRCLE, filled=False),
    Style("#56b4e9", "4 1.5 1.5 1.5 1.5 1.5", SQUARE, filled=False),
    Style("#6f4ba8", "1.5 3.5", UP, filled=False),
]
GREY = Style("#98a2ae", "none", "m-2,-2l4,4m0,-4l-4,4")
VERDICTS = {"better": Style("#0b7a4b", "none", CIRCLE), "worse": Style("#bd3329", "none", SQUARE)}
UNCLEAR = Style("#4a5563", "none", CIRCLE, filled=False)


def text_width(text: str, size: float = FONT) -> float:
    """A slight overestimate for Arial, and for Liberation Sans, which has the same widths."""

    def share(character: str) -> float:
        if character in "MWmw%@" or unicodedata.east_asian_width(character) in "WF":
            return 1
        return (
            0.32 if character in " .,:;'|!()[]-/fijlrtI" else 0.72 if character.isupper() else 0.57
        )

    return size * sum(map(share, text))


def printable(text: str) -> str:
    """On one line, and without the control characters that XML forbids."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def clipped(text: str, width: float) -> str:
    """Shortened in the middle, since names often differ only at their ends."""
    short = text = printable(text)
    keep = min(len(text) // 2, int(width / FONT * 2))
    while keep > 0 and text_width(short) > width:
        short, keep = f"{text[:keep]}…{text[-keep:]}", keep - 1
    return short


def wrapped(text: str, width: float, most: int = 3) -> list[str]:
    """Broken at spaces, and between the levels of a variant's name."""
    lines = [""]
    for word in re.split(r"(?=[ +])", printable(text)):
        if lines[-1] and len(lines) < most and text_width(lines[-1] + word) > width:
            lines.append("")
        lines[-1] += word
    return [clipped(line, width) for line in lines]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    start: float = 0
    end: float = 100

    @classmethod
    def covering(cls, values: Sequence[float], length: float = 0) -> Self:
        """Has the finite `values` and a little room. Its labels fit side by side in `length`."""
        known = [value for value in values if isfinite(value)] or [0]
        low, high = min(known), max(known)
        room = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 1
        low, high = low - room, high + room
        unit = 10.0 ** floor(log10((high - low) / 7))
        counted = len(set(known)) > 1 and all(isinstance(value, int) for value in known)
        for step in (max(unit, counted) * each for each in (1, 2, 5, 10, 20, 50)):
            ticks = [index * step for index in range(ceil(low / step), floor(high / step) + 1)]
            axis = cls(low, high, ticks)
            fits = not length or axis.label_width + 6 <= length * step / (high - low)
            if len(ticks) <= 7 and (fits or len(ticks) <= 2):
                break
        return axis

    @property
    def labels(self) -> list[tuple[float, str]]:
        """The ticks' places and texts, which all have the same decimals."""
        step = self.ticks[1] - self.ticks[0] if len(self.ticks) > 1 else (self.high - self.low) / 2
        decimals = max(-floor(log10(1.001 * step)), 0)
        form = f"z,.{decimals}f" if 1e-5 < max(-self.low, self.high) < 1e7 else "z.12g"
        return [(self(tick), format(tick, form).replace("-", "−")) for tick in self.ticks]

    @property
    def label_width(self) -> float:
        return max((text_width(text) for _, text in self.labels), default=0)

    def between(self, start: float, end: float) -> Self:
        return replace(self, start=start, end=end)

    def __call__(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


class Mark(NamedTuple):
    """A series as paths. Those that it lacks are empty."""

    style: Style
    band: str
    line: str
    bars: str
    markers: list[tuple[float, float, str]]
    """Each with its title."""
    title: str


class Key(NamedTuple):
    """An entry of a legend."""

    text: str
    style: Style
    kind: str
    """That of a series, or `strip`."""


def legend(keys: Iterable[Key]) -> tuple[list[tuple[float, int, Key]], int]:
    """Where each key goes, and where the plot begins below them. So they cover no data."""
    placed: list[tuple[float, int, Key]] = []
    x, y = 2.0, 9
    for key in keys:
        text = clipped(key.text, WIDTH - KEY_WIDTH - 4)
        width = text_width(text) + (KEY_WIDTH // 2 if key.kind in ("dots", "strip") else KEY_WIDTH)
        if placed and x + width > WIDTH:
            x, y = 2, y + LINE
        placed.append((round(x, 1), y, key._replace(text=text)))
        x += width + 8
    return placed, y + LINE if placed else 7


class ChartLayout:
    def __init__(self, chart: Chart) -> None:
        styled = list(zip(chart.series, _styles(chart.series), strict=True))
        keys = {each.label: Key(each.label, style, each.kind) for each, style in styled}
        self.legend, top = legend(key for key in keys.values() if key.text)
        self.height = top + PLOT_HEIGHT + AXIS_HEIGHT
        heights = [y for each in chart.series for ys in (each.y, each.low, each.high) for y in ys]
        self.y = Axis.covering([*heights, *(chart.y_range or ())]).between(top + PLOT_HEIGHT, top)
        left = round(self.y.label_width) + 22
        places = [*(x for each in chart.series for x in each.x), *(chart.x_range or ())]
        self.x = _across(places, left)
        styled.sort(key=lambda pair: pair[1] is not GREY)  # Grey goes behind.
        self.marks = [self._mark(*pair) for pair in styled]

    def _mark(self, series: Series, style: Style) -> Mark:
        known = [n for n, at in enumerate(zip(series.x, series.y, strict=True)) if _finite(*at)]
        points = [(self.x(series.x[n]), self.y(series.y[n])) for n in known]
        ranges = [
            (self.x(series.x[n]), self.y(series.low[n]), self.y(series.high[n]))
            for n in (known if len(series.low) else [])
            if _finite(series.low[n], series.high[n])
        ]
        titles = [printable(title) for title in series.titles] or [printable(series.label)]
        markers = [(*at, titles[n % len(titles)]) for n, at in zip(known, points, strict=True)]
        band, bars = "", "".join(f"M{x},{a}V{b}m-2,0h4M{x - 2:.1f},{a}h4" for x, a, b in ranges)
        if series.kind in ("line", "steps") and len(points) > 1:
            outline = [(x, a) for x, a, _ in ranges] + [(x, b) for x, _, b in reversed(ranges)]
            band, bars, stride = _path(outline), "", ceil(len(points) / MARKERS_PER_LINE)
            # Each style starts elsewhere, so that markers of lines that coincide stay visible.
            markers = [] if style is GREY else markers[STYLES.index(style) % stride :: stride]
        line = "" if series.kind == "dots" else _path(points, series.kind == "steps")
        return Mark(style, band, line, bars, markers, titles[0])


class IntervalsLayout:
    """Of too many rows, the figure has the first and the last."""

    def __init__(self, plot: Intervals) -> None:
        rows, half = list(plot.rows), MOST_ROWS // 2
        if (left_out := len(rows) - MOST_ROWS) > 1:
            rows[half:-half] = [Row(f"… {left_out:,} more", nan, nan, nan, group=rows[half].group)]
        self.groups: list[tuple[float, str]] = []
        self.rows: list[tuple[float, list[str], Row]] = []
        found = {row.verdict for row in plot.rows}
        keys = [Key(name, style, "dots") for name, style in VERDICTS.items() if name in found]
        keys += [Key("no clear difference", UNCLEAR, "dots")] * bool(found - {"", *VERDICTS})
        self.legend, self.top = legend(keys + [Key("margin", GREY, "strip")] * bool(plot.margin))
        y, group = float(self.top), ""
        for row in rows:
            if row.group != group and (group := row.group):
                self.groups.append((y + 9, clipped(group, WIDTH - 30)))
                y += LINE + 4
            lines = wrapped(row.label, LABEL_WIDTH)
            height = LINE * len(lines) + (4 if len(rows) < half else 1)
            self.rows.append((y + height / 2, lines, row))
            y += height
        left = round(max(text_width(line) for _, lines, _ in self.rows for line in lines)) + 8
        self.x = _across(interval_ends(plot), left)
        self.bottom = y + 2
        self.x_label = wrapped(plot.x_label, WIDTH - 8)
        self.height = self.bottom + AXIS_HEIGHT + LINE * (len(self.x_label) - 1)


def interval_ends(plot: Intervals) -> list[float]:
    """What the axis must cover. An interval far wider than the median would flatten the others."""
    widths = [row.high - row.low for row in plot.rows if _finite(row.low, row.high)]
    reach = 6 * float(np.quantile(widths or [0], 0.5, method="higher")) or np.inf
    ends = [end for row in plot.rows if row.high - row.low <= reach for end in (row.low, row.high)]
    return [-plot.margin, 0.0, plot.margin, *ends, *(row.value for row in plot.rows)]


def _across(values: Sequence[float], left: float) -> Axis:
    axis = Axis.covering(values, WIDTH - left - 20)
    return axis.between(left, WIDTH - max(round(axis.label_width / 2), 4))


def _styles(series: Sequence[Series]) -> Iterator[Style]:
    """A label whose style another label has taken gets a free one, while there is one."""
    wanted = {s.label: s.style % len(STYLES) for s in series if s.label and s.style is not None}
    free, given = [n for n in range(1, len(STYLES)) if n not in wanted.values()], dict[str, int]()
    for label, style in wanted.items():
        given[label] = free.pop(0) if free and style in given.values() else style
    for each in series:
        yield (
            GREY if each.style is None else STYLES[given.get(each.label, each.style % len(STYLES))]
        )


def _finite(*values: float) -> bool:
    return all(map(isfinite, values))


def _path(points: Sequence[tuple[float, float]], steps: bool = False) -> str:
    if len(points) < 2:
        return ""
    segment = "H{}V{}" if steps else "L{},{}"
    return "M{},{}".format(*points[0]) + "".join(segment.format(*point) for point in points[1:])
