"""Whether a study's detectors learned enough to be compared."""

from statistics import fmean

from orchestrator.analysis.measures import is_fraction
from orchestrator.datasets.parts import grouped
from orchestrator.study.record import Study

LEAST_MAP50 = 0.05
"""Below this, a score says more about when a detector starts to learn than about how well."""


def too_low(study: Study) -> float | None:
    """The best variant's mAP50, if that is too low for any verdict.

    Only for a study of accuracy: a time or a loss can be compared at any mAP.
    """
    if not (study.validation_sets and is_fraction(study.metric)):
        return None
    scored = (t for t in study.trials if t.stage == "compare" and t.status == "finished")
    by_variant = grouped((t for t in scored if "map50" in t.metrics), lambda t: t.variant)
    means = [fmean(t.metrics["map50"] for t in own) for own in by_variant.values()]
    return max(means) if means and max(means) < LEAST_MAP50 else None
