"""MLflow's UI, served from this process so that nothing can outlive it."""

import logging
import os
import socket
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
    from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
STUDIES_SHOWN = 20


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
    listener = listen(port)
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.environ["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""  # otherwise it is fetched from GitHub
    if create:
        connect(workspace)
    with listener, existing(workspace) as client:
        logging.captureWarnings(True)
        for name in ("uvicorn", "py.warnings"):
            logging.getLogger(name).handlers = log.handlers
        import uvicorn
        from mlflow.server import constants

        uri = tracking_uri(workspace)
        os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = uri
        os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = uri
        os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = workspace.artifacts.as_uri()
        os.environ["MLFLOW_TRACKING_URI"] = uri  # for handlers that make a client of their own
        # Importing it starts MLflow's application, which reads the variables above.
        from orchestrator.tracking.browser import set_defaults

        set_defaults(client)
        config = uvicorn.Config(
            _application(), lifespan="off", log_config=None, timeout_graceful_shutdown=2
        )
        announce(client, listener.getsockname()[1])
        uvicorn.Server(config).run([listener])


def announce(client: "MlflowClient", port: int) -> None:
    address = f"http://{LOOPBACK}:{port}"
    lines = [f"MLflow is at {address}"]
    for each in client.search_experiments(max_results=STUDIES_SHOWN):
        if VIEW_TAG in each.tags:
            query = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
            page = f"#/experiments/{each.experiment_id}/runs?{query}"
            lines.append(f"  {each.name}: {address}/{page}")
    print(*lines, "Ctrl-C stops it.", sep="\n", flush=True)


def _application() -> "ASGIApp":
    """MLflow's server without its AI assistant, which looks for language models to send runs to."""
    from mlflow.server.fastapi_app import create_fastapi_app
    from starlette.responses import Response

    mlflow = create_fastapi_app()

    async def application(scope: "Scope", receive: "Receive", send: "Send") -> None:
        refused = "/mlflow/assistant/" in scope["path"]
        await (Response(status_code=404) if refused else mlflow)(scope, receive, send)

    return application
