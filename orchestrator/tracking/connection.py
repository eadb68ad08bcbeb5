"""Opening MLflow: the workspace's SQLite database, or whatever MLFLOW_TRACKING_URI names."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from nets.errors import InputError
from nets.files import atomic
from orchestrator.words import redact
from orchestrator.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
SERVICES = ("boto3", "botocore", "psycopg", "psycopg2")
"""Libraries that only some MLflow set-ups need."""
LOG_BYTES = 10 << 20
log = logging.getLogger("orchestrator.tracking")
log.addHandler(logging.NullHandler())


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def chosen_uri() -> str:
    """The user's tracking URI, or "" for the workspace's database. It may hold a credential."""
    return os.environ.get("MLFLOW_TRACKING_URI", "")


def is_server() -> bool:
    """Whether runs go to a tracking server, and not straight into a database."""
    return bool(chosen_uri()) and not chosen_uri().startswith(DATABASES)


def reachable_uri(workspace: Workspace) -> str:
    """The tracking URI. A database server is tried first, since MLflow would retry for 100 s."""
    if chosen_uri().startswith(DATABASES[1:]):
        from sqlalchemy import NullPool, create_engine

        create_engine(chosen_uri(), poolclass=NullPool).connect().close()
    return chosen_uri() or _sqlite_uri(workspace.mlflow_database)


def _sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return str(URL.create("sqlite", database=str(path)))


def describe(workspace: Workspace) -> str:
    """Where runs go, for messages."""
    return f"MLflow at {redact(chosen_uri()) or workspace.mlflow_database}"


def reason(error: BaseException) -> str:
    """The innermost cause, which is the one that says "Connection refused", in one line."""
    if isinstance(error, ModuleNotFoundError) and error.name in SERVICES:
        return (
            f"{error.name} is not installed. To reach PostgreSQL or S3 directly, install this "
            "project with its services extra: pip install '.[services]' in its folder"
        )
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    return " ".join(redact(str(error) or type(error).__name__).split())[:300].rstrip(".")


def connect(workspace: Workspace) -> "MlflowClient":
    """A client, after creating the workspace's database if it is needed and absent."""
    log_to_file(workspace)
    from mlflow import MlflowClient

    uri = reachable_uri(workspace)
    with FileLock(workspace.root / ".mlflow.lock"):
        if not chosen_uri() and not workspace.mlflow_database.exists():
            _create_database(workspace)
        return MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)


@contextmanager
def explaining_failures(workspace: Workspace) -> Iterator[None]:
    """For commands that need earlier runs. MLflow's failures become `InputError`."""
    if not chosen_uri() and not workspace.mlflow_database.exists():
        raise InputError(
            f"{workspace.root} holds no MLflow database. "
            "Run a sweep first, pass --workspace, or set MLFLOW_TRACKING_URI."
        )
    try:
        log_to_file(workspace)
        yield
    except InputError:
        raise
    except Exception as error:  # each database driver and artifact store has exceptions of its own
        log.exception("A call to MLflow failed")
        raise InputError(
            f"{describe(workspace)} failed: {reason(error)}. "
            f"Details are in {workspace.logs / 'mlflow.log'}."
        ) from None


def pages(search: Callable[..., Any], *arguments: object, **options: object) -> Iterator[Any]:
    """Every result of one of the client's `search_*` methods."""
    token = None
    while True:
        page = search(*arguments, **options, page_token=token)
        yield from page
        if not (token := page.token):
            return


def log_to_file(workspace: Workspace) -> None:
    """Keep the libraries' logging off the terminal."""
    workspace.logs.mkdir(parents=True, exist_ok=True)
    path = workspace.logs / "mlflow.log"
    handler = RotatingFileHandler(path, "a", LOG_BYTES, backupCount=1, encoding="utf-8", delay=True)
    handler.setFormatter(_Redacting("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    for logger in (log, *map(logging.getLogger, ("mlflow", "alembic", "sqlalchemy"))):
        for earlier in logger.handlers:
            earlier.close()
        logger.handlers = [handler]
        logger.propagate = False


def _create_database(workspace: Workspace) -> None:
    """MLflow makes its tables one by one, and cannot open a file that it left half done."""
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory() as folder:
        uri = _sqlite_uri(empty := Path(folder, "mlflow.db"))
        MlflowClient(uri, uri).search_experiments()
        with atomic(workspace.mlflow_database) as path:
            shutil.copyfile(empty, path)
