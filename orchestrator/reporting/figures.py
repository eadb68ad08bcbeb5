"""Each variant's style in the charts, and the learning curves."""

from dataclasses import replace
from math import ceil, isfinite, nan

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.findings import Findings, Standing
from orchestrator.reporting.charts import STYLES
from orchestrator.reporting.exhibits import Chart, Series
from orchestrator.study.record import Trial
from orchestrator.words import plural

MOST_POINTS = 150
PER_CHART = len(STYLES) - 1
"""Variants beside the baseline."""
MOST_CHARTS = 4


def rivals(findings: Findings) -> list[Standing]:
    """All but the baseline. More than one chart holds go from best to worst."""
    order = findings.standings if len(findings.standings) <= len(STYLES) else findings.ranked
    return [standing for standing in order if standing is not findings.baseline]


def styles(findings: Findings) -> dict[str, int]:
    """By variant, so that each looks the same in every chart."""
    own = {standing.name: 1 + n % PER_CHART for n, standing in enumerate(rivals(findings))}
    return dict.fromkeys((standing.name for standing in findings.standings), 0) | own


def extremes(standings: list[Standing], count: int) -> list[Standing]:
    """The first and the last, `count` in all, so that the worst are shown as well as the best."""
    last = count // 2
    return standings if len(standings) <= count else standings[: count - last] + standings[-last:]


def legend_name(standing: Standing) -> str:
    return standing.name + " (finished seeds)" * bool(standing.lost)


def learning_curves(findings: Findings) -> list[Chart]:
    """Every variant's. Many are spread over several charts, each of which has the baseline."""
    if not findings.study.baseline:
        return []
    metric, others = findings.study.metric, [s for s in rivals(findings) if s.finished]
    named = extremes(others, PER_CHART * MOST_CHARTS)
    size = ceil(len(named) / (ceil(len(named) / PER_CHART) or 1)) or 1
    groups = [named[start : start + size] for start in range(0, len(named) or 1, size)]
    split = "Validation " if findings.study.declared(metric).validation else ""
    scores = _charts(findings, groups, "curves", metric, split + findings.label)
    losses = _charts(findings, groups, "loss", "loss", "Training loss") if metric != "loss" else []
    charts = scores + losses
    caption = (
        "Lines are means over seeds, and bands run from the lowest seed to the highest."
        + " A variant with other seeds than the baseline is drawn at its difference on the seeds "
        "that both have." * any(s.seeds != findings.baseline.seeds for s in others)
    )
    return [replace(chart, caption=caption) for chart in charts[:1]] + charts[1:]


def _charts(
    findings: Findings, groups: list[list[Standing]], name: str, key: str, label: str
) -> list[Chart]:
    metric, style, lines = findings.study.metric, styles(findings), {}
    for standing in findings.standings:
        epochs, values = _paired_curves(standing, metric, key)
        if epochs:
            stride = 1 + len(epochs) // MOST_POINTS
            factor = findings.scale.factor if key == metric else 1
            x, values = epochs[::-stride][::-1], factor * values[::-stride][::-1]
            x = [int(epoch) if float(epoch).is_integer() else epoch for epoch in x]
            y, low, high = (each(values, 1).tolist() for each in (np.mean, np.min, np.max))
            text = legend_name(standing)
            lines[standing.name] = Series(text, x, y, low, high, style=style[standing.name])
    if all(len(line.x) < 2 for line in lines.values()):
        return []
    baseline = findings.baseline.name
    rest = lines.keys() - {baseline, *(standing.name for group in groups for standing in group)}
    others = plural(len(rest), "other variant")
    grey = [Series(others, s.x, s.y, style=None, titles=[n]) for n, s in lines.items() if n in rest]
    whole = min(min(s.low) for s in lines.values()), max(max(s.high) for s in lines.values())
    ranks, charts = {s.name: n for n, s in enumerate(rivals(findings), start=1)}, []
    for number, group in enumerate(groups, start=1):
        series = [lines[n] for n in (baseline, *(s.name for s in group)) if n in lines]
        stem, title = name, label
        if len(groups) > 1:
            stem += f"-{number}"
            title += f": ranks {ranks[group[0].name]} to {ranks[group[-1].name]}"
        series += grey * (number == 1)
        charts.append(Chart(stem, title, "Epoch", label, series, y_range=whole))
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
