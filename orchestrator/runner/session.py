"""What every command that trains needs: a cluster, a dataset and a storage, each checked."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any, TextIO

from rich.console import Console

from orchestrator import __version__
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import NO_DATA
from orchestrator.execution.cluster import Cluster
from orchestrator.execution.placement import Placement
from orchestrator.release import ROOT
from orchestrator.runner.queue import TaskQueue
from orchestrator.study.record import Study
from orchestrator.tracking.server import check_workspace
from orchestrator.trainers.contract import Context
from orchestrator.workspace import Workspace


@dataclass(frozen=True)
class Session:
    cluster: Cluster
    context: Context
    console: Console
    command: str = ""
    """The way to repeat it."""

    def say(self, *lines: str) -> None:
        for line in lines:
            self.console.print(line, soft_wrap=True)

    def study(self, **fields: Any) -> Study:
        """A new record, which says what it ran on."""
        dataset = self.context.dataset
        return Study(
            command=self.command,
            dataset=dataset.source,
            dataset_digest=dataset.digest,
            validation_digest=dataset.val.digest,
            hardware=self.cluster.describe(),
            code_version=code_version(),
            **fields,
        )

    def train(self, queue: TaskQueue, placement: Placement) -> None:
        """Ray starts only if some task is not stored yet."""
        if not queue.has_work():
            return
        self.cluster.start()
        from orchestrator.execution.tuning import run_tasks

        with queue.progress.live(), self.cluster.log.open("a") as log, redirect_stdout(log):
            run_tasks(queue, self.context, placement)


@contextmanager
def open_session(
    name: str,
    data: DataOptions | None,
    workspace: Workspace,
    *,
    command: str = "",
    output: TextIO | None = None,
    storage: str | PathLike | None = None,
    address: str | None = None,
    **waiting: Any,
) -> Iterator[Session]:
    """`name` is the study's, and `waiting` is how the `Cluster` waits for its nodes.

    `data` is None for a trainer that brings its own.
    """
    console = Console(
        file=output or sys.stdout, highlight=False, markup=False, emoji=False, force_jupyter=False
    )
    check_workspace(workspace)
    with Cluster(address, workspace.logs / f"{name}-ray.log", **waiting) as cluster:
        demo = data and not data.path
        what = "No dataset named: simulated SAR scenes, quick settings," if demo else "Running"
        lines = [f"{what} on {cluster.describe()}.", *cluster.notes]
        if cluster.file and cluster.file.workspace != workspace:
            shown = cluster.file.workspace.root
            lines.append(f"The head's MLflow shows {shown}, not this workspace.")
        console.print("\n".join(lines), soft_wrap=True)
        cluster.check_paths([data.path] if data and data.path else [], workspace.datasets)
        dataset = load_dataset(data, workspace.datasets, progress=True) if data else NO_DATA
        store = cluster.storage(fspath(storage) if storage else None, workspace.root)
        context = Context(dataset, workspace, store, gpu=bool(cluster.gpus))
        yield Session(cluster, context, console, command)


def code_version() -> str:
    """The release, and the commit when running from a checkout."""
    if not (ROOT / ".git").exists():
        return __version__
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return __version__
    return f"{__version__}+{commit.strip()}"
