"""The place that every node can reach: a folder, shared or local, or a URI such as `s3://...`."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from nets.errors import InputError
from nets.files import atomic


def has_credentials(location: str) -> bool:
    """Whether a storage URI has a password or a secret option. A bare `name@` is neither."""
    return bool(
        re.search(r"(?i)://[^/]*:.*@|://.*[?&]\w*(key|secret|token|password|sig)\w*=", location)
    )


@dataclass(frozen=True)
class Storage:
    """Names are relative paths with forward slashes. A written file appears whole or not at all."""

    uri: str

    @classmethod
    def at(cls, location: str) -> "Storage":
        if has_credentials(location):
            # Ray would write it into its own files, in the storage and on every node.
            raise InputError(
                "--storage: the URI holds a credential. Remove it, and set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or your store's own variables, on every node."
            )
        storage = cls(location if "://" in location else str(Path(location).expanduser().resolve()))
        try:
            system, root = storage._open()
            system.create_dir(root)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"--storage: cannot write there ({error}).") from None
        return storage

    def _open(self, name: str = "") -> tuple[fs.FileSystem, str]:
        system, root = fs.FileSystem.from_uri(self.uri)
        return system, f"{root.rstrip('/')}/{name}".rstrip("/")

    def address(self, name: str) -> str:
        """The path or URI of `name`, keeping a URI's options."""
        root, mark, options = self.uri.partition("?") if "://" in self.uri else (self.uri, "", "")
        return f"{root.rstrip('/')}/{name}{mark}{options}"

    def local(self, name: str) -> Path | None:
        """The path of `name`, if the storage is a folder."""
        system, path = self._open(name)
        return Path(path) if isinstance(system, fs.LocalFileSystem) else None

    def exists(self, name: str) -> bool:
        system, path = self._open(name)
        return system.get_file_info(path).type != fs.FileType.NotFound

    def put(self, source: Path, name: str) -> None:
        if (target := self.local(name)) is None:
            system, path = self._open(name)
            fs.copy_files(str(source), path, destination_filesystem=system)
        elif target != source:
            with atomic(target) as partial:
                shutil.copyfile(source, partial)

    def touch(self, name: str) -> None:
        system, path = self._open(name)
        system.open_output_stream(path).close()

    def delete(self, name: str) -> None:
        system, path = self._open(name)
        kind = system.get_file_info(path).type
        if kind == fs.FileType.Directory:
            system.delete_dir(path)
        elif kind == fs.FileType.File:
            system.delete_file(path)

    def fetch(self, name: str, target: Path, *, skip: str = "", last: str = "") -> None:
        """Copy the folder `name`, less the file called `skip`, and the one called `last` last."""
        if self.local(name) == target:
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
            yield path
            return
        with tempfile.TemporaryDirectory() as copy:
            self.fetch(name, Path(copy))
            yield Path(copy)
