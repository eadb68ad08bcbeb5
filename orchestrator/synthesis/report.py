"""The report of a study whose trials are GANs."""

import json
from base64 import b64encode
from dataclasses import asdict, dataclass
from math import isfinite
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nets.files import write_texts
from orchestrator.analysis.grid import Grid
from orchestrator.analysis.verdicts import judge
from orchestrator.reporting.page import template
from orchestrator.reporting.results import ALWAYS, results_table, write_results
from orchestrator.reporting.tables import markdown_text
from orchestrator.reporting.wording import level_text
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace

METRICS = {"sifid": "SIFID", "diversity": "Diversity", "reconstruction_error": "Reconstruction"}
BETTER = {"sifid": "lower", "diversity": "higher"}
KEPT_DIVERSITY = 0.8
"""Share of the baseline's that a recommended variant must have, however few the seeds."""
PICTURE = "accepted.jpg"


@dataclass(frozen=True)
class Row:
    variant: str
    levels: dict[str, Any]
    stage: str
    runs: int
    failed: int
    means: dict[str, float]
    spreads: dict[str, float]
    differences: dict[str, dict[str, Any]]
    """By metric: `difference` from the baseline, `low`, `high` and `verdict`."""


def _differences(study: Study, metric: str) -> dict[str, dict[str, Any]]:
    if not study.baseline:
        return {}
    grid = Grid.of_study(study.model_copy(update={"metric": metric, "better": BETTER[metric]}))
    found = {}
    for row in judge(grid, None):
        ends = {"difference": row.difference, "low": row.low, "high": row.high}
        known = {key: end if isfinite(end) else None for key, end in ends.items()}
        found[row.variant] = known | {"verdict": row.verdict}
    return found


def rows(study: Study) -> list[Row]:
    """The compared variants, then a search's candidates."""
    differences, found = {metric: _differences(study, metric) for metric in BETTER}, []
    groups: dict[tuple[str, str], list] = {}
    for trial in sorted(study.trials, key=lambda trial: trial.stage):
        groups.setdefault((trial.variant, trial.stage), []).append(trial)
    levels = {variant.name: variant.levels for variant in study.variants}
    for (name, stage), trials in groups.items():
        scores = {m: [t.metrics[m] for t in trials if m in t.metrics] for m in METRICS}
        compared = differences.items() if stage == "compare" else ()
        found.append(
            Row(
                variant=name,
                levels=levels[name],
                stage=stage,
                runs=sum(trial.status == "finished" for trial in trials),
                failed=sum(trial.status == "failed" for trial in trials),
                means={m: fmean(values) for m, values in scores.items() if values},
                spreads={m: stdev(values) for m, values in scores.items() if len(values) > 1},
                differences={m: each[name] for m, each in compared if name in each},
            )
        )
    return found


def recommended(study: Study, found: list[Row]) -> Row | None:
    """The lowest SIFID, leaving out variants that buy theirs by being less diverse."""
    compared = [row for row in found if row.stage == "compare" and "sifid" in row.means]
    baseline = next((row for row in compared if row.variant == study.baseline), None)
    if not baseline:
        return None
    fair = [
        row
        for row in compared
        if not row.failed
        and row.means["diversity"] >= KEPT_DIVERSITY * baseline.means["diversity"]
        and row.differences.get("diversity", {}).get("verdict") != "worse"
    ]
    return min(fair, key=lambda row: row.means["sifid"], default=baseline)


def _answer(study: Study, found: list[Row]) -> str:
    if not (best := recommended(study, found)):
        return ""
    if best.variant == study.baseline:
        return "No variant has a lower SIFID than the baseline while keeping its diversity."
    clear = best.differences["sifid"]["verdict"] == "better"
    return (
        f"{best.variant} ({_settings(best)}) has the lowest SIFID among the variants that keep the "
        f"baseline's diversity, {'and is' if clear else 'but is not'} clearly better than it."
    )


def _settings(row: Row) -> str:
    return ", ".join(f"{key}={level_text(level)}" for key, level in row.levels.items())


def _cells(study: Study, found: list[Row]) -> list[list[str]]:
    """A header, then a line for each row."""

    def score(row: Row, metric: str) -> str:
        spread = f" ± {row.spreads[metric]:.2g}" if metric in row.spreads else ""
        return f"{row.means[metric]:.3g}{spread}" if metric in row.means else "–"

    def change(row: Row, metric: str) -> str:
        if not (each := row.differences.get(metric)) or each["difference"] is None:
            return ""
        ends = "" if each["low"] is None else f" [{each['low']:+.2g}, {each['high']:+.2g}]"
        return f"{each['difference']:+.2g}{ends} {each['verdict']}"

    changed = list(BETTER) if study.baseline else []
    header = ["Variant", "Settings", "Runs", *METRICS.values()]
    lines = [[*header, *(f"Δ {METRICS[metric]}" for metric in changed)]]
    for row in found:
        runs = f"{row.runs}{f', {row.failed} failed' if row.failed else ''}"
        line = [row.variant, _settings(row), runs + " (search)" * (row.stage == "search")]
        lines.append([*line, *(score(row, m) for m in METRICS), *(change(row, m) for m in changed)])
    return lines


def summary_json(study: Study) -> dict[str, Any]:
    found = rows(study)
    best = recommended(study, found)
    variants = [asdict(row) for row in found]
    return {"name": study.name, "best": best and best.variant, "variants": variants}


def print_summary(study: Study, console: Console) -> None:
    """What fits a terminal. The report has the settings and a search's candidates too."""
    found = [row for row in rows(study) if row.stage == "compare"]
    header, *lines = _cells(study, found)
    shown = [at for at, name in enumerate(header) if name not in ("Settings", "Reconstruction")]
    table = Table(*(header[at] for at in shown), box=None, header_style="bold")
    for line in lines:
        table.add_row(*(Text(line[at]) for at in shown))
    console.print(table)
    for sentence in filter(None, [*study.notes, _answer(study, found)]):
        console.print(Text(sentence), soft_wrap=True)


def write_report(study: Study, workspace: Workspace) -> Path:
    folder, found = workspace.report(study.name), rows(study)
    write_results(results_table(study).drop_columns(list(ALWAYS)), folder)
    header, *lines = _cells(study, found)
    picture = folder / PICTURE
    marked = [header, ["---"] * len(header), *(map(markdown_text, line) for line in lines)]
    texts = {
        "report.html": template("gans.html.j2").render(
            study=study,
            answer=_answer(study, found),
            header=header,
            lines=lines,
            picture=b64encode(picture.read_bytes()).decode() if picture.exists() else "",
        ),
        "table.md": "".join(f"| {' | '.join(line)} |\n" for line in marked),
        "summary.json": json.dumps(summary_json(study), indent=2),
    }
    write_texts(texts, folder)
    return folder
