"""A sweep packed for the head: the search-space file, and the files that it refers to."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from nets.usercode.search import Search
from orchestrator.study.file import StudyFile
from orchestrator.study.layers import Layer, assignments
from orchestrator.study.settings import Settings
from orchestrator.trainers import schemas

CARRIED = (
    "model.weights",
    "model.config",
    "train.recipe",
    "data.subset",
    "data.slices.",
    "synthetic.source_list",
    "synthetic.inception",
)
"""Keys that name files small enough to send. Datasets stay where they are."""
_IMPORT_PATH = re.compile(r'"(\w[\w.]*):\w[\w.]*"')


class Bundle:
    """Unpacked on the head, it is both the current folder and the search-space file's."""

    def __init__(self, path: Path, given: Layer) -> None:
        self._path, self._sent, self._rewritten = path, dict[Path, str](), False
        space, self._schema = StudyFile(path, schemas()).space, given.schema
        content = self._content = space.model_dump(mode="json", exclude_unset=True)
        self._modules = _own_modules(content, given.keys)
        self._dimensions = content.get("search", {}).get("space", {})
        for name in self._dimensions:
            if "." in name:
                self._move_choices(name, name)
        content["settings"] = self._section("settings", space.settings)
        for name, keys in space.datasets.items():
            content["datasets"][name] = self._section(f"datasets.{name}", keys)
        if quick := space.quick.model_extra:
            own = {key: value for key, value in content["quick"].items() if key not in quick}
            content["quick"] = own | self._section("quick", quick)
        for factor, levels in space.factors.items():
            for level, keys in levels.items():
                content["factors"][factor][level] = self._section(f"factors.{factor}.{level}", keys)
        keys = {key: self._move(key, value, given.base) for key, value in given.keys.items()}
        self.sets = [_assignment(self._schema, key, value) for key, value in keys.items()]
        self.arguments = [f"./{path.name}", *(f"--set={each}" for each in self.sets)]
        """The file and the command line's keys, as the head must be given them."""

    def _section(self, origin: str, keys: Mapping[str, Any]) -> dict[str, Any]:
        layer = Layer.read(self._schema, f"{self._path}, {origin}", keys, self._path.parent)
        moved = {key: self._move(key, value, layer.base) for key, value in layer.keys.items()}
        self._rewritten |= moved != layer.keys
        return moved

    def _move_choices(self, name: str, key: str) -> None:
        if choices := self._dimensions[name].get("choices"):
            moved = [self._move(key, choice, self._path.parent) for choice in choices]
            self._rewritten |= moved != choices
            self._dimensions[name]["choices"] = moved

    def _move(self, key: str, value: Any, base: Path) -> Any:
        """The value that means the same on the head. A file that is not here may be there."""
        if isinstance(value, list):
            return [self._move(key, item, base) for item in value]
        if not isinstance(value, str) or value in self._sent.values():
            return value
        if value.startswith("$") and value[1:] in self._dimensions:
            self._move_choices(value[1:], key)
            return value
        absolute = Layer(self._schema, str(self._path), {key: value}, base).anchored()[key]
        if key.startswith(CARRIED) and (file := Path(absolute)).is_absolute() and file.exists():
            return self._sent.setdefault(file, f"sent-files/{len(self._sent)}/{file.name}")
        return value if value.startswith(("/", "~")) else absolute

    def write(self, file: IO[bytes]) -> None:
        with ZipFile(file, "w", strict_timestamps=False) as archive:
            if self._rewritten:
                content = json.dumps(self._content, indent=1, ensure_ascii=False)
                archive.writestr(self._path.name, content)
            else:
                archive.write(self._path, self._path.name)
            add(archive, [*self._sent.items(), *self._modules.items()])


def _own_modules(*settings: object) -> dict[Path, str]:
    """The modules and whole packages that `package.module:name` values lead to, and the files
    that their source names, each with its path from the folder that they will be imported from.
    """
    search = Search(Path.cwd())
    files = search.modules(_IMPORT_PATH.findall(json.dumps(settings, ensure_ascii=False)))
    found = {
        Path(str(file).removesuffix(name), top): top
        for name, file in files.items()
        for top in [name.partition("/")[0]]
    }
    named = (path for text in search.texts if os.path.isfile(path := search.root / text))  # noqa: PTH113
    data = search.data(named).items()
    return found | {file: name for name, file in data if not found.keys() & file.parents}


def _assignment(schema: type[Settings], key: str, value: object) -> str:
    """The text that `--set` reads as this value. It takes paths and patterns without quotes."""
    quoted = f"{key}={json.dumps(value, ensure_ascii=False)}"
    return quoted if assignments(schema, [quoted]).keys == {key: value} else f"{key}={value}"


def add(archive: ZipFile, entries: Iterable[tuple[Path, str]]) -> None:
    """Files or whole folders, each under the name that it is paired with."""
    for root, name in entries:
        for path in (root, *sorted(root.rglob("*"))):
            relative = path.relative_to(root)
            if path.is_file() and "__pycache__" not in relative.parts:
                archive.write(path, Path(name, relative))
