"""The self-contained HTML report."""

from base64 import b64encode
from collections import Counter
from math import isfinite
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from orchestrator import words
from orchestrator.analysis.findings import Findings, Standing
from orchestrator.reporting import charts, figures, tables, wording
from orchestrator.storage.files import TrialFiles
from orchestrator.study.record import optional
from orchestrator.workspace import Workspace

COLOURS = 6
BEST_SEARCHED = 10


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("orchestrator.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        wording=wording, words=words, geometry=charts, zip=zip, isfinite=isfinite
    )
    return environment.get_template(name)


def page(findings: Findings, workspace: Workspace, image_widths: dict[str, float]) -> str:
    study, scale = findings.study, findings.scale
    shown = findings.leaders(COLOURS)
    rest = findings.ranked if len(findings.standings) > 12 else findings.standings
    listed = [findings.baseline, *(s for s in rest if s is not findings.baseline)]
    scores, verdicts, costs = tables.paper_table(findings, listed)
    if verdicts:
        # An interval goes under its difference, as a spread goes under its mean.
        pairs = zip(verdicts.pop("Δ"), verdicts.pop("95% interval"), strict=True)
        cells = [tables.Cell(delta.text, interval.text) for delta, interval in pairs]
        verdicts = {f"Δ {wording.label(study.metric)}": cells} | verdicts
    variants = {variant.name: variant for variant in study.variants}
    searched = [(trial, variants[trial.variant]) for trial in findings.searched[:BEST_SEARCHED]]
    bars = [
        scale.factor * (found.difference + side * image_widths[found.variant])
        for found in findings.comparisons
        for side in (-1, 1)
        if found.variant in image_widths
    ]
    examples = []
    with optional("The example detections", study.notes):
        examples = _examples(findings, workspace)
    return template("report.html.j2").render(
        scale=scale,
        study=study,
        findings=findings,
        shown=shown,
        listed=listed,
        columns=scores | verdicts | costs,
        footnotes=tables.footnotes(findings),
        difference_axis=_axis(findings.comparisons, scale.factor, bars),
        effects=sorted(findings.effects, key=lambda e: e.kind != "main" and e.verdict == "unclear"),
        effect_axis=_axis(findings.effects, scale.factor, []),
        image_widths=image_widths,
        curves=figures.learning_curves(findings, shown),
        cost_charts=figures.cost_charts(findings, shown),
        search_charts=figures.search_charts(findings),
        searched=searched,
        searched_keys=list(dict.fromkeys(key for _, variant in searched for key in variant.levels)),
        classes=_breakdown(shown, "class/", study.metric),
        sets=_breakdown(shown, "set/", study.metric),
        tests=_test_scores(findings),
        examples=examples,
        unscored=[
            t
            for t in study.trials
            if not findings.scored(t) and (t.stage == "compare" or t.status == "failed")
        ],
        statuses=Counter(trial.status for trial in study.trials),
    )


def _axis(rows: list[Any], factor: int, also: list[float]) -> charts.Axis:
    return charts.difference_axis(
        [(factor * r.difference, factor * r.low, factor * r.high) for r in rows], also
    )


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
        "Seeds": [tables.Cell(str(len(row.values(key)))) for row in rows],
        **tables.score_columns(findings, rows, "test/"),
    }
    if seeds:
        gaps = (findings.scale.text(r.difference(key), "+") if r.baseline else "" for r in rows)
        columns[f"Δ {wording.label(metric)}"] = [tables.Cell(gap) for gap in gaps]
    return columns


def _examples(findings: Findings, workspace: Workspace) -> list[tuple[str, str]]:
    """Captions and base64 JPEGs of the baseline's and the champion's median seeds."""
    examples = []
    for standing in findings.leaders(1 if findings.best is findings.baseline else 2):
        if standing.finished:
            trial = findings.median_trial(standing)
            path = TrialFiles.of(workspace, trial.identity).examples
            role = "Champion" if standing is findings.best else "Baseline"
            if path.is_file():
                caption = f"{role}: {standing.name}, seed {trial.seed}"
                examples.append((caption, b64encode(path.read_bytes()).decode()))
    return examples
