"""What runs in Ray's workers around a job. It imports little, so that they start quickly."""

import os
import threading
import time
import traceback
from dataclasses import dataclass, replace
from functools import cache

import ray

from orchestrator.engine.jobs import Context, Job, Work
from orchestrator.engine.outcomes import Setback
from orchestrator.execution.health import Device

NODE_LABEL = "ray.io/node-id"
HEAD_CHECK_SECONDS = 5


@dataclass(frozen=True, repr=False)
class Attempt:
    job: Job
    nodes: tuple[str, ...]
    bundle: dict[str, float]
    """What each worker holds."""


def run_attempt(config: dict[str, Attempt], context: Context, work: Work) -> None:
    """A setback is reported, not raised, since Tune would throw the warm actor away."""
    from ray import tune

    end_with_head()
    attempt, setback = config["attempt"], None
    context = replace(context, workers=len(attempt.nodes))
    try:
        if context.workers > 1:
            from orchestrator.execution.distributed import train_on_workers

            train_on_workers(work, attempt.job, context, attempt.nodes, attempt.bundle)
        else:
            tune.report({"devices": [own_device()]})
            work(attempt.job, context, tune.report)
    except Exception as error:
        setback = Setback.of(error, traceback.format_exc())
    tune.report({"setback": setback})
    if setback and setback.kind in ("fatal", "memory"):
        raise setback  # Only a new process is sure to have its GPU whole.


@ray.remote(num_cpus=0, num_gpus=1)
class Guard:
    """Keeps trials off a GPU by holding it, as Ray cannot be asked to avoid one."""

    def gpu(self) -> str:
        return own_device().gpu


def own_device() -> Device:
    """Asked in a worker."""
    node = ray.get_runtime_context().get_node_id()
    held = ray.get_runtime_context().worker.core_worker.resource_ids()
    # Unlike `ray.get_gpu_ids`, these count from 0 whatever CUDA_VISIBLE_DEVICES the node had.
    gpus = [index for name, shares in held.items() if name.startswith("GPU") for index, _ in shares]
    return Device(node, str(gpus[0]) if gpus else "")


@cache
def end_with_head() -> None:
    """Call in a worker, which could otherwise outlive the cluster and keep its GPU and trial."""
    head = ray.get_runtime_context().worker.gcs_client

    def watch() -> None:
        try:
            while True:
                head.internal_kv_exists(b"alive", None)  # Ray itself rides out a short outage.
                time.sleep(HEAD_CHECK_SECONDS)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
