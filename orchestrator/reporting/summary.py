"""A study's outcome for the terminal and for scripts."""

from collections import Counter
from dataclasses import asdict
from math import isfinite
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.analysis.findings import Findings, Guard, Standing
from orchestrator.reporting import tables, wording
from orchestrator.study.record import Study
from orchestrator.words import plural

MOST_ROWS = 16
COLOURS = {"better": "green", "worse": "red", "unclear": ""}


def print_summary(study: Study, console: Console) -> None:
    findings = Findings(study)

    def say(words: str, style: str = "") -> None:
        if words:
            console.print(Text(words, style))

    say(f"{study.name}: {study.question}" if study.question else study.name, "bold")
    shown = findings.leaders(MOST_ROWS)
    if study.baseline:
        console.print(_variants_table(findings, shown, console.width))
    else:
        console.print(_plain_table(shown, tables.score_columns(findings, shown)))
    for guard in findings.guards:
        name, scale = guard.metric.name, findings.scale_of(guard.metric.name)
        means = {guard.metric.label: [tables.score_cell(each, name, scale) for each in shown]}
        console.print()
        console.print(_plain_table(shown, means | tables.guard_columns(findings, guard, shown)))
    if hidden := len(findings.standings) - len(shown):
        which = "that did worse" if study.baseline else "left out here"
        say(f"The report has the {plural(hidden, 'variant')} {which}.", "dim")
    say(" ".join(wording.legend(findings)), "dim")
    if any(s.comparison and s.comparison.seeds_needed for s in shown):
        say("Needs: the seeds in all that would resolve a gap of the size in brackets.", "dim")
    if findings.effects:
        console.print(_effects_table(findings))
    say(wording.search_text(findings))
    say(wording.initialisation(findings))
    for line in wording.caveats(findings):
        say(line, "yellow")
    console.print()
    headline, *details = wording.answer(findings)
    say(headline, "bold")
    say(" ".join(details))


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1), show_edge=False)
    table.add_column(first, overflow="fold")
    for name in others:
        table.add_column(Text(name), justify="left" if name == "Verdict" else "right", no_wrap=True)
    return table


def _plain_table(shown: list[Standing], columns: tables.Columns) -> Table:
    table = _table("Variant", *columns)
    for standing, *cells in zip(shown, *columns.values(), strict=True):
        table.add_row(Text(standing.name), *(Text(str(cell)) for cell in cells))
    return table


def _variants_table(findings: Findings, shown: list[Standing], width: int) -> Table:
    metric, scale = findings.study.metric, findings.scale
    rows = []
    for standing in shown:
        row = {"Seeds": Text(wording.seeds_text(standing), "yellow" if standing.lost else "")}
        score = tables.score_cell(standing, metric, scale)
        row[findings.label] = Text(score.text + score.detail)
        if found := standing.comparison:
            row["Δ"] = Text(scale.text(found.difference, "+"))
            row["95% interval"] = Text(scale.interval(found.low, found.high))
            colour = "yellow" if found.survivors else COLOURS[found.verdict]
            row["Verdict"] = Text(wording.verdict_text(found), colour)
            if found.seeds_needed and found.resolves:
                gap = float(f"{scale.factor * found.resolves:.2g}")
                row["Needs"] = Text(f"{wording.needed_count(found)} ({gap:g})")
        rows.append(row)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = _table("Variant", *columns)
    rows[0]["Verdict"] = Text("baseline", "dim")
    taken = sum(2 + max(len(name), *(len(row.get(name, "")) for row in rows)) for name in columns)
    for standing, row in zip(shown, rows, strict=True):
        name = Text(
            _wrapped(standing.name, width - taken), "bold" if standing is findings.best else ""
        )
        table.add_row(name, *(row.get(column, "") for column in columns))
    return table


def _wrapped(name: str, width: int) -> str:
    """Broken between its levels, where it does not fit."""
    first, *levels = name.split("+")
    lines = [first]
    for level in levels:
        if len(lines[-1]) + 1 + len(level) > width:
            lines.append(" ")
        lines[-1] += f"+{level}"
    return "\n".join(lines)


def _effects_table(findings: Findings) -> Table:
    """Every main effect, and the interactions that are clear."""
    table = _table("Effect", "Δ", "95% interval", "Verdict")
    for effect in [e for e in findings.effects if e.kind == "main" or e.verdict != "unclear"]:
        table.add_row(
            Text(effect.name),
            findings.scale.text(effect.difference, "+"),
            Text(findings.scale.interval(effect.low, effect.high)),
            Text(effect.verdict, COLOURS[effect.verdict]),
        )
    return table


def summary_json(study: Study) -> dict[str, Any]:
    """Scores such as mAP are fractions. Whatever is undefined, as an interval may be, is null."""
    findings = Findings(study)
    trial = findings.champion
    summary = {
        "format": 1,
        "name": study.name,
        "question": study.question,
        "answer": " ".join(wording.answer(findings)),
        "notes": wording.caveats(findings),
        "metric": study.metric,
        "better": study.better,
        "margin": study.margin,
        "baseline": study.baseline or None,
        "champion": trial and trial.model_dump(include={"variant", "seed", "identity", "run_id"}),
        "trials": dict(Counter(trial.status for trial in study.trials)),
        "reused": sum(trial.reused for trial in study.trials),
        "seconds": sum(trial.seconds for trial in study.trials),
        "looks": findings.grid.looks,
        "pairing_gain": findings.pairing_gain,
        "variants": [_standing_json(standing, study.metric) for standing in findings.standings],
        "comparisons": [asdict(comparison) for comparison in findings.comparisons],
        "guards": [_guard_json(guard) for guard in findings.guards],
        "effects": [asdict(effect) for effect in findings.effects],
        "search": study.search and study.search.model_dump(),
        "parent_run_id": study.parent_run_id,
    }
    return _finite(summary)


def _standing_json(standing: Standing, metric: str) -> dict[str, Any]:
    keys = dict.fromkeys(name for trial in standing.finished for name in trial.metrics)
    names = [name for name in keys if not name.startswith("class/")]
    return {
        **standing.variant.model_dump(exclude={"settings", "blocks"}),
        "trials": dict(standing.counts),
        "mean": standing.mean(metric),
        "std": standing.spread(metric),
        "metrics": {name: standing.mean(name) for name in names},
        "differences": {name: standing.difference(name) for name in names if standing.baseline},
    }


def _guard_json(guard: Guard) -> dict[str, Any]:
    return {
        "metric": guard.metric.name,
        "better": guard.metric.better,
        "keep": guard.metric.keep,
        "broken_by": sorted(guard.broken_by),
        "comparisons": [asdict(comparison) for comparison in guard.comparisons.values()],
    }


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
