"""A run's metrics. MLflow's table shows each one's value at its highest step, and deletes none."""

import time
from math import isnan, nan

from mlflow.entities import Metric, Run
from mlflow.utils.validation import MAX_METRICS_PER_BATCH

from nets.evaluation.names import METRICS
from orchestrator.tracking.content import Snapshot
from orchestrator.tracking.text import key_name

SCORE_PREFIXES = ("class/", "set/", "test/", "best_epoch/")


def scores(metrics: dict[str, float], metric: str) -> set[str]:
    """The names that would rank a run: those of scores with a value. `metric` is the study's."""
    return {
        key
        for key, value in metrics.items()
        if (key in (*METRICS, metric) or key.startswith(SCORE_PREFIXES)) and not isnan(value)
    }


def blanks(run: Run, metric: str) -> list[Metric]:
    """Points that take the run's scores out of the ranking. MLflow sorts NaN last, either way."""
    had = run.data.metrics
    return _after(dict.fromkeys(scores(had, metric), nan), had.get("epoch", 0))


def batches(run: Run, snapshot: Snapshot, metric: str) -> list[list[Metric]]:
    """The points that `run` lacks.

    A batch is one transaction and holds whole epochs, so the latest `epoch` in MLflow says exactly
    how far a run got. Timestamps follow training time, which lets MLflow drop a repeated batch.
    """
    had = run.data.metrics
    latest, sent = dict(had), had.get("epoch", 0)
    found: list[list[Metric]] = [[]]
    timestamp = run.info.start_time
    for epoch in snapshot.trial.history:
        timestamp += round(1000 * epoch.get("seconds", 0))
        if (step := int(epoch["epoch"])) > sent:
            # MLflow's compare view plots the metric that was logged first.
            points = {key_name(key): epoch[key] for key in sorted(epoch, key=metric.__ne__)}
            if len(found[-1]) + len(points) > MAX_METRICS_PER_BATCH:
                found.append([])
            found[-1] += [Metric(key, value, timestamp, step) for key, value in points.items()]
            latest |= points
    # A blank from an interruption shares its step with the next epoch, and may hide that one.
    finals = {
        key: value
        for key, value in snapshot.final_metrics().items()
        if latest.get(key) != value or isnan(had.get(key, 0))
    }
    if snapshot.status not in ("running", "finished"):
        finals |= dict.fromkeys(scores(latest, metric), nan)
    return [*found, _after(finals, latest.get("epoch", 0))]


def _after(values: dict[str, float], epoch: float) -> list[Metric]:
    """Points for the table, one step past the curves. At equal steps MLflow shows the newest."""
    now = round(1000 * time.time())
    return [Metric(key, value, now, int(epoch) + 1) for key, value in values.items()]
