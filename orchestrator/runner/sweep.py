"""A sweep from its plan to its report and registered model."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from orchestrator.analysis.findings import champion
from orchestrator.datasets.sheet import contact_sheet
from orchestrator.reporting.files import write_report
from orchestrator.reporting.summary import print_summary
from orchestrator.runner.comparing import compare
from orchestrator.runner.preparation import Preparation, parts_study
from orchestrator.runner.progress import Progress
from orchestrator.runner.queue import TaskQueue
from orchestrator.runner.recorder import Recorder, recording
from orchestrator.runner.training import explaining_a_full_disk, train
from orchestrator.study.record import Study, optional
from orchestrator.tracking.registry import register_champion
from orchestrator.trainers.contract import Configuration, Context


class Sweep:
    def __init__(self, prepared: Preparation, context: Context, console: Console) -> None:
        self.prepared, self.context, self.console = prepared, context, console
        self._compared = list(prepared.grid)

    def run(self, study: Study) -> None:
        prepared, workspace = self.prepared, self.context.workspace
        for line in prepared.trainer.start(prepared.grid + prepared.extremes, self.context):
            self._say(line)
        with (
            explaining_a_full_disk(self.context),
            tempfile.TemporaryDirectory() as inputs,
            recording(study, workspace) as recorder,
        ):
            self._describe_inputs(study, Path(inputs))
            self.train(recorder)
            self._conclude(recorder, Path(inputs))

    def train(self, recorder: Recorder) -> None:
        prepared, study = self.prepared, recorder.study
        with ExitStack() as stack:

            @cache
            def parts() -> Recorder:
                kind = prepared.trainer.parts
                assert kind
                record = parts_study(kind, study.name + kind.suffix, study.command, prepared.origin)
                return stack.enter_context(recording(record, self.context.workspace))

            progress = Progress(self.console, study, prepared.placement.at_once)
            queue = TaskQueue(self.context, recorder, parts, progress)
            queue.follow(self._steps(queue))
            train(queue, prepared.cluster, prepared.placement)

    def _steps(self, queue: TaskQueue) -> Iterator[bool]:
        if section := self.prepared.plan.search:
            from orchestrator.runner.searching import SearchRun  # Optuna is slow to import.

            self._compared += yield from SearchRun(section, self.prepared, queue).steps()
        yield from compare(self._compared, queue)

    def _conclude(self, recorder: Recorder, inputs: Path) -> None:
        study, tracker, workspace = recorder.study, recorder.tracker, self.context.workspace
        trainer, best = self.prepared.trainer, champion(recorder.study)
        recorder.reveal_test_scores({study.baseline, best.variant} if best else set())

        def alone(work: Callable[[], Any]) -> Any:
            tracker.flush()  # The driver's own background work would disturb a timing.
            return self.prepared.cluster.alone(work)

        trainer.finish(study, self._trained(study), self.context, inputs, alone)
        tracker.flush()
        study.save(workspace)
        report = write_report(study, workspace)
        self.console.print()
        print_summary(study, self.console)
        if tracker.flush() and best and (package := type(trainer).package):
            self._say(register_champion(workspace, study, best, package))
        # Only now, since an upload that fails would hold up the registration.
        tracker.attach(report)
        tracker.attach(inputs, "inputs")
        self._say(f"Report: {report / 'report.html'}")

    def _trained(self, study: Study) -> list[Configuration]:
        names = {trial.variant for trial in study.trials if trial.status == "finished"}
        return [each for each in self._compared if each.record.name in names]

    def _describe_inputs(self, study: Study, folder: Path) -> None:
        """For the parent run. Made before training, since the dataset may be moved later."""
        plan, dataset = self.prepared.plan, self.context.dataset
        with optional("The copies of the search-space file and the dataset's audit", study.notes):
            (folder / plan.path.name).write_bytes(plan.source)
            (folder / "audit.json").write_text(json.dumps(dataset.audit, indent=1))
        with optional("The contact sheet", study.notes):
            contact_sheet(
                {"train": dataset.train, "val": dataset.val}, folder / "contact_sheet.jpg"
            )

    def _say(self, line: str) -> None:
        self.console.print(Text(line), soft_wrap=True)
