"""What the page's charts show."""

from math import isfinite, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.findings import Findings, Standing
from orchestrator.reporting.charts import Chart, Mark, frontier
from orchestrator.reporting.tables import COSTS
from orchestrator.study.record import Direction, Trial

MOST_POINTS = 150


def learning_curves(findings: Findings, shown: list[Standing]) -> list[Chart]:
    """The mean over seeds, in a band from the lowest to the highest."""
    metric = findings.study.metric
    split = "Validation " if findings.study.declared(metric).validation else ""
    charts = []
    for key, name, factor in (
        (metric, split + findings.label, findings.scale.factor),
        ("loss", "Training loss", 1),
    ):
        bands, lines = [], []
        for colour, standing in enumerate(shown):
            epochs, values = _paired_curves(standing, metric, key)
            if not epochs:
                continue
            stride = 1 + len(epochs) // MOST_POINTS
            epochs, values = epochs[::-stride][::-1], factor * values[::-stride][::-1]
            outline = [*values.min(1).tolist(), *values.max(1).tolist()[::-1]]
            bands.append(Mark("band", epochs + epochs[::-1], outline, colour))
            means = values.mean(1).tolist()
            lines.append(Mark("line" if len(epochs) > 1 else "dots", epochs, means, colour))
        if lines:
            charts.append(Chart("Epoch", name, bands + lines))
    return charts


def _curves(trials: list[Trial], key: str) -> tuple[list[float], NDArray]:
    """The epochs at which every trial has a value, and the values (epochs, trials).

    Stored trials may have been validated at different epochs, and a mean over changing seeds jumps.
    """
    curves = [
        {row["epoch"]: row[key] for row in trial.history if isfinite(row.get(key, nan))}
        for trial in trials
    ]
    epochs = sorted(set.intersection(*map(set, curves))) if curves else []
    return epochs, np.array([[curve[epoch] for curve in curves] for epoch in epochs])


def _paired_curves(standing: Standing, metric: str, key: str) -> tuple[list[float], NDArray]:
    """Its `_curves` on the verdict's seeds, less their luck as the baseline's curves show it."""
    own, paired = standing.sides(metric)
    epochs, values = _curves((own if own.finished else standing).finished, key)
    every = standing.baseline.finished if standing.baseline and own.finished else []
    known, baseline = _curves(every, key)
    if epochs and known:
        seeds = {trial.seed for trial in paired.finished}
        luck = baseline[:, [trial.seed in seeds for trial in every]].mean(1) - baseline.mean(1)
        values = values - np.interp(epochs, known, luck)[:, None]
    return epochs, values


def cost_charts(findings: Findings, shown: list[Standing]) -> list[Chart]:
    metric = findings.study.metric
    scores = {s.name: s.adjusted(metric) for s in findings.standings if s.finished}
    sound = {s.name for s in findings.standings if not s.lost}
    speed = "latency_ms" if any("latency_ms" in s.variant.cost for s in shown) else "gflops"
    axes = (_cost(findings, cost) for cost in ("parameters", speed))
    charts = (_against(findings, axis, scores, shown, sound) for axis in axes)
    return [chart for chart in charts if chart]


def search_charts(findings: Findings) -> list[Chart]:
    """Scores in the order tried, then against each of the search's other objectives."""
    study = findings.study
    if study.search is None or not findings.searched:
        return []
    trials = [trial for trial in study.trials if trial.stage == "search"]
    factor, finished, stopped = findings.scale.factor, [], []
    for number, trial in enumerate(trials, start=1):
        seen = [r[study.metric] for r in trial.history if isfinite(r.get(study.metric, nan))]
        if findings.scored(trial):
            finished.append((number, factor * trial.metrics[study.metric], trial.variant))
        elif seen:
            stopped.append((number, factor * seen[-1], f"{trial.variant} ({trial.status})"))
    marks = [frontier([row[0] for row in finished], [row[1] for row in finished], study.better)]
    for rows, colour in ((stopped, None), (finished, 2)):
        if rows:
            x, y, titles = zip(*rows, strict=True)
            marks.append(Mark("dots", x, y, colour, titles))
    scores = {trial.variant: trial.metrics[study.metric] for trial in findings.searched}
    axes = (_objective(findings, name) for name in study.search.objectives[1:])
    charts = [_against(findings, axis, scores, [], set(scores)) for axis in axes]
    return [Chart("Trial", findings.label, marks), *filter(None, charts)]


class _Quantity(NamedTuple):
    """What a chart sets the score against."""

    heading: str
    values: dict[str, float]
    """By variant, in the heading's unit."""
    better: Direction


def _cost(findings: Findings, name: str) -> _Quantity:
    heading, scale, _ = COSTS.get(name, (name, 1, 0))
    values = {v.name: scale * v.cost[name] for v in findings.study.variants if name in v.cost}
    return _Quantity(heading, values, "lower")


def _objective(findings: Findings, name: str) -> _Quantity:
    """A metric of the search's trials, or else a cost of their variants."""
    metric, factor = findings.study.declared(name), findings.scale_of(name).factor
    values = {t.variant: factor * t.metrics[name] for t in findings.searched if name in t.metrics}
    return _Quantity(metric.label, values, metric.better) if values else _cost(findings, name)


def _against(
    findings: Findings,
    quantity: _Quantity,
    scores: dict[str, float],
    shown: list[Standing],
    sound: set[str],
) -> Chart | None:
    """Only `sound` variants shape the frontier."""
    places = {
        name: (value, findings.scale.factor * scores[name])
        for name, value in quantity.values.items()
        if name in scores
    }
    if len(places) < 2:
        return None
    colours = {standing.name: colour for colour, standing in enumerate(shown)}
    front = [place for name, place in places.items() if name in sound]
    directions = findings.study.better, quantity.better
    marks = [frontier([x for x, _ in front], [y for _, y in front], *directions)] if front else []
    for name in sorted(places, key=lambda name: name in colours):
        x, y = places[name]
        title = f"{name}: {findings.scale.text(scores[name])}"
        marks.append(Mark("dots", [x], [y], colours.get(name) if shown else 2, [title]))
    return Chart(quantity.heading, findings.label, marks)
