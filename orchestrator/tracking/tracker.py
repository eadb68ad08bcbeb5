"""Recording a sweep in MLflow without ever holding it up."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Self

from orchestrator.study.record import Study, Trial, Variant, optional
from orchestrator.tracking.answer import Answer
from orchestrator.tracking.connection import describe, log, log_to_file, reason
from orchestrator.tracking.content import Snapshot, sweep_fingerprint
from orchestrator.workspace import Workspace

if TYPE_CHECKING:
    from orchestrator.tracking.runs import Runs

Task = Callable[["Runs"], None]
LONGEST_PAUSE = 30.0
"""Seconds between attempts during a long outage."""
WAITING_PAUSE = 0.25
"""The same, while the sweep waits."""
LONGEST_CALL = 120.0
"""Seconds to wait for one step that neither succeeds nor fails, such as a large upload."""
LAST_TRY = 2.0
"""Seconds that a wait allows for one more attempt when MLflow has long been failing."""
ANSWERING_SHARE = 0.005
"""Of one core's time: the most that goes into keeping a running study's answer up to date."""


class Tracker:
    """Queues what a sweep reports for one background thread, which retries until it arrives.

    The queue holds only the latest snapshot of each trial, so an outage does not make it grow.
    Updates are gathered for `interval` seconds. `flush` and leaving the context give up once
    MLflow has been failing for `patience` seconds.

    `answer` words the study's page, given the study and, if it has several, its `datasets`.
    """

    def __init__(
        self,
        workspace: Workspace,
        study: Study,
        *,
        answer: Callable[[Study, Mapping[str, Study]], Answer] | None = None,
        datasets: Mapping[str, Study] = {},
        interval: float = 10,
        patience: float = 10,
    ) -> None:
        self._workspace, self._study = workspace, study
        self._answer, self._datasets = answer, datasets
        self._answered: int | None = None
        """How many trials had ended when the answer was last queued."""
        self._next_answer = 0.0
        self._interval, self._patience = interval, patience
        self._variants: dict[str, Variant] = {}
        self._runs: Runs | None = None
        self._fingerprint = ""
        """The whole study's, when it was last queued. It decides which run is the parent."""
        self._tasks: dict[Hashable, Task] = {"open": methodcaller("open")}
        self._lock = threading.Lock()
        self._wake, self._all_sent = threading.Event(), threading.Event()
        self._stopped = False
        self._error = ""
        self._last_success = self._first_failure = 0.0
        self._thread = threading.Thread(target=self._work, name="tracker", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        status = status if error else "finished"
        try:
            self._queue_study(ending=True, concluded=not error)
            self._queue("answer", self._show)
            self._queue("close", lambda runs: runs.close(status, self._fingerprint))
            if not self._wait():
                print(
                    f"warning: {describe(self._workspace)} lacks some of this sweep's results "
                    f"({self._error or 'no answer'}). They are safe in {self._workspace.root}: "
                    "run the same command again to send them. Finished trials are not retrained.",
                    file=sys.stderr,
                )
        finally:
            self._stopped = True
            self._wake.set()

    def update(self, trial: Trial) -> None:
        """Call whenever the trial starts, gains history or metrics, or ends."""
        snapshot = self._snapshot(trial)
        self._queue(trial.identity, lambda runs: runs.send(snapshot))

    def attach(self, path: Path, folder: str = "") -> None:
        """Put a file, or a folder's contents, among the parent run's artifacts."""
        self._fingerprint = self._fingerprint_of(self._snapshots())
        self._queue((path, folder), lambda runs: runs.attach(path, folder))

    def flush(self) -> bool:
        """Send every trial of the study, wait, and fill in the run ids. False if some is unsent.

        A score that a finished trial lacks by now is taken to be gone, and leaves MLflow's table.
        """
        self._queue_study(ending=False, concluded=True)
        return self._wait()

    def _snapshot(self, trial: Trial, **moment: bool) -> Snapshot:
        if trial.variant not in self._variants:
            self._variants = {variant.name: variant for variant in self._study.variants}
        return Snapshot(trial, self._variants[trial.variant], **moment)

    def _snapshots(self, **moment: bool) -> list[Snapshot]:
        self._variants = {}
        trials = {trial.identity: trial for trial in self._study.trials}.values()
        return [self._snapshot(trial, **moment) for trial in trials]

    def _fingerprint_of(self, snapshots: list[Snapshot]) -> str:
        return sweep_fingerprint(self._study, snapshots, self._datasets.values())

    def _follow_answer(self) -> None:
        """While trials train, queue the answer when more have ended, as often as is affordable."""
        studies = [self._study, *self._datasets.values()]
        statuses = Counter(trial.status for study in studies for trial in list(study.trials))
        ended = statuses.total() - statuses["pending"] - statuses["running"]
        if statuses["running"] and ended != self._answered and time.monotonic() > self._next_answer:
            self._answered = ended
            self._queue("answer", self._show)

    def _show(self, runs: "Runs") -> None:
        if self._answer is None:
            return
        began, failures = time.thread_time(), list[str]()
        answer = None
        with optional("The answer", failures):
            datasets = {name: _frozen(study) for name, study in self._datasets.items()}
            answer = self._answer(_frozen(self._study), datasets)
        if answer is None:  # Trying again would not help.
            log.warning(*failures)
            return
        runs.show(answer)
        self._next_answer = time.monotonic() + (time.thread_time() - began) / ANSWERING_SHARE

    def _queue_study(self, *, ending: bool, concluded: bool) -> None:
        snapshots = self._snapshots(ending=ending, concluded=concluded)
        self._fingerprint = self._fingerprint_of(snapshots)
        self._queue("deletions", lambda runs: runs.notice_deletions())
        for snapshot in snapshots:
            self._queue(snapshot.trial.identity, methodcaller("send", snapshot))

    def _queue(self, key: Hashable, task: Task) -> None:
        with self._lock:
            self._tasks.pop(key, None)
            self._tasks[key] = task
            self._all_sent.clear()

    def _wait(self) -> bool:
        start = time.monotonic()
        while not self._all_sent.is_set() and time.monotonic() < self._deadline(start):
            self._wake.set()
            self._all_sent.wait(WAITING_PAUSE)
        if runs := self._runs:
            self._study.parent_run_id = runs.parent_id
            for trial in self._study.trials:
                trial.run_id = runs.run_id(trial.identity)
        return self._all_sent.is_set()

    def _deadline(self, start: float) -> float:
        progress = max(start, self._last_success)
        if self._error:
            return max(self._first_failure + self._patience, progress + LAST_TRY)
        return progress + LONGEST_CALL

    def _work(self) -> None:
        pause = 0.0
        while not self._stopped:
            self._wake.clear()
            self._follow_answer()
            pause = 0 if self._drain() else min(2 * pause or 0.1, LONGEST_PAUSE)
            self._wake.wait(pause or self._interval)

    def _drain(self) -> bool:
        """Do the tasks that are queued now, as far as the first that fails."""
        for key in self._tasks.copy():
            with self._lock:
                task = self._tasks.pop(key)
            done = self._attempt(task)
            with self._lock:
                if not done:
                    self._tasks.setdefault(key, task)  # At the back, so that it blocks no other.
                if not self._tasks:
                    self._all_sent.set()
            if not done or self._stopped:
                return False
        return True

    def _attempt(self, task: Task) -> bool:
        try:
            if self._runs is None:
                log_to_file(self._workspace)
                from orchestrator.tracking.runs import Runs  # MLflow takes a second to import

                self._runs = Runs(self._workspace, self._study)
            self._runs.open()
            if self._fingerprint:
                self._runs.choose_parent(self._fingerprint)
            task(self._runs)
        except Exception as error:
            if self._runs:
                self._runs.forget()
            if not self._error:
                log.exception("A call to MLflow failed and will be repeated")
                self._first_failure = time.monotonic()
            self._error = reason(error)
            return False
        self._last_success, self._error = time.monotonic(), ""
        return True


def _frozen(study: Study) -> Study:
    """A copy that stays as it is while the sweep goes on."""
    trials = [each.model_copy(update={"metrics": dict(each.metrics)}) for each in study.trials[:]]
    lists = {name: list(getattr(study, name)) for name in ("variants", "metrics", "notes")}
    return study.model_copy(update={"trials": trials, **lists})
