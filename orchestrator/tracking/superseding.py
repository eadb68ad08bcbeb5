"""Retiring a run that is out of date, since MLflow changes no parameter and deletes no metric."""

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag

from orchestrator.study.record import Study
from orchestrator.tracking import metrics
from orchestrator.tracking.content import FACTOR, STATUS, SUPERSEDED, TRAINING, Snapshot

WHY = "superseded_because"


def obsolete_scores(run: Run, snapshot: Snapshot, study: Study) -> set[str]:
    """Scores that the run shows and its finished trial lacks."""
    if snapshot.status != "finished":
        return set()
    curves = set().union(*snapshot.trial.history)
    return metrics.scores(run.data.metrics, study) - snapshot.final_metrics().keys() - curves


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


def supersede(client: MlflowClient, run: Run, study: Study, why: str) -> None:
    """The run is not deleted, since a registered model or another study may use its files."""
    run_id = run.info.run_id
    client.log_batch(run_id, metrics.blanks(run, study))
    if run.info.status == "RUNNING":
        client.set_terminated(run_id, "KILLED")
    tags = {STATUS: SUPERSEDED, WHY: why, "mlflow.runName": f"{run.info.run_name} ({SUPERSEDED})"}
    client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])
