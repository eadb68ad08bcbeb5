"""A table for an article, as plain data, and as Markdown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.reporting.tables import Cell

TICK = "✓"
BEST = "key"
"""The style of a cell that is set in bold."""


@dataclass(frozen=True)
class Column:
    heading: str
    cells: Sequence[Cell]
    align: Literal["l", "c", "r"] = "r"
    optional: bool = False
    """Print leaves it out of a table that is wider than the page."""
    spare: bool = False
    """Print leaves it out only of a table that would otherwise be cut in two."""
    part: int = 0
    """Which table it goes to, if print must cut this one in two."""


@dataclass(frozen=True)
class Sheet:
    label: str
    """For references to it."""
    caption: str
    names: Column
    """Names each row in one cell."""
    keys: Sequence[Column]
    """Say what each row is, usually in place of `names`."""
    values: Sequence[Column]
    notes: Sequence[str]

    @property
    def columns(self) -> list[Column]:
        return [*self.keys, *self.values]


def markdown(sheet: Sheet) -> str:
    rules = {"l": ":--", "c": ":-:", "r": "--:"}
    rows = [[markdown_text(column.heading) for column in sheet.columns]]
    rows.append([rules[column.align] for column in sheet.columns])
    for cells in zip(*(column.cells for column in sheet.columns), strict=True):
        rows.append([_markdown_cell(cell) for cell in cells])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{table}\n{markdown_text(' '.join([sheet.caption, *sheet.notes]))}\n"


def _markdown_cell(cell: Cell) -> str:
    text = markdown_text(cell.text)
    return f"{f'**{text}**' if cell.style == BEST else text} {markdown_text(cell.detail)}".strip()


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))
