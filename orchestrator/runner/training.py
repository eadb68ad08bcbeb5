"""Running a queue's tasks on the cluster."""

from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from nets.errors import InputError
from nets.files import disk_full
from orchestrator.execution.cluster import Cluster
from orchestrator.execution.failures import Failure
from orchestrator.execution.placement import Placement
from orchestrator.runner.queue import TaskQueue
from orchestrator.trainers.contract import Context


def train(queue: TaskQueue, cluster: Cluster, placement: Placement) -> None:
    """Ray starts only if some task is not stored yet."""
    if not queue.has_work():
        return
    cluster.start()
    from orchestrator.execution.tuning import run_tasks

    with queue.progress.live(), cluster.log.open("a") as log, redirect_stdout(log):
        run_tasks(queue, queue.context, placement)


@contextmanager
def explaining_a_full_disk(context: Context) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (isinstance(error, Failure) or disk_full(error)):
            raise
        where = context.storage.local("") if isinstance(error, Failure) else context.workspace.root
        raise InputError(
            f"The disk of {getattr(error, 'filename', None) or where} is full. Free some space, "
            "then run the same command to continue from the checkpoints."
        ) from None
