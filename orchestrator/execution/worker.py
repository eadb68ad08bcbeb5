"""What runs in Ray's workers around a task. It imports little, so that they start quickly."""

import os
import threading
import time
from dataclasses import replace
from functools import cache, partial
from typing import Any

import ray
from ray import tune

from orchestrator.execution.failures import Failure
from orchestrator.execution.health import Device
from orchestrator.execution.mailbox import Mailbox
from orchestrator.trainers.contract import Context, Report, Stopped

HEAD_CHECK_SECONDS = 5
HOLDING_SECONDS = 0.5


def run_trial(config: dict[str, Any], context: Context, mailbox: Mailbox, scratch: str) -> None:
    """Tune's function. A failure is reported and not raised, which would cost the warm actor."""
    _end_with_head()
    ((task, size, avoid),) = mailbox.receive(config["id"])
    report, failure = partial(mailbox.report, config["id"]), None
    context = replace(context.on(task.subset), threads=size.threads, workers=size.workers)
    if not size.train and own_device().among(avoid):
        report({"device": own_device(), "declined": True})
        while True:  # Until the scheduler stops it.
            time.sleep(HOLDING_SECONDS)
            tune.report({"holding": True})
    try:
        if size.train:
            from orchestrator.execution.distributed import run_on_workers

            run_on_workers(task, size, avoid, context, report, scratch)
        else:
            check_in(report)
            task.run(context, report)
    except Stopped:
        pass
    except Exception as error:
        failure = Failure.of(error, task.memory_advice())
    tune.report({"failure": failure})
    if failure and failure.kind in ("device", "memory"):
        raise failure  # Only a new process is sure to have its GPU whole.


def check_in(report: Report) -> None:
    """Tell the driver where this worker is."""
    _end_with_head()
    report({"device": own_device(), "pid": os.getpid()})


def own_device() -> Device:
    gpu = next(iter(ray.get_gpu_ids()), "")
    return Device(ray.get_runtime_context().get_node_id(), str(gpu))


@cache
def _end_with_head() -> None:
    """A worker could otherwise outlive the cluster, and keep its GPU and its trial."""

    def watch() -> None:
        try:
            while True:
                ray.cluster_resources()  # Ray itself rides out a short outage.
                time.sleep(HEAD_CHECK_SECONDS)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
