"""Keeps a study's record, its file in the workspace and MLflow in step with its trials."""

import time

from orchestrator.datasets.parts import Dataset
from orchestrator.engine.jobs import Job
from orchestrator.storage.files import Result
from orchestrator.study.record import Stage, Status, Study, Trial, Variant
from orchestrator.tracking.tracker import Tracker
from orchestrator.workspace import Workspace

SAVING_SHARE = 0.01
"""The study's file is rewritten after each change, unless that takes more of the time than this."""


class Ledger:
    def __init__(
        self, study: Study, dataset: Dataset, workspace: Workspace, tracker: Tracker
    ) -> None:
        self.study, self.dataset, self.workspace, self.tracker = study, dataset, workspace, tracker
        self.trials: dict[str, Trial] = {}
        self._variants = {variant.name for variant in study.variants}
        self._test_scores: dict[str, dict[str, float]] = {}
        self._next_save = 0.0

    def enter(self, identity: str, variant: Variant, seed: int, stage: Stage) -> Trial:
        if variant.name not in self._variants:
            self._variants.add(variant.name)
            self.study.variants.append(variant)
        if identity not in self.trials:
            trial = Trial(
                identity=identity, variant=variant.name, seed=seed, stage=stage, reused=True
            )
            self.trials[identity] = trial
            self.study.trials.append(trial)
        return self.trials[identity]

    def absorb(self, trial: Trial, result: Result, job: Job) -> None:
        trial.history, trial.seconds, trial.device = result.history, result.seconds, result.device
        trial.training, trial.diverged = result.training, bool(result.diverged)
        self.study.notes += [note for note in result.notes if note not in self.study.notes]
        keys = {prefix: key for prefix, (_, key) in job.scored(self.dataset).items()}
        if (validation := result.scores.get(keys.pop(""))) is None:
            return
        trial.metrics = dict(validation)
        for prefix, key in keys.items():
            scores = _overall(result.scores.get(key, {}), prefix)
            if prefix == "test/":
                self._test_scores[trial.identity] = scores
            else:
                trial.metrics |= scores
        validate_every = job.config.train.validate_every
        metric = self.study.metric
        # A stored trial may have been validated at other epochs. The best of more epochs is higher,
        # so only those that this study asks for count, and only if the trial has them all.
        asked = [*result.history[validate_every - 1 : -1 : validate_every], trial.metrics]
        if all(metric in row for row in asked):
            trial.metrics[f"best_epoch/{metric}"] = max(row[metric] for row in asked)

    def mark(self, trial: Trial, status: Status, error: str = "") -> None:
        trial.status, trial.error = status, error
        self.tracker.update(trial)
        if (now := time.monotonic()) >= self._next_save:
            self.study.save(self.workspace)
            self._next_save = now + (time.monotonic() - now) / SAVING_SHARE

    def reveal_test_scores(self, variants: set[str]) -> None:
        """Test scores stay out of the record until the choice that they must not steer is made."""
        for trial in self.study.trials:
            if trial.stage == "compare" and trial.variant in variants:
                trial.metrics |= self._test_scores.get(trial.identity, {})


def _overall(scores: dict[str, float], prefix: str) -> dict[str, float]:
    return {prefix + name: value for name, value in scores.items() if not name.startswith("class/")}
