"""The user's folder, from which snapshots are taken for as long as a study runs."""

import json
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from orchestrator.study.identity import digest
from orchestrator.trainers.programs.code.files import Files, normal
from orchestrator.trainers.programs.code.kinds import CARRIED, is_source, is_system
from orchestrator.trainers.programs.code.mentions import Mentions, mentions, of_command, of_python
from orchestrator.trainers.programs.code.outputs import known_outputs
from orchestrator.trainers.programs.code.search import Search
from orchestrator.trainers.programs.code.snapshot import Snapshot, take
from orchestrator.trainers.programs.interpreter import Interpreter, find_executable
from orchestrator.trainers.programs.program import Program, fill, placeholders
from orchestrator.words import texts_in
from orchestrator.workspace import Workspace

_UNKNOWN = "\0"
"""Stands for a placeholder whose value names no file of the user's."""


class Project:
    def __init__(self, study_file: Path, workspace: Workspace) -> None:
        self.folder, self._workspace = study_file.parent.resolve(), workspace
        self._ignored = [self.folder / study_file.name]
        if self.folder.is_relative_to(workspace.root):
            self._ignored += [workspace.trials, workspace.studies, workspace.artifacts]
        else:
            self._ignored.append(workspace.root)
        self._files = Files(workspace.fingerprints)
        self._interpreter, self._outputs = cache(Interpreter), cache(known_outputs)
        self._snapshots: dict[str, Snapshot] = {}

    def interpreter(self, python: str, *last: Path, audited: Sequence[str] = ()) -> Interpreter:
        return self._interpreter(python, self.folder / CARRIED, *last, audited=tuple(audited))

    def scope(self, program: Program) -> str:
        """The same for a program whatever its settings, and different for another one."""
        scripts = [each for each in program.arguments if is_source(Path(each))]
        module = [b for a, b in zip(program.arguments, program.arguments[1:]) if a == "-m"]  # noqa: B905
        return digest([str(self.folder), program.arguments[0], scripts, module, program.imports])

    def snapshot(self, program: Program, python: str, listed: Sequence[str] | None) -> Snapshot:
        """`listed` is `trainer.code`."""
        values = dict.fromkeys(placeholders(program.arguments), _UNKNOWN)
        # A number may be part of a file's name, but alone it names none.
        numbers = {f"{{{k}}}" for k, v in program.values.items() if isinstance(v, int | float)}
        templates = [each for each in program.arguments if each not in numbers]
        arguments = [fill(each, values | dict(program.values)) for each in templates]
        texts = [*texts_in(dict(program.values)), *texts_in(dict(program.settings))]
        key = json.dumps([arguments, texts, program.imports, python, listed])
        if key not in self._snapshots:
            written = self._outputs(self._workspace.root, self.scope(program))
            interpreter = self.interpreter(python, *program.folders, audited=program.audited)
            ignored = [*self._ignored, *program.ignored]
            search = Search(self.folder, self._files, interpreter, ignored, written, program.guess)
            start = self._mentions(arguments, python)
            start.imports |= set(program.imports)
            whole = {*texts, *arguments, *(each.partition("=")[2] for each in arguments)}
            search.follow(start, (each for each in whole if each and each.isprintable()))
            self._snapshots[key] = take(search, self._files, written, listed)
        return self._snapshots[key]

    def _mentions(self, arguments: Sequence[str], python: str) -> Mentions:
        # What starts with a placeholder such as {out} lies in the trial's own folder.
        line = re.sub(rf"(?<![^\s=\"']){_UNKNOWN}\S*", "", " ".join(arguments))
        found = of_command(line.replace(_UNKNOWN, "*"))
        found.edits_path = bool(re.search(r"PYTHONPATH|sys\.path|\bcd ", line))
        if "-c" in arguments[:-1]:
            inline = of_python(arguments[arguments.index("-c") + 1].replace(_UNKNOWN, "0").encode())
            found.imports |= inline.imports
        tool = find_executable(arguments[0], self.folder, python)
        if tool and tool.is_file() and not is_system(tool) and "python" not in tool.name:
            if tool.parent == Path(python).parent:  # A package's command, such as `torchrun`.
                with tool.open("rb") as file:
                    found.imports |= mentions(tool, file.read(1 << 16)).imports
            else:
                found.texts.add(os.path.relpath(normal(tool), self.folder))
        return found
