"""The Python interface, which the commands call."""

from pathlib import Path

from orchestrator.reporting.result import StudyResult
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace


def load(name: str, workspace: str | Path | Workspace = "runs") -> StudyResult:
    """The latest run of the study of that name, finished or not.

    Raises `InputError` if the workspace has no such study.
    """
    if not isinstance(workspace, Workspace):
        workspace = Workspace(Path(workspace).expanduser().resolve())
    return StudyResult(Study.load(workspace, name), workspace)
