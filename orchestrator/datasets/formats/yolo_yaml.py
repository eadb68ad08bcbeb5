"""The `data.yaml` of Ultralytics, YOLOv7 and Roboflow. Its `download` script is never run."""

import os
from difflib import get_close_matches
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, list_folder, read_lines, split_named, stem, suffix
from orchestrator.datasets.formats.base import SPLIT_LISTS, class_names
from orchestrator.datasets.lists import list_lines
from orchestrator.datasets.problems import place, raise_all
from orchestrator.yamlfile import read_yaml

SUFFIXES = (".yaml", ".yml")
_SPLIT_KEYS = {key: split for split, keys in SPLIT_LISTS.items() for key in keys}
_KEYS = {*_SPLIT_KEYS, "path", "names"}


class Description(NamedTuple):
    file: Path
    root: Path
    images: list[tuple[str, str | None]]
    """Each image and its split."""
    classes: tuple[str, ...]
    keypoints: bool
    notes: list[str]


def find(path: Path) -> Description | None:
    """The description that `path` is, or that lies directly in the folder `path`."""
    if path.is_file():
        return _describe(path) if path.suffix.lower() in SUFFIXES else None
    files = [file for file in list_folder(str(path))[0] if suffix(file) in SUFFIXES]
    files = [file for file in files if stem(file) in ("data", "dataset")] or [
        file for file in files if any(line.startswith("names:") for _, line in read_lines(file))
    ]
    if len(files) > 1:
        raise InputError(f"{path}: has several descriptions ({', '.join(files)}). Give one's path.")
    return _describe(Path(files[0])) if files else None


def _describe(file: Path) -> Description:
    document = read_yaml(file)
    if not isinstance(document, dict):
        raise InputError(f"{file}: expected the keys `train`, `val` and `names`.")
    keys = {str(key).strip().lower(): value for key, value in document.items()}
    if len(keys) < len(document):
        raise InputError(f"{file}: two keys differ only in letter case. Keep one of the two.")
    for key in keys.keys() - _KEYS:
        if near := get_close_matches(key, _KEYS - keys.keys(), n=1, cutoff=0.8):
            raise InputError(f"{file}: `{key}` is not a key. Did you mean `{near[0]}`?")
    root = Path(_join(file.parent, _path(keys.get("path") or "")))
    bases = [root, file.parent, file.parent.parent]
    splits: dict[str, list[str]] = {}
    notes = []
    if "roboflow" in keys and keys.get("test") and not _locate(keys["test"], bases):
        del keys["test"]
        notes.append("There is no test split. Roboflow names one even when it exports none.")
    for key, split in _SPLIT_KEYS.items():
        if keys.get(key) and split not in splits:
            paths = keys[key] if isinstance(keys[key], list) else [keys[key]]
            splits[split] = [i for path in paths for i in _images(path, bases, f"{file}: `{key}`")]
    if not splits:
        raise InputError(f"{file}: has no `train`, `val` or `test` key. Name the image folders.")
    images: list[tuple[str, str | None]]
    if all(files == splits.get("train") for files in splits.values()) and len(splits) > 1:
        notes.append(
            f"{file.name} gives the same images for every split, which counts as no split."
        )
        images = [(image, None) for image in splits["train"]]
    else:
        images = [(image, split) for split, files in splits.items() for image in files]
    root = root if root.is_dir() else file.parent
    return Description(file, root, images, _classes(keys, file), "kpt_shape" in keys, notes)


def _path(text: object) -> str:
    return os.path.expanduser(str(text).strip().replace("\\", "/"))  # noqa: PTH111


def _join(folder: Path, path: str) -> str:
    """Without `..`, but with links left alone: labels are found by the path as it is written."""
    return os.path.normpath(path if path.startswith("/") else f"{folder}/{path}")


def _locate(text: object, bases: list[Path]) -> str | None:
    """Try the first two bases, then the same with leading folders removed, then the last base.

    Roboflow's `../train/images` and the absolute paths of another machine resolve that way. A lone
    last step must name a split, or `val/images` could turn into an `images` that holds them all.
    """
    path = _path(text)
    steps = path.rstrip("/").split("/")
    tails = ["/".join(steps[i:]) for i in range(1, len(steps) - (not split_named(steps[-1])))]
    attempts = [*((base, tail) for tail in [path, *tails] for base in bases[:2]), (bases[2], path)]
    return next(filter(os.path.exists, starmap(_join, attempts)), None)


def _images(text: object, bases: list[Path], where: str) -> list[str]:
    found = _locate(text, bases)
    if found is None:
        raise InputError(
            f"{where} points to {text!r}, which does not exist in {bases[0]}. "
            "Correct it or `path`, or remove the key."
        )
    path = Path(found)
    images = Tree(path).images if path.is_dir() else _listed_images(path, bases[0])
    if not images:
        raise InputError(
            f"{where} points to {path}, which has no images. Correct or remove the key."
        )
    return images


def _listed_images(file: Path, root: Path) -> list[str]:
    lines = list_lines(str(file))
    bases = [file.parent, root, root.parent]
    found = [_locate(name, bases) for _, name in lines]
    raise_all(
        [
            f"{place(str(file), line)}: no image at {name!r}. Correct or remove the line."
            for (line, name), image in zip(lines, found, strict=True)
            if image is None
        ]
    )
    return sorted(map(str, found))


def _classes(keys: dict[str, Any], file: Path) -> tuple[str, ...]:
    names, count = keys.get("names"), keys.get("nc")
    if count is not None and not str(count).isdecimal():
        raise InputError(f"{file}: `nc` is {count!r}. Write the number of classes, or remove it.")
    if isinstance(names, dict):
        by_index = {str(index): name for index, name in names.items()}
        if missing := [i for i in range(len(names)) if str(i) not in by_index]:
            raise InputError(f"{file}: `names` has no class {missing[0]}. Number them 0, 1, 2, ...")
        names = [by_index[str(index)] for index in range(len(names))]
    if names is None:
        return ()
    if not isinstance(names, list):
        raise InputError(f"{file}: `names` must be a list, as in `names: [car, bus]`.")
    if count is not None and int(count) != len(names):
        raise InputError(f"{file}: `nc` is {count}, but `names` has {len(names)}. Correct one.")
    return class_names(names, f"{file}: `names`")
