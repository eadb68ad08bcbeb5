"""What each comparison shows, settled or not, in the metric's own unit and direction."""

from math import isfinite

import numpy as np

from orchestrator.analysis.findings import Findings
from orchestrator.analysis.verdicts import Comparison


def largest_gain(findings: Findings, found: Comparison) -> float | None:
    """The interval's better end. None if it rules out no score that the metric can have."""
    grid, higher = findings.grid, findings.study.better == "higher"
    gain, level = found.high if higher else -found.low, findings.baseline.mean(findings.deciding)
    positive = (grid.scores[np.isfinite(grid.scores)] >= 0).all()
    room = grid.span - level if higher else level if positive else np.inf
    return gain if isfinite(gain) and (found.settled or gain < room * (1 - 1e-9)) else None


def gains(findings: Findings, amount: float, limit: str = "") -> str:
    """As in "gains at most 1.20 points" or "lowers loss by 0.012". A negative one is a loss."""
    size = f"{limit} {findings.amount(abs(amount))}".lstrip()
    higher = findings.study.better == "higher"
    if higher and findings.scale.unit:
        return f"{'gains' if amount >= 0 else 'loses'} {size}"
    size = size if findings.scale.unit else f"{limit} {findings.scale.text(abs(amount))}".lstrip()
    return f"{'raises' if (amount >= 0) == higher else 'lowers'} {findings.label} by {size}"


def statement(findings: Findings, found: Comparison) -> str:
    """To follow the variant's name."""
    sign, most = findings.grid.rule.sign, largest_gain(findings, found)
    if not found.judged:
        return "learned too little to be compared"
    if found.equivalent:
        return "makes no difference that matters"
    if found.verdict != "unclear":
        nearest = min(found.low, found.high, key=abs)
        return gains(findings, sign * nearest, "at least")
    if most is not None:
        return gains(findings, most, "at most")
    return "has too few seeds to tell" if isfinite(found.low) else "has no interval yet"
