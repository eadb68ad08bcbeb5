"""One trial's folder in the storage: who holds it, and the files it has only while it trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.storage.backend import Storage
from orchestrator.storage.files import RESULT, Result

CHECKPOINT = "checkpoint.safetensors"
PREVIOUS = ".previous-checkpoint.safetensors"
"""For when the latest is damaged. Like every name with a leading dot, it is never copied."""
PAUSE = ".pause"
LOCK = ".lock"
LOCK_SECONDS = 2
"""Long enough to outlast another driver's `in_use`."""


class Busy(Exception):
    """Another process holds it."""


@dataclass(frozen=True)
class TrialStore:
    storage: Storage
    identity: str

    def name(self, file: str = "") -> str:
        return f"trials/{self.identity}/{file}".rstrip("/")

    def publish(self, folder: Path, *paths: Path) -> None:
        """Store these files of `folder`, the trial's folder on this node, in order."""
        for path in paths:
            self.storage.put(path, self.name(path.relative_to(folder).as_posix()))

    def fetch(self, folder: Path) -> Result:
        """Bring `folder` up to date with all but the checkpoint."""
        self.storage.fetch(self.name(), folder, skip=CHECKPOINT, last=RESULT)
        return Result.read(folder)

    def in_use(self) -> bool:
        """Whether a process holds the folder. Only a folder can be locked, and not a URI."""
        lock = self.storage.local(self.name(LOCK))
        if not (lock and lock.parent.exists()):
            return False
        try:
            with FileLock(lock, blocking=False):
                return False
        except Timeout:
            return True

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps a second sweep from redoing the work, and clears what a killed writer left."""
        if (folder := self.storage.local(self.name())) is None:
            self.storage.delete(self.name(PAUSE))
            yield
            return
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / LOCK).acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise Busy from None
        with lock:
            for pattern in (".partial-*", ".tmp*", PAUSE):  # The second is safetensors' own.
                for abandoned in folder.rglob(pattern):
                    abandoned.unlink()
            yield

    def ask_to_pause(self) -> None:
        self.storage.touch(self.name(PAUSE))

    def pause_if_asked(self) -> None:
        """Call just after a checkpoint."""
        if self.storage.exists(self.name(PAUSE)):
            raise Busy

    def drop_checkpoints(self) -> None:
        for file in (PREVIOUS, CHECKPOINT, PAUSE):
            self.storage.delete(self.name(file))
