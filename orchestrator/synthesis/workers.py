"""Sharing out the training of GANs among Ray Train's workers, which never talk to each other."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cv2
import torch

from gan.training import side_by_side
from nets.hardware import keep_freed_memory
from orchestrator.engine.jobs import Context, Job, train
from orchestrator.engine.outcomes import Setback
from orchestrator.storage.trials import Busy
from orchestrator.trainers.consingan.drawing import make
from orchestrator.trainers.consingan.generators import GanTask, train_gan
from orchestrator.trainers.detector.recipes import Draw, labeller_data

Task = GanTask | Job | Draw
"""A `Job` trains a labeller."""
PER_GPU = 4
ALIVE_SECONDS = 60


def work_through(
    tasks: Sequence[Task],
    context: Context,
    per_gpu: int = PER_GPU,
    alive: Callable[[], None] = lambda: None,
) -> None:
    """Returns when all are done, having waited for any that another process is doing.

    `alive` is called every minute or so meanwhile.
    """
    torch.set_num_threads(context.threads)
    cv2.setNumThreads(context.threads)
    keep_freed_memory()
    device = torch.device("cuda" if context.gpu else "cpu")
    held: list[Task] = []
    last = time.monotonic()

    def tick(_: object = None) -> None:
        nonlocal last
        if time.monotonic() > last + ALIVE_SECONDS:
            last = time.monotonic()
            alive()

    def steps(task: Task) -> Iterator[None]:
        try:
            if isinstance(task, GanTask):
                yield from map(tick, train_gan(task, context, device))
            elif isinstance(task, Draw):
                yield from map(tick, make(task, context, device))
            else:
                data = labeller_data(context.dataset)
                train(task, replace(context, dataset=data, workers=1), tick)
        except Busy:
            held.append(task)

    while tasks:
        side_by_side(map(steps, tasks), per_gpu if context.gpu else 1, device)
        tasks, held = held, []
        time.sleep(bool(tasks))
        tick()


def on_workers(tasks: Sequence[Task], context: Context, per_gpu: int) -> None:
    """Each of `context.workers` takes every nth task. Raises the `Setback` that stopped one."""
    import ray

    from orchestrator.execution.distributed import run_on_workers

    shared = ray.put((tasks, context))
    bundle = {"CPU": float(context.threads), "GPU": float(context.gpu)}
    run_on_workers(lambda: _share(*ray.get(shared), per_gpu), context, bundle)


def _share(tasks: Sequence[Task], context: Context, per_gpu: int) -> None:
    from ray.train import get_context
    from ray.train.torch import get_device

    from orchestrator.engine.attempt import end_with_head

    end_with_head()
    try:
        if context.gpu:
            torch.cuda.set_device(get_device())
        work_through(tasks[get_context().get_world_rank() :: context.workers], context, per_gpu)
    except torch.OutOfMemoryError:
        raise Setback("memory", "Out of GPU memory. Set resources.trials_per_gpu=1.") from None
    except Exception as error:
        raise Setback.of(error, traceback.format_exc()) from None
