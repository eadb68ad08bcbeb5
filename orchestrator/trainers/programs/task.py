"""One trial of a program, as the driver asks for it and reads its result."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nets.errors import InputError, suggest
from orchestrator.storage.files import Result, TrialFiles
from orchestrator.trainers.contract import NOT_FINITE, Context, Report, Task
from orchestrator.trainers.programs.history import Row
from orchestrator.trainers.programs.launch import Launch

OWN = "program"
"""The key in `Result.scores` of the metrics that the program gave itself."""


@dataclass(frozen=True, kw_only=True)
class ProgramTask(Task):
    """It always runs the program to its end, unless it is stopped."""

    launch: Launch
    seed: int
    metric: str
    """The study's. What is stored does not depend on it."""
    score_keys: Mapping[str, str]
    """Where a result keeps the scores of each set's predictions. Empty without a dataset."""
    scope: str
    """Names the program, for the record of what its runs write."""
    patience: float
    """Seconds."""
    device: str

    def run(self, context: Context, report: Report) -> None:
        from orchestrator.trainers.programs.running import run

        run(self, context, report)

    def lay_out(self, files: TrialFiles, context: Context, scratch: Path) -> dict[str, str]:
        """Called in the worker before the program starts. Returns more placeholders' values."""
        return {}

    def predict(self, files: TrialFiles, result: Result, context: Context) -> None:
        """Called in the worker before any scoring, to write predictions for the program."""

    def complete(self, row: Row, files: TrialFiles, context: Context) -> Row:
        """Called in the worker for each row of the history, to add to it."""
        return row

    def collect(self, files: TrialFiles, result: Result, context: Context) -> None:
        """Called in the worker when the program has succeeded, to add to `result` and its files."""

    def is_done(self, result: Result) -> bool:
        return all(key in result.scores for key in (OWN, *self.score_keys.values()))

    def result(self, context: Context) -> Result:
        result = super().result(context)
        if result.diverged:
            return result
        files = TrialFiles.of(context.workspace, self.identity)
        scored = result.scores.get(self.score_keys.get("", ""))
        if self.compared and scored and not files.detections.exists():
            from orchestrator.trainers.programs.predictions import keep_detections

            with suppress(OSError, InputError):  # The program's own files may have been cleared.
                keep_detections(context.dataset, files)
        if self.is_done(result) and self.metric not in (found := self._scores(result)):
            if NOT_FINITE + self.metric in found:
                result.diverged = f"Its last {self.metric} is not finite: NaN or infinite."
            else:
                names = [name.removeprefix(NOT_FINITE) for name in found]
                fix = suggest(self.metric, names)
                result.diverged = f"Its last metrics have no number for '{self.metric}'. {fix}"
        return result

    def _scores(self, result: Result) -> dict[str, float]:
        found = dict(result.scores[OWN])
        for prefix, key in self.score_keys.items():
            for name, value in result.scores[key].items():
                if not (prefix and name.startswith("class/")):
                    found[prefix + name] = value
        return found

    def metrics(self, result: Result) -> dict[str, float]:
        if result.diverged or not self.is_done(result):
            return {}
        return {
            k: value for k, value in self._scores(result).items() if not k.startswith(NOT_FINITE)
        }

    def prepare(self, context: Context) -> None:
        self.launch.send_large_files(context)
        if context.dataset.train and self.launch.program.uses("data"):
            from orchestrator.trainers.programs.predictions import exported

            # Made here with a progress bar. Other nodes make their own on first use.
            exported(context.dataset, context.workspace.datasets, progress=True)

    def memory_advice(self) -> str:
        return "Lower the program's batch size."
