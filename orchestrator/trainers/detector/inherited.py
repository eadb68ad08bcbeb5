"""Finding the trials that release 0.3.0 stored under another identity than today's.

Its digests held `train.validate_every`, and knew timm's networks, ImageNet weights and libraries
only by name. Such trials keep their identities. They are taken to be of the first code and weights
that ask for them, which is recorded so that no other version can have them too.
"""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from nets.files import atomic
from nets.models.base import ModelSpec
from nets.models.registry import own_kinds
from nets.usercode import Code, place_of
from orchestrator.study.identity import SEARCH_SEED, trial_identity
from orchestrator.workspace import Workspace


class Inherited:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._path = workspace, workspace.root / "inherited.json"

    @cached_property
    def _stored(self) -> tuple[set[str], set[int]]:
        """The identities of the workspace's trials, and each `validate_every` of its studies."""
        identities, intervals = {path.name for path in self._workspace.trials.glob("*")}, set[int]()
        for path in self._workspace.studies.glob("*.json"):
            text = path.read_text(encoding="utf-8")
            identities.update(re.findall(r'"identity":"(\w+)"', text))
            intervals.update(map(int, re.findall(r'"train\.validate_every":(\d+)', text)))
        return identities, intervals

    def digest(self, current: str, former: Callable[[int], str], validate_every: int) -> str:
        """`former` gives a configuration's digest in 0.3.0, for a value of `validate_every`."""
        identities, intervals = self._stored
        adopted = [old for old, new in self._read().items() if new == current]
        for each in (former(validate_every), current, *adopted, *map(former, sorted(intervals))):
            stored = any(trial_identity(each, seed) in identities for seed in (0, SEARCH_SEED))
            if stored and (each == current or each in adopted or self.adopt(each, current)):
                return each
        return current

    def _read(self) -> dict[str, str]:
        """Each adopted digest of 0.3.0, and the one that it stands for."""
        return json.loads(self._path.read_bytes())["digests"] if self._path.exists() else {}

    def adopt(self, former: str, current: str) -> bool:
        """False if another version of the code has taken it."""
        with FileLock(self._path.with_suffix(".lock")):
            adopted = {former: current} | self._read()
            with atomic(self._path) as partial:
                partial.write_text(json.dumps({"format": 1, "digests": adopted}))
        return adopted[former] == current


def former_source(spec: ModelSpec) -> str:
    """0.3.0's digest of the user's modules, which also held the file of a library's class."""
    if not (code := spec.code):
        return ""
    files = dict(code.files)
    for found in map(code.resolve, own_kinds(spec.config)):
        if not place_of(found):
            with suppress(OSError, TypeError):
                name = found.__module__.replace(".", "/")
                files[f"{name}.py"] = Path(inspect.getfile(found)).read_bytes()
    return Code(files).digest
