"""Runs the scheduler's attempts as trials of Ray Tune, in actors that are reused."""

import math
import os
import signal
import tempfile
import time
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.tune.stopper import NoopStopper

from orchestrator.execution.failures import Failure
from orchestrator.execution.health import Device
from orchestrator.execution.mailbox import DRIVER, Mailbox
from orchestrator.execution.nodes import alive, pinned
from orchestrator.execution.placement import Placement
from orchestrator.execution.scheduler import Attempt, Scheduler, Source
from orchestrator.execution.worker import run_trial
from orchestrator.trainers.contract import Context

TUNE_SETTINGS = {
    # Trials keep their own checkpoints and results, so Tune's copies would only cost time.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # The scheduler sets the limit.
    "TUNE_FORCE_TRIAL_CLEANUP_S": "10",
    # The scheduler says when it waits. Tune's warning would fail for want of a trial to name.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "inf",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "inf",
}
WATCH_SECONDS = 1.0
DIED = "The worker died. The machine may be out of memory."


class _Searcher(Searcher):
    """Suggests the scheduler's attempts. It acts only in `suggest`, whose errors end the run.

    A trial reports its outcome just before it ends. The next one is then already waiting when its
    actor comes free, which is Tune's condition for reusing an actor.
    """

    def __init__(self, scheduler: Scheduler, mailbox: Mailbox) -> None:
        super().__init__()
        self.scheduler, self._mailbox = scheduler, mailbox
        self.attempts: dict[str, Attempt] = {}
        self._outcomes: dict[str, Failure | None] = {}
        self._next_watch = self._asked = self._heard = 0.0

    def __reduce__(self) -> tuple[type[Searcher], tuple[()]]:
        return Searcher, ()  # Tune saves it for a restore that is never asked for.

    def suggest(self, trial_id: str) -> Any:
        self._catch_up()
        if not (attempt := self.scheduler.next_attempt()):
            return Searcher.FINISHED if self.scheduler.done else None
        self.attempts[trial_id] = attempt
        # Tune keeps every trial's config to the end, so the task itself goes another way.
        self._mailbox.send(trial_id, attempt.state.task, attempt.size, attempt.avoid)
        return {"id": trial_id, "bundle": None if attempt.size.train else attempt.size.bundle}

    def _reports(self) -> list[Any]:
        """Tune asks ten times a second. Workers that have had no news are asked less often."""
        now = time.monotonic()
        if not self._outcomes and now - self._asked < min((now - self._heard) / 3, WATCH_SECONDS):
            return []
        reports, self._asked = self._mailbox.receive(DRIVER), now
        self._heard = now if any(report for _, report in reports) else self._heard
        return reports

    def _catch_up(self) -> None:
        for trial_id, report in self._reports():
            if attempt := self.attempts.get(trial_id):
                self.scheduler.heard(attempt, report)
                if attempt.unwanted:
                    self._mailbox.stop(trial_id)
        if self._outcomes or time.monotonic() >= self._next_watch:
            self._next_watch = time.monotonic() + WATCH_SECONDS
            for device, pid in self.scheduler.watch(alive(), _devices_are_awaited):
                _kill(device, pid)
        while self._outcomes:
            trial_id, failure = self._outcomes.popitem()
            self.scheduler.ended(self.attempts.pop(trial_id), failure)

    def abandon(self) -> None:
        """End every attempt now. Each has its checkpoints, as after any other death."""
        for trial_id in self.attempts:
            self._mailbox.receive(trial_id)  # A worker that is still starting then finds no task.
        self._asked = 0.0  # Every worker that has checked in must be known.
        self._catch_up()
        for attempt in self.attempts.values():
            for device, pid in attempt.processes:
                _kill(device, pid)
        self.attempts.clear()
        self._outcomes.clear()

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "failure" in result and trial_id in self.attempts:
            self._outcomes[trial_id] = result["failure"]

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if trial_id in self.attempts:
            self._outcomes.setdefault(trial_id, Failure("died", DIED))


class _TrialScheduler(FIFOScheduler):
    """Tune's hook for stopping an attempt that need no longer hold the device that it declined."""

    def __init__(self, searcher: _Searcher) -> None:
        super().__init__()
        self._searcher = searcher

    def __reduce__(self) -> tuple[type[FIFOScheduler], tuple[()]]:
        return FIFOScheduler, ()

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        attempt = self._searcher.attempts.get(trial.trial_id)
        if attempt and attempt.declined and not self._searcher.scheduler.must_hold(attempt):
            return self.STOP
        return self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """A free actor goes to the newest trial. An older one's own is already starting."""
        trials = reversed(tune_controller.get_trials())
        return next((trial for trial in trials if trial.status == Trial.PENDING), None)


class _TimeLimit(tune.Stopper):
    def __init__(self, searcher: _Searcher, ends: float) -> None:
        self._searcher, self._ends = searcher, ends

    def __reduce__(self) -> tuple[type[tune.Stopper], tuple[()]]:
        return NoopStopper, ()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if over := time.time() >= self._ends:
            self._searcher.abandon()
        return over


def _kill(device: Device, pid: int) -> None:
    """A worker may be frozen, and so cannot be asked to end."""
    pinned(lambda pid: os.kill(pid, signal.SIGKILL), device.node).remote(pid)


def _devices_are_awaited() -> bool:
    """Otherwise, attempts that have not reported yet have their devices and are starting."""
    return any(group["state"] == "PENDING" for group in ray.util.placement_group_table().values())


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    if config["bundle"]:
        return tune.PlacementGroupFactory([config["bundle"]])
    # Ray Train requests its workers' devices itself. The actor that drives it only waits, and does
    # so beside the sweep, where it outlives any of the workers' nodes.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return tune.PlacementGroupFactory([{"memory": 2.0**21}], bundle_label_selector=[here])


def run_tasks(
    source: Source, context: Context, placement: Placement, ends: float = math.inf
) -> None:
    """Returns when the source has no more, or at the `time.time()` of `ends`.

    Raises `OSError` if the storage is full.
    """
    os.environ.update(TUNE_SETTINGS)
    with Mailbox() as mailbox, tempfile.TemporaryDirectory(prefix="tune-") as scratch:
        searcher = _Searcher(Scheduler(source, placement, context.storage), mailbox)
        trainable = tune.with_parameters(
            run_trial, context=context, mailbox=mailbox, scratch=scratch
        )
        tune.Tuner(
            tune.with_resources(trainable, _resources),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=_TrialScheduler(searcher),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="trials", storage_path=scratch, verbose=0, stop=_TimeLimit(searcher, ends)
            ),
        ).fit()
