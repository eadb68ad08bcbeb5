"""What every command that trains needs: a cluster, a dataset and a storage, each checked."""

import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any, TextIO

from rich.console import Console

from orchestrator import __version__
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import NO_DATA, Dataset, digest_of
from orchestrator.execution.cluster import Cluster
from orchestrator.execution.placement import Placement
from orchestrator.release import ROOT
from orchestrator.runner.progress import live
from orchestrator.runner.queue import TaskQueue
from orchestrator.runner.turns import Turns
from orchestrator.study.record import Split, Study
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
    began: float = 0
    """When it was given, in seconds of `time.time`."""

    def say(self, *lines: str) -> None:
        for line in lines:
            self.console.print(line, soft_wrap=True)

    def study(self, **fields: Any) -> Study:
        """A new record, which says what it ran on."""
        dataset = self.context.dataset
        digests = dataset.digest, dataset.val.digest
        if folds := dataset.folds:
            digests = digest_of([f.digest for f in folds]), digest_of([f.val.digest for f in folds])
        parts = {"train": dataset.train, "val": dataset.val, "test": dataset.test}
        splits = {n: Split(images=len(p), boxes=len(p.truth.labels)) for n, p in parts.items() if p}
        if "train" in splits and not dataset.folds:
            pairs = dataset.audit.get("pairs", [])
            splits["train"].dropped = len({p["file"] for p in pairs if p["fate"] == "dropped"})
        return Study(
            splits=splits,
            class_count=len(dataset.classes),
            command=self.command,
            dataset=dataset.source,
            dataset_digest=digests[0],
            validation_digest=digests[1],
            validation_images=len(dataset.val.truth.names),
            test_images=len(dataset.test.truth.names) if dataset.test else 0,
            hardware=self.cluster.describe(),
            code_version=code_version(),
            **fields,
        )

    def for_each(self, datasets: Mapping[str, DataOptions]) -> dict[str, "Session"]:
        """By name, a session on each of these datasets. They share the cluster and the storage."""
        workspace = self.context.workspace
        loaded = {name: _load(each, self.cluster, workspace) for name, each in datasets.items()}
        return {
            name: replace(self, context=replace(self.context, dataset=dataset, datasets=loaded))
            for name, dataset in loaded.items()
        }

    def train(self, queues: Sequence[TaskQueue], placement: Placement) -> None:
        """Ray starts only if some task is not stored yet."""
        deadline = queues[0].deadline
        if not any(queue.has_work() for queue in queues) or deadline.left <= 0:
            return
        self.cluster.start()
        from orchestrator.execution.tuning import run_tasks

        shown = live([queue.progress for queue in queues])
        with shown, self.cluster.log.open("a") as log, redirect_stdout(log):
            run_tasks(Turns(queues), self.context, placement, deadline.training_ends)


@contextmanager
def open_session(
    name: str,
    data: DataOptions | None,
    workspace: Workspace,
    *,
    command: str = "",
    began: float = 0,
    output: TextIO | None = None,
    storage: str | PathLike | None = None,
    address: str | None = None,
    **waiting: Any,
) -> Iterator[Session]:
    """`name` is the study's, and `waiting` is how the `Cluster` waits for its nodes.

    `data` is None for a trainer that brings its own, and for a study of several datasets.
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
        dataset = _load(data, cluster, workspace)
        store = cluster.storage(fspath(storage) if storage else None, workspace.root)
        context = Context(dataset, workspace, store, gpu=bool(cluster.gpus))
        yield Session(cluster, context, console, command, began)


def _load(data: DataOptions | None, cluster: Cluster, workspace: Workspace) -> Dataset:
    cluster.check_paths([data.path] if data and data.path else [], workspace.datasets)
    return load_dataset(data, workspace.datasets, progress=True) if data else NO_DATA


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
