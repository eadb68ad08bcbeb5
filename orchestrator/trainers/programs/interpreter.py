"""The Python that runs the user's code, and what is installed in it."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from nets.errors import InputError
from nets.usercode.search import built_from_source
from orchestrator.trainers.programs.code.kinds import is_code

LOOKUP = Path(__file__).parent / "scripts" / "lookup.py"


def find_python(named: str | None, folder: Path) -> str:
    """A path from the study's `folder`, or a name on PATH. By default, this process's own.

    Links are not followed: a virtual environment's `python` is a link that leads out of it.
    """
    if not named:
        return sys.executable
    found = find_executable(named, folder)
    if found and found.is_dir():
        found = found / "bin" / "python"
    if not (found and os.access(found, os.X_OK)):
        raise InputError(
            f"trainer.python: there is no interpreter '{named}'. Give its path, such as "
            ".venv/bin/python. A relative one starts from the study file's folder."
        )
    return str(found)


def find_executable(named: str, folder: Path, python: str = sys.executable) -> Path | None:
    if "/" not in named and (found := shutil.which(named, path=search_path(python))):
        return Path(found)
    path = Path(os.path.normpath(folder / os.path.expanduser(named)))  # noqa: PTH111 - never raises
    return path if os.path.exists(path) else None  # noqa: PTH110 - any text may come here


def search_path(python: str) -> str:
    """PATH as if the interpreter's environment were activated."""
    return os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", os.defpath)])


@dataclass(frozen=True)
class Installed:
    """A top-level module. A release has a version, and the user's own has files."""

    version: str = ""
    places: Sequence[Path] = ()
    """The module's file, or the package's folders."""


class Interpreter:
    def __init__(self, python: str, first: Path, *last: Path, audited: Sequence[str] = ()) -> None:
        """`first` and `last` are folders to look in besides its own.

        The files of `audited` releases are compared with those that were installed.
        """
        self.python, self._folders, self._audited = python, (first, *last), audited
        self._lookup: subprocess.Popen[str] | None = None
        self.find = cache(self._find)
        self._records = cache(_records)

    def _find(self, name: str) -> Installed:
        if name in sys.stdlib_module_names or name == "__main__" or not name.isidentifier():
            return Installed()
        places = self.places(name)
        for place in places:
            owners = [each for each, files in self._records(place.parent) if name in files]
            edited = name in self._audited and any(map(_is_edited, owners))
            if owners and not (edited or any(map(built_from_source, owners))):
                # Less a build's suffix, such as the `+cpu` of a head that has no GPU.
                versions = sorted({each.version.partition("+")[0] for each in owners})
                return Installed(version=", ".join(versions))
        # A system's package manager keeps no record of files, and nor does the standard library.
        own = (place for place in places if not _is_the_systems(place))
        return Installed(places=[p for p in own if p.is_file() or any(p.rglob("*.py"))])

    def places(self, name: str) -> list[Path]:
        if self._lookup is None:
            self._lookup = subprocess.Popen(
                [self.python, LOOKUP, *self._folders],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
            weakref.finalize(self, _end, self._lookup)
        assert self._lookup.stdin and self._lookup.stdout
        line = ""
        try:
            print(name, file=self._lookup.stdin, flush=True)
            for line in self._lookup.stdout:
                if line.startswith("places:"):
                    found = json.loads(line.removeprefix("places:"))
                    return [Path(os.path.abspath(place)) for place in found]  # noqa: PTH100
        except BrokenPipeError:
            pass
        raise InputError(f"trainer.python: {self.python} does not run as Python. {line}".strip())


def _end(process: subprocess.Popen) -> None:
    process.kill()
    process.communicate()


def _records(folder: Path) -> list[tuple[metadata.Distribution, set[str]]]:
    """The distributions that are installed in a folder, with the top-level modules of each."""
    return [
        (each, {line.partition("/")[0].partition(".")[0] for line in record.splitlines()})
        for each in metadata.distributions(path=[str(folder)])
        if (record := each.read_text("RECORD"))
    ]


def _is_edited(distribution: metadata.Distribution) -> bool:
    for file in distribution.files or ():
        if file.hash and is_code(path := Path(file.locate())) and path.is_file():
            found = hashlib.new(file.hash.mode, path.read_bytes()).digest()
            if base64.urlsafe_b64encode(found).decode().rstrip("=") != file.hash.value:
                return True
    return False


def _is_the_systems(place: Path) -> bool:
    return "dist-packages" in place.parts or (place.parent / "os.py").is_file()
