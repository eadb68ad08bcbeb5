"""One trial's folder in the storage: who holds it, and the files it has only while it trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.storage.backend import Storage
from orchestrator.storage.files import RESULT, Result, TrialFiles
from orchestrator.storage.locks import is_locked, locked
from orchestrator.storage.mounts import refresh_tree

CHECKPOINT = "checkpoint.safetensors"
PREVIOUS = ".previous-checkpoint.safetensors"
"""For when the latest is damaged. Like every name with a leading dot, it is never copied."""
LOCK_SECONDS = 2
"""Long enough to outlast another driver's `in_use`."""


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
        return is_locked(self.storage, self.name())

    @contextmanager
    def held(self) -> Iterator[None]:
        """Raises `Busy` if another process has the trial. Clears what a killed writer left."""
        with locked(self.storage, self.name(), LOCK_SECONDS):
            if folder := self.storage.local(self.name()):
                refresh_tree(folder)
                folder.mkdir(parents=True, exist_ok=True)
                for pattern in (".partial-*", ".tmp*"):  # The second is safetensors' own.
                    for abandoned in folder.rglob(pattern):
                        if not abandoned.is_relative_to(TrialFiles(folder).out):
                            abandoned.unlink(missing_ok=True)
            yield

    def drop_checkpoints(self) -> None:
        for file in (PREVIOUS, CHECKPOINT):
            self.storage.delete(self.name(file))
