"""Versioned Arrow files in the workspace, written atomically and read through a memory map."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa

from nets.errors import InputError
from nets.files import atomic

VERSION = 4
"""Raise it with any change to what is cached, or to how that is computed."""


def load_table(path: Path) -> pa.Table | None:
    """None if the file is absent, damaged or of an older version, so that it gets rebuilt."""
    try:
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    except (OSError, pa.ArrowInvalid):
        return None
    version = int(table.schema.metadata[b"version"])
    if version > VERSION:
        raise InputError(
            f"{path}: written in cache format {version}, and this release reads {VERSION}. "
            f"Upgrade, or delete {path.parent}."
        )
    return table if version == VERSION else None


def save_batches(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    schema = schema.with_metadata({**(schema.metadata or {}), b"version": str(VERSION)})
    try:
        with atomic(path) as partial, pa.ipc.new_file(str(partial), schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    except OSError as error:
        raise unwritable(path.parent, error) from None


def unwritable(folder: Path, error: OSError) -> InputError:
    reason = error.strerror or error
    return InputError(f"{folder}: cannot write here ({reason}). Choose another --workspace.")


def cached_table(path: Path, compute: Callable[[], pa.Table]) -> pa.Table:
    """The table at `path`, whose name must be a digest of everything that `compute` reads."""
    table = load_table(path)
    if table is None:
        table = compute()
        save_batches(path, table.schema, table.to_batches())
    return table
