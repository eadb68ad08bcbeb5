"""COCO JSON: one file, or a folder with a file per split."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nets.errors import InputError
from orchestrator.datasets.folders import Tree, list_folder, read_bytes, split_named, stem, suffix
from orchestrator.datasets.formats.base import Annotation, Box, Listing, sample
from orchestrator.datasets.formats.geometry import Corners, centred, hull, rotated_hull
from orchestrator.datasets.formats.labelfile import MAX_BYTES
from orchestrator.datasets.formats.per_dataset import Record, around, divided, label_files, listed
from orchestrator.datasets.formats.values import (
    by_outline,
    class_name,
    has_angle,
    is_set,
    number,
    numbers,
    stated_size,
)

OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")
Document = dict[str, Any]
_KEYS = {"images", "annotations", "categories"}
_LOOKS_LIKE_COCO = re.compile(rb'"(images|categories|category_id)"')
_XYXY, _XYWHA = 0, 4
"""Values of Detectron2's `bbox_mode`."""


def find(tree: Tree) -> Listing | None:
    if not (documents := _documents(tree)):
        return None
    folder = around(tree)
    records: list[Record] = []
    classes: list[str] = []
    real: set[str] = set()
    for file, document in documents.items():
        try:
            names = _categories(file, document)
            records += _records(folder, file, document, names)
            real |= set(_without_parents(document, names).values())
        except KeyError as error:
            raise InputError(f"{file}: a record lacks the key {error}, which COCO needs.") from None
        except (TypeError, AttributeError):
            raise InputError(
                f"{file}: `images`, `annotations` and `categories` must be lists of COCO records."
            ) from None
        classes += names.values()
    listing = listed(folder, records, [name for name in classes if name in real], strict=True)
    return divided(listing, tree, []) if tree.root.is_dir() else listing


def _documents(tree: Tree) -> dict[str, Document]:
    """The COCO files for detection or, failing those, the ones for keypoints, which have boxes."""
    if tree.root.is_file():
        return _load_all(label_files(tree, ".json"))
    files = tree.ending(".json")
    # A file per image is nearly always another tool's, and there may be very many.
    if not _load_all(sample([file for file in files if stem(file) in tree.stems], 8)):
        files = [file for file in files if stem(file) not in tree.stems]
    detection = [file for file in files if not stem(file).startswith(OTHER_TASKS)]
    keypoints = [file for file in files if stem(file).startswith("person_keypoints")]
    return _load_all(detection) or _load_all(keypoints)


def _load_all(files: Iterable[str]) -> dict[str, Document]:
    return {file: document for file in files if (document := _load(file))}


def names_in(folder: Path) -> tuple[str, ...]:
    """Class names from a COCO file in `folder`, if its ids run from 0 as YOLO's do."""
    for file in list_folder(str(folder))[0]:
        try:
            document = _load(file) if suffix(file) == ".json" else None
            names = _without_parents(document, _categories(file, document)) if document else {}
        except (InputError, KeyError, TypeError, AttributeError):
            continue  # The folder's labels are elsewhere, so this file may be anything.
        if names and list(names) == [str(index) for index in range(len(set(names.values())))]:
            return tuple(names.values())
    return ()


def _load(file: str) -> Document | None:
    """None for JSON of another kind."""
    content = read_bytes(file, MAX_BYTES)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        if _LOOKS_LIKE_COCO.search(content):
            raise InputError(f"{file}: not valid UTF-8 JSON ({error}).") from None
        return None
    return document if isinstance(document, dict) and document.keys() >= _KEYS else None


def _id(value: object) -> str:
    """Exporters mix 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _categories(file: str, document: Document) -> dict[str, str]:
    names = {
        _id(item["id"]): class_name(item["name"], f"{file}: the `name` of category {item['id']}")
        for item in document["categories"]
    }
    return dict(sorted(names.items(), key=lambda item: (len(item[0]), item[0])))


def _without_parents(document: Document, names: dict[str, str]) -> dict[str, str]:
    """Less top categories that have no boxes and only group others, as in Roboflow's exports."""
    above = {
        _id(item["id"]): str(item.get("supercategory") or "none").strip()
        for item in document["categories"]
    }
    used = {_id(item["category_id"]) for item in document["annotations"]}
    groups = set(above.values())
    return {
        key: name
        for key, name in names.items()
        if key in used or name not in groups or above[key].lower() != "none"
    }


def _corners(item: dict[str, Any], where: str) -> Corners:
    box, mode = item.get("bbox"), item.get("bbox_mode")
    values = numbers(box, where) if isinstance(box, list) else []
    if len(values) == 4:
        x, y, a, b = values
        upright = (x, y, a, b) if mode == _XYXY else (x, y, x + a, y + b)
        fields = item | item["attributes"] if isinstance(item.get("attributes"), dict) else item
        if "rotation" not in fields and has_angle(fields):
            return by_outline(upright, _outline(item, where), where)
        return rotated_hull(upright, number(fields.get("rotation") or 0, where))
    if len(values) == 8:
        return hull(values)
    if len(values) == 5 and mode == _XYWHA:
        return rotated_hull(centred(*values[:4]), values[4])
    if outline := _outline(item, where):
        return outline
    if len(values) == 5:
        raise InputError(
            f"{where}: `bbox` {box} is a rotated box, and tools differ on its origin and on the "
            "unit of its angle. Add its corners as `segmentation` or, if it is [centre x, centre "
            'y, width, height, degrees], add "bbox_mode": 4.'
        )
    raise InputError(f"{where}: `bbox` must be [x, y, width, height].")


def _outline(item: dict[str, Any], where: str) -> Corners | None:
    if not (isinstance(outlines := item.get("segmentation"), list) and outlines):
        return None
    parts = outlines if isinstance(outlines[0], list) else [outlines]
    points = numbers((value for part in parts for value in part), where)
    return hull(points) if len(points) >= 6 else None


def _records(tree: Tree, file: str, document: Document, names: dict[str, str]) -> Iterator[Record]:
    images = {_id(image["id"]): image for image in document["images"]}
    if len(images) < len(document["images"]) or len(names) < len(document["categories"]):
        raise InputError(f"{file}: two images or two categories share an id. Make ids unique.")
    boxes = defaultdict(list)
    for position, item in enumerate(document["annotations"]):
        where = f"{file}, annotations[{position}]"
        image, category = _id(item["image_id"]), _id(item["category_id"])
        if image not in images:
            raise InputError(f"{where}: image_id {image} is not in `images`. Add or correct it.")
        if category not in names:
            raise InputError(f"{where}: category_id {category} is not in `categories`. Add it.")
        crowd = is_set(item.get("iscrowd"))
        boxes[image].append(Box(None, names[category], _corners(item, where), crowd))

    split = split_named(stem(file)) or tree.split_of(file)
    # Label Studio states the size as stored, although its boxes are on the upright image.
    info = document.get("info")
    sized = not (isinstance(info, dict) and info.get("contributor") == "Label Studio")
    for key, image in images.items():
        size = stated_size(image.get("width"), image.get("height"), file) if sized else None
        yield Record(file, None, str(image["file_name"]), Annotation(boxes[key], size=size), split)
