"""Tables and text as LaTeX that needs no package, and fits an article of two columns."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from orchestrator.datasets.parts import grouped
from orchestrator.reporting.paper.sheets import BEST, TICK, Column, Sheet
from orchestrator.reporting.tables import Cell

TEXT_POINTS, COLUMN_POINTS = 469, 229
"""The narrowest in common use: those of the class `article`."""
SHRUNK = 1.15
"""A table that is so much too wide is set smaller, and not cut in two."""
PADDING = 2.5
LINES_PER_PAGE = 36
CELL_LETTERS = 26
"""Longer text is wrapped."""
LONGEST_WORD = 16
"""A longer one may be broken anywhere."""
FIT = r"""% The largest type in which it fits.
\sbox0{\small\tabcolsep=5pt\rows}
\ifdim\wd0>\linewidth \sbox0{\footnotesize\tabcolsep=3.5pt\rows}\fi
\ifdim\wd0>\linewidth \sbox0{\scriptsize\rows}\fi
\ifdim\wd0>\linewidth
  \ifdefined\resizebox \resizebox{\linewidth}{!}{\scriptsize\rows}%
  \else {\tiny\tabcolsep=1.5pt\rows}\fi
\else \usebox0 \fi"""


def paragraph(text: str) -> str:
    """A sentence on each line."""
    body = prose(text).replace(". ", ".\n")
    return f"\\begin{{sloppypar}}\n{body}\n\\end{{sloppypar}}\n"


def floats(sheet: Sheet) -> str:
    """One float, or several where its columns or its rows would not fit on a page."""
    parts = [(columns, rows) for columns in _blocks(sheet) for rows in _pages(columns)]
    label, lines = re.sub(r"[^A-Za-z0-9.-]+", "-", sheet.label), []
    for index, (columns, rows) in enumerate(parts):
        kind = "table" if 1.1 * _width(columns) <= COLUMN_POINTS else "table*"
        caption = prose(sheet.caption + " Continued." * bool(index))
        notes = (
            rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {prose(' '.join(sheet.notes))}}}"
        )
        lines += [
            rf"\begin{{{kind}}}[tp]",
            rf"\centering\sloppy\setlength{{\tabcolsep}}{{{PADDING}pt}}",
            rf"\caption{{{caption}}}",
            rf"\label{{tab:{label}{f'-{index + 1}' if index else ''}}}\smallskip",
            *_tabular(columns, rows),
            FIT,
            *([] if index else [notes]),
            rf"\end{{{kind}}}",
            "",
        ]
    return "\n".join(lines)


def _tabular(columns: Sequence[Column], rows: range) -> Iterator[str]:
    yield rf"\def\rows{{\begin{{tabular}}{{@{{}}{''.join(c.align for c in columns)}@{{}}}}"
    yield r"\hline\noalign{\smallskip}"
    headings = (_stack(list(map(_heading, _heading_lines(c))), c.align, "b") for c in columns)
    yield " & ".join(headings) + r" \\"
    yield r"\noalign{\smallskip}\hline\noalign{\smallskip}"
    for row in rows:
        yield " & ".join(_cell(column.cells[row], column.align) for column in columns) + r" \\"
    yield r"\noalign{\smallskip}\hline"
    yield r"\end{tabular}}"


def printed_columns(sheet: Sheet) -> list[Column]:
    columns = sheet.columns
    if _width(columns) > TEXT_POINTS:
        columns = [each for each in columns if not each.optional]
    if _width(columns) > SHRUNK * TEXT_POINTS:
        columns = [each for each in columns if not each.spare]
    return columns


def _blocks(sheet: Sheet) -> list[list[Column]]:
    """The columns of each table. Where there are several, each starts with the rows' names."""
    needed, room = printed_columns(sheet), SHRUNK * TEXT_POINTS
    if _width(needed) <= room:
        return [needed]
    keys = list(sheet.keys) if _width(sheet.keys) < room / 3 else [sheet.names]
    blocks = [list(keys)]
    for _, part in sorted(grouped(needed, lambda column: column.part).items()):
        own = [column for column in part if column not in keys]
        for column in own:  # A part starts a table unless all of it fits into the last.
            added = own if column is own[0] else [column]
            if blocks[-1] != keys and _width([*blocks[-1], *added]) > room:
                blocks.append(list(keys))
            blocks[-1].append(column)
    return blocks


def _pages(columns: Sequence[Column]) -> Iterator[range]:
    start, used, count = 0, 0, len(columns[0].cells)
    for row in range(count):
        lines = max(len(_cell_lines(column.cells[row], column.align)) for column in columns)
        if used and used + lines > LINES_PER_PAGE:
            yield range(start, row)
            start, used = row, 0
        used += lines
    yield range(start, count)


def _width(columns: Sequence[Column]) -> float:
    """In points, at `\\scriptsize`."""
    widths = [
        max(
            *map(_text_width, _heading_lines(column)),
            *(
                _text_width(line) * (1.15 if cell.style == BEST else 1) + _text_width(cell.detail)
                for cell in column.cells
                for line in _cell_lines(cell, column.align)
            ),
            0,
        )
        for column in columns
    ]
    return sum(widths) + 2 * PADDING * (len(widths) - 1)


def _text_width(text: str) -> float:
    return sum(_WIDTHS.get(character, 6.4) for character in text)


def _heading_lines(column: Column) -> list[str]:
    """A word on each line, unless the cells are wide anyway."""
    room = max((len(str(cell)) for cell in column.cells), default=0)
    return _wrapped(printable(column.heading), min(room, CELL_LETTERS))


def _cell_lines(cell: Cell, align: str) -> list[str]:
    text = printable(cell.text)
    return [text.replace("-", "−")] if align == "r" else _wrapped(text, CELL_LETTERS)


def _wrapped(text: str, room: int) -> list[str]:
    """Broken after words, or after the parts of a key or of a variant's name."""
    lines = [""]
    for word in re.findall(rf"[^ ._/+]{{1,{LONGEST_WORD}}}[ ._/+]?|.", text):
        if lines[-1] and len(lines[-1] + word.rstrip()) > room:
            lines.append("")
        lines[-1] += word
    return [line.strip() for line in lines]


def _stack(lines: list[str], align: str, edge: str) -> str:
    """`edge` is `t` or `b`: whether the first or the last line is level with the row."""
    if len(lines) < 2:
        return "".join(lines)
    return rf"\begin{{tabular}}[{edge}]{{@{{}}{align}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _heading(line: str) -> str:
    """With subscripts, as in AP75."""
    words = (re.fullmatch(r"(m?AP)(50:95|50|75|[sml])", word) or word for word in line.split())
    return " ".join(
        latex_text(w) if isinstance(w, str) else rf"{w[1]}\textsubscript{{{w[2].upper()}}}"
        for w in words
    )


def _cell(cell: Cell, align: str) -> str:
    text = _stack(list(map(latex_text, _cell_lines(cell, align))), align, "t")
    return (rf"\textbf{{{text}}}" if cell.style == BEST else text) + latex_text(cell.detail)


def prose(text: str) -> str:
    """Paths and other long words can be broken, so that no line runs over."""
    return " ".join(
        r"\hspace{0pt}".join(map(latex_text, textwrap.wrap(word, LONGEST_WORD)))
        for word in printable(text).split()
    )


_LATEX = {
    **{character: f"\\{character}" for character in "&%#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    **{character: rf"\texttt{{\char{ord(character)}}}" for character in '"`~^$\\'},
    **{"[": "{[}", "*": "{*}", "†": r"$^\dagger$"},  # After a line's end, [ and * are options.
    **{"↑": r"$\uparrow$", "↓": r"$\downarrow$"},
    **{TICK: r"\ifdefined\checkmark\checkmark\else$\surd$\fi{}"},
    **{"−": "$-$", "–": r"\textendash{}", "—": r"\textemdash{}", "’": "'", "“": "``", "”": "''"},
    **{"±": r"$\pm$", "×": r"$\times$", "≈": r"$\approx$", "→": r"$\to$", "°": r"$^\circ$"},
    **{"≤": r"$\le$", "≥": r"$\ge$", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}"},
    **{c: f"$\\{unicodedata.name(c).split()[-1].lower()}$" for c in "αβγδεζηθικμνξπρστυφχψω"},
    **{c: f"$\\{unicodedata.name(c).split()[-1].title()}$" for c in "ΓΔΘΞΠΣΦΨΩ"},
    **{"λ": r"$\lambda$", "Λ": r"$\Lambda$"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_WIDTHS = {
    **dict.fromkeys(" .,:;[]il", 2.4),
    **dict.fromkeys("0123456789-()_/†", 4),
    **dict.fromkeys("abcdefghjknopqrstuvxyz", 4.2),
    **dict.fromkeys("MWm%—→", 8.2),
}
"""In points, in Computer Modern at 7 points. Other characters take up to 6.4."""


def printable(text: str) -> str:
    """On one line. A character that pdfLaTeX lacks is shown by its code point."""

    def shown(character: str) -> str:
        plain = unicodedata.normalize("NFKD", character)
        first, marks = plain[0], plain[1:]
        accented = first.isascii() and first.isalpha() and all(m in _ACCENTS for m in marks)
        known = all(each in _LATEX or " " <= each <= "~" for each in plain)
        return character if accented or known else f"(U+{ord(character):04X})"

    return "".join(map(shown, unicodedata.normalize("NFC", " ".join(text.split()))))


def latex_text(text: str) -> str:
    """ASCII that pdfLaTeX sets as `printable` text."""
    parts: list[str] = []
    for character in unicodedata.normalize("NFKD", text):
        if character in _ACCENTS:
            parts[-1] = f"\\{_ACCENTS[character]}{{{parts[-1]}}}"
        else:
            parts.append(_LATEX.get(character, character))
    return re.sub("-(?=-)", "-{}", "".join(parts))  # Two hyphens would make a dash.
