"""COCO JSON: one file, or a folder with a file per split."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from nets.errors import InputError
from orchestrator.datasets.folders import (
    Tree,
    list_folder,
    parent,
    read_bytes,
    split_named,
    stem,
    suffix,
)
from orchestrator.datasets.formats.base import Annotation, Box, Entry, Listing, numbers
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.problems import raise_all

MAX_BYTES = 512 << 20
OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")
Document = dict[str, Any]


def find(tree: Tree) -> Listing | None:
    if tree.root.is_file():
        if tree.root.suffix.lower() != ".json":
            return None
        file, folder = str(tree.root), tree.root.parent
        if (document := _load(file)) is None:
            raise InputError(f"{file}: COCO JSON needs `images`, `annotations` and `categories`.")
        documents = {file: document}
        tree = Tree(folder.parent if folder.name.lower().startswith(("ann", "label")) else folder)
    else:
        files = [file for file in tree.ending(".json") if not stem(file).startswith(OTHER_TASKS)]
        documents = {file: document for file in files if (document := _load(file))}
    if not documents:
        return None
    index = NameIndex(tree.images)
    annotations: dict[Entry, Annotation] = {}
    classes: list[str] = []
    for file, document in documents.items():
        try:
            names = _categories(document)
            annotations |= _annotations(file, document, names, tree, index)
        except KeyError as error:
            raise InputError(f"{file}: a record lacks the key {error}, which COCO needs.") from None
        except (TypeError, AttributeError):
            raise InputError(
                f"{file}: `images`, `annotations` and `categories` must be lists of COCO records."
            ) from None
        classes += names.values()
    by_file = {entry[:2]: annotation for entry, annotation in annotations.items()}
    return Listing(
        root=tree.root,
        entries=list(annotations),
        parse=lambda entry: by_file[entry[:2]],
        classes=tuple(dict.fromkeys(classes)),
    )


def names_in(folder: Path) -> tuple[str, ...]:
    """Class names from a COCO file in `folder`, if its ids run from 0 as YOLO's do."""
    for file in list_folder(str(folder))[0]:
        try:
            document = _load(file) if suffix(file) == ".json" else None
            names = _categories(document) if document else {}
        except (InputError, KeyError, TypeError):
            continue  # The folder's labels are elsewhere, so this file may be anything.
        if names and list(names) == [str(index) for index in range(len(set(names.values())))]:
            return tuple(names.values())
    return ()


def _load(file: str) -> Document | None:
    try:
        document = json.loads(read_bytes(file, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid UTF-8 JSON ({error}).") from None
    keys = {"images", "annotations", "categories"}
    return document if isinstance(document, dict) and keys <= document.keys() else None


def _id(value: object) -> str:
    """Exporters mix 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _categories(document: Document) -> dict[str, str]:
    names = {_id(item["id"]): str(item["name"]).strip() for item in document["categories"]}
    return dict(sorted(names.items(), key=lambda item: (len(item[0]), item[0])))


def _annotations(
    file: str, document: Document, names: dict[str, str], tree: Tree, index: NameIndex
) -> dict[Entry, Annotation]:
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
        if not isinstance(item.get("bbox"), list) or len(item["bbox"]) != 4:
            raise InputError(f"{where}: `bbox` must be [x, y, width, height].")
        x, y, width, height = numbers(item["bbox"], where)
        crowd = item.get("iscrowd") in (1, "1")
        boxes[image].append(Box(None, names[category], (x, y, x + width, y + height), crowd))

    split = split_named(stem(file)) or tree.split_of(file)
    annotations, errors = {}, []
    for key, image in images.items():
        name = str(image["file_name"])
        found = [tree.images[position] for position in index.find(name)]
        found = [path for path in found if parent(path) == parent(file)] or found
        found = [path for path in found if tree.split_of(path) == split] or found
        if len(found) != 1:
            errors.append(
                f"{file}: {len(found)} images under {tree.root} are called {name!r}. "
                "Give the folder that holds labels and images, or correct `file_name`."
            )
            continue
        entry = Entry(found[0], file, split or tree.split_of(found[0]))
        if entry in annotations:
            errors.append(f"{file}: `images` lists {name!r} twice. Merge the two.")
        width, height = numbers([image.get("width") or 0, image.get("height") or 0], file)
        annotations[entry] = Annotation(boxes[key], size=(width, height))
    raise_all(errors)
    return annotations
