"""The images that a user named."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from nets.errors import InputError
from nets.images import IMAGE_SUFFIXES


def find_images(paths: Iterable[Path]) -> list[Path]:
    """The files, and the images under the folders. Each has its own stem, which is its id."""
    by_stem: dict[str, Path] = {}
    for path in paths:
        try:
            path.stat()
            images = sorted(_under(path, set())) if path.is_dir() else [path]
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}. Check the path.") from None
        if not images:
            raise InputError(f"{path}: holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
        for image in images:
            first = by_stem.setdefault(image.stem, image)
            if first is not image and first.resolve() != image.resolve():
                raise InputError(
                    f"{first} and {image} would both have the image_id '{image.stem}'. "
                    "Rename one, or predict them in separate runs."
                )
    return list(by_stem.values())


def _under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    # Links to folders are followed, and may form a loop.
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for entry in list(os.scandir(folder)):
        if entry.name.startswith("."):
            continue
        path = Path(entry)
        if entry.is_dir():
            yield from _under(path, visited)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            yield path
