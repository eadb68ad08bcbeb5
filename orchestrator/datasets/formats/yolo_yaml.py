"""A `data.yaml` or a darknet `.data` file. A YAML's `download` script is never run."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from nets.errors import InputError, nearest
from orchestrator.datasets.folders import (
    MAX_LABEL_BYTES,
    Tree,
    parent,
    read_bytes,
    read_lines,
    stem,
    suffix,
)
from orchestrator.datasets.formats.base import SPLIT_LISTS, Entry
from orchestrator.datasets.formats.locator import Locator
from orchestrator.datasets.formats.values import class_names
from orchestrator.datasets.problems import place
from orchestrator.yamlfile import read_yaml

SUFFIXES = (".yaml", ".yml", ".data")
_SPLIT_KEYS = {key: split for split, keys in SPLIT_LISTS.items() for key in keys}
_KEYS = {*_SPLIT_KEYS, "path", "names"}
_TELLING_KEY = re.compile(
    rb"""(^(\xef\xbb\xbf)?|[\r\n])(["']?(names|kpt_shape)["']?[ \t]*[:=]|[ \t]*train[ \t]*=)""",
    re.I,
)
_TASKS = {"pose": "pose", "segment": "polygons", "obb": "polygons"}


class Description(NamedTuple):
    file: Path
    root: Path
    on_top: bool
    """Whether it is the path that was given, or lies directly in it."""
    entries: list[Entry]
    """Without their label files. Empty if it only names the classes."""
    classes: tuple[str, ...]
    task: str
    """`pose` or `polygons` if it says what rows of more than five values are."""
    notes: list[str]


def find(tree: Tree, notes: list[str]) -> list[Description]:
    """The description that the tree's root is, or those under it, the topmost first."""
    if tree.root.is_file():
        is_description = tree.root.suffix.lower() in SUFFIXES
        return [_describe(tree.root, tree.root.parent, True)] if is_description else []
    files = tree.ending(*SUFFIXES)
    top = [file for file in files if parent(file) == str(tree.root) and suffix(file) != ".data"]
    required = [file for file in top if stem(file) in ("data", "dataset")]
    required = required or list(filter(_describes, top))
    found = [_describe(Path(file), tree.root, True) for file in required]
    for file in sorted(files, key=lambda file: file.count("/")):
        if file not in required and _describes(file):
            try:
                found.append(_describe(Path(file), tree.root, parent(file) == str(tree.root)))
            except InputError as error:
                notes.append(f"Passed over {str(error).splitlines()[0]}")
    peers = [d for d in found[: len(required) or None] if d.on_top and d.entries]
    if len({frozenset(entry.image for entry in peer.entries) for peer in peers}) > 1:
        names = " and ".join(str(peer.file) for peer in peers)
        raise InputError(f"{names} describe different images. Give the path of one of them.")
    return found


def _describes(file: str) -> bool:
    try:
        content = read_bytes(file, MAX_LABEL_BYTES)
    except InputError:
        return False  # `.data` is also the extension of weights and tables.
    return bool(_TELLING_KEY.search(content))


def _darknet_keys(file: Path) -> dict[str, Any]:
    keys = {}
    for line, text in read_lines(str(file)):
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or key in keys:
            raise InputError(f"{place(str(file), line)}: write `key = value`, once for each key.")
        keys[key] = re.sub(r"\s+#.*", "", value).strip("\"'")
    return {"nc" if key.lower() == "classes" else key: value for key, value in keys.items()}


def _keys(file: Path) -> dict[str, Any]:
    document = _darknet_keys(file) if file.suffix.lower() == ".data" else read_yaml(file)
    if not isinstance(document, dict):
        raise InputError(f"{file}: expected the keys `train`, `val` and `names`.")
    keys = {str(key).strip().lower(): value for key, value in document.items()}
    if len(keys) < len(document):
        raise InputError(f"{file}: two keys differ only in letter case. Keep one of the two.")
    for key in keys.keys() - _KEYS - {"eval"}:
        if near := nearest(key, _KEYS - keys.keys(), guess=False):
            raise InputError(f"{file}: `{key}` is not a key. Did you mean `{near}`?")
    return keys


def _describe(file: Path, home: Path, on_top: bool) -> Description:
    """`home` is the folder that is searched for paths that lead nowhere as written."""
    keys = _keys(file)
    locator = Locator(file, keys.get("path") or "", home)
    splits: dict[str, list[str]] = {}
    notes = []
    if "roboflow" in keys and keys.get("test") and not locator.find(keys["test"], search=False):
        del keys["test"]
        notes.append("There is no test split. Roboflow names one even when it exports none.")
    for key, split in _SPLIT_KEYS.items():
        if keys.get(key) and split not in splits:
            paths = keys[key] if isinstance(keys[key], list) else [keys[key]]
            splits[split] = [i for path in paths for i in locator.images(path, f"{file}: `{key}`")]
    if not splits and not keys.keys() & {"names", "kpt_shape", "task"}:
        raise InputError(f"{file}: has no `train`, `val` or `test` key. Name the image folders.")
    if all(files == splits.get("train") for files in splits.values()) and len(splits) > 1:
        notes.append(
            f"{file.name} gives the same images for every split, which counts as no split."
        )
        entries = [Entry(image) for image in splits["train"]]
    else:
        source = str(file)
        entries = [Entry(i, None, split, source) for split, files in splits.items() for i in files]
    if isinstance(names := keys.get("names"), str) and suffix(names) in (".names", ".txt"):
        keys["names"] = [name for _, name in read_lines(locator.needed(names, f"{file}: `names`"))]
    task = "pose" if "kpt_shape" in keys else _TASKS.get(str(keys.get("task")).lower(), "")
    return Description(file, locator.root, on_top, entries, _classes(keys, file), task, notes)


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
