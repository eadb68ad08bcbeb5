"""The `command` trainer: any program, given as an argument list."""

import os
import re
import shlex

from nets.errors import InputError
from orchestrator.trainers.programs.interpreter import find_executable, find_python
from orchestrator.trainers.programs.program import Program, fill, placeholders
from orchestrator.trainers.programs.settings import SUPPLIED, CommandSettings, ProgramSettings
from orchestrator.trainers.programs.trainer import (
    Configurations,
    ProgramConfiguration,
    ProgramTrainer,
)

_PYTHON = re.compile(r"(.*/)?python[\d.]*")


class CommandTrainer(ProgramTrainer):
    def program(self, settings: CommandSettings) -> Program:
        run, values = settings.trainer.run, settings.values()
        used = placeholders(run)
        return Program(
            arguments=run,
            values={name: values[name] for name in used if name not in SUPPLIED},
            settings=settings.given if "settings" in used else {},
            epochs=settings.length(),
            advice="Append a JSON object with a number for each to {out}/metrics.jsonl.",
        )

    def python(self, settings: CommandSettings) -> str:
        """`python` and `python3` mean `trainer.python`. Any other interpreter is taken as named."""
        first = _filled(settings)[0]
        if first in ("python", "python3") or not _PYTHON.fullmatch(first):
            return super().python(settings)
        if not (found := find_executable(first, self.project.folder)):
            raise InputError(f"trainer.run: there is no interpreter '{first}'. Correct it.")
        return find_python(str(found), self.project.folder)

    def check(self, configuration: ProgramConfiguration) -> None:
        arguments, python = _filled(configuration.settings), configuration.interpreter
        first, folder = arguments[0], self.project.folder
        if _PYTHON.fullmatch(first):
            script = next((each for each in arguments[1:] if each not in ("-u", "-B")), "")
            if script.endswith(".py") and "{" not in script and not (folder / script).is_file():
                raise InputError(
                    f"trainer.run: there is no {folder / script}. Correct it: a relative path "
                    "starts from the study file's folder."
                )
        elif not (found := find_executable(first, folder, python)):
            raise InputError(
                f"trainer.run: there is no program '{first}' on PATH or in {folder}. Give the "
                "program and each of its arguments as separate items."
            )
        elif not (found.is_file() and os.access(found, os.X_OK)):
            raise InputError(
                f"trainer.run: {found} is not executable. Put its interpreter first, as in "
                "[python, train.py, ...], or use chmod +x."
            )

    def summary(self, grid: Configurations) -> str:
        line = re.sub(r"'(\{\w+\})'", r"\1", shlex.join(_filled(grid[0].settings)))
        return f"Baseline: {line}\n{super().summary(grid)}"


def _filled(settings: ProgramSettings) -> list[str]:
    """The arguments, with the settings' values in them."""
    assert isinstance(settings, CommandSettings)
    values = settings.values() | {name: f"{{{name}}}" for name in SUPPLIED}
    return [fill(each, values) for each in settings.trainer.run]
