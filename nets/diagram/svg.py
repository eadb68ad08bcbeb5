"""A model as an inline SVG, with its changes marked by sign and outline as well as by colour."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import accumulate
from typing import NamedTuple

from nets.diagram.blocks import Block, Blocks, clipped, rounded
from nets.diagram.changes import SIGNS, Change, Mark, Model, distinct
from nets.diagram.grid import Cell, Grid, path_title

STYLE = """
.model text { fill: #1c2430; font-size: 11.5px; text-anchor: middle; }
.model .faint { fill: #56616f; font-size: 11px; }
.model .name, .model .path, .model .sign, .model .tag text { font-weight: 700; }
.model .path { font-size: 14px; } .model .start { text-anchor: start; }
.model .lane { fill: #f1f4f7; }
.model .edge { fill: none; stroke: #6b7684; stroke-width: 1.2; stroke-linejoin: round; }
.model .tip { fill: #6b7684; }
.model .box { fill: #fff; stroke: #9aa4b1; }
.model circle, .model .tag rect { fill: #56616f; stroke: #fff; }
.model .added .box { fill: #dff4e8; stroke: #0b7a4b; stroke-width: 2.4; }
.model .added .same { fill: #fff; stroke: #9aa4b1; stroke-width: 1; }
.model .added circle, .model .added .tag rect { fill: #0b7a4b; }
.model .replaced .box { fill: #ffe3c7; stroke: #b34700; stroke-width: 2.4; }
.model .replaced circle, .model .replaced .tag rect { fill: #b34700; }
.model .adapted .box { stroke: #2f6db3; stroke-width: 1.5; }
.model .adapted circle, .model .adapted .tag rect { fill: #2f6db3; }
.model .removed .box { fill: none; stroke: #7b8491; stroke-dasharray: 5 3; }
.model .removed circle, .model .removed .tag rect { fill: #7b8491; }
.model .removed text { fill: #6b7684; } .model .removed .name { text-decoration: line-through; }
.model g .sign, .model g .tag text { fill: #fff; font-size: 10px; }
.model g .sign { font-size: 13px; }
.model.dense g text { font-size: 9.5px; }
"""
LEGEND: dict[Mark, str] = {
    "added": "added",
    "replaced": "replaced",
    "removed": "removed",
    "adapted": "same block, other inputs or channels",
}
SHORT = {"Concat": "Cat", "Upsample": "Up", "RepConv": "Rep", "Shortcut": "Add"}
LEFT, TOP, MARGIN, FOOT = 62, 44, 10, 34
MOST_WIDE_COLUMNS = 13
MOST_BLOCKS = 2000
"""On one page, which they make about 1 MB larger."""


class Sizes(NamedTuple):
    """Of a block and of the gaps around it, in pixels."""

    width: int
    height: int
    across: int
    down: int
    between_paths: int


WIDE, DENSE = Sizes(116, 68, 22, 34, 10), Sizes(31, 58, 7, 22, 19)


class Gallery:
    """As many of a study's models as a page can hold. The first variant is the baseline."""

    style = STYLE

    def __init__(self, variants: Mapping[str, Blocks]) -> None:
        models = distinct(variants)
        sizes = accumulate((len(model.blocks) for model in models), initial=0)
        fitting = (
            model for model, before in zip(models, sizes, strict=False) if before < MOST_BLOCKS
        )
        self.drawings = [Drawing(model) for model in fitting]
        self.left_out = len(models) - len(self.drawings)


class Drawing:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._removed = [change for change in model.changes if change.mark == "removed"]
        self._grid = grid = Grid(model.blocks, [c.block for c in self._removed], model.baseline)
        self.dense = max(cell.column for cell in grid.cells) >= MOST_WIDE_COLUMNS
        """Its blocks are so many that each is drawn narrow, and named in full only on hovering."""
        self._sizes = sizes = DENSE if self.dense else WIDE
        self._x = [
            LEFT + MARGIN + column * (sizes.width + sizes.across) + n * sizes.between_paths
            for n, columns in enumerate(grid.columns.values())
            for column in columns
        ]
        self._y = [
            TOP + line * (sizes.height + sizes.down)
            for lines in grid.lines.values()
            for line in lines
        ]
        self._bottom = self._y[-1] + sizes.height + MARGIN + 4
        self._key, key_width = self._legend()
        self.width = max(self._x[-1] + sizes.width + MARGIN, key_width)
        self.height = self._bottom + FOOT

    def svg(self) -> str:
        """Markup for a page that has `STYLE`."""
        model, cells = self.model, self._grid.cells
        marked = {each.block.name: each for each in model.changes if each.mark != "removed"}
        boxes = [(block, marked.get(block.name)) for block in model.blocks]
        boxes += [(change.block, change) for change in self._removed]
        width, body = self.width, [*self._frame(), self._edges(), self._key]
        body += [self._box(cell, *box) for cell, box in zip(cells, boxes, strict=True)]
        # It shrinks with the page until its text would be hard to read, and then it scrolls.
        return (
            f'<svg class="model{" dense" * self.dense}" role="img" '
            f'viewBox="0 0 {width} {self.height}" '
            f'style="width:100%;min-width:{width * 4 // 5}px;max-width:{width}px" '
            f'aria-label="The blocks of {escape(model.title)}">{"".join(body)}</svg>'
        )

    def _frame(self) -> Iterator[str]:
        sizes, sides = self._sizes, {block.stride: block.side for block in self.model.blocks}
        for path, columns in self._grid.columns.items():
            left, right = self._x[columns[0]] - MARGIN, self._x[columns[-1]] + sizes.width + MARGIN
            yield _rect("lane", left, 0, right - left, self._bottom, 8)
            yield _text((left + right) / 2, 22, path_title(path), "path")
        for stride, lines in self._grid.lines.items():
            middle = (self._y[lines[0]] + self._y[lines[-1]] + sizes.height) / 2
            yield _text(LEFT / 2 - 3, middle - 2, f"P{stride.bit_length() - 1}", "path")
            yield _text(LEFT / 2 - 3, middle + 13, f"stride {stride}", "faint")
            if self.dense and (side := sides.get(stride)):
                yield _text(LEFT / 2 - 3, middle + 26, f"{side}×{side}", "faint")

    def _box(self, cell: Cell, block: Block, change: Change | None) -> str:
        width, height = self._sizes[:2]
        cost = f"{rounded(block.parameters)} · {rounded(block.gflops)} GF"
        kind = block.label if len(block.label) <= 18 else clipped(block.kind, 18)
        cost = cost if block.parameters or block.gflops else clipped(block.options, 18)
        lines = [clipped(block.name, 17), kind, block.shape, cost]
        tags = [(block.attention, -8), (block.fusion, height - 4)]
        if self.dense:
            kind = "Out" if block.predicts else _abbreviated(block.kind)
            lines = [block.name.rpartition(".")[2][:5], kind, f"{block.channels}"]
            if block.parameters:
                lines += [rounded(block.parameters), rounded(round(block.gflops, 3))]
            tags = [(block.attention[:3], -13), (block.fusion[:3], height - 2)]
        first, step = (11, 10.5) if self.dense else (19, 13.5)
        # A block that only gained attention is still the same block, so only its tag is coloured.
        outline = "box same" if change and change.mark == "added" and change.former else "box"
        parts = [_rect(outline, 0, 0, width, height, 4 if self.dense else 6)]
        styles = zip(lines, ("name", "", "faint", "faint", "faint"), strict=False)
        parts += [_text(width / 2, first + n * step, *line) for n, line in enumerate(styles)]
        parts += [_tag(width, y, clipped(text, 12)) for text, y in tags if text]
        if change:
            parts.append(_badge(change.mark, 5.5 if self.dense else 8))
        hover = [block.name, block.label, block.activation, block.fusion, block.attention]
        hover += [block.shape, f"{block.parameters:,} parameters, {rounded(block.gflops)} GFLOPs"]
        hover += [f"{change.mark}: {change.text}"] if change else []
        title = escape("\n".join(filter(None, hover)))
        return (
            f'<g class="{change.mark if change else ""}" '
            f'transform="translate({self._x[cell.column]},{self._y[cell.line]})">'
            f"<title>{title}</title>{''.join(parts)}</g>"
        )

    def _edges(self) -> str:
        blocks = self.model.blocks
        cells = dict(zip((block.name for block in blocks), self._grid.cells, strict=False))
        lines, tips, size = [], [], 4 if self.dense else 7
        for block in blocks:
            for source in block.sources:
                points = self._route(cells[source], cells[block.name])
                lines.append("M" + " ".join(f"{x:g},{y:g}" for x, y in points))
                (x0, y0), (x, y) = points[-2:]
                dx, dy = size * ((x > x0) - (x < x0)), size * ((y > y0) - (y < y0))
                tips.append(f"M{x:g},{y:g}l{-dx - dy / 2:g},{-dy - dx / 2:g} {dy},{dx}z")
        return f'<path class="edge" d="{"".join(lines)}"/><path class="tip" d="{"".join(tips)}"/>'

    def _route(self, start: Cell, end: Cell) -> Sequence[tuple[float, float]]:
        """The simplest line of right angles that crosses no block."""
        (width, height, across, down, _), is_free = self._sizes, self._grid.is_free
        (x0, y0), (x1, y1) = ((self._x[each.column], self._y[each.line]) for each in (start, end))
        rises, corner = end.line < start.line, Cell(start.column, end.line)
        # Rising and falling lines have ports of their own, to the left of any tag.
        port = width * (0.16 if rises else 0.3)
        out: tuple[float, float] = (x0 + width, y0 + height / 2)
        if start.line != end.line:
            out = (x0 + port, y0 if rises else y0 + height)
        if end.column > start.column and is_free(start, corner, end):
            turn = [(out[0], y1 + height / 2)] * (start.line != end.line)
            return [out, *turn, (x1, y1 + height / 2)]
        into = (x1 + port, y1 + height if rises else y1)
        # A long line keeps apart from the short ones that it passes.
        distance = down * (0.75 if abs(end.column - start.column) > 7 else 0.5)
        gap = into[1] + (distance if rises else -distance)
        if start.line == end.line:
            return [(x0 + width * 0.7, y0), (x0 + width * 0.7, gap), (into[0], gap), into]
        if is_free(start, corner):
            return [out, (out[0], gap), (into[0], gap), into]
        gutter, middle = x0 + width + across / 3, y0 + height * 0.75
        return [(x0 + width, middle), (gutter, middle), (gutter, gap), (into[0], gap), into]

    def _legend(self) -> tuple[str, int]:
        """With its width. It starts with the changes that belong to no one block."""
        used, x, y, parts = {change.mark for change in self.model.changes}, LEFT, self._bottom, []
        entries: list[tuple[Mark, str]] = [("replaced", clipped(t, 60)) for t in self.model.overall]
        for mark, text in entries + [entry for entry in LEGEND.items() if entry[0] in used]:
            parts.append(
                f'<g class="{mark}" transform="translate({x + 8},{y + 19})">{_badge(mark, 8)}</g>'
                + _text(x + 21, y + 23, text, "start")
            )
            x += 40 + round(5.6 * len(text))
        key = f"Each block: {'channels' if self.dense else 'C×H×W'}, parameters, GFLOPs"
        return "".join(parts) + _text(x, y + 23, key, "faint start"), x + 6 * len(key)


def _abbreviated(kind: str) -> str:
    word = kind.rpartition(":")[2].partition(" ")[0]
    return SHORT.get(word, word[: 4 if word.isupper() else 5])


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text class="{style}" x="{x:g}" y="{y:g}">{escape(text)}</text>'


def _rect(style: str, x: float, y: float, width: float, height: float, radius: int) -> str:
    size = f'width="{width:g}" height="{height:g}" rx="{radius}"'
    return f'<rect class="{style}" x="{x:g}" y="{y:g}" {size}/>'


def _badge(mark: Mark, radius: float) -> str:
    return f'<circle r="{radius}"/>{_text(0, radius * 0.55, SIGNS[mark], "sign")}'


def _tag(right: int, y: int, text: str) -> str:
    width = 10 + 5.8 * len(text)
    pill = _rect("", right + 4 - width, y, width, 15, 7)
    return f'<g class="tag">{pill}{_text(right + 4 - width / 2, y + 11, text)}</g>'
