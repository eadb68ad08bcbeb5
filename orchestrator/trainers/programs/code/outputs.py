"""What a program's runs write outside their own folders. It must never count as an edit.

Each trial keeps a list in its folder, and the next sweep of the same program reads them all.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from nets.errors import InputError
from nets.files import write_texts
from orchestrator.trainers.programs.code.files import Stamp, checksum_of, stamp
from orchestrator.trainers.programs.code.kinds import LINES, is_code, suffix, walk
from orchestrator.trainers.programs.code.snapshot import Snapshot
from orchestrator.workspace import Workspace

FORMAT = 1


def known_outputs(workspace: Path, program: str) -> dict[Path, str]:
    """As `Snapshot.outputs`. `program` tells it from others that may read the same files."""
    found: dict[Path, str] = {}
    for file in sorted(Workspace(workspace).trials.glob(f"*/{_name(program)}")):
        found |= {Path(path): was for path, was in json.loads(file.read_bytes())["files"].items()}
    return found


def _name(program: str) -> str:
    return f"outputs-{program}.json"


class Outputs:
    """Watches one trial, whose folder is `folder`."""

    def __init__(self, snapshot: Snapshot, program: str, folder: Path) -> None:
        self._snapshot, self._program, self._folder = snapshot, program, folder
        self._found, self._before = dict[str, str](), self._stamps()
        self.add(snapshot.outputs)

    def _stamps(self) -> dict[Path, Stamp]:
        watched = self._snapshot.watched
        paths = {*watched, *(each for path in watched if path.is_dir() for each in walk(path))}
        return {path: found for path in paths if (found := stamp(path))}

    def _grew(self, path: Path, now: Stamp) -> bool:
        return suffix(path) in LINES and now[0] > self._snapshot.files[path].size

    def check_inputs(self, workspace: Workspace) -> None:
        """Refuse to train on another version of a file than the identity stands for."""
        for path in sorted(self._snapshot.live):
            now, file = stamp(path), self._snapshot.files[path]
            if not now or now == file.stamp or self._grew(path, now):
                continue
            if checksum_of(path, workspace.fingerprints) != file.checksum:
                raise InputError(
                    f"{path} has changed since the sweep began. Run the command again. If the "
                    "program writes that file, delete it first."
                )

    def look(self) -> None:
        """Files that appear or grow at their end are the program's. Other changes are edits."""
        files, new = self._snapshot.files, []
        now = self._stamps()
        for path in (path for path in now if now[path] != self._before.get(path)):
            if path.is_dir():
                if not any(each.is_relative_to(path) for each in files):
                    new.append(path)
            elif path in files:
                new += [path] * self._grew(path, now[path])
            elif not is_code(path) or suffix(path) == ".json":
                new.append(path)
        self.add(new)

    def add(self, paths: Iterable[Path]) -> None:
        files, earlier = self._snapshot.files, self._snapshot.outputs
        found = {str(p): files[p].checksum if p in files else earlier.get(p, "") for p in paths}
        if found.keys() - self._found.keys():
            self._found |= found
            text = json.dumps({"format": FORMAT, "files": self._found})
            write_texts({_name(self._program): text}, self._folder)
