"""The label formats. A new one is a module with a `find` function, and a line in `FORMATS`."""

from collections.abc import Callable
from pathlib import Path

from nets.errors import InputError, suggest
from orchestrator.datasets.folders import Tree
from orchestrator.datasets.formats import coco, exdark, voc, yolo
from orchestrator.datasets.formats.base import Listing

# In the order in which they are tried. `find` gives None for a path that is not of its format.
FORMATS: dict[str, Callable[[Tree], Listing | None]] = {
    "exdark": exdark.find,
    "yolo": yolo.find,
    "voc": voc.find,
    "coco": coco.find,
}


def recognise(path: Path, wanted: str | None) -> tuple[str, Listing]:
    if wanted is not None and wanted not in FORMATS:
        raise InputError(f"data.format: '{wanted}' is not a format. {suggest(wanted, FORMATS)}")
    if not path.exists():
        raise InputError(f"{path}: no such folder or file. Check the dataset's path.")
    tree = Tree(path)
    for name in [wanted] if wanted else FORMATS:
        if listing := FORMATS[name](tree):
            return name, listing
    if path.is_file():
        raise InputError(f"{path}: give the dataset's folder, its data.yaml or a COCO JSON file.")
    raise InputError(
        f"{path}: found {len(tree.images)} images and no labels for them in "
        f"{wanted or ', '.join(FORMATS)} format. Give the folder that holds both images and labels."
    )
