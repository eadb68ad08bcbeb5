"""What the page shows of the score against the number of training images."""

from math import isfinite

import numpy as np

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.fractions import Curve, curves
from orchestrator.reporting.charts import STYLES
from orchestrator.reporting.exhibits import Chart, Exhibit, Series, Table
from orchestrator.reporting.tables import Cell

SPACING = 0.008
"""Between the curves' points at one number of images, as a share of the axis."""


def fraction_exhibits(findings: Findings) -> list[Exhibit]:
    found = curves(findings)
    scored = [curve for curve in found if any(isfinite(point.mean) for point in curve.points)]
    groups = (scored[start : start + len(STYLES)] for start in range(0, len(scored), len(STYLES)))
    return (
        [*(_chart(findings, group) for group in groups), _table(findings, found)] if found else []
    )


def _chart(findings: Findings, group: list[Curve]) -> Chart:
    scale, series = findings.scale, []
    images = [point.images for curve in group for point in curve.points]
    step = SPACING * (max(images) - min(images))
    for style, curve in enumerate(group):
        points, shift = curve.points, step * (style - (len(group) - 1) / 2)
        y, low, high = (
            scale.factor * np.array([(p.mean, p.low, p.high) for p in points])
        ).T.tolist()
        titles = [f"{p.variant}: {scale.text(p.mean)} on {p.images:,} images" for p in points]
        label, x = curve.name if len(group) > 1 else "", [p.images + shift for p in points]
        series.append(Series(label, x, y, low, high, "joined", style, titles))
    over = "seeds and folds" if findings.study.folds else "seeds"
    caption = f"Bars are 95% intervals over {over}. Every dot is scored on the same images."
    label = findings.deciding_label
    return Chart("fractions", "", "Training images", label, series, caption, x_range=(0.0, 0.0))


def _table(findings: Findings, found: list[Curve]) -> Table:
    scale, points = findings.scale, [point for curve in found for point in curve.points]
    ranges = [f"[{scale.text(p.low)}, {scale.text(p.high)}]" * isfinite(p.low) for p in points]
    gains = [point.gain for point in points]
    columns = {
        "Variant": [Cell(point.variant) for point in points],
        "Training images": [Cell(f"{point.images:,}") for point in points],
        findings.deciding_label: [
            Cell(scale.text(point.mean), interval, "key")
            for point, interval in zip(points, ranges, strict=True)
        ],
        "Gain over the row above": [
            Cell(scale.text(g.difference, "+"), scale.interval(g.low, g.high) * isfinite(g.low))
            if g
            else Cell("")
            for g in gains
        ],
        "Verdict": [Cell(g.verdict, style=g.verdict) if g else Cell("") for g in gains],
    }
    return Table("fraction-gains", "", columns, "The small figures are 95% intervals.")
