"""When a table folds into a block for each row, so that it is whole on a narrow screen.

A style sheet cannot ask whether a table fits. So each table says about how much room it needs, and
the sheet has a rule for each of the `WIDTHS`.
"""

from collections.abc import Mapping, Sequence

from orchestrator.reporting.charts import text_width
from orchestrator.reporting.tables import Cell

WIDTHS = (280, 350, 440, 540, 640, 720, 800, 900, 1020, 1140, 9999)
"""In CSS pixels. A table that needs the last is always folded."""
FONT, SMALL_FONT, PADDING = 13.5, 11, 12
WRAPS_AT = 130
"""The width that a column of names or of prose gets at least."""
PLOT = 200


def room_needed(columns: Mapping[str, Sequence[Cell]], plot: bool = False) -> int:
    needed = float(PLOT * plot)
    for index, (heading, cells) in enumerate(columns.items()):
        widest = max(
            max(text_width(cell.text, FONT), text_width(cell.detail, SMALL_FONT)) for cell in cells
        )
        if index == 0 or any(cell.style == "words" for cell in cells):
            widest = min(1.08 * widest, WRAPS_AT)  # A name may be bold.
        bold = [1.05 * text_width(word, FONT) for word in heading.split()]
        needed += PADDING + max([widest, *bold])
    return next((width for width in WIDTHS if width >= needed), WIDTHS[-1])
