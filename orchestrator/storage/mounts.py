"""Seeing at once what another node has written to a network mount.

A client remembers for up to a minute that a name was absent, and a file's size and time.
"""

import os
from contextlib import suppress
from pathlib import Path


def refresh(path: Path) -> None:
    """Drop what this node remembers of `path` and of the folders that lead to it."""
    for step in (*reversed(path.absolute().parents), path):
        _look_up(step)


def refresh_tree(folder: Path) -> None:
    """Do the same for everything in a folder that has had its own `refresh`."""
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            _look_up(Path(parent, name))


def _look_up(path: Path) -> None:
    # FUSE asks its server again about a name that is to be created. Nothing is created here,
    # since a folder cannot be hard-linked.
    with suppress(OSError):
        os.link(path.parent, path)
    # NFS asks again about whatever is opened, and forgets the names in a folder that has changed.
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
