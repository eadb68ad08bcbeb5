"""Recording a sweep in MLflow without ever holding it up."""

import sys
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from orchestrator.study.record import Study, Trial, Variant
from orchestrator.tracking.connection import describe, log, log_to_file, reason
from orchestrator.tracking.content import Snapshot, sweep_fingerprint
from orchestrator.workspace import Workspace

if TYPE_CHECKING:
    from orchestrator.tracking.runs import Runs

Task = Callable[["Runs"], None]
LONGEST_PAUSE = 30.0
"""Seconds between attempts during a long outage."""
LONGEST_CALL = 120.0
"""Seconds to wait for one step that neither succeeds nor fails, such as a large upload."""
LAST_TRY = 2.0
"""Seconds that a wait allows for one more attempt when MLflow has long been failing."""


class Tracker:
    """Queues what a sweep reports for one background thread, which retries until it arrives.

    The queue holds only the latest snapshot of each trial, so an outage does not make it grow.
    Updates are gathered for `interval` seconds. `flush` and leaving the context give up once
    MLflow has been failing for `patience` seconds.
    """

    def __init__(
        self, workspace: Workspace, study: Study, *, interval: float = 10, patience: float = 10
    ) -> None:
        self._workspace, self._study = workspace, study
        self._interval, self._patience = interval, patience
        self._variants: dict[str, Variant] = {}
        self._runs: Runs | None = None
        self._tasks: dict[Hashable, Task] = {"open": lambda runs: None}
        self._changed = threading.Condition()
        self._wake = threading.Event()
        self._stopped = False
        self._error = ""
        self._waiting = False
        self._last_success = self._first_failure = 0.0
        self._thread = threading.Thread(target=self._work, name="tracker", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        status = status if error else "finished"
        try:
            fingerprint = self._queue_study(ending=True, concluded=not error)
            self._queue("close", lambda runs: runs.close(status, fingerprint))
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
        if snapshot := self._snapshot(trial, ending=False):
            self._queue(("trial", trial.identity), lambda runs: runs.send(snapshot))

    def attach(self, path: Path, folder: str = "") -> None:
        """Put a file, or a folder's contents, among the parent run's artifacts."""
        fingerprint = sweep_fingerprint(self._study, self._snapshots(ending=False))
        self._queue((path, folder), lambda runs: runs.attach(path, folder, fingerprint))

    def flush(self) -> bool:
        """Send every trial of the study, wait, and fill in the run ids. False if some is unsent.

        A score that a finished trial lacks by now is taken to be gone, and leaves MLflow's table.
        """
        self._queue_study(ending=False, concluded=True)
        return self._wait()

    def _snapshot(self, trial: Trial, *, ending: bool, concluded: bool = False) -> Snapshot | None:
        if trial.variant not in self._variants:
            self._variants = {variant.name: variant for variant in self._study.variants}
        variant = self._variants.get(trial.variant)
        return Snapshot.of(trial, variant, ending=ending, concluded=concluded) if variant else None

    def _snapshots(self, *, ending: bool, concluded: bool = False) -> list[Snapshot]:
        self._variants = {}
        trials = {trial.identity: trial for trial in self._study.trials}.values()
        snapshots = (self._snapshot(each, ending=ending, concluded=concluded) for each in trials)
        return list(filter(None, snapshots))

    def _queue_study(self, *, ending: bool, concluded: bool) -> str:
        snapshots = self._snapshots(ending=ending, concluded=concluded)
        fingerprint = sweep_fingerprint(self._study, snapshots)

        def send(snapshot: Snapshot, runs: "Runs") -> None:
            runs.choose_parent(fingerprint)  # retries can reorder the queue
            runs.send(snapshot)

        with self._changed:
            self._queue("deletions", lambda runs: runs.notice_deletions())
            self._queue("parent", lambda runs: runs.choose_parent(fingerprint))
            for snapshot in snapshots:
                self._queue(("trial", snapshot.trial.identity), partial(send, snapshot))
        return fingerprint

    def _queue(self, key: Hashable, task: Task) -> None:
        with self._changed:
            self._tasks.pop(key, None)
            self._tasks[key] = task

    def _wait(self) -> bool:
        start = time.monotonic()
        with self._changed:
            self._waiting = True
            self._wake.set()
            while self._tasks:
                progress = max(start, self._last_success)
                deadline = progress + LONGEST_CALL
                if self._error:
                    deadline = max(self._first_failure + self._patience, progress + LAST_TRY)
                if (left := deadline - time.monotonic()) <= 0:
                    break
                self._changed.wait(left)
            self._waiting = False
            done = not self._tasks
        if runs := self._runs:
            self._study.parent_run_id = runs.parent_id
            for trial in self._study.trials:
                trial.run_id = runs.run_id(trial.identity)
        return done

    def _work(self) -> None:
        pause = 0.0
        while not self._stopped:
            self._wake.clear()
            if self._drain():
                pause = 0
                self._wake.wait(self._interval)
            else:
                pause = min(2 * pause or 0.1, 1.0 if self._waiting else LONGEST_PAUSE)
                self._wake.wait(pause)

    def _drain(self) -> bool:
        """Do the tasks that are queued now, as far as the first that fails."""
        with self._changed:
            keys = list(self._tasks)
        for key in keys:
            with self._changed:
                task = self._tasks[key]
            error = self._attempt(task)
            with self._changed:
                if error:
                    self._queue(key, self._tasks[key])  # to the back, so it blocks no other
                    if not self._error:
                        self._first_failure = time.monotonic()
                else:
                    self._last_success = time.monotonic()
                    if self._tasks[key] is task:
                        del self._tasks[key]
                self._error = error
                self._changed.notify_all()
            if error or self._stopped:
                return False
        return True

    def _attempt(self, task: Task) -> str:
        """Why the task failed, or "" if it succeeded."""
        try:
            if self._runs is None:
                log_to_file(self._workspace)
                from orchestrator.tracking.runs import Runs  # MLflow takes a second to import

                self._runs = Runs(self._workspace, self._study)
            self._runs.open()
            task(self._runs)
        except Exception as error:
            if self._runs:
                self._runs.forget()
            if not self._error:
                log.exception("A call to MLflow failed and will be repeated")
            return reason(error)
        return ""
