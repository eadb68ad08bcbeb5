"""Finding what a description points to, although it was written on another machine."""

import os
import re
from functools import cached_property
from itertools import starmap
from pathlib import Path

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, parent, split_named
from orchestrator.datasets.lists import NameIndex, list_lines
from orchestrator.datasets.problems import place, raise_all

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class Locator:
    """Resolves the paths in `file`, whose `path` key is `top`. `home` is searched last."""

    def __init__(self, file: Path, top: object, home: Path) -> None:
        folder, path = file.parent, _path(top)
        # Another machine's `/home/me/project/data` may be the `data` beside the file.
        places = (_join(folder, tail) for tail in [path, *_tails(path, lone=True)])
        self.root = Path(next(filter(os.path.isdir, places), folder))
        self._bases = [self.root, folder, folder.parent]
        self._own, self._outer = Tree(folder), home

    def find(
        self, text: object, bases: list[Path] | None = None, search: bool = True
    ) -> str | None:
        """Try the first two bases, then the same with leading folders removed, then the last base.

        Roboflow's `../train/images` and the absolute paths of another machine resolve that way. A
        lone last step must name a split, or `val/images` could turn into the `images` of them all.
        """
        path, bases = _path(text), bases or self._bases
        last = path.rstrip("/").rpartition("/")[2]
        tails = _tails(path, lone=bool(split_named(last)) or last.endswith(".names"))
        attempts = [*((base, t) for t in [path, *tails] for base in bases[:2]), (bases[2], path)]
        found = next(filter(os.path.exists, starmap(_join, attempts)), None)
        if found or not search:
            return found
        # A file in a folder without images, such as `cfg`, speaks of what lies around that folder.
        around = () if self._own.images else (_join(self._bases[2], tail) for tail in tails)
        return next(filter(os.path.exists, around), None) or self._search(path.rstrip("/"))

    @cached_property
    def _home(self) -> Path:
        return self._own.root if self._own.images else self._outer

    @cached_property
    def _everything(self) -> tuple[list[str], NameIndex]:
        files = Tree(self._home).files
        folders = {str(above) for f in set(map(parent, files)) for above in [f, *Path(f).parents]}
        paths = [*files, *sorted(f for f in folders if f.startswith(f"{self._home}/"))]
        return paths, NameIndex(paths)

    def _search(self, path: str) -> str | None:
        """The one file or folder whose path ends most like this one, in any letter case."""
        paths, index = self._everything
        found = [paths[position] for position in index.find(path)]
        if len(found) != 1:
            return None
        below = found[0].removeprefix(str(self._home))
        # The last folders must name the same split: `val/1.jpg` is not `train/1.jpg`.
        wanted, its = split_named("/".join(path.split("/")[-3:])), split_named(below)
        if Path(found[0]).is_dir():
            same_folder = below.lower().endswith(f"/{path.lower().lstrip('./')}")
            fits = wanted == its and bool(wanted or same_folder or _ABSOLUTE.match(path))
        else:
            fits = not (wanted and its) or wanted == its
        return found[0] if fits else None

    def needed(self, text: object, where: str) -> str:
        if (found := self.find(text)) is None:
            raise InputError(
                f"{where} points to {text!r}, which does not exist in {self.root}. "
                "Correct it or `path`, or remove the key."
            )
        return found

    def images(self, text: object, where: str) -> list[str]:
        """The images in the folder, or in the list file, at this path."""
        path = Path(self.needed(text, where))
        if not (images := Tree(path).images if path.is_dir() else self._listed(path)):
            raise InputError(
                f"{where} points to {path}, which has no images. Correct or remove the key."
            )
        return images

    def _listed(self, file: Path) -> list[str]:
        lines = list_lines(str(file))
        bases = [file.parent, self.root, self.root.parent]
        found = [self.find(name, bases) for _, name in lines]
        raise_all(
            [
                f"{place(str(file), line)}: no image at {name!r}. Correct or remove the line."
                for (line, name), image in zip(lines, found, strict=True)
                if image is None
            ]
        )
        return sorted(map(str, found))


def _path(text: object) -> str:
    path = re.sub(r"[\\/]+", "/", str(text).strip())
    return os.path.expanduser(path)  # noqa: PTH111


def _tails(path: str, lone: bool) -> list[str]:
    """The path less one leading step, less two, and so on. With `lone`, down to the last step."""
    steps = path.rstrip("/").split("/")
    return ["/".join(steps[start:]) for start in range(1, len(steps) - (not lone))]


def _join(folder: Path, path: str) -> str:
    """Without `..`, but with links left alone: labels are found by the path as it is written."""
    return os.path.normpath(path if path.startswith("/") else f"{folder}/{path}")
