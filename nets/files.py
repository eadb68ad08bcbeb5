"""Writing files that are either whole or absent."""

import errno
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_guards: list[tuple[Path, Callable[[], None]]] = []


@contextmanager
def guarded(path: Path, check: Callable[[], None]) -> Iterator[None]:
    """Have `atomic` call `check`, which may raise, before it replaces `path` or a file in it."""
    _guards.append((path, check))
    try:
        yield
    finally:
        _guards.remove((path, check))


def check_guards(path: Path) -> None:
    for guarded_path, check in _guards.copy():
        if path.is_relative_to(guarded_path):
            check()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        check_guards(path)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def disk_full(error: BaseException) -> bool:
    """Whether `error` means that. safetensors, Arrow and SQLite say so only in their messages."""
    signs = os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full"
    return any(sign in str(error) for sign in signs)


def writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, which is created if need be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def write_texts(texts: Mapping[str, str], folder: Path) -> None:
    """Each under its name."""
    for name, text in texts.items():
        with atomic(folder / name) as path:
            path.write_text(text, encoding="utf-8")
