"""The papers' table, as cells and as Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

from orchestrator.analysis.effects import Effect
from orchestrator.analysis.findings import Findings, Guard, Standing
from orchestrator.analysis.measures import ABSENT, Scale
from orchestrator.analysis.verdicts import Comparison
from orchestrator.reporting import wording
from orchestrator.reporting.answer import answer
from orchestrator.study.record import Metric

COSTS = {
    "parameters": ("Params (M)", 1e-6, 2),
    "gflops": ("GFLOPs", 1, 2),
    "latency_ms": ("Latency (ms)", 1, 1),
    "fps": ("FPS", 1, 0),
}
"""Heading, scale and decimals."""
ROWS_PER_PAGE = 40


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """Set in small type."""
    style: str = ""
    """A verdict, or `survivors`. The page and the terminal each have a colour for it."""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


Columns = dict[str, list[Cell]]


def score_cell(standing: Standing, metric: str, scale: Scale) -> Cell:
    mean, spread = standing.mean(metric), standing.spread(metric)
    return Cell(scale.text(mean), f"±{scale.text(spread)}" if isfinite(spread) else "")


def shown_metrics(findings: Findings) -> list[Metric]:
    """Those that the trainer wants shown, and the study's."""
    study = findings.study
    shown = [metric for metric in study.metrics if metric.shown != "if ranking"]
    return list(dict.fromkeys([*shown, study.declared(study.metric)]))


def score_columns(findings: Findings, standings: list[Standing], prefix: str = "") -> Columns:
    """A column for each shown metric that some variant has."""
    columns = {}
    for metric in shown_metrics(findings):
        key, scale = prefix + metric.name, findings.scale_of(metric.name)
        if any(standing.values(key) for standing in standings):
            columns[metric.label] = [score_cell(standing, key, scale) for standing in standings]
    return columns


def guard_columns(findings: Findings, guard: Guard, standings: list[Standing]) -> Columns:
    """Each variant's difference from the baseline on a guard, and whether it keeps to it."""
    scale, differences, kept = findings.scale_of(guard.metric.name), [], []
    for standing in standings:
        found = guard.comparisons.get(standing.name)
        if found is None:
            differences.append(Cell(""))
            kept.append(Cell(""))
            continue
        interval = scale.interval(found.low, found.high) if isfinite(found.low) else ""
        differences.append(Cell(scale.text(found.difference, "+"), interval))
        known = "yes" if standing.finished else ABSENT
        kept.append(Cell("no" if standing.name in guard.broken_by else known))
    return {f"Δ {guard.metric.label}": differences, f"Keeps {guard.metric.label}": kept}


def seeds_column(standings: list[Standing]) -> Columns:
    cells = [Cell(wording.seeds_text(s), style="survivors" if s.lost else "") for s in standings]
    return {"Seeds": cells}


def difference_columns(findings: Findings, rows: Sequence[Comparison | Effect | None]) -> Columns:
    """None stands for the baseline."""
    scale, heading = findings.scale, f"Δ {findings.views}".rstrip()
    return {
        heading: [Cell(scale.text(row.difference, "+") if row else "") for row in rows],
        "95% interval": [Cell(scale.interval(row.low, row.high) if row else "") for row in rows],
        "Verdict": [verdict_cell(row) for row in rows],
    }


def verdict_cell(row: Comparison | Effect | None) -> Cell:
    if row is None:
        return Cell("baseline", style="baseline")
    if isinstance(row, Effect):
        return Cell(row.verdict, style=row.verdict)
    text: str = row.verdict
    if row.equivalent:
        text = "equivalent" if row.verdict == "unclear" else f"{row.verdict} ≈"
    return Cell(f"{text}*", style="survivors") if row.survivors else Cell(text, style=row.verdict)


def paper_table(findings: Findings, standings: list[Standing]) -> tuple[Columns, Columns, Columns]:
    """The columns of scores, of verdicts and of costs. Those that no variant has are left out."""
    scores = seeds_column(standings) | score_columns(findings, standings)
    if findings.views:
        steady = [score_cell(standing, findings.deciding, findings.scale) for standing in standings]
        scores[findings.deciding_label] = steady
    verdicts = difference_columns(findings, [standing.comparison for standing in standings])
    for guard in findings.guards:
        verdicts |= guard_columns(findings, guard, standings)
    costs = {}
    for key, (heading, scale, decimals) in COSTS.items():
        values = [standing.variant.cost.get(key) for standing in standings]
        if any(value is not None for value in values):
            costs[heading] = [
                Cell(ABSENT if value is None else f"{value * scale:.{decimals}f}")
                for value in values
            ]
    return scores, verdicts if findings.comparisons else {}, costs


def footnotes(findings: Findings) -> list[str]:
    lines = wording.legend(findings)
    for metric in shown_metrics(findings):
        if any(standing.values(metric.name) for standing in findings.standings):
            lines.append(metric.note)
    if findings.study.latency_method:
        lines.append(f"Latency: {findings.study.latency_method.rstrip('.')}.")
    return list(filter(None, [*lines, wording.initialisation(findings)]))


def markdown(findings: Findings) -> str:
    scores, verdicts, costs = paper_table(findings, findings.standings)
    columns = scores | verdicts | costs
    rows = [["Variant", *map(_markdown_text, columns)], [":--", *["--:"] * len(columns)]]
    for standing, *cells in zip(findings.standings, *columns.values(), strict=True):
        name = _markdown_text(standing.name)
        texts = [str(cell).replace("*", r"\*") for cell in cells]
        rows.append([f"**{name}**" if standing is findings.best else name, *texts])
    notes = [" ".join(answer(findings)), *footnotes(findings), *wording.caveats(findings)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return table + "\n" + "".join(f"- {_markdown_text(note)}\n" for note in notes)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def latex(findings: Findings) -> str:
    """Floats to `\\input`. They need no package, and are cut to fit a page's height."""
    scores, verdicts, costs = paper_table(findings, findings.standings)
    notes = " ".join([*footnotes(findings), *wording.caveats(findings)])
    title = findings.study.question or findings.study.name
    if whole := findings.study.part_of:
        title += f" ({findings.study.name.removeprefix(f'{whole}-')})"
    parts = [
        (scores, "Scores"),
        (verdicts | costs, "Differences and cost" if costs else "Differences"),
    ]
    floats = []
    for columns, subject in [part for part in parts if part[0]]:
        heading = " & ".join(_latex_heading(name) for name in ["Variant", *columns])
        rows = [
            " & ".join(
                [
                    (r"\textbf" if standing is findings.best else r"\textmd")
                    + f"{{{latex_text(standing.name)}}}",
                    *map(_latex_cell, cells),
                ]
            )
            + r" \\"
            for standing, *cells in zip(findings.standings, *columns.values(), strict=True)
        ]
        for start in range(0, len(rows), ROWS_PER_PAGE):
            floats += [
                r"\begin{table*}[tp]",
                r"\centering\scriptsize\setlength{\tabcolsep}{2.5pt}",
                rf"\caption{{{subject}{' (continued)' if start else ''}: {latex_text(title)}}}",
                rf"\smallskip\makebox[\linewidth]{{\begin{{tabular}}{{l{'r' * len(columns)}}}",
                rf"\hline {heading} \\ \hline",
                *rows[start : start + ROWS_PER_PAGE],
                r"\hline\end{tabular}}",
                *([] if start else [rf"\par\smallskip\raggedright {latex_text(notes)}"]),
                r"\end{table*}",
            ]
    return "\n".join(floats) + "\n"


def _latex_heading(name: str) -> str:
    lines = name.split(" ") if re.match(r"YOLO|Params|Latency|\d+-view", name) else [name]
    return r"\shortstack[r]{\strut " + r"\\{}".join(map(latex_text, lines)) + "}"


def _latex_cell(cell: Cell) -> str:
    return latex_text(cell.text.replace("-", "−")) + (
        rf"{{\tiny {latex_text(cell.detail.replace('-', '−'))}}}" if cell.detail else ""
    )


_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    **{character: rf"\texttt{{\char{ord(character)}}}" for character in '"`~^\\'},
    **{"-": "-{}", "−": "$-$", "–": "--", "—": "---", "’": "'", "“": "``", "”": "''"},
    **{"±": r"$\pm$", "×": r"$\times$", "≈": r"$\approx$", "→": r"$\to$", "°": r"$^\circ$"},
    **{"≤": r"$\le$", "≥": r"$\ge$", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}"},
    **{c: f"$\\{unicodedata.name(c).split()[-1].lower()}$" for c in "αβγδεζηθικμνξπρστυφχψω"},
    **{c: f"$\\{unicodedata.name(c).split()[-1].title()}$" for c in "ΓΔΘΞΠΣΦΨΩ"},
    **{"λ": r"$\lambda$", "Λ": r"$\Lambda$"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def latex_text(text: str) -> str:
    """ASCII that pdfLaTeX sets as `text`; a character that it lacks is shown by its code point."""
    parts: list[str] = []
    for character in unicodedata.normalize("NFKD", " ".join(text.split())):
        if character in _LATEX:
            parts.append(_LATEX[character])
        elif character in _ACCENTS and parts and parts[-1].isalpha():
            parts[-1] = f"\\{_ACCENTS[character]}{{{parts[-1]}}}"
        else:
            parts.append(character if " " <= character <= "~" else f"(U+{ord(character):04X})")
    return "".join(parts)
