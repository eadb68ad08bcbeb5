"""The cells of the tables that the terminal, the page and the paper share."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, isfinite, log10, nan

from orchestrator.analysis.effects import Effect
from orchestrator.analysis.findings import Findings, Guard, Standing
from orchestrator.analysis.measures import ABSENT, Scale
from orchestrator.analysis.steps import Step
from orchestrator.analysis.verdicts import Comparison
from orchestrator.reporting import wording
from orchestrator.study.record import Metric

COSTS = {
    "parameters": ("Params (M)", 1e-6, 2),
    "gflops": ("GFLOPs", 1, 2),
    "latency_ms": ("Latency (ms)", 1, 1),
    "fps": ("FPS", 1, 0),
}
"""Heading, scale and the fewest decimals."""
COUNTED = ("parameters", "gflops")
"""The other costs are timed, and their later digits are noise."""
MOST_DIGITS = 7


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
    return Cell(scale.text(mean), f"±{scale.text(spread)}" if spread > 0 else "")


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


def verdict_cell(row: Comparison | Effect | Step | None) -> Cell:
    if row is None:
        return Cell("baseline", style="baseline")
    if isinstance(row, Effect):
        return Cell(row.verdict, style=row.verdict)
    if isinstance(row, Comparison) and not row.judged:
        return Cell("no verdict", style=row.verdict)
    text: str = row.verdict
    if row.equivalent:
        text = "equivalent" if row.verdict == "unclear" else f"{row.verdict} ≈"
    return Cell(f"{text}*", style="survivors") if row.survivors else Cell(text, style=row.verdict)


def cost_columns(standings: Sequence[Standing]) -> Columns:
    """With three digits at least, and as many as tell different counts apart."""
    columns = {}
    for key, (heading, scale, decimals) in COSTS.items():
        values = [scale * standing.variant.cost.get(key, nan) for standing in standings]
        if not (known := set(filter(isfinite, values))):
            continue
        leading = floor(log10(min(filter(None, map(abs, known)), default=1)))
        options = range(max(decimals, 2 - leading), max(decimals + 1, MOST_DIGITS - leading))
        apart = [len({round(value, each) for value in known}) for each in options]
        chosen = Scale(1, options[apart.index(max(apart)) if key in COUNTED else 0], "")
        columns[heading] = [Cell(chosen.text(value)) for value in values]
    return columns


def footnotes(findings: Findings) -> list[str]:
    lines = wording.score_legend(findings)
    for metric in shown_metrics(findings):
        if any(standing.values(metric.name) for standing in findings.standings):
            lines.append(metric.note)
    return list(filter(None, [*lines, wording.initialisation(findings)]))
