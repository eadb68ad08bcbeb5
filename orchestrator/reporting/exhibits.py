"""What a report can show, as plain data. A template passes any of them to `show`.

Numbers are as the reader sees them, such as points of mAP, and may be NaN or infinite. Text is
plain text. A `name` is the stem of the saved files.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from PIL.Image import Image

from orchestrator.reporting.tables import Cell


@dataclass(frozen=True)
class Series:
    label: str
    """In the legend, unless it is empty."""
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    """A band around a line, or else error bars."""
    kind: Literal["line", "dots", "joined", "steps"] = "line"
    style: int | None = 0
    """Each has a colour, a dash and a marker of its own. 0 is the baseline's, and None is grey."""
    titles: Sequence[str] = ()
    """Shown when the pointer is over each dot, or over the line."""


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    caption: str = ""
    x_range: tuple[float, float] | None = None
    y_range: tuple[float, float] | None = None
    """An axis covers at least its range, and all the data."""


@dataclass(frozen=True)
class Row:
    label: str
    value: float
    low: float
    high: float
    verdict: str = ""
    """`better` and `worse` have a colour and a filled marker."""
    group: str = ""
    """A subheading starts wherever it changes."""
    cells: Mapping[str, Cell | str] = field(default_factory=dict)
    """More columns, by heading."""


@dataclass(frozen=True)
class Intervals:
    """Differences around zero: a table with a plot in each row, and a figure."""

    name: str
    title: str
    x_label: str
    rows: Sequence[Row]
    caption: str = ""
    margin: float = 0
    decimals: int = 2
    heading: str = "Variant"
    marked: int | None = None
    """The row to highlight."""
    bars: bool = False
    """The values are amounts, drawn as bars from zero, and have no interval."""


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    image: Path | Image
    """A file is a JPEG or a PNG."""
    caption: str = ""
    wide: bool = True
    """As wide as the page, and as both columns of an article."""


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: Mapping[str, Sequence[Cell | str]]
    """The first names the rows. A cell's style is its class in the page's style sheet."""
    caption: str = ""
    marked: int | None = None
    """The row to highlight."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Other forms to offer for download, by file name."""


Exhibit = Chart | Intervals | Picture | Table
