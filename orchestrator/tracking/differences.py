"""How a run differs from its trial: the points that it lacks, and what it should no longer say.

MLflow's table shows each metric's value at its highest step. It deletes no metric, and changes no
parameter.
"""

import time
from math import isnan, nan

from mlflow.entities import Metric, Run

from orchestrator.study.record import OVER_VIEWS, Study
from orchestrator.tracking.content import FACTOR, FILES, TRAINING, Snapshot, key_name

MAX_METRICS_PER_BATCH = 1000
"""The limit of MLflow's REST API."""
SCORE_PREFIXES = ("class/", "set/", "test/", "best_epoch/", OVER_VIEWS)


def scores(metrics: dict[str, float], study: Study) -> set[str]:
    """The names that would rank a run: those of scores with a value."""
    names = set(map(key_name, [study.metric, *(metric.name for metric in study.metrics)]))
    return {
        key
        for key, value in metrics.items()
        if (key in names or key.startswith(SCORE_PREFIXES)) and not isnan(value)
    }


def blanks(run: Run, study: Study, latest: dict[str, float] | None = None) -> list[Metric]:
    """Points that take the run's scores out of the ranking. MLflow sorts NaN last, either way."""
    latest = latest or run.data.metrics
    # At equal steps MLflow shows the newest point. A blank must hide a finished run's final scores,
    # but give way to the next epoch of a run that is resumed.
    timestamp = _now() if FILES in run.data.tags else run.info.start_time - 1
    return [Metric(key, nan, timestamp, _past_curves(latest)) for key in scores(latest, study)]


def batches(run: Run, snapshot: Snapshot, study: Study) -> list[list[Metric]]:
    """The points that `run` lacks.

    A batch is one transaction and holds whole epochs, so the latest `epoch` in MLflow says exactly
    how far a run got. Timestamps follow training time, which lets MLflow drop a repeated batch.
    """
    latest = dict(run.data.metrics)
    sent = latest.get("epoch", 0)
    found: list[list[Metric]] = [[]]
    timestamp = run.info.start_time
    for epoch in snapshot.trial.history:
        timestamp += round(1000 * epoch.get("seconds", 0))
        if (step := int(epoch["epoch"])) > sent:
            # MLflow's compare view plots the metric that was logged first.
            points = {key_name(key): epoch[key] for key in sorted(epoch, key=study.metric.__ne__)}
            if len(found[-1]) + len(points) > MAX_METRICS_PER_BATCH:
                found.append([])
            found[-1] += [Metric(key, value, timestamp, step) for key, value in points.items()]
            latest |= points
    now, step = _now(), _past_curves(latest)
    finals = snapshot.final_metrics().items()
    found.append([Metric(k, v, now, step) for k, v in finals if latest.get(k) != v])
    if snapshot.status not in ("running", "finished"):
        found[-1] += blanks(run, study, latest)
    return found


def obsolete_scores(run: Run, snapshot: Snapshot, study: Study) -> set[str]:
    """Scores that the run shows and its finished trial lacks."""
    if snapshot.status != "finished":
        return set()
    curves = set(map(key_name, set().union(*snapshot.trial.history)))
    return scores(run.data.metrics, study) - snapshot.final_metrics().keys() - curves


def contradiction(run: Run, snapshot: Snapshot, study: Study) -> str:
    """Why `run` cannot be brought up to `snapshot`, or "" if it can."""
    had, wanted = run.data, snapshot.parameters()
    if snapshot.trial.training not in ("", had.tags.get(TRAINING)) and "epoch" in had.metrics:
        return "the trial was trained again"
    # Parameters that the user added are none of ours.
    ours = [key for key in had.params if key in wanted or key.startswith(FACTOR)]
    if changed := [key for key in ours if had.params[key] != wanted.get(key)]:
        return f"{min(changed)} has changed"
    # Until the study has chosen its champion, no trial has its test scores.
    if snapshot.concluded and (gone := obsolete_scores(run, snapshot, study)):
        return f"the study no longer has its {min(gone)}"
    return ""


def _past_curves(latest: dict[str, float]) -> int:
    return int(latest.get("epoch", 0)) + 1


def _now() -> int:
    return round(1000 * time.time())
