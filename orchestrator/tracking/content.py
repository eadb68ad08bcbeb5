"""What the runs of a study say: names, parameters, tags and metrics."""

import hashlib
import json
import re
import time
from collections.abc import Iterable

from pydantic import JsonValue

from orchestrator.confidential import masked
from orchestrator.study.record import Study, Trial, Variant
from orchestrator.words import redact

IDENTITY = "identity"
STATUS = "status"
SUPERSEDED = "superseded"
TRAINING = "orchestrator.training"
FILES = "orchestrator.files"
LAYOUT = "orchestrator.layout"
"""Runs that earlier releases wrote lack this tag, and are completed when their trial is sent."""
INVOCATION = "orchestrator.invocation"
PARENTS = f"tags.`{INVOCATION}` != ''"
"""A filter for the parent runs."""
PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"
ANSWER = "answer.md"
REPORT = "report.html"
FIRST_CHARTS = "Across epochs/"
"""MLflow orders charts by their metrics' prefixes, and puts those without one last. So the main
curves are repeated under a prefix that comes first."""
FACTOR = "factor."
REUSED_FROM = "reused_from"
VIEW = "trials"
CURVES = "curves"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
CURVES_TAG = f"mlflow.sharedViewState.{CURVES}"
LONGEST_KEY = 250
LONGEST_VALUE = 5000
RUN_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def value_text(value: JsonValue) -> str:
    """A parameter's or a tag's value."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return redact(text)[:LONGEST_VALUE]


def _setting_text(key: str, value: JsonValue) -> str:
    """Its key tells whether it is a secret."""
    return masked(f"{key}={value_text(value)}").removeprefix(f"{key}=")


def key_name(key: str) -> str:
    """A valid metric or parameter name. Different keys give different names.

    In `class/<name>/<metric>` only the name is altered, so its metrics stay side by side.
    """
    if len(key) <= LONGEST_KEY and all(map(_is_plain, key.split("/"))):
        return key
    parts = re.fullmatch(r"(\w{1,20}/)(.*)(/\w{1,40})", key, re.DOTALL)
    before, name, after = parts.groups() if parts else ("", key, "")
    readable = re.sub(r"[^\w\- ]+", "_", name)[:160]
    return f"{before}{readable}-{digest(name)[:8]}{after}"


def _is_plain(part: str) -> bool:
    return bool(re.fullmatch(r"[\w.\- ]+", part)) and part != "." and not part.startswith("..")


class Snapshot:
    """What a trial's run should say. It is safe to read while the sweep changes the trial."""

    def __init__(
        self, trial: Trial, variant: Variant, *, ending: bool = False, concluded: bool = False
    ) -> None:
        copies = {"history": list(trial.history), "metrics": dict(trial.metrics)}
        self.trial = trial.model_copy(update=copies)
        self._variant, self._cost = variant, dict(variant.cost)
        self.name = value_text(f"{trial.variant[:200]} {trial.which.replace(',', '')}")
        unfinished = trial.status == "pending" or (ending and trial.status == "running")
        self.status = "interrupted" if unfinished else trial.status
        """A key of `RUN_STATUS`."""
        self.concluded = concluded
        """The trial has every score that its study will give it."""

    @property
    def seconds(self) -> float:
        """On the clock, or 0 if its stored time is not up to date."""
        stored = self.status not in ("running", "interrupted")
        return self.trial.seconds - self.trial.parallel_seconds if stored else 0

    def fingerprint(self) -> str:
        """Changes when there is something to send. A latency measured again is not news."""
        trial = self.trial
        progress = [len(trial.history), trial.metrics, sorted(self._cost)]
        return digest([self.tags(), self.parameters(), progress])

    def parameters(self) -> dict[str, str]:
        trial, variant = self.trial, self._variant
        fold = {} if trial.fold is None else {"fold": trial.fold}
        values = {**_levels(variant), "seed": trial.seed, **variant.settings, **fold}
        return {key_name(key): _setting_text(key, value) for key, value in values.items()}

    def tags(self) -> dict[str, str]:
        """Those that may change during the run's life. Empty ones should be absent."""
        trial = self.trial
        tags = {
            "mlflow.runName": self.name,
            "variant": trial.variant,
            "stage": trial.stage,
            "fold": "" if trial.fold is None else str(trial.fold),
            STATUS: self.status,
            "error": trial.error,
            "device": trial.device,
            "initialisation": self._variant.initialisation,
        }
        return {key: value_text(value) for key, value in tags.items()}

    def final_metrics(self) -> dict[str, float]:
        """What MLflow's table should show, beside the last point of each curve."""
        trial = self.trial
        metrics = {f"cost/{key}": value for key, value in self._cost.items()}
        if self.status != "running" and trial.seconds:
            metrics["cost/device_seconds"] = trial.seconds
        if self.status == "finished":
            metrics |= trial.metrics
        return {key_name(key): value for key, value in metrics.items()}


def _levels(variant: Variant) -> dict[str, JsonValue]:
    """By parameter name. A searched key is a setting already, and a factor may share one's name."""
    levels, settings = variant.levels, variant.settings
    searched = {k for k in levels if k in settings and ("." in k or settings[k] == levels[k])}
    return {key if key in searched else FACTOR + key: level for key, level in levels.items()}


def headline_metrics(study: Study) -> list[str]:
    """The study's own first."""
    others = [each.name for each in study.metrics if each.shown == "always" or each.keep]
    return list(dict.fromkeys([study.metric, *others]))


def table_view(study: Study) -> str:
    """A saved state of MLflow's run table, which by default shows no parameter or metric."""
    # Compared along with a parent run, trials differ in every parameter and share no metric.
    trials = f"tags.{IDENTITY} != '' AND tags.{STATUS} != '{SUPERSEDED}'"
    return _view(study, "Trials", searchFilter=trials)


def curves_view(study: Study, parent_id: str) -> str:
    """The trials that the verdicts rest on, averaged by variant."""
    compared = f"tags.`{PARENT}` = '{parent_id}' AND tags.stage = 'compare'"
    keys = [{"mode": "tag", "groupByData": "variant"}]
    section = {"uuid": "mean", "name": "Mean over seeds, with their range"}
    chart = {"type": "LINE", "metricSectionId": "mean", "xAxisKey": "step", "scaleType": "linear"}
    # Without this MLflow smooths the means, which then lag far behind their own range.
    unsmoothed = {**chart, "lineSmoothness": 0}
    return _view(
        study,
        "Mean curves",
        searchFilter=f"{compared} AND tags.{STATUS} = 'finished'",
        groupBy={"aggregateFunction": "average", "groupByKeys": keys},
        # MLflow averages the runs that it has loaded, which must not be the luckiest.
        orderByKey="params.`seed`",
        orderByAsc=True,
        compareRunSections=[{**section, "display": True, "isReordered": True, "columns": 1}],
        compareRunCharts=[{**unsmoothed, "uuid": "metric", "metricKey": key_name(study.metric)}],
        isAccordionReordered=True,
    )


def _view(study: Study, name: str, **state: object) -> str:
    factors = dict.fromkeys(key for variant in list(study.variants) for key in _levels(variant))
    metrics = dict.fromkeys([study.metric, study.deciding, *headline_metrics(study), "epoch"])
    columns = [
        f"params.`{key_name(key)}`" for key in [*factors, "seed", *["fold"] * bool(study.folds)]
    ]
    columns += [f"metrics.`{key_name(key)}`" for key in metrics]
    columns += [f"tags.`{key}`" for key in (STATUS, *(["stage"] if study.search else []))]
    common = {
        "selectedColumns": columns,
        "orderByKey": f"metrics.`{key_name(study.metric)}`",
        "orderByAsc": study.better == "lower",
        "runsHiddenMode": "SHOW_ALL",  # By default, charts have only the first ten runs.
    }
    now = round(1000 * time.time())
    return json.dumps({"name": name, "createdAt": now, "state": json.dumps(common | state)})


def data_tags(study: Study) -> dict[str, str]:
    return {
        "dataset": value_text(study.dataset),
        "dataset_digest": study.dataset_digest,
        "validation_digest": study.validation_digest,
    }


def sweep_parameters(study: Study) -> dict[str, str]:
    values = study.model_dump(include={"metric", "margin", "seeds", "max_seeds", "baseline"})
    return {f"study.{key}": value_text(value) for key, value in values.items() if value is not None}


def sweep_fingerprint(study: Study, trials: list[Snapshot], datasets: Iterable[Study]) -> str:
    """Equal for two invocations when the second had nothing to add to the report."""
    results = sorted((each.trial.identity, each.fingerprint()) for each in trials)
    for own in datasets:
        scores = {trial.identity: [trial.variant, trial.metrics] for trial in own.trials}
        results.append((own.name, digest([scores, sweep_parameters(own)])))
    return digest([study.question, sweep_parameters(study), study.validation_digest, results])
