"""Runs a stream of jobs on Ray Tune, in actors that are reused from one job to the next."""

import os
import time
import uuid
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup

from orchestrator.engine.attempt import NODE_LABEL, Attempt, run_attempt
from orchestrator.engine.controller import Controller
from orchestrator.engine.dispatch import Dispatcher, Feed
from orchestrator.engine.jobs import Context, Job, Work
from orchestrator.engine.outcomes import Setback
from orchestrator.engine.pool import Lease
from orchestrator.execution.placement import Placement

TUNE_SETTINGS = {
    # Trials keep their own checkpoints and results, so Tune's copies would only cost time.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "10",
    # The dispatcher says when it waits. Tune's warning would fail for want of a trial to name.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "inf",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "inf",
    "RAY_AIR_NEW_OUTPUT": "0",
}
WATCH_SECONDS = 1.0
DIED = "The worker died. The machine may be out of memory."


class _Finished(Exception):
    """Leaves Tune without its closing analysis, which would need the trials that it forgot."""


class _Stream(Searcher):
    """Tune's side of the dispatcher. It acts only in `suggest`, where Tune lets errors through."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher
        self._running: dict[str, tuple[Lease, Attempt]] = {}
        self._granted: list[Lease] = []
        self._reports: list[tuple[Lease, dict[str, Any]]] = []
        self._outcomes: dict[str, Setback | None] = {}
        self._ended: list[str] = []
        self._next_watch = 0.0

    def __reduce__(self) -> tuple[type[Searcher], tuple[()]]:
        return Searcher, ()  # Tune saves its searcher for a restore that is never asked for.

    def control(self, **options: Any) -> Controller:
        # Tune's default callbacks only print, and hold on to every trial that they have seen.
        options["callbacks"] = []
        self._controller = Controller(**options)
        return self._controller

    def suggest(self, trial_id: str) -> Any:
        if not self._granted:
            self._catch_up()
        if not self._granted:
            if self.dispatcher.done:
                raise _Finished
            time.sleep(0 if self._running else 0.05)
            return None
        lease, placement = self._granted.pop(0), self.dispatcher.placement
        grant = lease.grant
        bundle = {"CPU": placement.threads, "GPU": placement.fraction(grant.seats)}
        if len(grant.nodes) > 1:
            # A token amount, by which `_release` knows the placement group that Ray Train makes.
            bundle["memory"] = 1 + uuid.uuid4().int % 2**20
        self._running[trial_id] = lease, (attempt := Attempt(lease.job, grant.nodes, bundle))
        return {"attempt": attempt}

    def _catch_up(self) -> None:
        dispatcher, reports, self._reports = self.dispatcher, self._reports, []
        for lease, report in reports:
            dispatcher.heard(lease, report)
        if due := time.monotonic() >= self._next_watch:
            overdue = dict(dispatcher.watch())
            self._next_watch = time.monotonic() + WATCH_SECONDS
            for trial_id, (lease, _) in self._running.items():
                if lease in overdue and trial_id not in self._ended:
                    self._controller.abort(trial_id)
                    self._outcomes[trial_id] = overdue[lease]
                    self._ended.append(trial_id)
        ended, self._ended = self._ended, []
        for trial_id in ended:
            lease, attempt = self._running.pop(trial_id)
            setback = self._outcomes.pop(trial_id, Setback("lost", DIED))
            if setback:
                _release(attempt)
            dispatcher.ended(lease, setback)
        if due or ended:
            self._granted = dispatcher.starts()

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "setback" in result:
            self._outcomes[trial_id] = result["setback"]
        elif trial_id in self._running:
            self._reports.append((self._running[trial_id][0], result))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if trial_id in self._running and trial_id not in self._ended:
            self._ended.append(trial_id)


def _release(attempt: Attempt) -> None:
    """Without Ray's dashboard, a killed Ray Train run keeps its devices until the sweep exits."""
    if token := attempt.bundle.get("memory"):
        for name, group in ray.util.placement_group_table().items():
            if group["state"] != "REMOVED" and group["bundles"][0].get("memory") == token:
                identifier = ray.PlacementGroupID(bytes.fromhex(name))
                ray.util.remove_placement_group(PlacementGroup(identifier))


def _resources(config: dict[str, Attempt]) -> tune.PlacementGroupFactory:
    attempt = config["attempt"]
    bundle, node = attempt.bundle, attempt.nodes[0]
    if len(attempt.nodes) > 1:
        # Ray Train requests its workers' devices itself. The actor that drives it only waits, and
        # does so beside the sweep, where it outlives any of the workers' nodes.
        bundle, node = {"memory": 2.0**21}, ray.get_runtime_context().get_node_id()
    return tune.PlacementGroupFactory([bundle], bundle_label_selector=[{NODE_LABEL: node}])


def run_jobs(feed: Feed, first: Job, context: Context, placement: Placement, work: Work) -> None:
    """Raises a `Setback` if the storage is full."""
    os.environ.update(TUNE_SETTINGS)
    storage = context.storage
    storage.delete(context.scratch)  # A killed run's.
    scratch = storage.address(context.scratch)
    stream = _Stream(Dispatcher(feed, first, placement, storage))
    trainable = tune.with_parameters(run_attempt, context=context, work=work)
    try:
        with patch("ray.tune.tune.TuneController", stream.control), suppress(_Finished):
            tune.Tuner(
                tune.with_resources(trainable, _resources),
                tune_config=tune.TuneConfig(search_alg=stream, num_samples=-1, reuse_actors=True),
                run_config=tune.RunConfig(name="jobs", storage_path=scratch, verbose=0),
            ).fit()
    finally:
        stream.dispatcher.pool.bench(set())
        storage.delete(context.scratch)
