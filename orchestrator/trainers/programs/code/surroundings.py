"""Which of the folders in and around the study's may hold its program's files."""

import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from orchestrator.trainers.programs.code import kinds


class Surroundings:
    """`folder` is the study's. `ignored` are files and folders that never count."""

    def __init__(self, folder: Path, ignored: Iterable[Path]) -> None:
        self.folder, self._ignored = folder, tuple(f"{path}/" for path in ignored)
        shared = (Path.home(), Path(tempfile.gettempdir()))
        self.common = {each for path in shared for each in (path, *path.parents)} - {folder}
        """Folders that hold everybody's files, and so are no project's."""
        self.above = set(folder.parents)
        self._in_environment = cache(self._is_in_environment)

    def holds(self, path: Path) -> bool:
        """Whether it is part of the study's folder."""
        carried = self.folder / kinds.CARRIED
        return path.is_relative_to(self.folder) and not path.is_relative_to(carried)

    def is_ignored(self, path: Path) -> bool:
        return f"{path}/".startswith(self._ignored)

    def is_foreign(self, path: Path) -> bool:
        """Whether it is ignored, or is the system's, an environment's or Git's."""
        system = kinds.is_system(path) and not path.is_relative_to(self.folder.parent)
        return system or self.is_ignored(path) or self._in_environment(path)

    def _is_in_environment(self, path: Path) -> bool:
        if path == self.folder or path in self.above or path == path.parent:
            return False
        own = path.name == ".git" or kinds.is_environment(path)
        return own or self._in_environment(path.parent)
