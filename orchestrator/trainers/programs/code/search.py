"""Following a program's arguments to all the files that it may run or read.

A missed file would give stale results, and one too many only retrains. So in doubt it counts.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import filterfalse
from pathlib import Path

from orchestrator.trainers.programs.code import kinds
from orchestrator.trainers.programs.code.files import Files, normal
from orchestrator.trainers.programs.code.mentions import Mentions
from orchestrator.trainers.programs.interpreter import Interpreter

LEVELS_UP = 3
_MODULE = re.compile(r"([^\W\d]\w*(?:\.[^\W\d]\w*)*)(:[\w.]+)?")
_FILE_NAME = re.compile(r"[\w./-]+\.[A-Za-z]\w{0,10}")
_PATTERN = re.compile(r"[^*]*[^*/]/.*|.*\.\w+")
"""One that says where its files are, or how they end. Others are mostly messages."""


class Search:
    """`folder` is the study's. `ignored` are files and folders that never count, and `written`
    those that the program's runs write. Without `guess`, texts in files name nothing."""

    def __init__(
        self,
        folder: Path,
        files: Files,
        interpreter: Interpreter,
        ignored: Collection[Path] = (),
        written: Collection[Path] = (),
        guess: bool = True,
    ) -> None:
        self.folder, self._files, self._interpreter = folder, files, interpreter
        self._ignored, self._written, self._guess = ignored, written, guess
        self.found: set[Path] = set()
        self.named: set[Path] = set()
        """The files that the arguments and settings name themselves."""
        self.outputs: set[Path] = set()
        """Those of `written` that would otherwise have counted."""
        self.installed: dict[str, list[Path]] = {}
        """By name, the user's own modules that the interpreter finds, such as editable installs."""
        self.libraries: dict[str, str] = {}
        self.absolute: set[Path] = set()
        """What is named by an absolute path, and so is not read from the snapshot."""
        self.absent: set[Path] = set()
        """What is named and is not there, or is empty. Runs may be about to write it."""
        self.folders: set[Path] = set()
        """Those whose files all count."""
        self.too_large: set[Path] = set()
        self._roots, self._bases = {folder}, {folder}
        """Where imports start from, and where relative paths do."""
        self._results: set[Path] = set()
        self._arguments: set[str] = set()
        self._imports: set[str] = set()
        self._texts: set[str] = set()
        self._tried: set[tuple[Path, str]] = set()
        self._unread: list[Path] = []
        self._edits_path = False

    def follow(self, start: Mentions, arguments: Iterable[str]) -> None:
        """`start` is what the command mentions, and `arguments` are whole ones and settings."""
        self._arguments = set(arguments)
        for text in sorted(self._arguments):
            if self._files.is_file(path := self._path(self.folder, text)):
                self.named.add(path)
                self._add(path, exact=True)
            self._texts.add(text)
        self._take(start, self.folder / "command")
        growing: tuple[set, ...] = (
            self.found,
            self._roots,
            self._bases,
            self._imports,
            self._texts,
        )
        sizes = None
        while sizes != (sizes := list(map(len, growing))):
            self._resolve()
            while self._unread:
                self._read(self._unread.pop())

    def holds(self, path: Path) -> bool:
        """Whether it is part of the study's folder."""
        carried = self.folder / kinds.CARRIED
        return path.is_relative_to(self.folder) and not path.is_relative_to(carried)

    def _read(self, path: Path) -> None:
        found = self._files.mentions(path)
        if not self._guess:
            found = Mentions(imports=found.imports)
        elif any(map(path.is_relative_to, self._packages_elsewhere())):
            # All of such a package counts already. It may still read the study's files.
            self._imports |= {name for name in found.imports if name[0] != "."}
            self._texts |= set(filter(_FILE_NAME.fullmatch, found.texts))
            return
        self._take(found, path)

    def _packages_elsewhere(self) -> Iterator[Path]:
        places = (place for places in self.installed.values() for place in places)
        return (p for p in places if self._files.is_folder(p) and not self.holds(p))

    def _take(self, found: Mentions, path: Path) -> None:
        for name in found.imports:
            if level := len(name) - len(name.lstrip(".")):
                self._import(normal(path.joinpath(*[".."] * level)), name[level:])
            else:
                self._imports.add(name)
        self._texts |= found.texts
        if found.texts:
            self._bases.add(path.parent)
        if found.looks_up:
            self._bases |= set(path.parents[1 : LEVELS_UP + 1])
        self._edits_path |= found.edits_path
        if found.loads_code:
            for folder in filterfalse(self._is_common, {self.folder, path.parent}):
                for each in self._files.sources(folder):
                    self._add(each)

    def _resolve(self) -> None:
        for base in sorted(self._bases):
            for text in sorted(self._texts):
                if (base, text) not in self._tried:
                    self._tried.add((base, text))
                    self._name(base, text)
        if self._edits_path:
            self._roots |= self._bases
        matches = filter(None, map(_MODULE.fullmatch, self._texts))
        modules = {match[1] for match in matches if match[2] or "." in match[1]}
        for name in sorted(self._imports | modules):
            here = [root for root in sorted(self._roots) if self._import(root, name)]
            if name in self._imports or not kinds.is_code(Path(name)):
                self._look_up(name, here, imported=name in self._imports)

    def _path(self, base: Path, text: str) -> Path:
        return normal(base / os.path.expanduser(text))  # noqa: PTH111 - any text may come here

    def _name(self, base: Path, text: str) -> None:
        """Count what `text` would name if it were a path from `base`."""
        text = re.sub(r"^(\*+/)+", "", text)
        if text.startswith("/") and text.count("/") == 1:  # The end of a path, as in x + "/a.csv".
            text = text[1:]
        path, absolute = self._path(base, text), text.startswith(("/", "~"))
        if not text or self._is_foreign(path):
            return
        if "*" in text:
            if _PATTERN.fullmatch(text) and not (absolute and "*" in path.parts[1]):
                self._guess_at(base, self._files.matching(base, text) or ())
            return
        if absolute and not self.folder.is_relative_to(path) and not self._is_common(path):
            self.absolute.add(path)
        if self._files.is_file(path):
            self._add(path, exact=True)
            if kinds.suffix(path) == ".py":
                self._roots.add(path.parent)
        elif self._files.is_folder(path):
            self._enter(path)
        else:
            if absolute or _FILE_NAME.fullmatch(text):
                self.absent.add(path)
            # As in `--config small`. The words of source code would match too many results.
            endings = kinds.CONFIG if text in self._arguments else kinds.CONFIG - {".json"}
            self._guess_at(base, (Path(f"{path}{ending}") for ending in endings))

    def _guess_at(self, base: Path, paths: Iterable[Path]) -> None:
        """In a folder of results, only a file's whole name makes it count."""
        for path in () if base in self._results else paths:
            among_outputs = any(folder in self._written for folder in path.parents)
            if self._files.is_file(path) and not (among_outputs or self._is_foreign(path)):
                self._add(path)

    def _enter(self, folder: Path) -> None:
        if self._is_common(folder):
            return
        self._bases.add(folder)
        if self.folder.is_relative_to(folder):
            return
        if folder in self._written:
            self.outputs.add(folder)
        if folder in self._written or kinds.holds_results(folder):
            self._results.add(folder)
        else:
            self.add_folder(folder)

    def add_folder(self, folder: Path) -> None:
        if (below := self._files.below(folder)) is None:
            self.too_large.add(folder)
            return
        self.folders.add(folder)
        for path in below:
            self._add(path)

    def _is_common(self, folder: Path) -> bool:
        """Whether it holds everybody's files, and so is no project's."""
        shared = (Path.home(), Path(tempfile.gettempdir()))
        return folder != self.folder and any(each.is_relative_to(folder) for each in shared)

    def _is_foreign(self, path: Path) -> bool:
        if any(map(path.is_relative_to, self._ignored)):
            return True
        if kinds.is_system(path) and not path.is_relative_to(self.folder.parent):
            return True
        own = (each for each in (path, *path.parents) if not self.folder.is_relative_to(each))
        there = filter(self._files.is_folder, own)
        return any(kinds.is_environment(each) or each.name == ".git" for each in there)

    def _add(self, path: Path, *, exact: bool = False) -> None:
        """Notes count only where their `exact` name is given, since a prompt may be one."""
        if path in self.found or any(map(path.is_relative_to, self._ignored)):
            return
        if path in self._written:
            self.outputs.add(path)
            return
        if kinds.suffix(path) in kinds.LOGS or (kinds.is_note(path) and not exact):
            return
        if not os.access(path, os.R_OK) or self._files.is_study(path):
            return
        if not (self._files.file(path).size or kinds.is_source(path)):
            self.absent.add(path)
            return
        self.found.add(path)
        if kinds.is_code(path) or not path.suffix:
            self._unread.append(path)

    def _module(self, root: Path, name: str) -> Path | None:
        endings = ("/__init__.py", *EXTENSION_SUFFIXES, ".py")
        paths = (f"{root}/{name.replace('.', '/')}{ending}" for ending in endings)
        return next(map(Path, filter(self._files.is_file, paths)), None)

    def _import(self, root: Path, name: str) -> bool:
        """Count the module and the packages that hold it. Returns whether there was any."""
        steps = name.split(".")
        names = [".".join(steps[:count]) for count in range(1, len(steps) + 1)]
        names.append(f"{name}.__main__")
        if name.endswith("*"):  # `__all__` may list modules that nothing else imports.
            package = root.joinpath(*steps[:-1])
            names += [".".join([*steps[:-1], each.stem]) for each in package.glob("*.py")]
        found = list(filter(None, (self._module(root, each) for each in names)))
        for path in found:
            self._add(path)
        return bool(found)

    def _look_up(self, name: str, here: list[Path], *, imported: bool) -> None:
        """Ask the interpreter, unless the roots in `here` have a module that hides its own."""
        top = name.partition(".")[0]
        installed = self._interpreter.find(top)
        if here and not any(place.parent in here for place in installed.places):
            for root in filter(self.absolute.__contains__, here):  # For nodes that lack it.
                own = self._module(root, top) or root / top / "__init__.py"
                self.installed[top] = [own.parent if own.stem == "__init__" else own]
            return
        if installed.version and imported:
            self.libraries[top] = installed.version
        if installed.places:
            self.installed[top] = list(installed.places)
        for place in installed.places:
            if self._files.is_file(place):
                self._add(place)
            elif self._guess and self.holds(place) and place.name == top:
                self._import(place.parent, name)
            elif place not in self.folders:
                self.add_folder(place)
