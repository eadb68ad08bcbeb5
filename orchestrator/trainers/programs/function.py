"""The `function` trainer: a Python function, called in a process of its own."""

import re
from pathlib import Path

from nets.errors import InputError
from orchestrator.study.plan import Levels
from orchestrator.trainers.programs.code.kinds import CARRIED
from orchestrator.trainers.programs.program import Program
from orchestrator.trainers.programs.settings import FunctionSettings
from orchestrator.trainers.programs.trainer import (
    Configurations,
    ProgramConfiguration,
    ProgramTrainer,
)

SUPPLIED = ("{settings}", "{seed}", "{out}", "{data}", "{libraries}")


class FunctionTrainer(ProgramTrainer):
    def program(self, settings: FunctionSettings) -> Program:
        call = settings.trainer.call
        return Program(
            arguments=("{python}", "{runner}", call, *SUPPLIED),
            settings=settings.given,
            runner=Path(__file__).parent / "scripts" / "call.py",
            version="function 1",
            imports=(call.partition(":")[0],),
            folders=(Path.cwd(),),
            epochs=settings.length(),
            advice="Return them from the function, as a dict of numbers by name.",
        )

    def check(self, configuration: ProgramConfiguration) -> None:
        snapshot, call = configuration.snapshot, configuration.program.arguments[2]
        module, _, name = call.partition(":")
        if module.partition(".")[0] in snapshot.libraries:
            return
        endings = tuple(f"/{module.replace('.', '/')}{end}" for end in (".py", "/__init__.py"))
        sources = [text for path, text in snapshot.copies.items() if str(path).endswith(endings)]
        if not (sources or module.partition(".")[0] in snapshot.installed):
            raise InputError(
                f"trainer.call: there is no module '{module}' in {snapshot.folder}, in the current "
                f"folder, or installed in {configuration.interpreter}. Correct it."
            )
        named = re.compile(rf"\b{name.partition('.')[0]}\b|import \*|__getattr__".encode())
        if sources and not any(map(named.search, sources)):
            raise InputError(f"trainer.call: the module '{module}' has no '{name}'. Correct it.")

    def sources(self, levels: Levels) -> dict[str, Path]:
        """A function imports from the study's folder, so what lies there needs no second copy."""
        found = super().sources(levels)
        twins = {f"{CARRIED}/{name}": path for name, path in found.items()}
        return {name: path for name, path in found.items() if twins.get(name) != path}

    def summary(self, grid: Configurations) -> str:
        program = grid[0].program
        given = ", ".join(f"{name}={value}" for name, value in program.settings.items())
        line = f"Baseline: {program.arguments[2]}{f' with {given}' if given else ''}."
        return f"{line}\n{super().summary(grid)}"
