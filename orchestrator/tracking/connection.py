"""Opening MLflow: the workspace's SQLite database, or whatever MLFLOW_TRACKING_URI names."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from logging.handlers import RotatingFileHandler
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from filelock import FileLock

from nets.errors import InputError
from nets.files import atomic
from orchestrator.tracking.extras import missing_extra
from orchestrator.tracking.text import redact
from orchestrator.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
LOG_BYTES = 10 << 20
_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
log = logging.getLogger("orchestrator.tracking")
log.addHandler(logging.NullHandler())


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def chosen_uri() -> str:
    """The user's tracking URI, or "" for the workspace's database. It may hold a credential."""
    return os.environ.get("MLFLOW_TRACKING_URI", "")


def tracking_uri(workspace: Workspace) -> str:
    from sqlalchemy import URL

    return chosen_uri() or str(URL.create("sqlite", database=str(workspace.mlflow_database)))


def describe(workspace: Workspace) -> str:
    """Where runs go, for messages."""
    return f"MLflow at {redact(chosen_uri()) or workspace.mlflow_database}"


def reason(error: BaseException) -> str:
    """The innermost cause, which is the one that says "Connection refused", in one line."""
    if advice := missing_extra(error):
        return advice
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    return " ".join(redact(str(error) or type(error).__name__).split())[:300].rstrip(".")


def artifact_location(workspace: Workspace, experiment: str) -> str | None:
    """A server places artifacts itself. With a bare database MLflow would choose ./mlruns."""
    if not tracking_uri(workspace).startswith(DATABASES):
        return None
    return f"{workspace.artifacts.as_uri()}/{quote(experiment, safe='')}"


def connect(workspace: Workspace) -> "MlflowClient":
    """A client, after creating the workspace's database if it is needed and absent."""
    log_to_file(workspace)
    from mlflow import MlflowClient

    uri = tracking_uri(workspace)
    if uri.startswith(DATABASES[1:]):
        from sqlalchemy import NullPool, create_engine

        create_engine(uri, poolclass=NullPool).connect().close()  # MLflow would retry for 100 s.
    with FileLock(workspace.root / ".mlflow.lock"):
        if not chosen_uri() and not workspace.mlflow_database.exists():
            _create_database(workspace)
        client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
        if not chosen_uri():
            _follow_move(workspace)
        return client


@contextmanager
def existing(workspace: Workspace) -> Iterator["MlflowClient"]:
    """A client for commands that need earlier runs. MLflow's failures become `InputError`."""
    if not chosen_uri() and not workspace.mlflow_database.exists():
        raise InputError(
            f"{workspace.root} holds no MLflow database. "
            "Run a sweep first, pass --workspace, or set MLFLOW_TRACKING_URI."
        )
    try:
        yield connect(workspace)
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
    """Migrate in memory: no disk sync per statement, and no half-migrated file after Ctrl-C."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    engine = SqlAlchemyStore("sqlite:///:memory:", workspace.artifacts.as_uri()).engine
    try:
        with (
            atomic(workspace.mlflow_database) as path,
            closing(sqlite3.connect(path)) as file,
            closing(engine.raw_connection()) as memory,
        ):
            memory.backup(file)
    finally:
        engine.dispose()


def _follow_move(workspace: Workspace) -> None:
    """MLflow stores absolute artifact paths, which go stale when a workspace is moved or copied."""
    new = f"{workspace.artifacts.as_uri()}/"
    with closing(sqlite3.connect(workspace.mlflow_database, timeout=20)) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        (default,) = database.execute(query).fetchone()
        old = default.removesuffix("0")
        if old == new or not old.endswith(f"/{workspace.artifacts.name}/"):
            return
        for table, column in _ARTIFACT_COLUMNS:
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )
