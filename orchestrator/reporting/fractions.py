"""The chart of the score against the number of training images."""

from math import isfinite

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.fractions import Curve
from orchestrator.reporting.charts import Chart, Mark

SPACING = 0.008
"""Between the curves' points at one number of images, as a share of the axis."""


def fraction_charts(findings: Findings, curves: list[Curve]) -> list[Chart]:
    """A line for each curve, with a bar for each point's interval. Empty without any score."""
    scale, marks = findings.scale, []
    images = [point.images for curve in curves for point in curve.points] or [0]
    step = SPACING * (max(images) - min(images))
    for colour, curve in enumerate(curves):
        shift = step * (colour - (len(curves) - 1) / 2)
        if not (points := [point for point in curve.points if isfinite(point.mean)]):
            continue
        x, y = [p.images + shift for p in points], [scale.factor * p.mean for p in points]
        marks += [
            Mark("steps", [at, at], [scale.factor * p.low, scale.factor * p.high], colour)
            for at, p in zip(x, points, strict=True)
            if isfinite(p.low)
        ]
        titles = [f"{p.variant}: {scale.text(p.mean)} on {p.images:,} images" for p in points]
        marks += [Mark("line", x, y, colour), Mark("dots", x, y, colour, titles)]
    return [Chart("Training images", findings.deciding_label, marks)] if marks else []
