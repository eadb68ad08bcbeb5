"""Finding the files that Python would import, beside the user's scripts or installed."""

from collections.abc import Collection, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from orchestrator.trainers.programs.code.files import Files
from orchestrator.trainers.programs.code.kinds import ONLOOKERS
from orchestrator.trainers.programs.interpreter import Interpreter


class Modules:
    def __init__(self, files: Files, interpreter: Interpreter) -> None:
        self._files, self._interpreter = files, interpreter
        self.installed: dict[str, list[Path]] = {}
        """By name, the user's own modules that the interpreter finds, such as editable installs."""
        self.libraries: dict[str, str] = {}
        """The versions of the released ones."""

    def _file(self, root: Path, name: str) -> Path | None:
        endings = ("/__init__.py", *EXTENSION_SUFFIXES, ".py")
        paths = (f"{root}/{name.replace('.', '/')}{ending}" for ending in endings)
        return next(map(Path, filter(self._files.is_file, paths)), None)

    def under(self, root: Path, name: str) -> Iterator[Path]:
        """The module's file, and those of the packages that hold it."""
        steps = name.split(".")
        names = [".".join(steps[:count]) for count in range(1, len(steps) + 1)]
        names.append(f"{name}.__main__")
        if name.endswith("*"):  # `__all__` may list modules that nothing else imports.
            package = root.joinpath(*steps[:-1])
            names += [".".join([*steps[:-1], each.stem]) for each in package.glob("*.py")]
        return filter(None, (self._file(root, each) for each in names))

    def look_up(
        self, name: str, roots: Collection[Path], absolute: Collection[Path], *, imported: bool
    ) -> list[Path]:
        """Where the interpreter has the user's module, unless one in `roots` hides it.

        A module that is only mentioned, and not `imported`, brings no library's version.
        """
        found = self._interpreter.find(top := name.partition(".")[0])
        if roots and not any(place.parent in roots for place in found.places):
            for root in (root for root in roots if root in absolute):  # For nodes that lack it.
                own = self._file(root, top) or root / top / "__init__.py"
                self.installed[top] = [own.parent if own.stem == "__init__" else own]
            return []
        if found.version and imported and top not in ONLOOKERS:
            self.libraries[top] = found.version
        # A text such as `tests.failed` names nothing, even if a package is called `tests`.
        places = [
            p for p in found.places if imported or p.name != top or any(self.under(p.parent, name))
        ]
        if places:
            self.installed[top] = places
        return places
