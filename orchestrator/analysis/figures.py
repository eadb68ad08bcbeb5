"""What the page's charts show."""

from collections import defaultdict
from math import isfinite, nan

import numpy as np

from orchestrator.analysis.charts import Chart, Mark, frontier
from orchestrator.analysis.findings import Findings, Standing
from orchestrator.analysis.tables import COSTS
from orchestrator.analysis.wording import label, points

MOST_POINTS = 150


def learning_curves(findings: Findings, shown: list[Standing]) -> list[Chart]:
    """The mean over finished seeds, in a band from the lowest to the highest."""
    metric = findings.study.metric
    charts = []
    for key, name, scale in (
        (metric, f"Validation {label(metric)}", 100),
        ("loss", "Training loss", 1),
    ):
        bands, lines = [], []
        for colour, standing in enumerate(shown):
            by_epoch = defaultdict(list)
            for record in (record for trial in standing.finished for record in trial.history):
                if isfinite(record.get(key, nan)):
                    by_epoch[record["epoch"]].append(scale * record[key])
            if not by_epoch:
                continue
            epochs = sorted(by_epoch)[:: -(1 + len(by_epoch) // MOST_POINTS)][::-1]
            values = [by_epoch[epoch] for epoch in epochs]
            outline = [*map(min, values), *map(max, reversed(values))]
            bands.append(Mark("band", epochs + epochs[::-1], outline, colour))
            means = [float(np.mean(seeds)) for seeds in values]
            lines.append(Mark("line" if len(epochs) > 1 else "dots", epochs, means, colour))
        if lines:
            charts.append(Chart("Epoch", name, bands + lines))
    return charts


def cost_charts(findings: Findings, shown: list[Standing]) -> list[Chart]:
    metric = findings.study.metric
    scores = {s.name: s.mean(metric) for s in findings.standings if s.finished}
    sound = {s.name for s in findings.standings if not s.lost}
    speed = "latency_ms" if any("latency_ms" in s.variant.cost for s in shown) else "gflops"
    charts = (_against(findings, cost, scores, shown, sound) for cost in ("parameters", speed))
    return [chart for chart in charts if chart]


def search_charts(findings: Findings) -> list[Chart]:
    """Scores in the order tried, then against each cost that the search minimised."""
    study = findings.study
    if study.search is None or not findings.searched:
        return []
    trials = [trial for trial in study.trials if trial.stage == "search"]
    finished, stopped = [], []
    for number, trial in enumerate(trials, start=1):
        seen = [r[study.metric] for r in trial.history if isfinite(r.get(study.metric, nan))]
        if findings.scored(trial):
            finished.append((number, 100 * trial.metrics[study.metric], trial.variant))
        elif seen:
            stopped.append((number, 100 * seen[-1], f"{trial.variant} ({trial.status})"))
    marks = [frontier([row[0] for row in finished], [row[1] for row in finished])]
    for rows, colour in ((stopped, None), (finished, 2)):
        if rows:
            x, y, titles = zip(*rows, strict=True)
            marks.append(Mark("dots", x, y, colour, titles))
    scores = {trial.variant: trial.metrics[study.metric] for trial in findings.searched}
    costs = study.search.objectives[1:]
    charts = [_against(findings, cost, scores, [], set(scores)) for cost in costs]
    return [Chart("Trial", label(study.metric), marks), *filter(None, charts)]


def _against(
    findings: Findings, cost: str, scores: dict[str, float], shown: list[Standing], sound: set[str]
) -> Chart | None:
    """Score against cost. Only `sound` variants shape the frontier."""
    heading, scale, _ = COSTS.get(cost, (cost, 1, 0))
    places = {
        variant.name: (scale * variant.cost[cost], 100 * scores[variant.name])
        for variant in findings.study.variants
        if variant.name in scores and cost in variant.cost
    }
    if len(places) < 2:
        return None
    colours = {standing.name: colour for colour, standing in enumerate(shown)}
    front = [place for name, place in places.items() if name in sound]
    marks = [frontier([x for x, _ in front], [y for _, y in front])] if front else []
    for name in sorted(places, key=lambda name: name in colours):
        x, y = places[name]
        title = f"{name}: {points(scores[name])}"
        marks.append(Mark("dots", [x], [y], colours.get(name) if shown else 2, [title]))
    return Chart(heading, label(findings.study.metric), marks)
