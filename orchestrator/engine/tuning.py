"""Runs a stream of jobs on Ray Tune, in actors that are reused from one job to the next."""

import os
import traceback
import uuid
from typing import Any, Protocol

import torch
from ray import tune
from ray.tune.search import Searcher

from nets.errors import InputError
from orchestrator.engine.jobs import Context, Job
from orchestrator.engine.placement import Placement

TUNE_SETTINGS = {
    # Trials keep their own checkpoints and results, so Tune's copies would only cost time.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Feed(Protocol):
    def next_job(self) -> Job | None:
        """None while nothing can start. With no job running, that ends the stream."""

    def advanced(self, job: Job, epochs: float, rows: list[dict[str, float]]) -> None: ...

    def ended(self, job: Job, error: str | None, lost: bool) -> None:
        """`lost` means that the worker or its node died."""


class _Dispatcher(Searcher):
    def __init__(self, feed: Feed, first: Job) -> None:
        super().__init__()
        self.feed = feed
        self.first: Job | None = first
        self.running: dict[str, Job] = {}
        self.fatal: dict[str, str] = {}

    def suggest(self, trial_id: str) -> Any:
        job, self.first = self.first or self.feed.next_job(), None
        if job is None:
            return None if self.running else Searcher.FINISHED
        self.running[trial_id] = job
        return {"job": job}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "fatal" in result:
            self.fatal[trial_id] = result["fatal"]
        elif "epochs" in result:
            self.feed.advanced(self.running[trial_id], result["epochs"], result["rows"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        job = self.running.pop(trial_id)
        if trial_id in self.fatal:
            self.feed.ended(job, self.fatal.pop(trial_id), lost=False)
        elif error:
            self.feed.ended(job, "The worker died. The machine may be out of memory.", lost=True)
        else:
            self.feed.ended(job, (result or {}).get("failure"), bool((result or {}).get("lost")))

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """The workspace holds the state, so Tune has nothing to keep."""

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "default") -> None:
        pass


def _trial(config: dict[str, Job], context: Context, scratch: str) -> dict[str, Any]:
    """A failure is returned, not raised, since Tune would throw the warm actor away."""
    try:
        if context.workers > 1:
            from orchestrator.engine.distributed import train_on_workers

            train_on_workers(config["job"], context, scratch)
        else:
            from orchestrator.engine.worker import execute

            device = torch.device("cuda" if context.gpu else "cpu")
            execute(config["job"], context, device, tune.report)
    except InputError as error:
        return {"failure": str(error)}
    except torch.OutOfMemoryError:
        return {
            "failure": "Out of GPU memory. Lower train.micro_batch, or set "
            "resources.trials_per_gpu=1 if trials share a GPU."
        }
    except Exception as error:
        if isinstance(error, torch.AcceleratorError):
            tune.report({"fatal": traceback.format_exc()})
            raise  # This process can never use its GPU again.
        died = "ActorDiedError" in str(error) or "actor died" in str(error)
        return {"failure": traceback.format_exc(), "lost": died}
    return {"failure": None}


def run_jobs(feed: Feed, first: Job, context: Context, placement: Placement) -> None:
    os.environ.update(TUNE_SETTINGS)
    name = f"tune/{uuid.uuid4().hex}"
    scratch = context.storage.address(name)
    # Ray Train requests its workers' devices itself; the actor that drives it only waits.
    alone = {"CPU": placement.threads, "GPU": placement.gpus}
    resources = alone if placement.workers == 1 else {"memory": 2.0**20}
    trainable = tune.with_parameters(_trial, context=context, scratch=scratch)
    tuner = tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
        tune_config=tune.TuneConfig(
            search_alg=_Dispatcher(feed, first),
            num_samples=-1,
            max_concurrent_trials=placement.slots,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(name="jobs", storage_path=scratch, verbose=0),
    )
    try:
        tuner.fit()
    finally:
        context.storage.delete(name)
