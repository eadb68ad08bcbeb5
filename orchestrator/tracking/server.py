"""MLflow's UI: `mlflow server` on loopback, in a process that cannot outlive ours."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from tenacity import retry, retry_if_exception_type, wait_fixed

from nets.errors import InputError
from nets.files import writable
from orchestrator.tracking import connection, markup
from orchestrator.tracking.connection import chosen_uri, log
from orchestrator.tracking.content import ANSWER, PARENTS, REPORT, VIEW, VIEW_TAG
from orchestrator.workspace import Workspace, require_local_disk

LOOPBACK = "127.0.0.1"
STUDIES_SHOWN = 20
_NO_OUTSIDE_CALLS = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",  # Otherwise it is fetched from GitHub.
}
_GUNICORN = "--threads 8 --timeout 0 --graceful-timeout 2 --no-control-socket"
"""MLflow's default server adds an AI assistant that sends runs to language models, and has no
switch for it. Under gunicorn there is none."""
_UNTIL_INPUT_ENDS = 'exec 3<&0; (read -r _ <&3; kill 0) >/dev/null 2>&1 & exec "$@"'
"""A shell script that runs a command, and ends its process group once standard input closes.
That happens however we end, even by SIGKILL."""


def free_port(port: int) -> int:
    """`port` if nothing listens on it, or for 0 any free one."""
    try:
        with socket.create_server((LOOPBACK, port)) as free:
            return free.getsockname()[1]
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port; 0 picks a free one."
        ) from None


def served_elsewhere(workspace: Workspace) -> bool:
    """Whether runs go to another server, which it then names."""
    if elsewhere := connection.is_server():
        server = connection.describe(workspace)
        print(f"MLFLOW_TRACKING_URI is set, and that server has its own UI: {server}")
    return elsewhere


def check_workspace(workspace: Workspace) -> None:
    """Refuse one that a study cannot be recorded in."""
    if not writable(workspace.root):
        raise InputError(f"--workspace: cannot write to {workspace.root}. Choose another folder.")
    _check_disk(workspace)


def _check_disk(workspace: Workspace) -> None:
    """Refuse an MLflow database that is a SQLite file on a network file system."""
    if not chosen_uri():
        require_local_disk(workspace.mlflow_database)
    elif chosen_uri().startswith("sqlite"):
        require_local_disk(Path(chosen_uri().partition(":///")[2]), "MLFLOW_TRACKING_URI")


def serve(workspace: Workspace, port: int, *, create: bool = False) -> None:
    """Run until interrupted. With `create`, a workspace that has no database gets an empty one."""
    if served_elsewhere(workspace):
        return
    _check_disk(workspace)
    port = free_port(port)
    if create:
        connection.connect(workspace)
    with connection.explaining_failures(workspace):
        server = _start(workspace, port)
        try:
            threading.Thread(target=announce, args=[port, port], daemon=True).start()
            for line in server.stdout or ():
                log.warning("mlflow server: %s", line.rstrip())
        finally:
            server.communicate()  # It closes the server's input, and waits for the end.
        connection.connect(workspace)  # If the database was the cause, this says how.
    raise InputError(f"MLflow's server has ended. Details are in {workspace.logs / 'mlflow.log'}.")


def _start(workspace: Workspace, port: int) -> "subprocess.Popen[str]":
    command = [sys.executable, "-m", "mlflow", "server", "--host", LOOPBACK, "--port", str(port)]
    command += ["--workers", "1", "--gunicorn-opts", _GUNICORN, "--no-serve-artifacts"]
    command += ["--default-artifact-root", workspace.artifacts.as_uri()]
    # Not an argument, which would show its password to the machine's other users.
    database = {"MLFLOW_BACKEND_STORE_URI": connection.reachable_uri(workspace)}
    return subprocess.Popen(
        ["sh", "-c", _UNTIL_INPUT_ENDS, "sh", *command],
        # The server imports from its current folder, where a user's `yaml.py` would break it. But
        # a URI that the user chose may be a relative path.
        cwd=None if chosen_uri() else workspace.logs,
        env=os.environ | _NO_OUTSIDE_CALLS | database,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    )


@retry(retry=retry_if_exception_type(OSError), wait=wait_fixed(0.1))
def _ask(port: int, path: str, **query: object) -> dict[str, Any]:
    """Once the server answers. Importing MLflow's client would cost seconds, and 200 MB."""
    method, body = ("POST", json.dumps(query)) if query else ("GET", None)
    with closing(HTTPConnection(LOOPBACK, port)) as server:
        server.request(
            method, f"/api/2.0/mlflow/{path}", body, {"Content-Type": "application/json"}
        )
        answer = server.getresponse()
        return json.load(answer) if answer.status == HTTPStatus.OK else {}


def _first_page(port: int, experiment: dict[str, Any]) -> str:
    """The answer. What an earlier release stored has that only in its report, if at all."""
    own = experiment["experiment_id"]
    newest = _ask(port, "runs/search", experiment_ids=[own], filter=PARENTS, max_results=1)
    for parent in newest.get("runs", []):
        run_id = parent["info"]["run_id"]
        files = _ask(port, f"artifacts/list?run_id={run_id}").get("files", [])
        for name in (ANSWER, REPORT):
            if any(file["path"] == name for file in files):
                return markup.run_page(own, run_id, name)
    has_view = any(tag["key"] == VIEW_TAG for tag in experiment.get("tags", []))
    return markup.view_page(own, VIEW) if has_view else ""


def announce(port: int, shown_port: int) -> None:
    """Print a link to each study. Behind a tunnel, the user sees another port than the server's."""
    address = f"http://{LOOPBACK}:{shown_port}"
    lines = [f"MLflow is at {address}"]
    found = _ask(port, "experiments/search", max_results=STUDIES_SHOWN, view_type="ACTIVE_ONLY")
    for experiment in found.get("experiments", []):
        if page := _first_page(port, experiment):
            lines.append(f"  {experiment['name']}: {address}/{page}")
    print(*lines, "Ctrl-C stops it.", sep="\n", flush=True)
