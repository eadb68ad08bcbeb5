"""MLflow's UI, served from this process so that nothing can outlive it."""

import logging
import os
import socket
from typing import TYPE_CHECKING

from nets.errors import InputError
from orchestrator.tracking.connection import (
    DATABASES,
    chosen_uri,
    describe,
    existing,
    log,
    tracking_uri,
)
from orchestrator.tracking.content import VIEW, VIEW_TAG
from orchestrator.workspace import Workspace

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
STUDIES_SHOWN = 20


def serve(workspace: Workspace, port: int) -> None:
    """Run until interrupted."""
    if chosen_uri() and not chosen_uri().startswith(DATABASES):
        print(f"MLFLOW_TRACKING_URI is set, and that server has its own UI: {describe(workspace)}")
        return
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port; 0 picks a free one."
        ) from None
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.environ["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""  # otherwise it is fetched from GitHub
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
        config = uvicorn.Config(
            _application(), lifespan="off", log_config=None, timeout_graceful_shutdown=2
        )
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        lines = [f"MLflow is at {address}"]
        for each in client.search_experiments(max_results=STUDIES_SHOWN):
            if VIEW_TAG in each.tags:
                query = f"workflowType=machine_learning&viewStateShareKey={VIEW}"
                page = f"#/experiments/{each.experiment_id}/runs?{query}"
                lines.append(f"  {each.name}: {address}/{page}")
        print(*lines, "Ctrl-C stops it.", sep="\n", flush=True)
        uvicorn.Server(config).run([listener])


def _application() -> "ASGIApp":
    """MLflow's server without its AI assistant, which looks for language models to send runs to."""
    from mlflow.server.fastapi_app import create_fastapi_app
    from starlette.responses import Response

    mlflow = create_fastapi_app()

    async def application(scope: "Scope", receive: "Receive", send: "Send") -> None:
        refused = "/mlflow/assistant/" in scope["path"]
        await (Response(status_code=404) if refused else mlflow)(scope, receive, send)

    return application
