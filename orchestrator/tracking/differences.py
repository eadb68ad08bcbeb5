"""How a run differs from its trial: the points that it lacks, and what it should no longer say.

MLflow's table shows each metric's newest value at its highest step. It deletes no metric, and
changes no parameter.
"""

import time
from collections.abc import Iterator
from math import ceil, inf, isnan, nan

from mlflow.entities import Metric, Run

from orchestrator.study.record import DETAILS, Study
from orchestrator.tracking.content import (
    FACTOR,
    FIRST_CHARTS,
    LAYOUT,
    TRAINING,
    Snapshot,
    headline_metrics,
    key_name,
)

MAX_METRICS_PER_BATCH = 1000
"""The limit of MLflow's REST API."""


def scores(metrics: dict[str, float], study: Study) -> set[str]:
    """The names that would rank a run: those of scores with a value."""
    names = set(map(key_name, [study.metric, *(metric.name for metric in study.metrics)]))
    return {
        key
        for key, value in metrics.items()
        if (key in names or key.startswith(DETAILS)) and not isnan(value)
    }


def blanks(run: Run, study: Study, latest: dict[str, Metric] | None = None) -> list[Metric]:
    """Points that take the run's scores out of the ranking. MLflow sorts NaN last, either way."""
    latest = latest or _latest(run)
    values = {key: point.value for key, point in latest.items()}
    return [_replacing(latest[key], nan) for key in scores(values, study)]


def batches(run: Run, snapshot: Snapshot, study: Study) -> list[list[Metric]]:
    """The points that `run` lacks.

    A batch is one transaction and holds whole epochs, so the latest `epoch` in MLflow says exactly
    how far a run got. Timestamps follow training time, which lets MLflow drop a repeated batch.
    """
    latest = _latest(run)
    sent = latest["epoch"].value if "epoch" in latest else -inf
    first = [*headline_metrics(study), "loss"]
    found: list[list[Metric]] = [[]]
    timestamp, step = run.info.start_time, 0
    for step, row in _steps(snapshot.trial.history):
        timestamp += round(1000 * row.get("seconds", 0))
        new = row["epoch"] > sent
        # MLflow's compare view plots the metric that was logged first.
        values = {key: row[key] for key in sorted(row, key=study.metric.__ne__) if new}
        if new or LAYOUT not in run.data.tags:
            values |= {FIRST_CHARTS + key: row[key] for key in first if key in row}
        points = [Metric(key_name(key), value, timestamp, step) for key, value in values.items()]
        if len(found[-1]) + len(points) > MAX_METRICS_PER_BATCH:
            found.append([])
        found[-1] += points
        latest |= {point.key: point for point in points}
    last = []
    for key, value in snapshot.final_metrics().items():
        if key not in latest:  # At step 0, MLflow draws a bar and not a curve of one point.
            last.append(Metric(key, value, _now(), 0))
        elif latest[key].value != value:
            last.append(_replacing(latest[key], value, step if latest[key].step else 0))
    if snapshot.status not in ("running", "finished"):
        last += blanks(run, study, latest)
    return [*found, last]


def _steps(history: list[dict[str, float]]) -> Iterator[tuple[int, dict[str, float]]]:
    """A row's step is its epoch. Steps are whole, so rows within an epoch take the next ones."""
    step = 0
    for row in history:
        yield (step := max(step + 1, ceil(row["epoch"]))), row


def _latest(run: Run) -> dict[str, Metric]:
    return {point.key: Metric.from_proto(point) for point in run.data.to_proto().metrics}


def _replacing(shown: Metric, value: float, step: int = 0) -> Metric:
    return Metric(shown.key, value, max(_now(), shown.timestamp + 1), max(step, shown.step))


def end_time(run: Run, seconds: float = 0) -> int | None:
    """The one that makes a run's duration its time of training. None, for now, if that is unknown.

    Without `seconds`, the time of its last epoch tells.
    """
    start, last = run.info.start_time, _latest(run).get("epoch")
    milliseconds = round(1000 * seconds) or (last and last.timestamp - start)
    return start + milliseconds if milliseconds else None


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


def _now() -> int:
    return round(1000 * time.time())
