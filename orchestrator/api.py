"""The Python interface, which the commands call. Heavy libraries are imported on first use."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nets.errors import InputError, suggest
from orchestrator.analysis.hindsight import view_of
from orchestrator.confidential import masked
from orchestrator.reporting.datasets import DatasetsResult
from orchestrator.reporting.result import StudyResult
from orchestrator.shipped import find_space
from orchestrator.study.plan import Overrides
from orchestrator.study.record import Study
from orchestrator.trainers import read_plan
from orchestrator.words import redact
from orchestrator.workspace import Workspace, require_local_disk

if TYPE_CHECKING:
    from orchestrator.runner.whole import WholeStudy

Source = str | PathLike | Mapping[str, Any]
Folder = str | PathLike | Workspace
PLAN_OPTIONS = ("data", "quick", "set", "seeds", "max_seeds", "hours", "trials", "name")
SESSION_OPTIONS = ("workspace", "address", "storage", "min_nodes", "wait", "output")
VIEW_OPTIONS = ("baseline", "metric", "better", "margin", "test")


def run(study: Source, *, command: str = "", began: float = 0, **options: Any) -> StudyResult:
    """Train what a study lacks, compare its variants, write its report and register its champion.

    `study` is a shipped study's name, a file's path, or a dict like the file. The options are the
    `sweep` command's: `data`, `quick`, `set` (a dict of dotted keys), `seeds`, `max_seeds`,
    `hours`, `trials`, `name`, `workspace`, `address`, `storage`, `min_nodes` and `wait`. Progress
    is written to `output`, by default standard output. `command` is recorded as the way to repeat
    the run, and `hours` count from the `time.time()` in `began`, by default from now.

    Bad input raises `InputError`. A trial that fails raises nothing, and is a row of the results.
    """
    given = [_code(study), *(f"{key}={_code(options[key])}" for key in options if key != "output")]
    command = command or masked(redact(f"orchestrator.run({', '.join(given)})"))
    with _prepared(study, options, command, began or time.time()) as prepared:
        return prepared.run()


def check(study: Source, **options: Any) -> dict[str, Any]:
    """Make all of `run`'s checks and train nothing. Returns the plan."""
    with _prepared(study, options) as prepared:
        prepared.draw()
        return prepared.as_json()


def load(name: str, workspace: Folder = "runs", **view: Any) -> StudyResult:
    """The latest run of the study of that name, finished or not.

    `baseline`, `metric`, `better` and `margin` compare its trials anew. `test` is True, or names
    the variants whose test scores to show. The stored study and its own report stay as they are.

    Raises `InputError` if the workspace has no such study.
    """
    _refuse_unknown(view, VIEW_OPTIONS)
    workspace = _workspace(workspace)
    study = Study.load(workspace, name)
    if study.datasets:
        return DatasetsResult(study, workspace, **view)
    return StudyResult(view_of(study, **view), workspace)


def _refuse_unknown(options: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in (name for name in options if name not in known):
        raise InputError(f"Unknown option '{name}'. {suggest(name, known)}")


def _workspace(given: Folder) -> Workspace:
    return given if isinstance(given, Workspace) else Workspace(Path(given).expanduser().resolve())


def _code(value: Any) -> str:
    """As a literal, which can be pasted where no class of ours or of `pathlib` is imported."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_code(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_code, value))}]"
    value = value.root if isinstance(value, Workspace) else value
    return repr(fspath(value) if isinstance(value, PathLike) else value)


def _assignment(key: str, value: Any) -> str:
    """Text is taken as if it were typed after `--set`."""
    typed = isinstance(value, str | PathLike)
    return f"{key}={fspath(value) if typed else json.dumps(value, default=fspath)}"


def _overrides(
    data: str | PathLike | None = None, set: Mapping[str, Any] | Sequence[str] = (), **rest: Any
) -> Overrides:
    sets = [_assignment(*item) for item in set.items()] if isinstance(set, Mapping) else set
    return Overrides(sets, None if data is None else fspath(data), **rest)


@contextmanager
def _prepared(
    study: Source, options: dict[str, Any], command: str = "", began: float = 0
) -> Iterator["WholeStudy"]:
    _refuse_unknown(options, PLAN_OPTIONS + SESSION_OPTIONS)
    overrides = _overrides(**{name: options.pop(name) for name in PLAN_OPTIONS if name in options})
    plan = read_plan(study if isinstance(study, Mapping) else find_space(Path(study)), overrides)
    workspace = _workspace(options.pop("workspace", "runs"))
    if plan.search:
        require_local_disk(workspace.optuna_database)

    from orchestrator.runner.session import open_session
    from orchestrator.runner.whole import WholeStudy

    data = plan.base.data if plan.has_data and not plan.datasets else None
    with open_session(
        plan.name, data, workspace, command=command, began=began, **options
    ) as session:
        prepared = WholeStudy(plan, session)
        prepared.show()
        yield prepared
