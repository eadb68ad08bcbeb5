"""What the runs of a study say: names, parameters, tags and metrics."""

import json
import time
from dataclasses import dataclass

from pydantic import JsonValue

from orchestrator.study.record import Study, Trial, Variant
from orchestrator.tracking.text import digest, key_name, value_text

IDENTITY = "identity"
STATUS = "status"
SUPERSEDED = "superseded"
TRAINING = "orchestrator.training"
FILES = "orchestrator.files"
FACTOR = "factor."
REUSED_FROM = "reused_from"
PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"
VIEW = "trials"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
RUN_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
}


@dataclass(frozen=True)
class Snapshot:
    """A trial at one moment, safe to read while the sweep changes the original."""

    trial: Trial
    variant: Variant
    status: str
    """A key of `RUN_STATUS`."""
    concluded: bool
    """The trial has every score that its study will give it."""

    @classmethod
    def of(cls, trial: Trial, variant: Variant, *, ending: bool, concluded: bool) -> "Snapshot":
        unfinished = trial.status == "pending" or (ending and trial.status == "running")
        return cls(
            trial.model_copy(
                update={"history": list(trial.history), "metrics": dict(trial.metrics)}
            ),
            variant.model_copy(update={"cost": dict(variant.cost)}),
            "interrupted" if unfinished else trial.status,
            concluded,
        )

    @property
    def name(self) -> str:
        return value_text(f"{self.trial.variant[:200]} seed {self.trial.seed}")

    def fingerprint(self) -> str:
        """Changes when there is something to send. A latency measured again is not news."""
        trial = self.trial
        progress = [len(trial.history), trial.metrics, sorted(self.variant.cost)]
        return digest([self.tags(), self.parameters(), progress])

    def parameters(self) -> dict[str, str]:
        values = {**_levels(self.variant), "seed": self.trial.seed, **self.variant.settings}
        return {key_name(key): value_text(value) for key, value in values.items()}

    def tags(self) -> dict[str, str]:
        """Those that may change during the run's life. Empty ones should be absent."""
        trial = self.trial
        tags = {
            "mlflow.runName": self.name,
            "variant": trial.variant,
            "stage": trial.stage,
            STATUS: self.status,
            "error": trial.error,
            "device": trial.device,
            "initialisation": self.variant.initialisation,
        }
        return {key: value_text(value) for key, value in tags.items()}

    def final_metrics(self) -> dict[str, float]:
        """What MLflow's table should show, beside the last point of each curve."""
        trial = self.trial
        metrics = {f"cost/{key}": value for key, value in self.variant.cost.items()}
        if self.status != "running" and trial.seconds:
            metrics["cost/device_seconds"] = trial.seconds
        if self.status == "finished":
            metrics |= trial.metrics
        return {key_name(key): value for key, value in metrics.items()}


def _levels(variant: Variant) -> dict[str, JsonValue]:
    """By parameter name. A searched key is a setting already."""
    items = variant.levels.items()
    return {key if key in variant.settings else FACTOR + key: level for key, level in items}


def table_view(study: Study) -> str:
    """A saved state of MLflow's run table, which by default shows no parameter or metric."""
    factors = dict.fromkeys(key for variant in list(study.variants) for key in _levels(variant))
    others = [each.name for each in study.metrics if each.shown == "always" or each.keep]
    metrics = dict.fromkeys([study.metric, *others, "epoch"])
    columns = [f"params.`{key_name(key)}`" for key in [*factors, "seed"]]
    columns += [f"metrics.`{key_name(key)}`" for key in metrics]
    columns += [f"tags.`{key}`" for key in (STATUS, *(["stage"] if study.search else []))]
    state = {
        "selectedColumns": columns,
        "orderByKey": f"metrics.`{study.metric}`",
        "orderByAsc": study.better == "lower",
        # Compared along with a parent run, trials differ in every parameter and share no metric.
        "searchFilter": f"tags.{IDENTITY} != '' AND tags.{STATUS} != '{SUPERSEDED}'",
    }
    now = round(1000 * time.time())
    return json.dumps({"name": "Trials", "createdAt": now, "state": json.dumps(state)})


def lineage(study: Study) -> dict[str, str]:
    """Tags of every run, which its model versions inherit."""
    return data_tags(study) | {"code_version": study.code_version}


def data_tags(study: Study) -> dict[str, str]:
    return {
        "dataset": value_text(study.dataset),
        "dataset_digest": study.dataset_digest,
        "validation_digest": study.validation_digest,
    }


def sweep_parameters(study: Study) -> dict[str, str]:
    values = study.model_dump(include={"metric", "margin", "seeds", "max_seeds", "baseline"})
    return {f"study.{key}": value_text(value) for key, value in values.items() if value is not None}


def sweep_fingerprint(study: Study, trials: list[Snapshot]) -> str:
    """Equal for two invocations when the second had nothing to add to the report."""
    results = sorted((each.trial.identity, each.fingerprint()) for each in trials)
    return digest([study.question, sweep_parameters(study), study.validation_digest, results])
