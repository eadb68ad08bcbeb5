"""Versioned Arrow files in the workspace, written atomically and read through a memory map."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nets.errors import InputError
from nets.files import atomic

VERSION = 5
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
    schema = schema.with_metadata({"version": str(VERSION)})
    with writing(path.parent), atomic(path) as file, pa.ipc.new_file(str(file), schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Around anything that writes to this folder of the workspace."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write here ({error.strerror or error}). Choose another --workspace."
        ) from None


def cached(folder: Path, key: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The arrays and JSON values that `compute` gives. `key` is a digest of all that it reads."""
    path = folder / f"{key}.arrow"
    if (table := load_table(path)) is None:
        table = pa.table({name: [_packed(value)] for name, value in compute().items()})
        save_batches(path, table.schema, table.to_batches())
    return {
        name: np.load(io.BytesIO(cell)) if isinstance(cell, bytes) else json.loads(cell)
        for name, cell in table.to_pylist()[0].items()
    }


def _packed(value: object) -> bytes | str:
    if not isinstance(value, np.ndarray):
        return json.dumps(value)
    np.save(stream := io.BytesIO(), value)
    return stream.getvalue()
