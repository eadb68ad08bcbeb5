"""Finding and reading the model file that `model` names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nets.errors import InputError, nearest
from orchestrator.yamlfile import read_yaml

SUFFIXES = (".yaml", ".yml")


def read_definition(
    name: str, scale: str, folders: Sequence[Path], package: Path
) -> dict[str, Any]:
    """The file's content with its `scale`, which is all that counts of it.

    As in Ultralytics, `yolo11n.yaml` is `yolo11.yaml` at scale `n`, and a name without a folder
    may be one of the `package`'s own files. `scale` is what the installation reads in the name.
    """
    path = _find(Path(name).expanduser(), scale, folders, package)
    definition = read_yaml(path)
    sections = ("backbone", "head")
    if not isinstance(definition, dict) or not all(
        isinstance(definition.get(each), list) and definition[each] for each in sections
    ):
        raise InputError(f"model: {path} is no model file. It needs a 'backbone' and a 'head'.")
    for index, row in enumerate(row for each in sections for row in definition[each]):
        if not isinstance(row, list) or len(row) != 4:
            raise InputError(
                f"model: {path}, layer {index}: {row} is not [from, repeats, module, arguments]."
            )
    scales = definition.get("scales") or {}
    scale = scale or definition.get("scale") or next(iter(scales), "")
    if scales and scale not in scales:
        raise InputError(f"model: {path} has no scale '{scale}'. It has: {', '.join(scales)}.")
    return essential(definition | {"scale": scale})


def essential(definition: dict[str, Any]) -> dict[str, Any]:
    """Less where it came from, and the number of classes, which the dataset decides."""
    return {k: v for k, v in definition.items() if k not in ("nc", "ch", "channels", "yaml_file")}


def unscaled(name: str, scale: str) -> str:
    """A file's name without its scale letter. `scale` is a regular expression."""
    return re.sub(rf"(?<=\d){scale}", "", name, count=1)


def _find(named: Path, scale: str, folders: Sequence[Path], package: Path) -> Path:
    names = [named.name, unscaled(named.name, re.escape(scale))]
    shipped = {path.name: path for path in sorted((package / "cfg" / "models").rglob("*.yaml"))}
    places = [folder / named.with_name(name) for folder in folders for name in names]
    if len(named.parts) == 1:
        places += [shipped[name] for name in names if name in shipped]
    if found := next(filter(Path.is_file, places), None):
        return found
    beside = [path.name for path in places[0].parent.glob("*.y*ml")]
    near = nearest(names[1], [*beside, *shipped])
    fix = f"Did you mean '{near}'?" if near else "Paths start at the study file's folder."
    raise InputError(f"model: {places[0]} does not exist, and Ultralytics has no such file. {fix}")
