"""List files: one image per line, by path, name or stem."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from nets.errors import InputError
from nets.images import IMAGE_SUFFIXES
from orchestrator.datasets.folders import MAX_LIST_BYTES, nearest, read_lines, suffix
from orchestrator.datasets.problems import Problem

_BEFORE_COLUMNS = re.compile(
    rf"""(.*?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?[\s,;]""", re.IGNORECASE
)


def _steps(path: str) -> tuple[list[str], str]:
    """A path's components from its stem upwards, and its image extension if it has one."""
    path = unicodedata.normalize("NFC", path).lower().replace("\\", "/")
    extension = suffix(path) if suffix(path) in IMAGE_SUFFIXES else ""
    return path.removesuffix(extension).split("/")[::-1], extension


class NameIndex:
    """Finds images by the end of their path, so lists written on another machine still work."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files = files
        self._paths = [_steps(file) for file in files]
        self._endings: dict[int, dict[tuple[str, ...], list[int]]] = {}

    def _ending_in(self, steps: list[str]) -> list[int]:
        depth = len(steps)
        if depth not in self._endings:
            self._endings[depth] = defaultdict(list)
            for index, (theirs, _) in enumerate(self._paths):
                self._endings[depth][tuple(theirs[:depth])].append(index)
        return self._endings[depth].get(tuple(steps), [])

    def find(self, name: str) -> list[int]:
        """The indices of the files that share the longest ending with `name`."""
        steps, extension = _steps(name)
        found = self._ending_in(steps[:1])
        for depth in range(2, len(steps) + 1):
            if len(found) < 2 or not (narrower := self._ending_in(steps[:depth])):
                break
            found = narrower
        return [index for index in found if self._paths[index][1] == extension] or found

    def _on_line(self, line: str, beside: str | None) -> list[int]:
        found = self.find(line)
        if not found and (first_column := _BEFORE_COLUMNS.match(line)):
            found = self.find(first_column[1])
        if beside and len(found) > 1:
            near = set(nearest((self._files[index] for index in found), beside))
            return [index for index in found if self._files[index] in near]
        return found

    def listed(self, file: str, problems: list[Problem], near: bool = False) -> list[int]:
        """The ascending indices of the images that a list file names.

        With `near`, a name that several images have stands for those nearest to the file.
        """
        lines = list_lines(file)
        found = [self._on_line(name, file if near else None) for _, name in lines]
        if not any(found):
            example = f" Line {lines[0][0]} is {lines[0][1][:80]!r}." if lines else ""
            raise InputError(
                f"{file}: names none of the dataset's images.{example} "
                "Write one image name or path per line."
            )
        problems += [
            Problem("unknown name", file, number, f"no image is called {name!r}")
            for (number, name), matches in zip(lines, found, strict=True)
            if not matches
        ]
        return sorted({index for matches in found for index in matches})


def list_lines(file: str) -> list[tuple[int, str]]:
    return [(number, line.strip('"')) for number, line in read_lines(file, MAX_LIST_BYTES)]
