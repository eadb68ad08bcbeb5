"""Finding and reading a dataset's files. Paths are strings: `Path` is slow by the 100,000."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from nets.errors import InputError
from nets.images import IMAGE_SUFFIXES
from orchestrator.datasets.parts import grouped

MAX_LABEL_BYTES = 8 << 20
MAX_LIST_BYTES = 64 << 20
MAX_FILES = 5_000_000
WORKSPACE_MARK = "CACHEDIR.TAG"
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_WORD = re.compile(
    f"(?<![a-z])({'|'.join(_SPLIT_WORDS)})(?:set|(?:image|img|label|annotation)s?)?(?![a-z])"
)


def suffix(file: str) -> str:
    return file[file.rfind(".") :].lower()


def base(file: str) -> str:
    return file.rpartition("/")[2]


def parent(file: str) -> str:
    return file.rpartition("/")[0]


def stem(file: str) -> str:
    """The name without its last extension, in lower case."""
    return base(file).rpartition(".")[0].lower()


@lru_cache(4096)
def split_named(path: str) -> str | None:
    """The split that the last telling word stands for, as in `images/val2017` or `valid`.

    A name such as `train_test` holds several splits, and stands for none of them.
    """
    for step in reversed(path.lower().split("/")):
        if splits := [_SPLIT_WORDS[word] for word in _SPLIT_WORD.findall(step)]:
            return None if "train" in splits and len(set(splits)) > 1 else splits[-1]
    return None


def division_of(path: str) -> str:
    """The same text for `2007_train.txt` and `2007_val.txt`, but another for `trainval`."""
    return _SPLIT_WORD.sub(lambda word: "+" if word[1] == "trainval" else "*", path.lower())


def nearest(paths: Iterable[str], to: str) -> list[str]:
    """The paths that share the most leading folders with `to`."""
    shared = {path: len(os.path.commonpath([path, to])) for path in paths}
    most = max(shared.values(), default=0)
    return [path for path, count in shared.items() if count == most]


def list_folder(folder: str) -> tuple[list[str], list[str]]:
    """The paths of a folder's files and subfolders, sorted, less hidden ones. Empty if absent."""
    try:
        with os.scandir(folder or "/") as scan:
            items = [item for item in scan if not item.name.startswith((".", "__MACOSX"))]
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None
    files = sorted(item.path for item in items if item.is_file() or not Path(item).exists())
    return files, sorted(item.path for item in items if item.is_dir())


class Tree:
    """The files under a folder, listed on first use."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[str]:
        files: list[str] = []
        for found in _walk(self.root, ()):
            files += found
            if len(files) > MAX_FILES:
                raise InputError(f"{self.root}: over the limit of {MAX_FILES:,} files.")
        return files

    @cached_property
    def images(self) -> list[str]:
        return [file for file in self.files if suffix(file) in IMAGE_SUFFIXES]

    @cached_property
    def stems(self) -> set[str]:
        """Of the images."""
        return set(map(stem, self.images))

    @cached_property
    def _by_suffix(self) -> dict[str, list[str]]:
        return grouped(self.files, suffix)

    def ending(self, *extensions: str) -> list[str]:
        return [file for extension in extensions for file in self._by_suffix.get(extension, ())]

    def split_of(self, file: str) -> str | None:
        """The split that the file's folder, below the root, is named after."""
        return split_named(parent(file)[len(str(self.root)) :])


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[list[str]]:
    real = folder.resolve()
    if real in above or (above and (folder / "datasets" / WORKSPACE_MARK).exists()):
        return  # A link back up the tree, or a workspace, whose figures are not data.
    files, folders = list_folder(str(folder))
    yield files
    for child in folders:
        yield from _walk(Path(child), (*above, real))


def read_bytes(file: str, limit: int) -> bytes:
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            if os.fstat(stream.fileno()).st_size > limit:
                raise InputError(
                    f"{file}: larger than the limit of {limit >> 20} MiB for its kind."
                )
            return stream.read()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Check the path.") from None


def read_text(file: str, limit: int) -> str:
    try:
        return read_bytes(file, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 text. Save it as UTF-8.") from None


def read_lines(file: str, limit: int = MAX_LABEL_BYTES) -> list[tuple[int, str]]:
    """The numbered, stripped lines of a text file, less blank ones and `#` comments."""
    lines = enumerate(map(str.strip, read_text(file, limit).splitlines()), 1)
    return [(number, line) for number, line in lines if line and line[0] != "#"]


def stamp(file: str) -> str:
    """Changes whenever the file does. Unlike mtime, ctime cannot be set back by a copying tool."""
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return ascii(file)  # A broken link matters only to a reader that needs it.
    return f"{file!a} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
