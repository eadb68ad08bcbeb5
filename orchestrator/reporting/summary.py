"""A study's outcome for the terminal and for scripts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.analysis.findings import Findings, Guard, Standing
from orchestrator.analysis.fractions import curves
from orchestrator.analysis.held_out import held_out
from orchestrator.analysis.steps import steps
from orchestrator.analysis.verdicts import Comparison
from orchestrator.reporting import tables, wording
from orchestrator.reporting.advice import Advice, advice
from orchestrator.reporting.answer import answer
from orchestrator.reporting.bounds import largest_gain, statement
from orchestrator.reporting.tables import Cell, Columns
from orchestrator.study.record import Study
from orchestrator.words import plural

MOST_ROWS = 16
COLOURS = {"better": "green", "worse": "red", "survivors": "yellow", "baseline": "dim"}


def print_summary(study: Study, console: Console, cause: Sequence[str] = ()) -> None:
    findings = Findings(study)

    def say(words: str, style: str = "") -> None:
        if words:
            console.print(Text(words, style))

    say(f"{study.name}: {study.question}" if study.question else study.name, "bold")
    shown = findings.leaders(MOST_ROWS)
    names = [Text(standing.name) for standing in shown]
    if study.baseline:
        console.print(variants_table(findings, shown, console.width))
    else:
        console.print(_table("Variant", names, tables.score_columns(findings, shown)))
    for guard in findings.guards:
        name, scale = guard.metric.name, findings.scale_of(guard.metric.name)
        means = {guard.metric.label: [tables.score_cell(each, name, scale) for each in shown]}
        console.print()
        console.print(
            _table("Variant", names, means | tables.guard_columns(findings, guard, shown))
        )
    if hidden := len(findings.standings) - len(shown):
        which = "that did worse" if study.baseline else "left out here"
        say(f"The report has the {plural(hidden, 'variant')} {which}.", "dim")
    say(" ".join(wording.legend(findings)), "dim")
    needs = {standing.name: wording.needs_text(standing.comparison) for standing in shown}
    if len(open_ := [f"{need} for {name}" for name, need in needs.items() if need]) > 1:
        say(f"A clear verdict would take {', '.join(open_)}.", "dim")
    if findings.effects:
        effects = [e for e in findings.effects if e.kind == "main" or e.verdict != "unclear"]
        columns = tables.difference_columns(findings, effects)
        console.print(_table("Effect", [Text(effect.name) for effect in effects], columns))
    say(wording.search_text(findings))
    say(wording.initialisation(findings))
    for line in wording.caveats(findings):
        say(line, "yellow")
    console.print()
    print_answer(answer(findings), advice(findings), console, cause)


def print_answer(
    sentences: list[str], next_step: Advice, console: Console, cause: Sequence[str]
) -> None:
    headline, *details = sentences
    console.print(Text(headline, "bold"))
    if cause:
        console.print(Text.assemble(("Why: ", "bold"), " ".join(cause)))
    for sentence in details:
        console.print(Text(sentence))
    if next_step.sentences:
        first, *rest = next_step.sentences
        console.print(Text.assemble("\n", (first, "bold"), *(f" {each}" for each in rest)))
    if next_step.command:  # Unbroken, so that it can be copied.
        console.print(Text(f"  {next_step.command}"), soft_wrap=True)


def _table(heading: str, names: list[Text], columns: Columns) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1), show_edge=False)
    table.add_column(heading, overflow="fold")
    for each in columns:
        table.add_column(Text(each), justify="left" if each == "Verdict" else "right", no_wrap=True)
    for name, *cells in zip(names, *columns.values(), strict=True):
        table.add_row(name, *(Text(str(cell), COLOURS.get(cell.style, "")) for cell in cells))
    return table


def variants_table(findings: Findings, shown: list[Standing], width: int) -> Table:
    scale, found = findings.scale, [standing.comparison for standing in shown]
    scores = (tables.score_cell(standing, findings.study.metric, scale) for standing in shown)
    columns = tables.seeds_column(shown)
    columns[findings.label] = [Cell(score.text + score.detail) for score in scores]
    if findings.views:
        columns[findings.views] = [Cell(scale.text(s.mean(findings.deciding))) for s in shown]
    if any(found):
        columns |= tables.difference_columns(findings, found)
    taken = {h: 2 + max(len(h), *(len(c.text) for c in cells)) for h, cells in columns.items()}
    width -= sum(taken.values())
    if findings.views and width < max(len(level) for s in shown for level in s.name.split("+")):
        del columns[findings.views]  # Its Δ stays, and a name is not broken for it.
        width += taken[findings.views]
    names = [Text(_wrapped(s.name, width), "bold" if s is findings.best else "") for s in shown]
    return _table("Variant", names, columns)


def _wrapped(name: str, width: int) -> str:
    """Broken between its levels, where it does not fit."""
    first, *levels = name.split("+")
    lines = [first]
    for level in levels:
        if len(lines[-1]) + 1 + len(level) > width:
            lines.append(" ")
        lines[-1] += f"+{level}"
    return "\n".join(lines)


def summary_json(study: Study) -> dict[str, Any]:
    """Scores such as mAP are fractions. Whatever is undefined, as an interval may be, is null."""
    findings = Findings(study)
    trial, naming = findings.champion, {"variant", "seed", "fold", "identity", "run_id"}
    summary = {
        "format": 1,
        "name": study.name,
        "question": study.question,
        "answer": " ".join(answer(findings)),
        **advice(findings).as_json(),
        "notes": wording.caveats(findings),
        "metric": study.metric,
        "deciding_metric": findings.deciding,
        "views": study.deciding_views,
        "better": study.better,
        "margin": findings.grid.margin if study.baseline else None,
        "default_margin": study.margin is None,
        "baseline": study.baseline or None,
        "champion": trial and trial.model_dump(include=naming, exclude_none=True),
        "trials": dict(Counter(trial.status for trial in study.counted)),
        "spare": len(study.trials) - len(study.counted),
        "out_of_time": study.out_of_time,
        "reused": sum(trial.reused for trial in study.counted),
        "seconds": sum(trial.seconds for trial in study.trials),
        "looks": findings.grid.looks,
        "pairing_gain": findings.pairing_gain,
        "variants": [_standing_json(standing, study.metric) for standing in findings.standings],
        "comparisons": [_comparison_json(findings, each) for each in findings.comparisons],
        "contenders": findings.contenders,
        "held_out": held_out(findings),
        "guards": [_guard_json(guard) for guard in findings.guards],
        "effects": findings.effects,
        "steps": steps(findings),
        "view": study.view and study.view.model_dump(),
        "folds": study.folds or None,
        "fractions": curves(findings),
        "search": study.search and study.search.model_dump(),
        "rerun": study.rerun and study.rerun.lines,
        "parent_run_id": study.parent_run_id,
    }
    return to_jsonable_python(summary, inf_nan_mode="null")


def _standing_json(standing: Standing, metric: str) -> dict[str, Any]:
    keys = dict.fromkeys(name for trial in standing.finished for name in trial.metrics)
    names = [name for name in keys if not name.startswith("class/")]
    return {
        **standing.variant.model_dump(exclude={"settings", "resolved", "blocks"}),
        "trials": dict(standing.counts),
        "mean": standing.mean(metric),
        "std": standing.spread(metric),
        "metrics": {name: standing.mean(name) for name in names},
        "differences": {name: standing.difference(name) for name in names if standing.baseline},
    }


def _comparison_json(findings: Findings, found: Comparison) -> dict[str, Any]:
    words = f"{found.variant} {statement(findings, found)}."
    return vars(found) | {"largest_gain": largest_gain(findings, found), "statement": words}


def _guard_json(guard: Guard) -> dict[str, Any]:
    return {
        "metric": guard.metric.name,
        "better": guard.metric.better,
        "keep": guard.metric.keep,
        "broken_by": sorted(guard.broken_by),
        "comparisons": list(guard.comparisons.values()),
    }
