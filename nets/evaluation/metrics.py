"""Scoring detections against labels."""

from dataclasses import dataclass

import numpy as np

from nets.evaluation.detections import Detections
from nets.evaluation.matches import AVERAGE_PRECISIONS, Matches, class_mean, summarise_operating
from nets.evaluation.matching import match
from nets.samples import Truth


@dataclass(frozen=True, kw_only=True)
class Scores:
    """A metric with nothing to find is absent, and so is a class without targets."""

    metrics: dict[str, float]
    """`names.METRICS`, and the `confidence`: the given one, or the best if anything was found."""
    per_class: dict[str, dict[str, float]]
    """`names.METRICS` by class name."""
    matches: Matches

    def flat(self) -> dict[str, float]:
        """The metrics, and each class's as `class/<name>/<metric>`."""
        return self.metrics | {
            f"class/{name}/{metric}": value
            for name, metrics in self.per_class.items()
            for metric, value in metrics.items()
        }


def score(truth: Truth, detections: Detections, confidence: float | None = None) -> Scores:
    """Precision, recall and F1 are taken at `confidence`, or else at the one with the best F1.

    Pass validation's confidence for any other set: one tuned on the scored images flatters them.
    """
    matches = match(truth, detections)
    if confidence is None:
        precision, recall, best = matches.best_f1(matches.once)
        confidence = best[0] if (recall > 0).any() else np.nan
    else:
        passed = detections.labels[detections.scores >= float(confidence)]
        kept = np.bincount(passed, minlength=matches.classes)
        precision, recall = matches.precision_and_recall(kept)
    by_class = summarise_operating(precision[0], recall[0])
    overall = summarise_operating(class_mean(precision[0]), class_mean(recall[0]))

    views = {view for view, _ in AVERAGE_PRECISIONS.values()}
    by_view = {view: matches.average_precisions(view, matches.once)[0] for view in views}
    for name, (view, ious) in AVERAGE_PRECISIONS.items():
        by_class[name] = by_view[view][ious].mean(0)
        overall[name] = class_mean(by_class[name])
    overall["confidence"] = np.asarray(confidence)

    per_class = {
        name: _defined({metric: values[label] for metric, values in by_class.items()})
        for label, name in enumerate(truth.classes)
    }
    return Scores(
        metrics=_defined(overall),
        per_class={name: values for name, values in per_class.items() if values},
        matches=matches,
    )


def _defined(values: dict) -> dict[str, float]:
    return {name: float(value) for name, value in values.items() if np.isfinite(value)}
