"""A sweep from its plan to its report and registered model."""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.analysis.evidence import keep_validation
from orchestrator.analysis.findings import champion
from orchestrator.analysis.rare_classes import rare_class_notes
from orchestrator.confidential import masked_file
from orchestrator.datasets.sheet import contact_sheet
from orchestrator.reporting.datasets import DatasetsResult
from orchestrator.reporting.digest import reason
from orchestrator.reporting.files import write_report
from orchestrator.reporting.result import StudyResult
from orchestrator.runner.deadline import Deadline, balance
from orchestrator.runner.preparation import Preparation
from orchestrator.runner.queue import Request, TaskQueue
from orchestrator.runner.recorder import Recorder, check_name, recording
from orchestrator.runner.rerun import keep_copy
from orchestrator.runner.seeding import seed_steps
from orchestrator.study.record import Study, optional
from orchestrator.tracking.registry import register_champion
from orchestrator.trainers import trainer_class
from orchestrator.trainers.contract import Configuration


class Sweep:
    def __init__(self, prepared: Preparation) -> None:
        self.prepared, self.session, self.trainer = prepared, prepared.session, prepared.trainer
        self.context, self.study = self.session.context, prepared.study()
        self._compared = list(prepared.grid)

    @contextmanager
    def recorded(self) -> Iterator[tuple[Recorder, Path]]:
        """Its recorder, and the folder of the files that describe its inputs."""
        checked = self.prepared.grid + self.prepared.extremes
        self.session.say(*self.trainer.start(checked, self.context))
        with (
            tempfile.TemporaryDirectory() as inputs,
            recording(self.study, self.context.workspace) as recorder,
        ):
            self._describe_inputs(Path(inputs))
            yield recorder, Path(inputs)

    @contextmanager
    def queue(self, recorder: Recorder) -> Iterator[TaskQueue]:
        session, placement = self.session, self.prepared.placement
        with ExitStack() as stack:

            @cache
            def parts() -> Recorder:
                name = self.study.name + self.trainer.parts["name"]
                record = session.study(**{**self.trainer.parts, "name": name})
                return stack.enter_context(recording(record, self.context.workspace))

            at_once = placement.at_once / self.study.dataset_count
            queue = TaskQueue(self.context, recorder, parts, session.console, at_once)
            if dataset := self.prepared.plan.dataset:
                queue.progress.prefix = f"{dataset}: "
            queue.deadline = Deadline.of(self.study, session.began)
            queue.follow(self._steps(queue))
            yield queue
            if queue.deadline:
                queue.abandon()
                balance(self.study)

    def _steps(self, queue: TaskQueue) -> Iterator[bool]:
        """Find a search's finalists, then compare the variants seed by seed."""
        if section := self.prepared.plan.search:
            from orchestrator.runner.searching import SearchRun  # Optuna is slow to import.

            self._compared += yield from SearchRun(section, self.prepared, queue).steps()
        named = {each.record.name: each for each in self._compared}
        yield from seed_steps(
            queue,
            list(named),
            lambda name, seed: self._submit(queue, named[name], seed),
            max(self.prepared.placement.at_once, self.session.cluster.gpus),
        )

    def _submit(self, queue: TaskQueue, variant: Configuration, seed: int) -> None:
        for fold in range(self.study.folds or 1):
            task = self.trainer.task(variant, seed, variant.epochs, fold=fold)
            task = replace(task, views=tuple(self.study.views), compared=True)
            queue.submit(Request(task, variant.record, seed))

    def conclude(self, recorder: Recorder, inputs: Path) -> None:
        study, tracker, workspace = self.study, recorder.tracker, self.context.workspace
        session, best = self.session, champion(study)
        recorder.reveal_test_scores({study.baseline, best.variant} if best else set())

        def alone(work: Callable[[], Any]) -> Any:
            tracker.flush()  # The driver's own background work would disturb a timing.
            return session.cluster.alone(work)

        finished = {trial.variant for trial in study.trials if trial.status == "finished"}
        trained = [each for each in self._compared if each.record.name in finished]
        if not study.folds:  # Folds already validate on every box.
            study.notes += rare_class_notes(study, self.context.dataset.val.truth)
        self.trainer.finish(study, trained, self.context, inputs, alone)
        tracker.flush()
        study.save(workspace)
        stored = len(study.notes)
        report = write_report(study, workspace)
        if not study.part_of:
            session.say("")
            StudyResult(study, workspace).print_summary(session.console)
        del study.notes[stored:]  # What failed in this report may succeed in the next.
        package = best and trainer_class(study.trainer_of(best.variant)).package
        if tracker.flush() and best and package:
            why = reason(study, best.identity)
            session.say(register_champion(workspace, study, best, package, why))
        # Only now, since an upload that fails would hold up the registration.
        tracker.attach(report)
        tracker.attach(inputs, "inputs")
        if not study.part_of:
            session.say(f"Report: {report / 'report.html'}")

    def _describe_inputs(self, folder: Path) -> None:
        """For the parent run. Made before training, since the dataset may be moved later."""
        plan, dataset, notes = self.prepared.plan, self.context.dataset, self.study.notes
        with optional("The copy of the search-space file", notes):
            (folder / plan.path.name).write_bytes(masked_file(plan.source))
        with optional("The copy of the study's code", notes):
            kept = self.context.workspace.study_copy(plan.part_of or plan.name)
            self.study.rerun = keep_copy(self.prepared, kept)
        if not plan.has_data:
            return
        with optional("The copy of the validation labels", notes):
            self.study.validation_sets = keep_validation(dataset, self.context.workspace)
        with optional("The dataset's audit", notes):
            (folder / "audit.json").write_text(json.dumps(dataset.audit, indent=1))
        with optional("The contact sheet", notes):
            parts = {"train": dataset.train, "val": dataset.val}
            contact_sheet(parts, folder / "contact_sheet.jpg")


def run_sweeps(sweeps: Sequence[Sweep], whole: Study | None = None) -> None:
    """One sweep, or those of the datasets of the study `whole`, which take turns on the devices."""
    first = sweeps[0]
    studies = [*(sweep.study for sweep in sweeps), whole] if whole else []
    for study in studies:
        check_name(study, first.context.workspace)
    with ExitStack() as records:
        opened = [(sweep, *records.enter_context(sweep.recorded())) for sweep in sweeps]
        for study in studies:  # So that the whole can be loaded while it runs.
            study.save(first.context.workspace)
        if whole:
            own = {sweep.prepared.plan.dataset: sweep.study for sweep in sweeps}
            overall = records.enter_context(recording(whole, first.context.workspace, own))
        with ExitStack() as stack:
            queues = [stack.enter_context(sweep.queue(recorder)) for sweep, recorder, _ in opened]
            first.session.train(queues, first.prepared.placement)
        for sweep, recorder, inputs in opened:
            sweep.conclude(recorder, inputs)
        if whole:
            overall.tracker.attach(DatasetsResult(whole, overall.workspace).write_overview())
