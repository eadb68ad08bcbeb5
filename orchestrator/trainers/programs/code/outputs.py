"""What a program's runs write outside their own folders. It must never count as an edit.

Each trial keeps a list in its folder, and the next sweep of the same program reads them all.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from nets.files import write_texts
from orchestrator.trainers.programs.code.files import Stamp, check_unchanged, stamp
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
        paths = {
            *watched,
            *(each for path in filter(os.path.isdir, watched) for each in walk(path)),
        }
        return {path: found for path in paths if (found := stamp(path))}

    def _is_written(self, path: Path, now: Stamp) -> bool:
        """Of a file that counts. People seldom append to one, or save it in trial after trial."""
        file = self._snapshot.files[path]
        grew = suffix(path) in LINES and now[0] > file.size
        return grew or (file.stamp != self._before.get(path) != now and not is_code(path))

    def check_inputs(self, workspace: Workspace, *, ended: bool = False) -> None:
        """Refuse a trial on files that are no longer the snapshot's.

        Until it has ended, a file that only its source code names may yet prove to be an output.
        """
        snapshot = self._snapshot
        for path in sorted(snapshot.live & self._before.keys()):
            edited = self._before[path] != snapshot.files[path].stamp
            known = ended or is_code(path) or path in snapshot.named
            if edited and known and not self._is_written(path, stamp(path) or self._before[path]):
                check_unchanged(path, snapshot.files[path], workspace)

    def look(self) -> None:
        """What appears while the program runs is taken for its work."""
        files, new, now = self._snapshot.files, [], self._stamps()
        for path in (path for path in now if now[path] != self._before.get(path)):
            if path.is_dir():
                written = not any(each.is_relative_to(path) for each in files)
            elif path in files:
                written = self._is_written(path, now[path])
            else:
                written = not is_code(path) or suffix(path) == ".json"
            new += [path] * written
        self.add(new)

    def add(self, paths: Iterable[Path]) -> None:
        files, earlier = self._snapshot.files, self._snapshot.outputs
        found = {str(p): files[p].checksum if p in files else earlier.get(p, "") for p in paths}
        if found.keys() - self._found.keys():
            self._found |= found
            text = json.dumps({"format": FORMAT, "files": self._found})
            write_texts({_name(self._program): text}, self._folder)
