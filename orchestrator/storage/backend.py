"""The place that every node can reach: a folder, shared or local, or a URI such as `s3://...`."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from nets.errors import InputError
from nets.files import atomic, check_guards, guarded
from orchestrator.storage.mounts import refresh, refresh_tree
from orchestrator.storage.outages import PATIENCE_SECONDS, StorageError, patient

_connect = cache(fs.FileSystem.from_uri)


def has_credentials(location: str) -> bool:
    """Whether a storage URI has a password or a secret option. A bare `name@` is neither."""
    return bool(
        re.search(r"(?i)://[^/]*:.*@|://.*[?&]\w*(key|secret|token|password|sig)\w*=", location)
    )


@dataclass(frozen=True)
class Storage:
    """Names are relative paths with forward slashes. A written file appears whole or not at all."""

    uri: str
    patience: float = PATIENCE_SECONDS
    """For how many seconds an operation waits out an outage."""

    @classmethod
    def at(cls, location: str, setting: str = "--storage") -> "Storage":
        if has_credentials(location):
            # Ray would write it into its own files, in the storage and on every node.
            raise InputError(
                f"{setting}: the URI holds a credential. Remove it, and set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or your store's own variables, on every node."
            )
        storage = cls(location if "://" in location else str(Path(location).expanduser().resolve()))
        try:
            # A storage that has never answered is more likely mistyped than down.
            replace(storage, patience=0)._create()
        except StorageError as error:
            raise InputError(f"{setting}: {error}") from None
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{setting}: cannot write there ({error}).") from None
        return storage

    @patient
    def _create(self) -> None:
        system, root = self._open()
        system.create_dir(root)

    @patient
    def _open(self, name: str = "") -> tuple[fs.FileSystem, str]:
        system, root = _connect(self.uri)
        path = f"{root.rstrip('/')}/{name}".rstrip("/")
        if isinstance(system, fs.LocalFileSystem):
            refresh(Path(path))
        return system, path

    def local(self, name: str) -> Path | None:
        """The path of `name`, if the storage is a folder."""
        system, path = self._open(name)
        return Path(path) if isinstance(system, fs.LocalFileSystem) else None

    @patient
    def _info(self, name: str) -> fs.FileInfo:
        system, path = self._open(name)
        return system.get_file_info(path)

    def exists(self, name: str) -> bool:
        return self._info(name).type != fs.FileType.NotFound

    def modified(self, name: str) -> float:
        """When the file was last written, in seconds by the storage's clock. 0 if it is absent."""
        return (self._info(name).mtime_ns or 0) / 1e9

    @patient
    def names(self, folder: str) -> list[str]:
        """Of what is directly in `folder`."""
        if local := self.local(folder):
            return [f"{folder}/{path.name}" for path in local.glob("*")]
        system, path = self._open(folder)
        found = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return [f"{folder}/{each.base_name}" for each in found]

    def guarded(self, name: str, check: Callable[[], None]) -> AbstractContextManager[None]:
        """Call `check`, which may raise, before this process stores `name` or a file in it."""
        return guarded(Path(self._open(name)[1]), check)

    @patient
    def put(self, source: Path, name: str) -> None:
        if (target := self.local(name)) is None:
            system, path = self._open(name)
            check_guards(Path(path))
            fs.copy_files(str(source), path, destination_filesystem=system)
        elif target != source:
            with atomic(target) as partial:
                shutil.copyfile(source, partial)

    @patient
    def touch(self, name: str) -> None:
        """Write an empty file."""
        if local := self.local(name):
            local.parent.mkdir(parents=True, exist_ok=True)
        system, path = self._open(name)
        system.open_output_stream(path).close()

    @patient
    def delete(self, name: str) -> None:
        kind, (system, path) = self._info(name).type, self._open(name)
        with suppress(FileNotFoundError):  # Another process was quicker.
            if kind == fs.FileType.Directory:
                system.delete_dir(path)
            elif kind == fs.FileType.File:
                system.delete_file(path)

    @patient
    def fetch(self, name: str, target: Path, *, skip: str = "", last: str = "") -> None:
        """Copy the folder `name`, less the file called `skip`, and the one called `last` last."""
        if local := self.local(name):
            refresh_tree(local)
        if local == target:
            return
        system, path = self._open(name)
        files = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        for file in sorted(files, key=lambda file: file.base_name == last):
            if file.is_file and file.base_name != skip and not file.base_name.startswith("."):
                with atomic(target / file.path.removeprefix(f"{path}/")) as partial:
                    fs.copy_files(file.path, str(partial), source_filesystem=system)

    @contextmanager
    def folder(self, name: str) -> Iterator[Path]:
        """The folder itself, or a temporary copy of a remote one. `put` what you change in it."""
        if path := self.local(name):
            refresh_tree(path)
            yield path
            return
        with tempfile.TemporaryDirectory() as copy:
            self.fetch(name, Path(copy))
            yield Path(copy)
