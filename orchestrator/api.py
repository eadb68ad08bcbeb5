"""The Python interface, which the commands call. Heavy libraries are imported on first use."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from orchestrator.reporting.result import StudyResult
from orchestrator.shipped import find_space
from orchestrator.study.plan import Overrides
from orchestrator.study.record import Study
from orchestrator.trainers import read_plan
from orchestrator.words import redact
from orchestrator.workspace import Workspace, require_local_disk

if TYPE_CHECKING:
    from orchestrator.runner.sweep import Sweep

Source = str | PathLike | Mapping[str, Any]
Folder = str | PathLike | Workspace


def run(study: Source, *, command: str = "", **options: Any) -> StudyResult:
    """Train what a study lacks, compare its variants, write its report and register its champion.

    `study` is a shipped study's name, a file's path, or a dict like the file. The options are the
    `sweep` command's: `data`, `quick`, `set` (a dict of dotted keys), `seeds`, `max_seeds`,
    `trials`, `name`, `workspace`, `address`, `storage`, `min_nodes` and `wait`. Progress is written
    to `output`, by default standard output. `command` is recorded as the way to repeat the run.

    Bad input raises `InputError`. A trial that fails raises nothing, and is a row of the results.
    """
    given = [repr(study), *(f"{key}={options[key]!r}" for key in options if key != "output")]
    with _checked(study, **options) as sweep:
        record = sweep.prepared.study(command or redact(f"orchestrator.run({', '.join(given)})"))
        sweep.run(record)
    return StudyResult(record, sweep.context.workspace)


def check(study: Source, **options: Any) -> dict[str, Any]:
    """Make all of `run`'s checks and train nothing. Returns the plan."""
    with _checked(study, **options) as sweep:
        sweep.prepared.draw(sweep.console)
        return sweep.prepared.as_json()


def load(name: str, workspace: Folder = "runs") -> StudyResult:
    """The latest run of the study of that name, finished or not.

    Raises `InputError` if the workspace has no such study.
    """
    workspace = _workspace(workspace)
    return StudyResult(Study.load(workspace, name), workspace)


def _workspace(given: Folder) -> Workspace:
    return given if isinstance(given, Workspace) else Workspace(Path(given).expanduser().resolve())


def _assignment(key: str, value: Any) -> str:
    """Text is taken as if it were typed after `--set`."""
    typed = isinstance(value, str | PathLike)
    return f"{key}={fspath(value) if typed else json.dumps(value, default=fspath)}"


@contextmanager
def _checked(
    study: Source,
    *,
    data: str | PathLike | None = None,
    quick: bool = False,
    set: Mapping[str, Any] | Sequence[str] = (),
    seeds: int | None = None,
    max_seeds: int | None = None,
    trials: int | None = None,
    name: str | None = None,
    workspace: Folder = "runs",
    address: str | None = None,
    storage: str | PathLike | None = None,
    min_nodes: int | None = None,
    wait: float | None = None,
    output: TextIO | None = None,
) -> Iterator["Sweep"]:
    sets = [_assignment(*item) for item in set.items()] if isinstance(set, Mapping) else set
    path = None if data is None else fspath(data)
    source = study if isinstance(study, Mapping) else find_space(Path(study))
    plan = read_plan(source, Overrides(sets, path, quick, seeds, max_seeds, trials, name))

    from rich.console import Console

    from orchestrator.execution.cluster import Cluster
    from orchestrator.runner.preparation import Preparation
    from orchestrator.runner.sweep import Sweep
    from orchestrator.tracking.server import check_workspace
    from orchestrator.trainers.contract import Context

    console = Console(
        file=output or sys.stdout, highlight=False, markup=False, emoji=False, force_jupyter=False
    )
    check_workspace(workspace := _workspace(workspace))
    if plan.search:
        require_local_disk(workspace.optuna_database)
    log = workspace.logs / f"{plan.name}-ray.log"
    with Cluster(address, log, min_nodes=min_nodes, wait=wait) as cluster:
        what = "No dataset named: simulated SAR scenes, quick settings," if plan.demo else "Running"
        lines = [f"{what} on {cluster.describe()}.", *cluster.notes]
        if cluster.file and cluster.file.workspace != workspace:
            shown = cluster.file.workspace.root
            lines.append(f"The head's MLflow shows {shown}, not this workspace.")
        console.print("\n".join(lines), soft_wrap=True)
        cluster.check_paths(plan.base.data.path, workspace.datasets)
        prepared = Preparation(plan, cluster, workspace)
        prepared.show(console)
        cluster.check_paths(None, workspace.datasets, prepared.some_files())
        store = cluster.storage(fspath(storage) if storage else None, workspace.root)
        yield Sweep(
            prepared, Context(prepared.dataset, workspace, store, bool(cluster.gpus)), console
        )
