"""When a table shrinks, and then folds into a block for each row, to be whole on any screen.

A style sheet cannot ask whether a table fits. So each table says about how much room it needs, and
the sheet has a rule for each of the `WIDTHS`.
"""

from collections.abc import Mapping, Sequence
from math import ceil

from orchestrator.reporting.charts import text_width
from orchestrator.reporting.tables import Cell

WIDTHS = (280, 350, 440, 540, 640, 740, 840, 940, 990, 1140, 9999)
"""In CSS pixels. A table that needs the last is always folded."""
FONT, SMALL_FONT, PADDING = 13.5, 11, 12
SHRUNK = 0.8
"""Before a table folds, its type shrinks to this share of its size."""
WRAPS_AT = 130
"""The width that a column of names or of prose gets at least."""
PLOT = 200


def room_needed(columns: Mapping[str, Sequence[Cell]], plot: bool = False) -> int:
    """In CSS pixels, with the type at its full size."""
    needed = float(PLOT * plot)
    for index, (heading, cells) in enumerate(columns.items()):
        widest = max(
            max(text_width(cell.text, FONT), text_width(cell.detail, SMALL_FONT)) for cell in cells
        )
        if index == 0 or any(cell.style == "words" for cell in cells):
            widest = min(1.08 * widest, WRAPS_AT)  # A name may be bold.
        bold = [1.05 * text_width(word, FONT) for word in heading.split()]
        needed += PADDING + max([widest, *bold])
    return ceil(needed)


def folds_below(needed: int, plot: bool = False) -> int:
    """A plot does not shrink with the type."""
    least = needed if plot else SHRUNK * needed
    return next((width for width in WIDTHS if width >= least), WIDTHS[-1])
