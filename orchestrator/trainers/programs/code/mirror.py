"""A folder that looks like the study's own, in which the snapshot stands for the user's files."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.trainers.programs.code.kinds import LOGS, is_code, suffix, walk
from orchestrator.trainers.programs.code.snapshot import Snapshot


class Mirror:
    """The snapshot's files are copies, and all beside and above them are links to the real ones.

    So `data/` and `../common` lead where they would from the study's folder.
    """

    def __init__(self, snapshot: Snapshot, scratch: Path, stand_ins: Mapping[Path, Path]) -> None:
        """`stand_ins` are for large files that this node lacks."""
        self._snapshot, self._root = snapshot, scratch / "files"
        self.folder = self.place(snapshot.folder)
        parents = (parent for path in (*snapshot.copies, *stand_ins) for parent in path.parents)
        self._folders = {snapshot.folder, *snapshot.folder.parents, *parents}
        for folder in sorted(self._folders):
            self.place(folder).mkdir()
            for path in self._entries(folder, folder):
                if path not in snapshot.copies:
                    self.place(path).symlink_to(path)
        for path, content in snapshot.copies.items():
            self.place(path).write_bytes(content)
            self.place(path).chmod(0o755 if snapshot.files[path].executable else 0o644)
        for path, stand_in in stand_ins.items():
            self.place(path).symlink_to(stand_in)
        self.import_path: list[Path] = []
        """Folders that put the copies of installed modules ahead of the originals."""
        for name, places in snapshot.installed.items():
            for index, place in enumerate(places):
                if (site := scratch / f"installed-{index}") not in self.import_path:
                    site.mkdir()
                    self.import_path.append(site)
                link = site / (name if self.place(place).is_dir() else place.name)
                link.symlink_to(self.place(place))

    def place(self, path: Path) -> Path:
        return self._root / path.relative_to(path.anchor)

    def as_real(self, text: str) -> str:
        """A message of the program's, with the paths that the user knows."""
        return text.replace(f"{self.folder}/", "").replace(str(self._root), "")

    def redirected(self, text: str) -> str:
        """An argument, in which an absolute path to code or to a missing file leads to its copy."""
        for path in self._snapshot.named & self._snapshot.copies.keys():
            names_it = text == str(path) or text.endswith(f"={path}")
            if names_it and (is_code(path) or not path.exists()):
                return text.removesuffix(str(path)) + str(self.place(path))
        return text

    def _entries(self, folder: Path, listed: Path) -> list[Path]:
        """What `listed` holds besides mirrored folders, as paths in `folder`."""
        with suppress(OSError):  # This node may lack it, or may only pass through it.
            paths = (folder / name for name in os.listdir(listed) if name != "__pycache__")  # noqa: PTH208
            return [path for path in paths if path not in self._folders]
        return []

    def hand_back(self) -> Iterator[Path]:
        """Move what the program wrote here to where it meant it to be. Yields those paths."""
        for folder in self._folders:
            for path in self._entries(folder, self.place(folder)):
                own, before = self.place(path), self._snapshot.copies.get(path)
                if own.is_symlink() or not (own.is_file() or own.is_dir()):
                    continue
                if before is not None and (is_code(path) or own.read_bytes() == before):
                    continue
                yield path
                yield from (path / each.relative_to(own) for each in walk(own, results=True))
                with suppress(OSError):  # This node lacks the folder, or may not write there.
                    _move(own, path, before or b"")


def _move(own: Path, path: Path, before: bytes) -> None:
    """Trials that append to one file each add their lines. Otherwise the last one's file stays."""
    if own.is_dir():
        path.mkdir(exist_ok=True)
        for each in own.iterdir():
            _move(each, path / each.name, b"")
    elif suffix(path) in LOGS | {".jsonl"} or (before and own.read_bytes().startswith(before)):
        with path.open("ab") as file:
            file.write(own.read_bytes().removeprefix(before))
    else:
        shutil.move(own, path)
