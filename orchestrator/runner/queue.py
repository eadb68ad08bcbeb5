"""The tasks that a sweep has asked for: those that are stored are settled, and the rest wait."""

import math
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from orchestrator.runner.deadline import Deadline
from orchestrator.runner.progress import Progress, Work
from orchestrator.runner.recorder import Recorder
from orchestrator.storage.files import RESULT, Result, TrialFiles
from orchestrator.storage.trials import TrialStore
from orchestrator.study.record import Stage, Trial, Variant
from orchestrator.trainers.contract import Context, Part, Task
from orchestrator.words import duration


@dataclass(eq=False)
class Request(Work):
    """A task, and the trial of the study that it belongs to. One that is only required has none."""

    variant: Variant | None = None
    seed: int = 0
    stage: Stage = "compare"
    then: Callable[[Trial, Result], None] | None = None
    """Called when it is done. It must mark the trial's status, unless that diverged."""
    loses: Callable[[Trial], bool] | None = None
    """Asked whenever its history grows. If so it is stopped, and `then` is called as if done."""
    lost: bool = False
    awaited: set[str] = field(default_factory=set)
    """The identities of the tasks that it requires, until each is done."""
    parts: dict[str, Part] = field(default_factory=dict)


class TaskQueue:
    """The scheduler's `Source`. `parts` opens the record in which tasks' parts are kept."""

    def __init__(
        self,
        context: Context,
        recorder: Recorder,
        parts: Callable[[], Recorder],
        console: Console,
        at_once: float,
    ) -> None:
        self.context, self.recorder, self._parts = context, recorder, parts
        self.deadline = Deadline()
        self._seeds_begun, self._last_seed = 1, math.inf
        """With a deadline, a seed is begun only if every variant in play can have it."""
        self._warned = False
        self.crashes_in_a_row = 0
        self.errors: list[str] = []
        """Of the tasks that are no trials, and so have no row to show one."""
        self._open: dict[str, Request] = {}
        self.progress = Progress(console, recorder.study, self._open, at_once)
        self._ready: deque[Task] = deque()
        self._steps: Iterator[bool] = iter(())
        self._more = False
        """Whether the steps would submit more if they were asked."""

    def follow(self, steps: Iterator[bool]) -> None:
        """`steps` is resumed whenever there is room for work, and submits requests.

        It yields True if it has more to submit, and False to wait for those under way.
        """
        self._steps = steps

    @property
    def busy(self) -> bool:
        """Whether some request is not settled yet."""
        return bool(self._open)

    def drained(self) -> Iterator[bool]:
        """Steps that wait until every request so far is settled."""
        while self._open:
            yield False

    def one_ended(self) -> Iterator[bool]:
        """Steps that wait until one more request is settled."""
        before = len(self._open)
        while 0 < len(self._open) >= before:
            yield False

    def blocked(self) -> int:
        """How many trials are waiting for a task that they require."""
        return sum(bool(each.variant and each.awaited) for each in self._open.values())

    def enter(self, request: Request) -> Result:
        """Bring the records up to date with what is stored of the task."""
        task, variant = request.task, request.variant
        result = task.result(self.context.on(task.subset))
        request.parts = {part.task.identity: part for part in task.parts()}
        for part in request.parts.values():
            self._record_part(part, task)
        if variant:
            request.trial = self.recorder.enter(task, variant, request.seed, request.stage, result)
        return result

    def submit(self, request: Request, *, first: bool = False) -> None:
        task = request.task
        if task.identity in self._open:
            return
        result = self.enter(request)
        trial, done = request.trial, task.is_done(result)
        if not (done and trial):  # A worker will look for it in the storage.
            self._share_earlier_work(task.identity)
        if done:
            self._settle(request, result)
            return
        task.prepare(self.context.on(task.subset))
        training = result.training if result.history else uuid.uuid4().hex
        request.task, request.done = replace(task, training=training), len(result.history)
        if trial:
            trial.reused, trial.training = bool(result.scores), training
        self._open[task.identity] = request
        for required in task.requires():
            needed = replace(required, subset=task.subset)
            self.submit(Request(needed, seed=request.seed, stage=request.stage))
            request.awaited |= {required.identity} & self._open.keys()
        if not request.awaited:
            (self._ready.appendleft if first else self._ready.append)(request.task)

    def _share_earlier_work(self, identity: str) -> None:
        """The workspace may hold work that was done with another storage."""
        store = TrialStore(self.context.storage, identity)
        folder = TrialFiles.of(self.context.workspace, identity).folder
        if (folder / RESULT).exists() and not store.storage.exists(store.name(RESULT)):
            files = filter(Path.is_file, folder.rglob("[!.]*"))
            store.publish(folder, *sorted(files, key=lambda path: path == folder / RESULT))

    def _settle(self, request: Request, result: Result) -> None:
        trial = request.trial
        if (result.diverged or result.scores) and self.context.storage.local(""):
            # A worker that was killed in its last moment has left them.
            TrialStore(self.context.storage, request.task.identity).drop_checkpoints()
        if trial and (result.diverged or not request.then):
            self.recorder.mark(trial, "failed" if result.diverged else "finished", result.diverged)
        if trial and request.then:
            request.then(trial, result)

    def _record_part(self, part: Part, whole: Task, *, running: bool = False) -> None:
        recorder, result = self._parts(), part.task.result(self.context.on(whole.subset))
        trial = recorder.enter(part.task, part.variant, part.seed, "compare", result)
        self._share_earlier_work(part.task.identity)
        if not part.task.is_done(result):
            trial.reused = False
            recorder.mark(trial, "running" if running else "pending")
        elif trial.status in ("pending", "running"):
            recorder.mark(trial, "failed" if result.diverged else "finished", result.diverged)
            if not trial.reused:
                scores = ", ".join(f"{name} {value:.3g}" for name, value in trial.metrics.items())
                self.progress.tell(trial.error or scores, part.task.label)

    @property
    def has_ready(self) -> bool:
        """Whether it has a task without asking its steps for more."""
        return bool(self._ready)

    def has_work(self) -> bool:
        while not self._ready:
            self._more = next(self._steps, False)
            if not self._more:
                break
        return bool(self._ready)

    def next_task(self) -> Task | None:
        while self.has_work():
            request = self._open[self._ready.popleft().identity]
            if request.stage == "search" or self._in_time(request.seed):
                return request.task
            self._withdraw([each for each in self._open.values() if each.seed > self._last_seed])
        return None

    def _in_time(self, seed: int) -> bool:
        if self._seeds_begun <= seed <= self._last_seed:
            if self.deadline.fits_seed(self.recorder.study, seed, self._open.values()):
                self._seeds_begun = seed + 1
            else:
                self._last_seed = seed - 1
        return seed <= self._last_seed

    def _withdraw(self, requests: list[Request]) -> None:
        for request in requests:
            del self._open[request.task.identity]
            if trial := request.trial:
                self.recorder.mark(trial, "pending")
        self._ready = deque(task for task in self._ready if task.identity in self._open)

    def abandon(self) -> None:
        """After the deadline: record what is stored of the tasks that were under way."""
        for request in [each for each in self._open.values() if each.running]:
            if request.task.is_done(self.enter(request)):
                self.ended(request.task, None)
        self._withdraw(list(self._open.values()))

    def backlog(self) -> float:
        return math.inf if self._more else len(self._ready)

    def started(self, task: Task) -> None:
        if trial := (request := self._open[task.identity]).trial:
            self.recorder.mark(trial, "running")
        self.progress.started(request)

    def advanced(self, task: Task, report: Mapping[str, Any]) -> bool:
        request, rows = self._open[task.identity], report.get("rows")
        if part := request.parts.get(report.get("part", "")):
            self._record_part(part, task, running=True)
            self.progress.advanced(request)
        if "epochs" in report:
            self.progress.advanced(request, report["epochs"])
            self._warn_of_time()
        if (trial := request.trial) and rows:
            # A resumed trial starts from its checkpoint, which may be before the last row seen.
            trial.history = [*trial.history[: int(report["epochs"]) - len(rows)], *rows]
            self.recorder.mark(trial, "running")
            request.lost = request.lost or bool(request.loses and request.loses(trial))
        return request.lost

    def _warn_of_time(self) -> None:
        if self._warned or not self.deadline or self._seeds_begun > 1:
            return
        first = (each for each in self._open.values() if (each.stage, each.seed) == ("compare", 0))
        if (needed := self.progress.seconds_left(first)) > max(self.deadline.left, 0):
            self._warned = True
            self.tell(
                f"One seed of every variant needs about {duration(needed)} more, which --hours "
                "does not leave. Training goes on, and the next run continues it."
            )

    def postponed(self, task: Task, news: str, error: str) -> None:
        if trial := self._open[task.identity].trial:
            self.recorder.mark(trial, "pending")
        self.tell(f"{news}, after: {self._logged(task, error)}", task)

    def tell(self, news: str, task: Task | None = None) -> None:
        self.progress.tell(news, self._open[task.identity].label if task else "")

    def ended(self, task: Task, error: str | None) -> None:
        request = self._open.pop(task.identity)
        result, trial, label = self.enter(request), request.trial, request.label
        self.crashes_in_a_row = self.crashes_in_a_row + 1 if error else 0
        if done := task.is_done(result) or request.lost:
            self._settle(request, result)
        else:
            error = self._logged(task, error or "It left no result.")
            if trial:
                self.recorder.mark(trial, "failed", error)
            else:
                self.errors.append(error := f"{label} failed: {error}")
        if trial:
            self.progress.announce(trial, label)
        for waiting in [each for each in self._open.values() if task.identity in each.awaited]:
            waiting.awaited.remove(task.identity)
            if waiting.task.identity not in self._open:
                continue
            if not done:
                self.ended(waiting.task, error)
            elif not waiting.awaited:
                # Under a deadline, a seed is finished before the next one's requirements begin.
                (self._ready.appendleft if self.deadline else self._ready.append)(waiting.task)

    def _logged(self, task: Task, error: str) -> str:
        """The error's last line, and where to find the rest."""
        *rest, reason = error.strip().splitlines()
        if not rest:
            return reason
        path = self.context.workspace.logs / f"{task.identity}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(error, encoding="utf-8")
        return f"{reason} (see {path})"
