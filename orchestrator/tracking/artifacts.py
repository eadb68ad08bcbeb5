"""Where runs' files are kept. Importing this does not import MLflow.

MLflow stores absolute paths and has no way to change them. So that a workspace can be moved or
copied, the files of its own runs are found by their place under its `artifacts` folder.
"""

import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from orchestrator.tracking.connection import chosen_uri, is_server
from orchestrator.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

_IN_A_WORKSPACE = re.compile(
    r"file://.*/artifacts/([^/]+/(?:models/m-)?[0-9a-f]{32}/artifacts(?:/[^/]+)?)"
)
"""Its group is the experiment, the run or logged model, and perhaps a folder of the run's."""


def experiment_location(workspace: Workspace, experiment: str) -> str | None:
    """A server places artifacts itself. With a bare database MLflow would choose ./mlruns."""
    return None if is_server() else f"{workspace.artifacts.as_uri()}/{quote(experiment, safe='')}"


def local_folder(workspace: Workspace, uri: str) -> Path | None:
    """The workspace's folder that a run's or a model version's URI stands for, if there is one."""
    place = _IN_A_WORKSPACE.fullmatch(uri)
    # A database that the user chose may also hold the runs of other workspaces.
    if place and (not chosen_uri() or uri.startswith(f"{workspace.artifacts.as_uri()}/")):
        return workspace.artifacts / unquote(place[1])
    return None


def upload(
    client: "MlflowClient", workspace: Workspace, run_id: str, path: Path, folder: str = ""
) -> str:
    """Put a file, or a folder's contents, in a run's `folder`. Returns that folder's URI."""
    root = client.get_run(run_id).info.artifact_uri
    if local := local_folder(workspace, root):
        (local := local / folder).mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, local, dirs_exist_ok=True)
        else:
            shutil.copy(path, local)
        return local.as_uri()
    send = client.log_artifacts if path.is_dir() else client.log_artifact
    send(run_id, str(path), folder or None)
    return f"{root}/{folder}"
