"""The self-contained HTML report."""

from base64 import b64encode
from collections import Counter
from math import isfinite
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from orchestrator.analysis import charts, figures, tables, wording
from orchestrator.analysis.findings import Findings, Standing
from orchestrator.records import TrialFiles
from orchestrator.workspace import Workspace

COLOURS = 6
BEST_SEARCHED = 10


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("orchestrator.analysis"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, geometry=charts, zip=zip, isfinite=isfinite)
    environment.filters.update(points=wording.points)
    return environment.get_template(name)


def page(findings: Findings, workspace: Workspace, image_widths: dict[str, float]) -> str:
    study = findings.study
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
        100 * (found.difference + side * image_widths[found.variant])
        for found in findings.comparisons
        for side in (-1, 1)
        if found.variant in image_widths
    ]
    return template("report.html.j2").render(
        study=study,
        findings=findings,
        shown=shown,
        listed=listed,
        columns=scores | verdicts | costs,
        footnotes=tables.footnotes(findings),
        difference_axis=_axis(findings.comparisons, bars),
        effects=sorted(findings.effects, key=lambda e: e.kind != "main" and e.verdict == "unclear"),
        effect_axis=_axis(findings.effects, []),
        image_widths=image_widths,
        curves=figures.learning_curves(findings, shown),
        cost_charts=figures.cost_charts(findings, shown),
        search_charts=figures.search_charts(findings),
        searched=searched,
        searched_keys=list(dict.fromkeys(key for _, variant in searched for key in variant.levels)),
        classes=_breakdown(shown, "class/", study.metric),
        sets=_breakdown(shown, "set/", study.metric),
        tests=_test_scores(findings),
        examples=_examples(findings, workspace),
        unscored=[
            t
            for t in study.trials
            if not findings.scored(t) and (t.stage == "compare" or t.status == "failed")
        ],
        statuses=Counter(trial.status for trial in study.trials),
    )


def _axis(rows: list[Any], also: list[float]) -> charts.Axis:
    return charts.difference_axis(
        [(100 * r.difference, 100 * r.low, 100 * r.high) for r in rows], also
    )


def _breakdown(shown: list[Standing], prefix: str, metric: str) -> dict[str, list[float]]:
    """Each class's or set's mean score, for each of the shown variants."""
    keys = dict.fromkeys(key for s in shown for trial in s.finished for key in trial.metrics)
    return {
        key.removeprefix(prefix).removesuffix(f"/{metric}"): [s.mean(key) for s in shown]
        for key in keys
        if key.startswith(prefix) and key.endswith(f"/{metric}")
    }


def _test_scores(findings: Findings) -> dict[str, dict[str, tables.Cell]]:
    metric = findings.study.metric
    tested = [s for s in findings.standings if s.values(f"test/{metric}")]
    names = dict.fromkeys([*tables.METRICS, metric])
    known = [name for name in names if any(s.values(f"test/{name}") for s in tested)]
    return {
        s.name: {"Seeds": tables.Cell(str(len(s.values(f"test/{metric}"))))}
        | {wording.label(name): tables.score_cell(s, f"test/{name}") for name in known}
        for s in tested
    }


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
