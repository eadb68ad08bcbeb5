"""What a metric's name says: which way is better, and how its values are written."""

import re
from dataclasses import dataclass, replace
from math import floor, inf, isfinite, log10
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nets.errors import InputError
from orchestrator.study.record import Direction

ABSENT = "–"
DUST = 1e-7
"""A smaller share of a score is an error of floating point."""
FRACTIONS = {
    *("map", "ap", "aps", "apm", "apl", "ar", "mar", "precision", "recall", "f", "accuracy"),
    *("acc", "top", "iou", "miou", "dice", "auc", "auroc", "auprc", "sensitivity"),
    *("specificity", "fitness", "score"),
}
"""Scores from 0 to 1, where higher is better. They are shown in percent."""
HIGHER = FRACTIONS | {"fps", "throughput", "psnr", "ssim", "inception", "diversity", "reward"}
LOWER = {
    *("loss", "losses", "error", "errors", "err", "fid", "sifid", "kid", "lpips", "mae", "mse"),
    *("rmse", "mape", "nll", "perplexity", "ppl", "wer", "cer", "ece", "brier", "fpr", "fnr"),
    *("fppi", "miss", "distance", "latency", "time", "runtime", "duration", "seconds", "memory"),
    *("parameters", "params", "flops", "gflops", "cost"),
}
QUALIFIERS = {
    *("val", "valid", "validation", "test", "train", "eval", "mean", "avg", "average", "median"),
    *("best", "final", "last", "total", "score", "rate", "small", "medium", "large", "percent"),
    *("pct", "ms", "s", "m", "b", "mb", "gb"),
}
"""Words that may follow a metric's name without changing its direction."""
REVERSING = {"neg", "negative", "minus", "inv", "inverse", "delta", "drop", "reduced"}


def _noun(metric: str) -> str:
    """The word that says what is measured: `loss` in `val/box_loss`, `error` in `error_rate`."""
    name = metric.rpartition("/")[2] if metric.startswith(("class/", "set/")) else metric
    words = re.findall(r"[^\W\d_]+", name.lower())
    if REVERSING.intersection(words) or re.match(r"-|1[\W_]", name):
        return ""
    for preposition in ("at", "in", "per", "to"):
        words = words[: words.index(preposition)] if preposition in words else words
    named = [word for word in words if word not in QUALIFIERS]
    if not named:
        return "score" if "score" in words else ""
    # `loss_iou` is no IoU, and `error_top1` no accuracy.
    return "" if named[-1] in HIGHER and LOWER.intersection(named) else named[-1]


def is_fraction(metric: str) -> bool:
    return _noun(metric) in FRACTIONS


def has_range(metric: str, scores: NDArray) -> bool:
    """An accuracy above 1 is a percentage, but a mere `score` may be in any unit."""
    return is_fraction(metric) and not (
        _noun(metric) in ("score", "fitness") and (scores > 1).any()
    )


def named_direction(metric: str) -> Direction | None:
    noun = _noun(metric)
    return "higher" if noun in HIGHER else "lower" if noun in LOWER else None


def direction(metric: str, given: Direction | None, option: str) -> Direction:
    """`given`, or else what the name tells. `option` is how to give it, with `{}` for the value."""
    if given in ("higher", "lower"):
        return given
    choice = f"{option.format('higher')} or {option.format('lower')}"
    if given is not None:
        raise InputError(f"'{given}' is not a direction. Pass {choice}.")
    if (named := named_direction(metric)) is None:
        raise InputError(
            f"the name '{metric}' does not tell whether higher or lower is better. Pass {choice}."
        )
    return named


def checked_margin(margin: float, metric: str, *, percent: bool) -> float:
    if not 0 < margin < (1 if percent else inf):
        kind = "a fraction, such as 0.005 for half a point" if percent else "above 0"
        raise InputError(f"--margin for {metric} is {kind}, not {margin:g}.")
    return margin


@dataclass(frozen=True)
class Scale:
    """How a metric is shown: a fraction in points, and anything else in its own unit."""

    factor: int = 100
    decimals: int = 2
    unit: str = " points"

    @classmethod
    def of(cls, metric: str, scores: NDArray, percent: bool | None = None) -> Self:
        """Other values than fractions get four digits."""
        if is_fraction(metric) if percent is None else percent:
            return cls()
        known = np.abs(scores[np.isfinite(scores) & (scores != 0)])
        typical = float(np.median(known)) if known.size else 1.0
        return cls(1, max(3 - floor(log10(typical)), 0), "")

    def showing(self, least: float, typical: float) -> Self:
        """With as many decimals as it takes not to round `least` to 0, unless it is mere dust."""
        if not (isfinite(least) and least > DUST * abs(typical)):
            return self
        return replace(self, decimals=max(self.decimals, -floor(log10(self.factor * least))))

    def text(self, value: float | None, sign: str = "") -> str:
        if value is None or not isfinite(value):
            return ABSENT
        return f"{self.factor * value:{sign}z.{self.decimals}f}"

    def amount(self, value: float | None, sign: str = "") -> str:
        return self.text(value, sign) + self.unit

    def interval(self, low: float, high: float) -> str:
        return f"[{self.text(low, '+')}, {self.text(high, '+')}]" if isfinite(low) else ABSENT
