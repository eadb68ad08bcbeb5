"""The self-contained HTML report."""

import re
from base64 import b64encode
from collections import Counter
from math import isfinite
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from nets.diagram.svg import Gallery
from orchestrator import words
from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.fractions import curves
from orchestrator.analysis.measures import Scale
from orchestrator.reporting import charts, figures, tables, wording
from orchestrator.reporting.advice import advice
from orchestrator.reporting.answer import answer
from orchestrator.reporting.bounds import statement
from orchestrator.reporting.fractions import fraction_charts
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import Metric, optional
from orchestrator.workspace import Workspace

COLOURS = 6
BEST_SEARCHED = 10
MEDIA_TYPES = {".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".png": "image/png"}


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("orchestrator.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        answer=answer,
        advice=advice,
        statement=statement,
        wording=wording,
        words=words,
        geometry=charts,
        zip=zip,
        isfinite=isfinite,
    )
    return environment.get_template(name)


def opening(findings: Findings) -> str:
    """The question, the answer and the table, to be set into another page such as a notebook."""
    return template("notebook.html.j2").render(opening_values(findings))


def opening_values(findings: Findings) -> dict[str, Any]:
    listed = findings.standings
    if findings.study.baseline and len(listed) > 12:
        listed = [findings.baseline, *(s for s in findings.ranked if s is not findings.baseline)]
    scores, verdicts, costs = tables.paper_table(findings, listed)
    if verdicts:
        # An interval goes under its difference, as a spread goes under its mean.
        pairs = zip(verdicts.pop(next(iter(verdicts))), verdicts.pop("95% interval"), strict=True)
        cells = [tables.Cell(delta.text, interval.text) for delta, interval in pairs]
        verdicts = {f"Δ {findings.deciding_label}": cells} | verdicts
    return {
        "findings": findings,
        "study": findings.study,
        "scale": findings.scale,
        "metric": findings.label,
        "best": findings.best,
        "listed": listed,
        "columns": scores | verdicts | costs,
        "footnotes": tables.footnotes(findings),
    }


def page(findings: Findings, workspace: Workspace, image_widths: dict[str, float]) -> str:
    study, scale = findings.study, findings.scale
    shown = findings.leaders(COLOURS) if study.baseline else []
    variants = {variant.name: variant for variant in study.variants}
    searched = [(trial, variants[trial.variant]) for trial in findings.searched[:BEST_SEARCHED]]
    margin = scale.factor * findings.grid.margin
    by_fraction = curves(study, findings.grid)
    examples, pictures = [], []
    with optional("The example detections", study.notes):
        examples = _examples(findings, workspace)
    with optional("The pictures", study.notes):
        pictures = _pictures(workspace.report(study.name))
    return template("report.html.j2").render(
        opening_values(findings),
        shown=shown,
        colours=COLOURS,
        fraction_curves=by_fraction,
        fraction_charts=fraction_charts(findings, by_fraction[:COLOURS]),
        difference_axis=_axis(findings.comparisons, scale.factor, [-margin, margin]),
        effects=sorted(findings.effects, key=lambda e: e.kind != "main" and e.verdict == "unclear"),
        effect_axis=_axis(findings.effects, scale.factor, []),
        image_widths=image_widths,
        curves=figures.learning_curves(findings, shown),
        cost_charts=figures.cost_charts(findings, shown),
        search_charts=figures.search_charts(findings),
        searched=searched,
        objectives=_other_objectives(findings),
        searched_keys=list(dict.fromkeys(key for _, variant in searched for key in variant.levels)),
        classes=_breakdown(shown, "class/", study.metric),
        sets=_breakdown(shown, "set/", study.metric),
        tests=_test_scores(findings) if study.baseline else {},
        examples=examples,
        pictures=pictures,
        models=Gallery({s.name: s.variant.blocks for s in (*shown, *findings.standings)}),
        unscored=[
            t
            for t in study.trials
            if not findings.scored(t) and (t.stage == "compare" or t.status == "failed")
        ],
        statuses=Counter(trial.status for trial in study.counted),
    )


def _axis(rows: list[Any], factor: int, also: list[float]) -> charts.Axis:
    return charts.difference_axis(
        [(factor * r.difference, factor * r.low, factor * r.high) for r in rows], also
    )


def _other_objectives(findings: Findings) -> list[tuple[Metric, Scale]]:
    """The metrics that a search weighed beside the study's."""
    study = findings.study
    others = study.search.objectives[1:] if study.search else []
    return [(each, findings.scale_of(each.name)) for each in study.metrics if each.name in others]


def _breakdown(shown: list[Standing], prefix: str, metric: str) -> dict[str, str]:
    """The key of each class's or set's score, by its name."""
    keys = dict.fromkeys(key for s in shown for trial in s.finished for key in trial.metrics)
    return {
        key.removeprefix(prefix).removesuffix(f"/{metric}"): key
        for key in keys
        if key.startswith(prefix) and key.endswith(f"/{metric}")
    }


def _test_scores(findings: Findings) -> tables.Columns:
    """Each variant on its verdict's seeds, and the baseline on the seeds of those verdicts."""
    metric = findings.study.metric
    key = f"test/{metric}"
    others = [standing for standing in findings.standings[1:] if standing.values(key)]
    sides = [standing.sides(key) for standing in others]
    seeds = {trial.seed for _, baseline in sides for trial in baseline.finished}
    # A variant with nothing to be paired with still shows its own scores.
    rows = [findings.baseline.on(seeds) if seeds else findings.baseline]
    rows += [own if own.finished else whole for (own, _), whole in zip(sides, others, strict=True)]
    if not (rows := [row for row in rows if row.values(key)]):
        return {}
    columns = {
        "Variant": [tables.Cell(row.name) for row in rows],
        "Seeds": [
            tables.Cell(str(len(row.values(key)) // (findings.study.folds or 1))) for row in rows
        ],
        **tables.score_columns(findings, rows, "test/"),
    }
    if seeds:
        gaps = (findings.scale.text(r.difference(key), "+") if r.baseline else "" for r in rows)
        columns[f"Δ {findings.label}"] = [tables.Cell(gap) for gap in gaps]
    return columns


def _examples(findings: Findings, workspace: Workspace) -> list[tuple[str, str]]:
    """Captions and images of the baseline's and the champion's median seeds."""
    examples = []
    for standing in findings.leaders(2 if findings.best and findings.best.comparison else 1):
        if findings.best and standing.finished:
            trial = findings.median_trial(standing)
            path = TrialFiles.of(workspace, trial.identity).examples
            role = "Champion" if standing is findings.best else "Baseline"
            if path.is_file():
                caption = f"{role}: {standing.name}, {trial.which}"
                examples.append((caption, _data_url(path)))
    return examples


def _pictures(folder: Path) -> list[tuple[str, str]]:
    """Captions and images of the pictures that were put in the report's folder."""
    return [
        (re.sub("[-_]", " ", path.stem).capitalize(), _data_url(path))
        for path in sorted(folder.glob("[!.]*"))
        if path.suffix.lower() in MEDIA_TYPES
    ]


def _data_url(path: Path) -> str:
    return f"data:{MEDIA_TYPES[path.suffix.lower()]};base64,{b64encode(path.read_bytes()).decode()}"
