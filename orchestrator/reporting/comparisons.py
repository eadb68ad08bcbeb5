"""The page's tables of variants: differences, scores and effects."""

from math import isfinite

from orchestrator.analysis.effects import Effect
from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.fractions import Gain
from orchestrator.analysis.verdicts import Comparison
from orchestrator.reporting import tables, wording
from orchestrator.reporting.bounds import statement
from orchestrator.reporting.exhibits import Intervals, Row, Table
from orchestrator.reporting.tables import Cell, Columns
from orchestrator.words import plural

MOST_IN_FILE_ORDER = 12
LONGEST_ERROR = 400


def listed(findings: Findings) -> list[Standing]:
    """Every variant, the baseline first: a few in the file's order, and many from best to worst."""
    if not findings.study.baseline or len(findings.standings) <= MOST_IN_FILE_ORDER:
        return findings.standings
    return [findings.baseline, *(s for s in findings.ranked if s is not findings.baseline)]


def difference_row(
    findings: Findings,
    label: str,
    found: Comparison | Effect | Gain,
    cells: dict[str, Cell | str],
    group: str = "",
) -> Row:
    value, low, high = (
        findings.scale.factor * x for x in (found.difference, found.low, found.high)
    )
    return Row(label, value, low, high, found.verdict, group, cells)


def difference_label(findings: Findings, against: str = " from the baseline") -> str:
    return f"Δ {findings.deciding_label}{against}{' (points)' * bool(findings.scale.unit)}"


def differences(findings: Findings) -> Intervals | None:
    standings, rows = [s for s in listed(findings) if s.comparison], []
    guards = _guards(findings, standings)
    for index, standing in enumerate(standings):
        if found := standing.comparison:
            cells: dict[str, Cell | str] = {"Verdict": tables.verdict_cell(found)}
            cells |= {heading: column[index] for heading, column in guards.items()}
            rows.append(difference_row(findings, standing.name, found, cells))
    if not rows:
        return None
    way = "Right" if findings.study.better == "higher" else "Left"
    caption = (
        f"{way} of zero is better. A line that crosses zero shows no clear difference, and the "
        f"grey strip is the margin. {' '.join(wording.difference_legend(findings))}"
    )
    return Intervals(
        "differences",
        "Difference from the baseline",
        difference_label(findings),
        rows,
        caption + " The best come first." * (len(rows) >= MOST_IN_FILE_ORDER),
        margin=findings.scale.factor * findings.grid.margin,
        decimals=findings.scale.decimals,
        marked=_champion_row(findings, standings),
    )


def _guards(findings: Findings, standings: list[Standing]) -> Columns:
    return {
        heading: cells
        for guard in findings.guards
        for heading, cells in tables.guard_columns(findings, guard, standings).items()
    }


def _champion_row(findings: Findings, standings: list[Standing]) -> int | None:
    return next((n for n, standing in enumerate(standings) if standing is findings.best), None)


def by_variant(
    findings: Findings, name: str, title: str, columns: Columns, caption: str = ""
) -> Table:
    """`columns` has a row for each of `listed`."""
    standings = listed(findings)
    roles = {findings.study.baseline: "baseline"} if findings.comparisons else {}
    roles.pop("baseline", None)  # Its name says so.
    if findings.best and findings.comparisons:
        roles[findings.best.name] = "champion" if findings.best.comparison else "baseline, champion"
    names = [Cell(standing.name, roles.get(standing.name, "")) for standing in standings]
    columns = {"Variant": names} | columns
    return Table(name, title, columns, caption, _champion_row(findings, standings))


def scores(findings: Findings, name: str = "scores") -> Table:
    rows = listed(findings)
    columns = tables.seeds_column(rows) | tables.score_columns(findings, rows)
    if findings.views:
        steady = [tables.score_cell(row, findings.deciding, findings.scale) for row in rows]
        columns[findings.deciding_label] = steady
    if cells := columns.get(findings.deciding_label):
        columns[findings.deciding_label] = [Cell(c.text, c.detail, "key") for c in cells]
    return by_variant(findings, name, "Scores", columns, " ".join(tables.footnotes(findings)))


def settling(findings: Findings) -> Table | None:
    """What each comparison shows so far, and what would settle it."""
    found = [s.comparison for s in listed(findings) if s.comparison]
    needs = [wording.needs_text(each) for each in found]
    columns: dict[str, list[Cell]] = {
        "Variant": [Cell(each.variant) for each in found],
        "Against the baseline, it": [Cell(statement(findings, c), style="words") for c in found],
    }
    caption, bounded = [], any(each.judged and isfinite(each.low) for each in found)
    if any(needs):
        columns["A clear verdict would take"] = [Cell(text) for text in needs]
        caption.append("The seeds needed are a rough guide, and include those that have run.")
    if any(widths := [each.image_half_width for each in found]):
        texts = [f"±{findings.scale.amount(width)}" if width else "none found" for width in widths]
        columns["Uncertainty from the images"] = [Cell(text) for text in texts]
        caption.append(
            "Other validation images would give somewhat other differences. That uncertainty is "
            "part of each interval, and more seeds cannot shrink it."
        )
    if (gain := findings.pairing_gain or 0) >= 1.1:
        times = f"{gain:.1f}" if gain < 100 else "over 100"
        caption.append(f"Comparing seed by seed made the intervals {times} times narrower.")
    return Table("comparisons", "", columns, " ".join(caption)) if bounded else None


def effects(findings: Findings) -> Intervals | None:
    groups = {"main": "Each level on its own", "interaction": "Two levels together"}
    rows = [
        difference_row(
            findings,
            each.name,
            each,
            {"Verdict": tables.verdict_cell(each), "Seeds": str(each.seeds)},
            groups[each.kind],
        )
        for each in sorted(
            findings.effects, key=lambda e: e.kind != "main" and e.verdict == "unclear"
        )
    ]
    first = ", in the first round" if len(findings.grid.looks) > 1 else ""
    caption = (
        "A level's effect is its difference from its factor's first level, averaged over the other "
        "factors. An interaction (×) is what two levels give together beyond the sum of their own "
        f"effects. Each uses the seeds on which all of its variants finished{first}. The 95% "
        f"intervals are widened for estimating {plural(len(rows), 'effect')} at once."
    )
    label, decimals = difference_label(findings, ""), findings.scale.decimals
    plot = Intervals("effects", "", label, rows, caption, decimals=decimals, heading="Effect")
    return plot if rows else None


def unscored(findings: Findings) -> Table | None:
    study = findings.study
    trials = [
        trial
        for trial in study.trials
        if not findings.scored(trial) and (trial.stage == "compare" or trial.status == "failed")
    ]
    columns = {
        "Variant": [Cell(trial.variant) for trial in trials],
        "Seed": [Cell(trial.which.removeprefix("seed ")) for trial in trials],
    }
    if any(trial.history for trial in study.trials):
        columns["Epochs"] = [Cell(str(len(trial.history))) for trial in trials]
    columns["Status"] = [Cell(trial.status) for trial in trials]
    reasons = (
        f"It has no {findings.label}." if trial.status == "finished" else trial.error or ""
        for trial in trials
    )
    columns["Reason"] = [
        Cell(text[:LONGEST_ERROR] + "…" * (len(text) > LONGEST_ERROR), style="words")
        for text in reasons
    ]
    return Table("unscored", "", columns) if trials else None
