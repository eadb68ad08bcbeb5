"""Running one trial's program, in its worker."""

import math
import shlex
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from orchestrator.storage.files import RESULT, Result, TrialFiles
from orchestrator.storage.trials import TrialStore
from orchestrator.trainers.contract import Context, Report, TrialError
from orchestrator.trainers.programs.code.files import Stamp, stamp
from orchestrator.trainers.programs.code.mirror import Mirror
from orchestrator.trainers.programs.code.outputs import Outputs
from orchestrator.trainers.programs.history import History, Row, storable
from orchestrator.trainers.programs.launch import Setup
from orchestrator.trainers.programs.process import Process, Silence, ending
from orchestrator.trainers.programs.task import OWN, ProgramTask

METRICS = "metrics.jsonl"
POLL_SECONDS, SLOWEST_POLL_SECONDS = 0.1, 1.0
HEARTBEAT_SECONDS = 5
ANSWER_SECONDS = 2
"""After a new row, a search's decision to stop the program is listened for this long."""
SAVE_SECONDS = 5
CHORE_SHARE = 0.02
"""Of the time, for each thing that the worker does while the program runs."""
LINES_SHOWN, LONGEST_LINE = 4, 240


def run(task: ProgramTask, context: Context, report: Report) -> None:
    store = TrialStore(context.storage, task.identity)
    with store.held(), context.storage.folder(store.name()) as folder:
        _Run(task, context, store, folder).run(report)


class _Chore:
    """Does its work when called, unless that would be too soon or take too much of the time."""

    def __init__(self, work: Callable[[], object], seconds: float) -> None:
        self._work, self._seconds, self._due = work, seconds, 0.0

    def __call__(self) -> None:
        if (began := monotonic()) >= self._due:
            self._work()
            self._due = began + max(self._seconds, (monotonic() - began) / CHORE_SHARE)


class _Run:
    def __init__(
        self, task: ProgramTask, context: Context, store: TrialStore, folder: Path
    ) -> None:
        self.task, self.context, self.store = task, context, store
        self.files, self.result = TrialFiles(folder), Result.read(folder)
        self.history = History(
            self.files.out / METRICS, lambda row: task.complete(row, self.files, context)
        )
        self._clock, self._sent = monotonic(), list[Row]()
        self._sent_at = -math.inf
        self._is_copy = context.storage.local("") is None
        self._published = self._stamps() if self._is_copy else {}

    def run(self, report: Report) -> None:
        task, result, context = self.task, self.result, self.context
        if task.is_done(result):
            return
        try:
            if OWN in result.scores:  # Only the sets to score have changed.
                self._score()
                return
            result.training = result.training if result.history else task.training
            result.device = task.device
            with tempfile.TemporaryDirectory(
                prefix="trial-", ignore_cleanup_errors=True
            ) as scratch:
                self._train(Path(scratch).resolve(), report)
            self._score()
            task.collect(self.files, result, context)
            result.scores[OWN] = storable(self.history.last)
        except BaseException:
            if OWN not in result.scores:
                result.scores = {}
            raise
        finally:
            self._save()

    def _data(self) -> str:
        if not (self.context.dataset.train and self.task.launch.program.uses("data")):
            return ""
        from orchestrator.trainers.programs.predictions import exported

        return str(exported(self.context.dataset, self.context.workspace.datasets))

    def _score(self) -> None:
        if keys := self.task.score_keys:
            from orchestrator.trainers.programs.predictions import score_predictions

            self.task.predict(self.files, self.result, self.context)
            cache = self.context.workspace.datasets
            score_predictions(self.context.dataset, keys, self.files, self.result, cache)

    def _train(self, scratch: Path, report: Report) -> None:
        launch, files, context, history = self.task.launch, self.files, self.context, self.history
        outputs = Outputs(launch.snapshot, self.task.scope, files.folder)
        outputs.check_inputs(context.workspace)
        values = {"out": str(files.out), "data": self._data()}
        values |= self.task.lay_out(files, context, scratch)
        setup = Setup(launch, scratch, launch.stand_ins(context), seed=self.task.seed, **values)
        files.out.mkdir(exist_ok=True)
        launch.snapshot.shared_code().save(files.code)
        history.start_attempt()
        earlier, arguments = list(self.result.history), setup.arguments(launch.program.arguments)
        with files.log.open("a", encoding="utf-8", errors="replace") as log:
            print("$", setup.mirror.as_real(shlex.join(arguments)), file=log)
        environment = setup.environment(context.threads, context.gpu)
        try:
            with Process(
                arguments, setup.mirror.folder, environment, files.log, scratch
            ) as process:
                hang = self._follow(process, setup.mirror, outputs, report)
        finally:
            outputs.add(setup.mirror.hand_back(files.folder / "rewritten"))
            outputs.look()
            history.read(ended=True)
            self.result.history = history.rows
            if history.rows[: len(earlier)] != earlier[: len(history.rows)]:
                self.result.training = uuid.uuid4().hex  # Its old curves are no longer true.
        if fault := hang or self._fault(process.wait(0)):
            lines = [setup.mirror.as_real(line) for line in process.last_lines()]
            raise TrialError(_message(fault, lines), hung=bool(hang))
        outputs.check_inputs(context.workspace, ended=True)
        self._send(history.rows, report)

    def _follow(self, process: Process, mirror: Mirror, outputs: Outputs, report: Report) -> str:
        """Until the program ends. Returns how it hung, if it did."""
        silence = Silence(process, self.task.patience)
        began, beat = monotonic(), min(HEARTBEAT_SECONDS, self.task.patience / 4)
        chores = [
            _Chore(lambda: outputs.add(mirror.exchange()), POLL_SECONDS),
            _Chore(outputs.look, POLL_SECONDS),
            _Chore(self._save, SAVE_SECONDS),
            _Chore(lambda: report({}), beat),
        ]
        pause = POLL_SECONDS
        while process.wait(pause) is None:
            self.history.read()
            self.result.history = rows = self.history.whole_rows(self.task.metric)
            for chore in chores:
                chore()
            self._send(rows, report)
            if monotonic() - self._sent_at < ANSWER_SECONDS:
                report({})
            # A program whose epochs are long is looked at less often, which leaves it the cores.
            epoch_seconds = (monotonic() - began) / (len(rows) + 1)
            pause = min(max(epoch_seconds / 5, POLL_SECONDS), SLOWEST_POLL_SECONDS, beat)
            if silence.due and (hang := silence.fault(self._stamps())):
                return hang
        return ""

    def _send(self, rows: list[Row], report: Report) -> None:
        if rows != self._sent:
            pairs = enumerate(zip(rows, self._sent, strict=False))
            same = next((at for at, (new, old) in pairs if new != old), len(self._sent))
            self._sent, self._sent_at = rows, monotonic()
            report({"epochs": len(rows), "rows": rows[min(same, max(len(rows) - 1, 0)) :]})

    def _fault(self, code: int | None) -> str:
        if code:
            return ending(code)
        if self.history.fault:
            return f"left a torn last line in {METRICS}: {self.history.fault}"
        if self.history.last or (
            self.task.score_keys and any(self.files.out.glob("predictions.json"))
        ):
            return ""
        return f"reported no metrics. {self.task.launch.program.advice}".rstrip(". ")

    def _stamps(self) -> dict[Path, Stamp | None]:
        """Of the trial's files, but for its result."""
        folder = self.files.folder
        paths = (path for path in folder.rglob("*") if path != folder / RESULT and path.is_file())
        return {path: stamp(path) for path in paths}

    def _save(self) -> None:
        """The result goes last, so that whoever finds it finds the rest."""
        now, folder = monotonic(), self.files.folder
        self.result.seconds += now - self._clock
        self._clock = now
        if self._is_copy:
            before, self._published = self._published, self._stamps()
            for path, found in self._published.items():
                if found != before.get(path) and path.exists():
                    self.store.publish(folder, path)
            for path in before.keys() - self._published.keys():
                self.store.storage.delete(self.store.name(path.relative_to(folder).as_posix()))
        self.result.write(folder)
        self.store.publish(folder, folder / RESULT)


def _message(fault: str, output: list[str]) -> str:
    """The output, and then one line with the fault and the end of the output."""
    telling = [line.strip()[:LONGEST_LINE] for line in output if line.strip(" ^~")]
    shown = f" Its output ends: {' | '.join(telling[-LINES_SHOWN:])}" if telling else ""
    return "\n".join([*output, f"The program {fault}.{shown}"])
