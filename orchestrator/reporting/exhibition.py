"""Showing exhibits on a page, which also makes their files and offers those for download."""

import mimetypes
import re
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import count
from math import isfinite
from pathlib import Path, PurePosixPath
from typing import Any

from markupsafe import Markup

from nets.diagram.svg import STYLE, Drawing
from nets.files import atomic
from orchestrator.analysis.measures import Scale
from orchestrator.reporting import charts, formats
from orchestrator.reporting.exhibits import Chart, Exhibit, Intervals, Picture, Table
from orchestrator.reporting.tables import Cell
from orchestrator.reporting.templating import template
from orchestrator.study.record import optional

FIGURES, TABLES = "figures", "tables"
LONGEST_NAME = 60
LARGEST_PNG = 400_000
"""Bytes. Of a figure whose PNG is larger, the page carries only the PDF."""


class Exhibition:
    """One page's exhibits. What cannot be made is left out, and `notes` gets the cause.

    Without a `folder`, as in a notebook, no files are made.
    """

    def __init__(self, folder: Path | None = None, notes: list[str] | None = None) -> None:
        self._folder, self._notes = folder, [] if notes is None else notes
        self._conversions = formats.Conversions(folder) if folder else None
        self._names: set[str] = set()
        self._files: dict[str, bytes] = {}
        self._html: Any = template("exhibits.html.j2").module
        self._svg: Any = template("drawing.svg.j2").module

    def render(self, name: str, *values: Mapping[str, Any], **more: Any) -> str:
        """A template, with `show` and the `offer` methods at hand."""
        tools = {"show": self.show, "offer": self.offer, "offer_model": self.offer_model}
        tools["offer_table"] = self.offer_table
        return template(name).render(*values, **more, **tools)

    def show(self, *exhibits: Exhibit | None) -> Markup:
        """Charts and pictures that are shown together sit side by side, where there is room."""
        figures = []
        for exhibit in filter(None, exhibits):
            with optional(f"The report's {exhibit.name}", self._notes):
                figures.append(self._shown(exhibit))
        return self._html.together(figures)

    def offer(self, files: Mapping[str, str | bytes], saved: Sequence[str] = ()) -> Markup:
        """Links that hold the files, so that they work wherever the page is sent."""
        links = []
        for path, data in files.items():
            name = PurePosixPath(path).name
            text = name.rpartition(".")[2].upper() if path in saved else name
            links.append((text, name, _data_url(name, data)))
        return self._html.downloads(links, saved)

    def offer_model(self, drawing: Drawing) -> Markup:
        name, aspect = self._unique(f"model-{drawing.model.title}"), drawing.height / drawing.width
        return self._offered(self._drawn(name, drawing.svg(), aspect, formats.TEXT_INCHES, STYLE))

    def offer_table(self, table: Table) -> Markup:
        """One that is too long to show. The page carries its CSV only if that is small."""
        files = self._csv(self._unique(table.name), _cells(table.columns))
        return self.offer(
            {p: data for p, data in files.items() if len(data) <= LARGEST_PNG}, [*files]
        )

    def save(self) -> None:
        """Write the files of all that was shown, and delete those of earlier reports."""
        assert self._folder and self._conversions
        files = {self._folder / name: data for name, data in self._files.items()}
        for path, data in files.items():
            if not path.is_file() or path.read_bytes() != data:
                with atomic(path) as partial:
                    partial.write_bytes(data)
        self._conversions.save()
        formats.delete_stale(self._folder, list(self._files))

    def _shown(self, exhibit: Exhibit) -> Markup:
        name = self._unique(exhibit.name)
        match exhibit:
            case Chart():
                return self._chart(name, exhibit)
            case Intervals():
                return self._intervals(name, exhibit) if exhibit.rows else Markup()
            case Picture():
                return self._picture(name, exhibit)
            case Table():
                return self._table(name, exhibit) if any(exhibit.columns.values()) else Markup()

    def _chart(self, name: str, chart: Chart) -> Markup:
        layout = charts.ChartLayout(chart)
        svg = self._svg.chart(chart, layout)
        files = self._drawn(name, svg, layout.height / charts.WIDTH)
        return self._html.figure(name, chart, "chart", svg, self._offered(files))

    def _intervals(self, name: str, plot: Intervals) -> Markup:
        scale, rows = Scale(1, plot.decimals, ""), plot.rows
        values = {
            "Δ": [scale.text(row.value, "+") for row in rows],
            "95% interval": [scale.interval(row.low, row.high) for row in rows],
        }
        if plot.bars:
            values = {plot.x_label: [scale.text(row.value) for row in rows]}
        more = dict.fromkeys(heading for row in rows for heading in row.cells)
        columns = _cells(
            {plot.heading: [row.label for row in rows], **values}
            | {heading: [row.cells.get(heading, "") for row in rows] for heading in more}
        )
        groups = {"Group": [row.group for row in rows]} if any(row.group for row in rows) else {}
        files = self._csv(name, _cells(groups) | columns)
        if self._folder and any(isfinite(row.value) for row in rows):
            layout = charts.IntervalsLayout(plot)
            svg = self._svg.intervals(plot, layout)
            files = self._drawn(name, svg, layout.height / charts.WIDTH) | files
        axis = charts.Axis.covering(charts.interval_ends(plot), 200).between(4, 96)
        if any(isfinite(r.high - r.low) and (r.low < axis.low or r.high > axis.high) for r in rows):
            plot = replace(plot, caption=f"{plot.caption} A dashed line runs off the axis.")
        table = self._html.table(columns, plot.marked, plot, axis)
        return self._html.figure(name, plot, "wide", table, self._offered(files))

    def _picture(self, name: str, picture: Picture) -> Markup:
        if isinstance(image := picture.image, Path):
            kind, data = image.name, image.read_bytes()
        else:
            kind, data = "picture.jpg", formats.encoded(image.convert("RGB"), "JPEG", quality=92)
        inches = formats.TEXT_INCHES if picture.wide else formats.COLUMN_INCHES
        files = self._figure(name, formats.picture_files, data, inches)
        links = self._offered(files)
        body = self._html.image(picture.title or picture.name, _data_url(kind, data))
        return self._html.figure(name, picture, "wide" if picture.wide else "picture", body, links)

    def _table(self, name: str, table: Table) -> Markup:
        columns = _cells(table.columns)
        files = self._csv(name, columns)
        links = self.offer({**table.files, **files}, [*files]) if files else Markup()
        return self._html.figure(
            name, table, "wide", self._html.table(columns, table.marked), links
        )

    def _offered(self, files: dict[str, bytes]) -> Markup:
        large = [p for p in files if p.endswith(".png") and len(files[p]) > LARGEST_PNG]
        return self.offer({path: files[path] for path in files if path not in large}, [*files])

    def _drawn(
        self,
        name: str,
        svg: str,
        aspect: float,
        inches: float = formats.COLUMN_INCHES,
        css: str = "",
    ) -> dict[str, bytes]:
        return self._figure(name, formats.drawing_files, svg, aspect, inches, css)

    def _figure(
        self, name: str, convert: Callable[..., dict[str, bytes]], *source: object
    ) -> dict[str, bytes]:
        """`convert` gives the files' content by suffix."""
        files = {}
        if self._conversions:
            with optional(f"The files of the figure {name}", self._notes):
                files = self._conversions.files(f"{FIGURES}/{name}", convert, *source)
        self._files |= files
        return files

    def _csv(self, name: str, columns: Mapping[str, Sequence[Cell]]) -> dict[str, bytes]:
        """What a cell has in small type, such as its spread, gets a column of its own."""
        if not self._folder:
            return {}
        parts: list[list[object]] = []
        for heading, cells in columns.items():
            parts.append([heading, *(_value(cell.text) for cell in cells)])
            if any(cell.detail for cell in cells):
                kind = "±" if any(cell.detail.startswith("±") for cell in cells) else "(detail)"
                parts.append([f"{heading} {kind}", *(_value(c.detail.lstrip("±")) for c in cells)])
        # Excel reads UTF-8 only after a byte order mark.
        data = formats.csv_text(zip(*parts, strict=True)).encode("utf-8-sig")
        self._files |= (files := {f"{TABLES}/{name}.csv": data})
        return files

    def _unique(self, name: str) -> str:
        """Fit for any file system, and for LaTeX's `\\includegraphics`."""
        stem = re.sub("[^a-z0-9]+", "-", name.lower())[:LONGEST_NAME].strip("-") or "figure"
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        self._names.add(name := next(each for each in names if each not in self._names))
        return name


def _cells(columns: Mapping[str, Sequence[Cell | str]]) -> dict[str, list[Cell]]:
    return {
        heading: [cell if isinstance(cell, Cell) else Cell(cell) for cell in cells]
        for heading, cells in columns.items()
    }


def _value(text: str) -> Decimal | str:
    """A signed number as a number, so that it is not taken for a formula."""
    return Decimal(text.replace("−", "-")) if re.fullmatch(r"[-−+]\d+(\.\d+)?", text) else text


def _data_url(name: str, data: str | bytes) -> str:
    kind = mimetypes.guess_type(name)[0] or "text/plain"
    return (
        f"data:{kind};base64,{b64encode(data.encode() if isinstance(data, str) else data).decode()}"
    )
