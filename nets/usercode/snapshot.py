"""A copy of the user's code that can be run, sent to another machine and stored."""

import ast
import hashlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Self
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from nets.errors import InputError
from nets.files import atomic
from nets.usercode.importer import Importer, importable

FORMAT = 1
MAX_BYTES = 100 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Code:
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Modules and the files that they read, by their paths from the folder they import from."""
    libraries: Mapping[str, str] = field(default_factory=dict)
    """The version of each installed distribution that they import."""

    @cached_property
    def digest(self) -> str:
        """Of the files, whatever their line ends. Empty if there are none."""
        named = {
            module_name(name): _plain(name, data)
            for name, data in self.files.items()
            if not (name.endswith("/__init__.py") and _does_nothing(data))
        }
        state = hashlib.blake2b(digest_size=16)
        for name, data in sorted(named.items()):
            state.update(b"\n".join([name.encode(), *([data] if data else []), b"\0"]))
        return state.hexdigest() if named else ""

    @cached_property
    def manifest(self) -> dict[str, str]:
        return {name: checksum(name, data) for name, data in sorted(self.files.items())}

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.manifest == other.manifest

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def resolve(self, path: str) -> Any:
        """What `package.module:name` names: in the snapshot, or else in an installed library."""
        with self.inside():
            return _unpacked(self)[1].resolve(path)

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Makes relative paths, and the names that libraries import, lead to the snapshot."""
        if not self.files:
            yield
            return
        with chdir(folder := _unpacked(self)[0].name), importable(folder):
            yield

    def save(self, path: Path) -> None:
        with atomic(path) as partial, ZipFile(partial, "w") as archive:
            archive.comment = json.dumps({"format": FORMAT, "libraries": self.libraries}).encode()
            for name, data in sorted(self.files.items()):
                archive.writestr(ZipInfo(name), data, ZIP_DEFLATED)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with ZipFile(path) as archive:
                header, entries = json.loads(archive.comment), archive.infolist()
                if header["format"] > FORMAT:
                    raise InputError(f"{path} was written by a newer release. Upgrade to read it.")
                if sum(entry.file_size for entry in entries) > MAX_BYTES or not all(
                    is_inside(entry.filename) for entry in entries
                ):
                    raise ValueError("it holds more than a model's code")
                files = {entry.filename: archive.read(entry) for entry in entries}
                return cls(files, header["libraries"])
        except (OSError, BadZipFile, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Copy it again.") from None


def is_inside(name: str) -> bool:
    """Whether a relative path stays within its folder."""
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def checksum(name: str, data: bytes) -> str:
    return hashlib.blake2b(_plain(name, data), digest_size=16).hexdigest()


def _plain(name: str, data: bytes) -> bytes:
    return b"\n".join(data.splitlines()) if name.endswith(".py") else data


def module_name(name: str) -> str:
    """Of the file at this path. Other files get a name that no module can have."""
    if not name.endswith(".py"):
        return f"/{name}"
    return name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _does_nothing(source: bytes) -> bool:
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return False
    return len(module.body) == (ast.get_docstring(module) is not None)


@cache
def _unpacked(code: Code) -> tuple[tempfile.TemporaryDirectory, Importer]:
    """One folder and one set of modules for each snapshot, until the process ends."""
    folder = tempfile.TemporaryDirectory(prefix="own-code-")
    for name, data in code.files.items():
        (path := Path(folder.name, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    modules = (name for name in code.files if name.endswith((".py", ".so")))
    names = {name.partition("/")[0].partition(".")[0] for name in modules}
    return folder, Importer(lambda name: [folder.name] if name in names else [])
