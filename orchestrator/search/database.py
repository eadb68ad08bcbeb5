"""The SQLite file in which Optuna keeps a workspace's searches."""

from pathlib import Path

import optuna
from filelock import FileLock
from optuna.storages import RDBStorage
from sqlalchemy import URL
from sqlalchemy.exc import DatabaseError

from nets.errors import InputError


def is_stored(database: Path, name: str) -> bool:
    return name in optuna.get_all_study_names(open_database(database))


def open_database(path: Path) -> RDBStorage:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        # Two sweeps that both find no tables would both create them.
        with FileLock(path.with_suffix(".lock")):
            return RDBStorage(URL.create("sqlite", database=str(path)).render_as_string())
    except DatabaseError as error:
        raise InputError(
            f"{path} cannot be opened ({error.orig}). Delete it to search again; trials that were "
            "already trained are reused."
        ) from None
