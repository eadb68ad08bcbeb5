"""Sharing out the training of GANs among Ray Train's workers, which never talk to each other."""

import time
import traceback
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import torch

from gan.training import side_by_side
from nets.hardware import keep_freed_memory
from orchestrator.engine.jobs import Context, Job, train
from orchestrator.engine.outcomes import Setback
from orchestrator.synthesis.drawing import Draw, make
from orchestrator.synthesis.generators import GanTask, train_gan
from orchestrator.synthesis.recipes import labeller_data

Task = GanTask | Job | Draw
"""A `Job` trains a labeller."""
PER_GPU = 4


def work_through(tasks: Sequence[Task], context: Context, per_gpu: int = PER_GPU) -> None:
    """Returns when all are done, having waited for any that another process is doing."""
    torch.set_num_threads(context.threads)
    cv2.setNumThreads(context.threads)
    keep_freed_memory()
    device = torch.device("cuda" if context.gpu else "cpu")
    held: list[Task] = []

    def steps(task: Task) -> Iterator[None]:
        try:
            if isinstance(task, GanTask):
                yield from train_gan(task, context, device)
            elif isinstance(task, Draw):
                make(task, context, device)
            else:
                data = labeller_data(context.dataset)
                train(task, replace(context, dataset=data, workers=1), lambda report: None)
        except Setback as setback:
            if setback.kind != "displaced":
                raise
            held.append(task)

    while tasks:
        side_by_side(map(steps, tasks), per_gpu if context.gpu else 1, device)
        tasks, held = held, []
        time.sleep(bool(tasks))


def on_workers(tasks: Sequence[Task], context: Context, per_gpu: int) -> None:
    """Each of `context.workers` takes every nth task. Raises the `Setback` that stopped one."""
    import ray
    from ray.train.torch import TorchTrainer
    from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig

    from orchestrator.engine.distributed import OwnRendezvous, fit

    shared, name = ray.put((tasks, context)), uuid.uuid4().hex
    trainer = TorchTrainer(
        lambda: _share(*ray.get(shared), per_gpu),
        torch_config=OwnRendezvous(),
        scaling_config=ScalingConfig(
            num_workers=context.workers,
            use_gpu=context.gpu,
            resources_per_worker={"CPU": context.threads, "GPU": int(context.gpu)},
        ),
        run_config=RunConfig(
            name=name,
            storage_path=context.storage.address(context.scratch),
            failure_config=FailureConfig(controller_failure_limit=0),
        ),
    )
    try:
        fit(trainer)
    finally:
        context.storage.delete(f"{context.scratch}/{name}")


def _share(tasks: Sequence[Task], context: Context, per_gpu: int) -> None:
    from ray.train import get_context
    from ray.train.torch import get_device

    from orchestrator.engine.pool import end_with_head

    end_with_head()
    try:
        if context.gpu:
            torch.cuda.set_device(get_device())
        work_through(tasks[get_context().get_world_rank() :: context.workers], context, per_gpu)
    except Exception as error:
        raise Setback.of(error, traceback.format_exc()) from None
