"""Why a model was chosen, and when it may take the `champion` alias by itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isnan, nan
from statistics import fmean

from orchestrator.study.record import Study, Trial

EVIDENCE = ("baseline", "difference", "low", "high", "verdict")


@dataclass(frozen=True)
class Reason:
    """How a trial compares with the rest of its study. The layers above supply the words."""

    words: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)
    """Those of `EVIDENCE` that are defined."""


def score_tags(study: Study, identity: str, metrics: Mapping[str, float]) -> dict[str, str]:
    """The evidence that a model version carries, for comparison with later ones."""
    if isnan(metrics.get(study.metric, nan)):  # A superseded run's scores are NaN.
        return {}
    score, trial = metrics[study.metric], _finished(study, identity)
    scored = [
        each
        for each in study.trials
        if trial
        and (each.variant, each.stage, each.status) == (trial.variant, trial.stage, "finished")
        and study.metric in each.metrics
    ]
    whole = study.whole_seeds(scored)
    return {
        "metric": study.metric,
        "score": repr(score),
        "variant_mean": repr(fmean([each.metrics[study.metric] for each in whole] or [score])),
        "variant_seeds": str(len({each.seed for each in whole}) or 1),
    }


def _finished(study: Study, identity: str) -> Trial | None:
    trials = (each for each in reversed(study.trials) if each.identity == identity)
    return next((each for each in trials if each.status == "finished"), None)


def objection(study: Study, trial: Trial, champion: Mapping[str, str]) -> str:
    """Why `trial` should not replace the version tagged `champion`, or "" if it should.

    The weights must score better, so the model being served never gets worse. Their variant's mean
    must be no worse, so a lucky seed of a worse variant does not win. While the champion's trial is
    part of the study, its mean is taken over today's seeds.
    """
    if champion.get("validation_digest") != study.validation_digest:
        return "it was scored on different validation data"
    if same := _finished(study, champion.get("identity", "")):
        champion = score_tags(study, same.identity, same.metrics)
    new = score_tags(study, trial.identity, trial.metrics)
    if not new or champion.get("metric") != study.metric:
        return f"the two have not both been ranked by {study.metric}"
    theirs, ours = float(champion["score"]), float(new["score"])
    sign = 1 if study.better == "higher" else -1
    if not sign * ours > sign * theirs:
        return f"its {study.metric} is {theirs:.4f}, against {ours:.4f}"
    theirs, ours = float(champion["variant_mean"]), float(new["variant_mean"])
    if sign * ours < sign * theirs:
        return f"its variant's mean {study.metric} is {theirs:.4f}, against {ours:.4f}"
    return ""
