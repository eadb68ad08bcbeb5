"""Keeps a study's record, its file in the workspace and MLflow in step with its trials."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from nets.errors import InputError
from nets.files import disk_full
from orchestrator.analysis.explanation import profiles_of
from orchestrator.analysis.resampling import add_replicates
from orchestrator.reporting.digest import digest
from orchestrator.runner.watchdog import beside_record, only_run_of
from orchestrator.storage.files import Result
from orchestrator.study.record import Stage, Status, Study, Trial, Variant
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.contract import Task
from orchestrator.workspace import Workspace

RESERVE_BYTES = 8 << 20
"""Enough to write the study's record and close its MLflow runs on a disk that has filled up."""
SAVING_SHARE = 0.01
"""The study's file is rewritten after each change, unless that takes more of the time than this."""


def check_name(study: Study, workspace: Workspace) -> None:
    """A study replaces the record of its name, and so must be a later run of the same."""
    stored = study
    with suppress(InputError):  # It is new, or damaged and about to be rewritten.
        stored = Study.load(workspace, study.name)
    if stored.trainer not in ("", study.trainer):
        raise InputError(f"'{study.name}' is a study of another trainer. Choose another --name.")
    if stored.part_of != study.part_of:
        whose = f"one dataset of '{stored.part_of}'" if stored.part_of else "a study of its own"
        raise InputError(f"'{study.name}' is already {whose}. Choose another --name.")


@contextmanager
def recording(
    study: Study, workspace: Workspace, datasets: Mapping[str, Study] = {}
) -> Iterator["Recorder"]:
    """However it ends, the record is saved and the MLflow runs are closed.

    `datasets` has each dataset's own study, if `study` is one of several.
    """
    check_name(study, workspace)
    reserve = beside_record(workspace, study.name, ".reserve")
    tracker = Tracker(workspace, study, answer=digest, datasets=datasets)
    try:
        with only_run_of(study.name, workspace), tracker:
            try:
                reserve.write_bytes(os.urandom(RESERVE_BYTES))  # A disk may compress zeros.
                yield Recorder(study, workspace, tracker)
            finally:
                reserve.unlink(missing_ok=True)
                study.stop(workspace)
    except Exception as error:
        if isinstance(error, InputError) or not disk_full(error):
            raise
        raise InputError(
            f"The disk of {getattr(error, 'filename', None) or workspace.root} is full. Free some "
            "space, then run the same command to continue from the checkpoints."
        ) from None


class Recorder:
    def __init__(self, study: Study, workspace: Workspace, tracker: Tracker) -> None:
        self.study, self.workspace, self.tracker = study, workspace, tracker
        self.trials: dict[str, Trial] = {}
        """By identity."""
        self._variants = {variant.name for variant in study.variants}
        self._test_scores: dict[str, dict[str, float]] = {}
        self._next_save = 0.0

    def enter(self, task: Task, variant: Variant, seed: int, stage: Stage, result: Result) -> Trial:
        """The task's trial, added to the study if it is new, and brought up to `result`."""
        if variant.name not in self._variants:
            self._variants.add(variant.name)
            self.study.variants.append(variant)
        if (trial := self.trials.get(task.identity)) is None:
            trial = Trial(identity=task.identity, variant=variant.name, seed=seed, stage=stage)
            trial.reused, trial.fold = True, task.subset.fold if self.study.folds else None
            self.trials[task.identity] = trial
            self.study.trials.append(trial)
        trial.history, trial.seconds, trial.device = result.history, result.seconds, result.device
        trial.training, trial.diverged = result.training, bool(result.diverged)
        trial.parallel_seconds = result.parallel_seconds
        self.study.notes += [note for note in result.notes if note not in self.study.notes]
        trial.metrics = dict(task.metrics(result))
        if self.study.any_metric:
            self.study.declare(trial.metrics)
        withheld = [name for name in trial.metrics if name.startswith("test/")]
        self._test_scores[task.identity] = {name: trial.metrics.pop(name) for name in withheld}
        return trial

    def mark(self, trial: Trial, status: Status, error: str = "") -> None:
        trial.status, trial.error = status, error
        if status == "finished":
            add_replicates(self.study, [trial], self.workspace)
            if self.study.validation_sets and trial.stage == "compare" and not trial.reused:
                # This fills the report's cache while other trials train, and not at the end.
                profiles_of(self.study, [trial], self.workspace)
        self.tracker.update(trial)
        if (now := time.monotonic()) >= self._next_save:
            self.study.save(self.workspace)
            self._next_save = now + (time.monotonic() - now) / SAVING_SHARE

    def reveal_test_scores(self, variants: set[str]) -> None:
        """Test scores stay out of the record until the choice that they must not steer is made.

        Those of other variants than these are then kept aside, for whoever asks for them.
        """
        for trial in self.study.trials:
            if trial.stage == "compare" and variants:
                scores = trial.metrics if trial.variant in variants else trial.withheld
                scores.update(self._test_scores[trial.identity])
