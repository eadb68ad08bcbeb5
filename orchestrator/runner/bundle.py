"""A study packed for another machine: its file, and the files that it refers to."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from nets.usercode.search import Search
from orchestrator.datasets.parts import NO_DATA, grouped
from orchestrator.study.file import StudyFile
from orchestrator.study.layers import Layer, assignments
from orchestrator.study.plan import Overrides, Plan
from orchestrator.study.settings import RESERVED, OpenSettings, Settings
from orchestrator.trainers import trainer_class
from orchestrator.trainers.contract import Hardware
from orchestrator.workspace import Workspace
from orchestrator.yamlfile import as_yaml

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
SENT = "sent-files/"
_IMPORT_PATH = re.compile(r'"(\w[\w.]*):\w[\w.]*"')


class Bundle:
    """Unpacked, it is both the current folder and the search-space file's."""

    def __init__(
        self,
        file: StudyFile,
        *given: Layer,
        sources: Mapping[str, Path] | None = None,
        carried: tuple[str, ...] = CARRIED,
        data: str = "",
    ) -> None:
        """`given` are the command line's keys for each trainer, and `sources` `program_files`.

        `data` is a dataset that the command line will name, so that the file need not change.
        """
        path, self._carried, self._data = file.path, carried, data
        self._sources = sources = sources or {}
        above = max((Path(name).parts.count("..") for name in sources), default=0)
        # A path from the current folder may lead further up than the study's folder is deep.
        parents = ["above"] * above + list(path.resolve().parent.parts[1:])
        self.folder = "/".join(parents[len(parents) - above :])
        """Where it lies in the archive, which has room above it for `../common`."""
        self._path, self._rewritten = path, False
        self.sent: dict[str, Path] = {}
        """The files that the `carried` keys name, by their paths from `folder`."""
        space, self._schemas = file.space, list(file.schemas.values())
        typed = {key: value for layer in given for key, value in layer.keys.items()}
        content = space.model_dump(mode="json", exclude_unset=True)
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
        keys = {key: self._move(key, value, Path.cwd()) for key, value in typed.items()}
        self.sets = [_assignment(self._reader(k, value), k, value) for k, value in keys.items()]
        self.arguments = [f"./{path.name}", *(f"--set={each}" for each in self.sets)]
        """The file and the command line's keys, as the head must be given them."""
        self.keys = [content, keys]
        """The same, as values."""
        self.text = as_yaml(content, file.origin) if self._rewritten else file.source
        """Of the study's file."""

    def _section(self, origin: str, keys: Mapping[str, Any]) -> dict[str, Any]:
        moved = {key: value for key, value in keys.items() if key.partition(".")[0] == "trainer"}
        rest = [item for item in keys.items() if item[0] not in moved]
        for schema, own in grouped(rest, lambda item: self._reader(*item)).items():
            layer = Layer.read(schema, f"{self._path}, {origin}", dict(own), self._path.parent)
            moved |= {key: self._move(key, value, layer.base) for key, value in layer.keys.items()}
            self._rewritten |= any(moved[key] != value for key, value in layer.keys.items())
        return moved

    def _reader(self, key: str, value: Any) -> type[Settings]:
        """The settings, among those of the study's trainers, that this key belongs to."""
        return max(self._schemas, key=lambda each: (each.declares(key, value), each.accepts(key)))

    def _move_choices(self, name: str, key: str) -> None:
        if choices := self._dimensions[name].get("choices"):
            moved = [self._move(key, choice, self._path.parent) for choice in choices]
            self._rewritten |= moved != choices
            self._dimensions[name]["choices"] = moved

    def _move(self, key: str, value: Any, base: Path) -> Any:
        """The value that means the same on the head. A file that is not here may be there."""
        if isinstance(value, list):
            return [self._move(key, item, base) for item in value]
        if not isinstance(value, str) or (value.startswith(SENT) and value in self.sent):
            return value
        if value.startswith("$") and value[1:] in self._dimensions:
            self._move_choices(value[1:], key)
            return value
        absolute = Layer(self._reader(key, value), str(self._path), {key: value}, base).anchored()[
            key
        ]
        if (key, absolute) == ("data.path", self._data):
            return value
        if (
            key.startswith(self._carried)
            and (file := Path(absolute)).is_absolute()
            and file.exists()
        ):
            return self._send(file, value, base)
        is_own = not key.startswith(RESERVED) and self._reader(key, value).is_path(key, value)
        if is_own and any(each.parent == Path(absolute).parent for each in self._sources.values()):
            return os.path.relpath(absolute, self._path.parent.resolve())
        return value if value.startswith(("/", "~")) else absolute

    def _send(self, file: Path, value: str, base: Path) -> str:
        """A file that is named from inside the study's folder keeps its place."""
        name = os.path.normpath(value)
        if base.resolve() == self._path.parent.resolve() and not name.startswith(("/", "~", "..")):
            self.sent[name] = file
            return value
        known = (name for name, path in self.sent.items() if path == file)
        name = next(known, f"{SENT}{len(self.sent)}/{file.name}")
        self.sent[name] = file
        return name

    def write(self, file: IO[bytes]) -> None:
        with ZipFile(file, "w", strict_timestamps=False) as archive:
            archive.writestr(str(Path(self.folder, self._path.name)), self.text)
            named = [*sorted(self._sources.items()), *self.sent.items()]
            entries = [*((path, name) for name, path in named), *_own_modules(self.keys).items()]
            add(archive, [(path, os.path.normpath(Path(self.folder, n))) for path, n in entries])


def program_files(file: StudyFile, overrides: Overrides, workspace: Workspace) -> dict[str, Path]:
    """What the trainers with settings of the user's own need, as `Trainer.sources`."""
    kinds = [kind for kind, schema in file.schemas.items() if issubclass(schema, OpenSettings)]
    if not kinds:
        return {}
    # The dataset may be on the cluster alone, and decides none of the code.
    sets = [each for each in overrides.sets if not each.startswith("data.")]
    plan = Plan(file, replace(overrides, sets=sets, data="."))
    hardware = Hardware(device="", gpu=False, precision="fp32")
    trainers = {kind: trainer_class(kind)(plan, NO_DATA, hardware, workspace) for kind in kinds}
    searched = (next(plan.nearest(n, v), None) for n, vs in plan.options().items() for v in vs)
    found: dict[str, Path] = {}
    for levels in [*plan.grid().values(), *filter(None, searched)]:
        if trainer := trainers.get(plan.kind_of(levels)):
            found |= trainer.sources(levels)
    return found


def import_paths(*settings: object) -> list[str]:
    """The modules of the `package.module:name` values among these."""
    return _IMPORT_PATH.findall(json.dumps(settings, ensure_ascii=False))


def _own_modules(settings: object) -> dict[Path, str]:
    """The modules and whole packages that `package.module:name` values lead to, and the files
    that their source names, each with its path from the folder that they will be imported from.
    """
    search = Search(Path.cwd())
    files = search.modules(import_paths(settings))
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
    """Files or whole folders, each under the name that it is paired with. The first wins."""
    taken = set(map(Path, archive.namelist()))
    for root, name in entries:
        for path in (root, *sorted(root.rglob("*"))):
            relative = path.relative_to(root)
            target = Path(name, relative)
            if path.is_file() and "__pycache__" not in relative.parts and target not in taken:
                taken.add(target)
                archive.write(path, target)
