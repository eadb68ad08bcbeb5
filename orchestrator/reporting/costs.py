"""The score against what the variants cost."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from orchestrator.analysis.findings import Findings
from orchestrator.reporting import comparisons, figures, tables
from orchestrator.reporting.exhibits import Chart, Exhibit, Series
from orchestrator.study.record import Direction
from orchestrator.words import plural

LEAST_SPREAD = {"parameters": 0.02, "gflops": 0.02, "latency_ms": 0.25}
"""Costs within this share of the largest are no trade-off. Timings vary that much by chance."""


class Quantity(NamedTuple):
    """What a chart sets the score against."""

    heading: str
    values: dict[str, float]
    """By variant, in the heading's unit."""
    better: Direction


def cost(findings: Findings, name: str) -> Quantity:
    heading, scale, *_ = tables.COSTS.get(name, (name, 1))
    values = {v.name: scale * v.cost[name] for v in findings.study.variants if name in v.cost}
    return Quantity(heading, values, "lower")


def frontier(
    label: str, places: Sequence[Sequence[float]], better: Direction, better_x: Direction = "lower"
) -> Series:
    """The best y reached by each x, starting from the best x."""
    ordered = sorted(places, key=lambda place: place[0], reverse=better_x == "higher")
    best = np.maximum if better == "higher" else np.minimum
    y = best.accumulate([place[1] for place in ordered]).tolist()
    return Series(label, [place[0] for place in ordered], y, kind="steps", style=None)


def cost_exhibits(findings: Findings) -> list[Exhibit]:
    """A chart for size and one for speed, each only if the variants differ in it, and the table."""
    columns = tables.cost_columns(comparisons.listed(findings))
    scored = [standing.name for standing in findings.standings if standing.finished]
    known, differing = [], {}
    for name, least in LEAST_SPREAD.items():
        quantity = cost(findings, name)
        if len(values := [quantity.values[v] for v in scored if v in quantity.values]) > 1:
            known.append(name)
            if max(values) - min(values) > least * max(values):
                differing[name] = quantity
    if "latency_ms" in differing:
        differing.pop("gflops", None)
    charts = _charts(findings, differing) if findings.study.baseline else []
    caption = ""
    if known and not differing:
        caption = "The variants cost about the same, so there is no trade-off to draw."
        caption += " Timings as close as these can differ by chance." * ("latency_ms" in known)
    if method := findings.study.latency_method:
        caption = f"{caption} Latency: {method.rstrip('.')}.".strip()
    table = [comparisons.by_variant(findings, "cost", "", columns, caption)] if columns else []
    return [*charts, *table]


def _charts(findings: Findings, quantities: Mapping[str, Quantity]) -> list[Chart]:
    charts = [_chart(findings, name, quantity) for name, quantity in quantities.items()]
    caption = "Dots are means, and bars are one standard deviation over seeds either way."
    return [replace(chart, caption=caption) for chart in charts[:1]] + charts[1:]


def _chart(findings: Findings, name: str, quantity: Quantity) -> Chart:
    metric, scale, styles = findings.deciding, findings.scale, figures.styles(findings)
    others = [standing for standing in figures.rivals(findings) if standing.finished]
    named = {s.name for s in (findings.baseline, *figures.extremes(others, figures.PER_CHART))}
    rest = plural(len(others) + 1 - len(named), "other variant")
    dots, sound = [], []
    for standing in (findings.baseline, *others):
        if standing.finished and standing.name in quantity.values:
            x, score = quantity.values[standing.name], standing.adjusted(metric)
            y, spread = scale.factor * score, scale.factor * standing.spread(metric)
            title = f"{standing.name}: {scale.text(score)}"
            dot = Series(rest, [x], [y], [y - spread], [y + spread], "dots", None, [title])
            if standing.name in named:
                dot = replace(dot, label=figures.legend_name(standing), style=styles[standing.name])
            dots.append(dot)
            sound += [] if standing.lost else [(x, y)]
    best = [frontier("best up to this cost", sound, findings.study.better)] * (len(sound) > 1)
    # Cost starts at zero, and the scores span the margin, so that small gaps look small.
    level, margin = dots[0].y[0], scale.factor * findings.grid.margin
    return Chart(
        f"cost-{name}",
        f"{findings.deciding_label} against {quantity.heading}",
        quantity.heading,
        findings.deciding_label,
        dots + best,
        x_range=(0.0, 0.0),
        y_range=(level - margin, level + margin),
    )
