"""All that is needed to start a program on any node."""

import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from nets.errors import InputError
from orchestrator.release import ROOT
from orchestrator.trainers.contract import Context
from orchestrator.trainers.programs.code.files import check_unchanged
from orchestrator.trainers.programs.code.mirror import Mirror
from orchestrator.trainers.programs.code.snapshot import Snapshot
from orchestrator.trainers.programs.interpreter import search_path
from orchestrator.trainers.programs.program import Program, fill

THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "LOKY_MAX_CPU_COUNT"),
    *("OPENCV_FOR_THREADS_NUM", "TF_NUM_INTRAOP_THREADS"),
)


@dataclass(frozen=True)
class Launch:
    program: Program
    snapshot: Snapshot
    python: str
    """Empty for the interpreter that runs this project, wherever a node has it."""

    def _stored(self, path: Path) -> str:
        return f"inputs/{self.snapshot.files[path].checksum}"

    def send_large_files(self, context: Context) -> None:
        """Called on the driver. With the workspace for storage, there is no other node."""
        storage = context.storage
        for path in self.snapshot.sent if storage.local("") != context.workspace.root else ():
            if not storage.exists(name := f"{self._stored(path)}/{path.name}"):
                check_unchanged(path, self.snapshot.files[path], context.workspace)
                storage.put(path, name)

    def stand_ins(self, context: Context) -> dict[Path, Path]:
        """For the large files that this node lacks."""
        found = {}
        for path in (path for path in self.snapshot.sent if not os.path.lexists(path)):
            name = self._stored(path)
            folder = context.storage.local(name) or context.workspace.datasets / name
            if not (folder / path.name).exists():
                context.storage.fetch(name, folder)
            found[path] = folder / path.name
        return found


class Setup:
    """A launch, laid out in the empty folder `scratch`. `values` fill its other placeholders."""

    def __init__(
        self, launch: Launch, scratch: Path, stand_ins: Mapping[Path, Path], **values: JsonValue
    ) -> None:
        program, self._python = launch.program, launch.python or sys.executable
        if not Path(self._python).exists():
            raise InputError(f"trainer.python: this node has no {self._python}. Install it there.")
        self._program, self.mirror = program, Mirror(launch.snapshot, scratch, stand_ins)
        # Each in a folder of its own, since Python imports from its script's folder first.
        settings, runner, spare = scratch / "settings.json", scratch / "runner", scratch / "spare"
        settings.write_text(json.dumps(self._redirected(dict(program.settings))), encoding="utf-8")
        runner.mkdir()
        spare.mkdir()
        if program.runner and (ROOT / program.runner).is_dir():
            runner = shutil.copytree(ROOT / program.runner, runner / program.runner.name)
        elif program.runner:
            runner = shutil.copyfile(ROOT / program.runner, runner / "run-trial.py")
        self._values = {
            "python": self._python,
            "runner": str(runner),
            "scratch": str(spare),
            "settings": str(settings),
            "libraries": ",".join(launch.snapshot.libraries),
            **values,
            **program.values,
        }

    def _redirected(self, value: JsonValue) -> JsonValue:
        if isinstance(value, dict):
            return {key: self._redirected(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._redirected(each) for each in value]
        return self.mirror.redirected(value) if isinstance(value, str) else value

    def arguments(self, templates: Sequence[str]) -> list[str]:
        first, *rest = (self.mirror.redirected(fill(each, self._values)) for each in templates)
        if first in ("python", "python3"):
            first = self._python
        elif "/" not in first and not shutil.which(first, path=search_path(self._python)):
            first = f"./{first}" if (self.mirror.folder / first).exists() else first
        return [os.path.expanduser(first), *rest]  # noqa: PTH111 - a Path would drop the `./`

    def environment(self, threads: int, gpu: bool) -> Mapping[str, str]:
        """Ray has already narrowed CUDA_VISIBLE_DEVICES to a worker's own GPU."""
        # A program that uses Ray itself must not take itself for one of the sweep's workers.
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "TUNE_"))}
        imports = [*map(str, self.mirror.import_path), *filter(None, [os.getenv("PYTHONPATH")])]
        return {
            **variables,
            **dict.fromkeys(THREAD_VARIABLES, str(threads)),
            **({} if gpu else {"CUDA_VISIBLE_DEVICES": ""}),
            **({"PYTHONPATH": os.pathsep.join(imports)} if imports else {}),
            "PATH": search_path(self._python),
            "PWD": str(self.mirror.folder),
            "PYTHONHASHSEED": str(self._values["seed"]),
            "PYTHONUNBUFFERED": "1",
            **{name: fill(text, self._values) for name, text in self._program.environment.items()},
        }
