"""Importing the user's modules under private names, so that several versions can share a process.

There `gates` becomes `own_code_3.gates`. It cannot collide with another snapshot's `gates`, and a
user's `nets` cannot collide with ours.
"""

import builtins
import importlib
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from nets.errors import InputError

_numbers = itertools.count()
_shown: dict[str, str] = {}
"""For each source file that was imported here, the name by which the user knows it."""


class Importer:
    """`folders` gives the folders that hold a top-level module of the user's, or none."""

    def __init__(self, folders: Callable[[str], list[str]]) -> None:
        self._folders, self._package = folders, f"own_code_{next(_numbers)}"
        self.imported: set[str] = set()
        """The real names of the modules that the user's code has asked for."""
        # The user's code gets its own `import` statement and `importlib.import_module`.
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(vars(importlib), import_module=self._import_module)
        package = sys.modules[self._package] = ModuleType(self._package)
        package.__path__ = []
        sys.meta_path.insert(0, self)

    def resolve(self, path: str) -> Any:
        module, _, attributes = path.partition(":")
        try:
            found = self._import_module(module)
            for attribute in attributes.split("."):
                found = getattr(found, attribute)
        except (Exception, SystemExit) as error:  # Importing runs the user's code.
            reason = located(error).replace(f"{self._package}.", "")
            absent = isinstance(error, ImportError | AttributeError | ValueError | TypeError)
            advice = " Write package.module:name, with the package installed or in this folder."
            advice = advice if absent and not users_line(error) else ""
            raise InputError(f"cannot import '{path}' ({reason}).{advice}") from error
        return found

    def _private(self, name: str) -> str:
        if name.startswith(f"{self._package}."):
            return name
        self.imported.add(name)
        return f"{self._package}.{name}" if self._folders(name.partition(".")[0]) else name

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        if name.startswith("."):
            return importlib.import_module(name, package and self._private(package))
        return importlib.import_module(self._private(name))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(self._private(name), globals, locals, fromlist)
        if not fromlist:  # `import a.b` binds `a`.
            module = sys.modules[self._private(name.partition(".")[0])]
        if module is importlib:
            vars(self._importlib).update(vars(importlib), import_module=self._import_module)
            return self._importlib
        return module

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, real = name.partition(".")
        if package != self._package:
            return None
        self.imported.add(real)
        spec = PathFinder.find_spec(name, path if "." in real else self._folders(real))
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin, self)
            _shown[spec.origin] = relative_name(real, Path(spec.origin))
        elif spec and spec.submodule_search_locations is not None:
            # A folder without `__init__.py`. Left lazy, this list would follow `sys.path`.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, importer: Importer) -> None:
        super().__init__(name, path)
        self._importer = importer

    def get_code(self, fullname: str) -> CodeType:
        """Never from cached bytecode, which misses a second edit within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._importer.builtins
        super().exec_module(module)


@contextmanager
def importable(folder: str) -> Iterator[None]:
    """Lets a library import the folder's modules by their real names, as `pickle`, Hydra and
    `importlib.resources` do. They are forgotten afterwards, since another snapshot has others."""
    if folder in sys.path:
        yield
        return
    before = set(sys.modules)
    sys.path.append(folder)
    try:
        yield
    finally:
        added = sys.modules.keys() - before
        own = {name for name in added if "." not in name and _lies_in(folder, name)}
        for name in added:
            if name.partition(".")[0] in own:
                del sys.modules[name]
        sys.path[:] = [each for each in sys.path if each != folder]


def _lies_in(folder: str, name: str) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None)
    places = spec.submodule_search_locations or [spec.origin] if spec else []
    return any(place and Path(place).parent == Path(folder) for place in places)


def relative_name(module: str, file: Path) -> str:
    """The path of a module's file from the folder that it is imported from."""
    depth = module.count(".") + 1 + (file.name == "__init__.py")
    return "/".join(file.parts[-depth:])


def users_line(error: BaseException) -> str:
    """The last line of the user's code that the error passed through, or ""."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((str(error.filename), error.lineno))
    lines = [f"{_shown[file]}, line {line}" for file, line in places if file in _shown]
    if not lines and (cause := error.__cause__ or error.__context__):
        return users_line(cause)
    return lines[-1] if lines else ""


def located(error: BaseException) -> str:
    """The error's kind and text, after the last line of the user's code that it passed through."""
    text = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    return f"{line}: {text}" if (line := users_line(error)) else text


def place_of(definition: Any) -> str:
    """Where the user defined a class or function, as in "gates.py, line 12", or else ""."""
    try:
        return (
            f"{_shown[inspect.getfile(definition)]}, line {inspect.getsourcelines(definition)[1]}"
        )
    except (KeyError, OSError, TypeError):
        return ""
