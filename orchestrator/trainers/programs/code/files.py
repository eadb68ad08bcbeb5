"""The user's files as a study first saw them, however they are edited while it runs."""

import glob
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from nets.errors import InputError
from nets.usercode.snapshot import checksum
from orchestrator.study.identity import digest, file_digest
from orchestrator.trainers.programs.code.kinds import is_source, is_study, walk
from orchestrator.trainers.programs.code.mentions import Mentions, mentions
from orchestrator.workspace import Workspace

TINY_BYTES = 256 << 10
SMALL_BYTES = 10 << 20
"""A larger file counts by its content too, but is not copied."""
MOST_FILES = 10_000
"""A folder or a pattern with more is taken for a dataset, and does not count."""
Stamp = tuple[int, int]


@dataclass(frozen=True)
class File:
    checksum: str
    stamp: Stamp
    """Its size and the time of its last change."""
    executable: bool

    @property
    def size(self) -> int:
        return self.stamp[0]


def stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def checksum_of(path: Path, cache_folder: Path) -> str:
    """All but a tiny file is read only once for each time that it changes."""
    status = path.stat()
    if status.st_size <= TINY_BYTES:
        return checksum(path.name, path.read_bytes())
    key = [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    known = cache_folder / "files" / digest(key)
    if not (found := known.read_text() if known.exists() else ""):
        large = status.st_size > SMALL_BYTES
        found = file_digest(path) if large else checksum(path.name, path.read_bytes())
        known.parent.mkdir(parents=True, exist_ok=True)
        known.write_text(found)
    return found


def check_unchanged(path: Path, file: File, workspace: Workspace) -> None:
    """Refuse to use another version of a file than the identity stands for."""
    if stamp(path) != file.stamp and checksum_of(path, workspace.fingerprints) != file.checksum:
        raise InputError(
            f"{path} has changed since the sweep began. Run the command again. If the program "
            "writes that file, delete it first."
        )


class Files:
    """Every answer is remembered, since a search describes variants while trials already run."""

    def __init__(self, cache_folder: Path) -> None:
        self._cache_folder = cache_folder
        self._contents: dict[Path, bytes] = {}
        self.is_file, self.is_folder = cache(os.path.isfile), cache(os.path.isdir)
        self.is_study, self.below, self.matching = cache(is_study), cache(_below), cache(_matching)
        self.file, self.mentions = cache(self._file), cache(self._mentions)
        self.stems = cache(_stems)
        self.sources = cache(lambda folder: list(filter(is_source, walk(folder))))

    def content(self, path: Path) -> bytes:
        """Of a small file."""
        if path not in self._contents:
            content = path.read_bytes()
            if checksum(path.name, content) != self.file(path).checksum:
                raise InputError(f"{path} changed while it was being read. Run the command again.")
            self._contents[path] = content
        return self._contents[path]

    def _file(self, path: Path) -> File:
        try:
            status, found = path.stat(), checksum_of(path, self._cache_folder)
        except OSError as error:
            raise InputError(f"{path} cannot be read ({error.strerror}).") from None
        return File(found, (status.st_size, status.st_mtime_ns), bool(status.st_mode & 0o100))

    def _mentions(self, path: Path) -> Mentions:
        small = self.file(path).size <= SMALL_BYTES
        return mentions(path, self.content(path)) if small else Mentions()


def _stems(folder: Path) -> set[str]:
    """The names in a folder, with and without their endings."""
    with suppress(OSError):
        return {
            name
            for path in folder.iterdir()
            for name in (path.name, path.stem, path.name.partition(".")[0])
        }
    return set()


def _below(folder: Path) -> list[Path] | None:
    """None if they are too many."""
    found = list(islice(walk(folder), MOST_FILES + 1))
    return found if len(found) <= MOST_FILES else None


def _matching(folder: Path, pattern: str) -> list[Path] | None:
    names = glob.iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 - may be absolute
    found = [normal(folder / name) for name in islice(names, MOST_FILES + 1)]
    return sorted(found) if len(found) <= MOST_FILES else None


def normal(path: Path) -> Path:
    """Without `..`. Links are kept, as the program will find them."""
    return Path(os.path.normpath(path))
