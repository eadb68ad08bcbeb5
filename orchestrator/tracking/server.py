"""MLflow's UI: `mlflow server` on loopback, in a process that cannot outlive ours."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import TYPE_CHECKING

from nets.errors import InputError
from nets.files import writable
from orchestrator.tracking.connection import (
    DATABASES,
    chosen_uri,
    connect,
    describe,
    existing,
    log,
    tracking_uri,
)
from orchestrator.tracking.content import VIEW, VIEW_TAG
from orchestrator.workspace import Workspace, require_local_disk

if TYPE_CHECKING:
    from mlflow import MlflowClient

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
_UNTIL_INPUT_ENDS = 'exec 3<&0; (read -r _ <&3; kill 0) & exec "$@"'
"""A shell script that runs a command, and ends its process group once standard input closes.
That happens however we end, even by SIGKILL."""


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port; 0 picks a free one."
        ) from None


def served_elsewhere(workspace: Workspace) -> bool:
    """Whether runs go to another server, which it then names."""
    if elsewhere := bool(chosen_uri()) and not chosen_uri().startswith(DATABASES):
        print(f"MLFLOW_TRACKING_URI is set, and that server has its own UI: {describe(workspace)}")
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
    with listen(port) as free:
        port = free.getsockname()[1]
    if create:
        connect(workspace)
    with existing(workspace) as client:
        server = _start(workspace, port)
        logger = threading.Thread(target=_log_lines, args=[server.stdout], daemon=True)
        logger.start()
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.1)
            if server.poll() is None:
                announce(client, port)
            server.wait()
        finally:
            assert server.stdin
            server.stdin.close()
            server.wait()
            logger.join()
    raise InputError(f"MLflow's server has ended. Details are in {workspace.logs / 'mlflow.log'}.")


def _start(workspace: Workspace, port: int) -> "subprocess.Popen[str]":
    command = [sys.executable, "-m", "mlflow", "server", "--host", LOOPBACK, "--port", str(port)]
    command += ["--workers", "1", "--gunicorn-opts", _GUNICORN, "--no-serve-artifacts"]
    command += ["--default-artifact-root", workspace.artifacts.as_uri()]
    # Not an argument, which would show its password to the machine's other users.
    database = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(workspace)}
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


def _log_lines(lines: Iterable[str]) -> None:
    for line in lines:
        log.warning("mlflow server: %s", line.rstrip())


def _answers(port: int) -> bool:
    with closing(HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


def announce(client: "MlflowClient", port: int) -> None:
    address = f"http://{LOOPBACK}:{port}"
    lines = [f"MLflow is at {address}"]
    for each in client.search_experiments(max_results=STUDIES_SHOWN):
        if VIEW_TAG in each.tags:
            query = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
            page = f"#/experiments/{each.experiment_id}/runs?{query}"
            lines.append(f"  {each.name}: {address}/{page}")
    print(*lines, "Ctrl-C stops it.", sep="\n", flush=True)
