"""Naming the versions of a part: fingerprints that differ only by rounding share a name.

Run as a module, this records the fingerprints of built-in parts that have none yet.
"""

import json
import random
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from nets.errors import InputError
from nets.files import atomic
from nets.models.seeding import seeded
from orchestrator.release import training_checksum
from orchestrator.study.identity import digest
from orchestrator.trainers.behaviour.fingerprints import Fingerprint, Probe, alike
from orchestrator.trainers.behaviour.parts import OWN_MODULES, built_in_parts
from orchestrator.trainers.memo import remembered
from orchestrator.workspace import Workspace

RECORDED = Path(__file__).with_name("recorded.json")


@cache
def recorded() -> dict[str, Fingerprint]:
    return json.loads(RECORDED.read_bytes())["parts"]


def measure(probe: Probe) -> Fingerprint:
    """Runs it on one thread and fixed random streams, and leaves the process as it was."""
    threads, streams = torch.get_num_threads(), (random.getstate(), np.random.get_state())
    torch.set_num_threads(1)
    random.seed(0)
    np.random.seed(0)
    try:
        with seeded(0, "probe"), torch.enable_grad():
            return probe()
    finally:
        torch.set_num_threads(threads)
        random.setstate(streams[0])
        np.random.set_state(streams[1])


class Versions:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._names = workspace, dict[str, str]()
        self.fingerprints: dict[str, Fingerprint] = {}
        """Of the parts that were asked about."""

    def of(self, parts: Mapping[str, Probe]) -> dict[str, str]:
        """The version of each part, less the built-in ones that compute what was recorded."""
        for part in parts.keys() - self._names.keys():
            self.fingerprints[part] = found = self._found(part, parts[part])
            self._names[part] = "" if _as_recorded(part, found) else self._name(part, found)
        return {part: self._names[part] for part in parts if self._names[part]}

    def _found(self, part: str, probe: Probe) -> Fingerprint:
        """An unedited built-in part is measured once for each installation."""
        found = cache(partial(_fingerprint, part, probe))
        unedited = part in recorded() and remembered(
            self._workspace, part, lambda: _as_recorded(part, found())
        )
        return recorded()[part] if unedited else found()

    def _name(self, part: str, found: Fingerprint) -> str:
        folder = self._workspace.fingerprints / digest(part)
        for path in sorted(folder.glob("[!.]*.json")):
            if alike(json.loads(path.read_bytes())["fingerprint"], found):
                return path.stem
        # Rounded, the name is the same in other workspaces. That must not hide a small change here.
        name = digest({key: [f"{value:.4g}" for value in each] for key, each in found.items()})
        name = digest(found) if (folder / f"{name}.json").exists() else name
        with atomic(folder / f"{name}.json") as file:
            file.write_text(json.dumps({"format": 1, "part": part, "fingerprint": found}))
        return name


def _as_recorded(part: str, found: Fingerprint) -> bool:
    return part in recorded() and bool(alike(recorded()[part], found))


def _fingerprint(part: str, probe: Probe) -> Fingerprint:
    """Where there is none, the text of the code has to stand for what it computes."""
    try:
        found = measure(probe)
        # The user's module may draw from a generator of its own, and never repeat.
        if part in recorded() or alike(found, measure(probe)):
            return found
    except InputError:
        raise
    except Exception:  # Edited code, or the user's, may not take a probe's input.
        pass
    if part.startswith(OWN_MODULES):  # Their text is in the identity already.
        return {}
    return {f"text {training_checksum()}": [0.0, 0.0]}


def record() -> None:
    """A recorded fingerprint is never replaced: stored trials were trained by what it describes."""
    parts = {
        part: recorded().get(part) or measure(probe) for part, probe in built_in_parts().items()
    }
    lines = ",\n".join(f"{json.dumps(part)}: {json.dumps(parts[part])}" for part in sorted(parts))
    RECORDED.write_text(f'{{"format": 1, "parts": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    record()
