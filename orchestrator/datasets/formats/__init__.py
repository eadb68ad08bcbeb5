"""The label formats. A new one is a function that finds its files, and a line in `FORMATS`."""

from collections import Counter
from collections.abc import Callable

from nets.errors import InputError, suggest
from nets.images import IMAGE_SUFFIXES
from orchestrator.datasets.folders import Tree, stem, suffix
from orchestrator.datasets.formats import (
    coco,
    cvat,
    label_studio,
    labelme,
    own,
    table,
    text,
    voc,
    yolo,
)
from orchestrator.datasets.formats.base import Listing

# Every one is tried. Where several agree, the boxes and the order of the classes are the first's.
# Each gives None for a path that is not of its format.
FORMATS: dict[str, Callable[[Tree], Listing | None]] = {
    "exdark": text.find_exdark,
    "yolo": yolo.find,
    "voc": voc.find,
    "coco": coco.find,
    "cvat": cvat.find,
    "labelme": labelme.find,
    "label-studio": label_studio.find,
    "dota": text.find_dota,
    "kitti": text.find_kitti,
    "visdrone": text.find_visdrone,
    "csv": table.find,
}
_LABEL_SUFFIXES = (".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv", ".mat", ".odgt")


def find(tree: Tree, name: str) -> Listing | None:
    """What the format of this name, or the user's reader at this import path, finds."""
    if listing := own.find(tree, name) if ":" in name else FORMATS[name](tree):
        listing.format = name
    return listing


def recognise(tree: Tree, wanted: str | None) -> Listing:
    """The listing of the first format that finds something, or of the wanted one."""
    if wanted is not None and wanted not in FORMATS and ":" not in wanted:
        raise InputError(f"data.format: '{wanted}' is not a format. {suggest(wanted, FORMATS)}")
    if not tree.root.exists():
        raise InputError(f"{tree.root}: no such folder or file. Check the dataset's path.")
    for name in [wanted] if wanted else FORMATS:
        if listing := find(tree, name):
            return listing
    raise InputError(f"{tree.root}: {advice(tree, wanted)}")


def advice(tree: Tree, wanted: str | None) -> str:
    """Why no labels were found, as far as the files tell."""
    tried = f"{wanted} format" if wanted else f"any of the formats {', '.join(FORMATS)}"
    fix = (
        "Correct or remove data.format."
        if wanted
        else "Convert them, or write a reader as in docs/extending.md."
    )
    if tree.root.is_file():
        return f"is not a description or label file in {tried}. Give the dataset's folder."
    if not tree.images:
        kinds = Counter(suffix(file) for file in tree.files if stem(file)).most_common(3)
        seen = f", only {', '.join(f'{count} {kind}' for kind, count in kinds)}" if kinds else ""
        return (
            f"holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}){seen}. Give the folder that "
            "holds both images and labels, with any archives unpacked."
        )
    found = f"found {len(tree.images)} images and no labels for them"
    files = tree.ending(*_LABEL_SUFFIXES)
    if not files:
        return f"{found}. Give the folder that holds both images and labels."
    if namesakes := [file for file in files if stem(file) in tree.stems]:
        return (
            f"{found} in {tried}. {len(namesakes)} files are named like the images, such as "
            f"{namesakes[0]}. YOLO labels must lie beside the images or in a `labels` folder "
            f"beside theirs. For another format: {fix}"
        )
    return (
        f"{found} in {tried}. {len(files)} files such as {files[0]} may be labels, but none is "
        f"named like an image, such as {tree.images[0]}. If they are in another format: {fix}"
    )
