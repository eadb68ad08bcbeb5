"""A folder that looks like the study's own, in which the snapshot stands for the user's files."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from nets.files import atomic
from orchestrator.trainers.programs.code.kinds import LINES, is_code, is_source, suffix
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
        # A program may clear its folder of results, and `shutil.rmtree` refuses a link.
        own = [snapshot.folder, *filter(Path.is_dir, snapshot.results)]
        self._folders = {*own, *parents, *(parent for path in own for parent in path.parents)}
        self._linked, self._shared = set[Path](), set[Path]()
        """What has a symbolic link here, and the program's files that have a hard link there."""
        for folder in sorted(self._folders):
            self.place(folder).mkdir()
            for path in self._entries(folder, folder):
                self._link(path)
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
            paths = (folder / each.name for each in listed.iterdir() if each.name != "__pycache__")
            return [path for path in paths if path not in self._folders]
        return []

    def _link(self, path: Path) -> None:
        if path not in self._snapshot.copies and path not in self._linked:
            with suppress(OSError):  # The program has just made one of that name.
                self.place(path).symlink_to(path)
                self._linked.add(path)

    def _made(self, folders: Iterable[Path]) -> Iterator[Path]:
        """The files and folders here that are neither links nor copies."""
        for folder in folders:
            for path in self._entries(folder, self.place(folder)):
                if path not in self._snapshot.copies and not self.place(path).is_symlink():
                    yield path
                    yield from self._made([path])

    def exchange(self) -> list[Path]:
        """Let the program and the study's folder see each other's new files. Returns the program's.

        The program's get hard links, which need both folders to be on one disk.
        """
        inside = [
            folder for folder in self._folders if folder.is_relative_to(self._snapshot.folder)
        ]
        for path in (path for folder in inside for path in self._entries(folder, folder)):
            if not (is_source(path) or path in self._shared):
                self._link(path)
        for path in [path for path in self._shared if not self.place(path).exists()]:
            self._shared.remove(path)
            path.unlink(missing_ok=True)  # It was only temporary.
        made = list(self._made(inside))
        for path in (path for path in made if path not in self._shared):
            with suppress(OSError):
                if self.place(path).is_dir():
                    path.mkdir()
                else:
                    path.hardlink_to(self.place(path))
                    self._shared.add(path)
        return made

    def hand_back(self, rewritten: Path) -> list[Path]:
        """Move what the program wrote here to where it meant it to be. Returns those paths.

        Its versions of the user's code and configuration go to the folder `rewritten` instead.
        """
        self.exchange()
        renamed, written = self._repeat_renames(), list(self._made(self._folders))
        for path, content in self._snapshot.copies.items():
            own = self.place(path)
            if not own.is_file() or own.read_bytes() == content:
                continue
            if is_code(path):
                with atomic(rewritten / self._snapshot.kept_name(path)) as partial:
                    shutil.copy(own, partial)
            else:
                written.append(path)
        for path in written:
            with suppress(OSError):  # This node lacks the folder, or may not write there.
                self._move(path)
        return renamed + written

    def _renamed(self) -> Iterator[tuple[Path, Path]]:
        """The old and new paths of the links that the program has moved."""
        for parent, folders, files in os.walk(self._root):
            for link in filter(Path.is_symlink, (Path(parent, name) for name in folders + files)):
                if (old := link.readlink()) in self._linked:
                    own = self.place(old)
                    if not (own.is_symlink() and own.readlink() == old):
                        yield old, Path(link.anchor) / link.relative_to(self._root)

    def _repeat_renames(self) -> list[Path]:
        """Else a file that the program set aside as a backup would be lost under its new one.

        It takes two steps, since one may get another's old name. Returns the new paths.
        """
        aside = {}
        for old, new in list(self._renamed()):
            with suppress(OSError):  # Another trial has moved it.
                aside[new] = old.rename(old.with_name(f"{old.name}.{uuid.uuid4().hex[:8]}"))
        for new, path in aside.items():
            with suppress(OSError):  # It stays aside.
                new.parent.mkdir(parents=True, exist_ok=True)
                path.rename(new)
        return list(aside)

    def _move(self, path: Path) -> None:
        """Trials that append to one file each add their lines. Otherwise the last file stays."""
        own, before = self.place(path), self._snapshot.copies.get(path, b"")
        if own.is_dir():
            path.mkdir(exist_ok=True)
            return
        if not own.is_file() or (path.exists() and own.samefile(path)):
            return
        replaced = path in self._linked or path in self._shared
        if suffix(path) in LINES and not replaced and (new := own.read_bytes()).startswith(before):
            with path.open("ab") as file:
                file.write(new.removeprefix(before))
        else:
            with atomic(path) as partial:
                shutil.copy(own, partial)
