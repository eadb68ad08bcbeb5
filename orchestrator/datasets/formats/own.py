"""A reader of the user's own, named by import path."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nets.errors import InputError, suggest
from nets.usercode import capture, located
from orchestrator.datasets.folders import MAX_FILES, Tree, split_named
from orchestrator.datasets.formats.base import Annotation, Box, Entry, Listing
from orchestrator.datasets.formats.values import number, numbers
from orchestrator.datasets.parts import digest_of

KEYS = ("image", "boxes", "split")
FLAGS = ("crowd", "difficult")
CONTRACT = 'Yield {"image": path, "boxes": [(class, x1, y1, x2, y2), ...]} for each image.'


def find(tree: Tree, reader: str) -> Listing:
    """The reader runs every time, since only it knows which files it reads."""
    path = tree.root
    tree = Tree(path.parent) if path.is_file() else tree
    boxes: dict[str, list[Box]] = {}
    entries: dict[Entry, None] = {}
    for position, record in enumerate(_records(reader, path), 1):
        where = f"{reader}, record {position}"
        if position > MAX_FILES:
            raise InputError(f"{reader}: gave over {MAX_FILES:,} records, which is the limit.")
        if not isinstance(record, Mapping):
            raise InputError(f"{where}: is {record!r:.80}. {CONTRACT}")
        for key in record.keys() - KEYS:
            raise InputError(f"{where}: {key!r} is not a key. {suggest(key, KEYS)}")
        if not isinstance(record.get("image"), str | Path) or "boxes" not in record:
            raise InputError(f"{where}: needs an `image` and its `boxes`. {CONTRACT}")
        image = os.path.normpath(tree.root / record["image"])
        if not Path(image).is_file():
            raise InputError(f"{where}: no image at {image}. Give its path from {tree.root}.")
        split = tree.split_of(image) if image.startswith(f"{tree.root}/") else None
        if (given := record.get("split")) and not (split := split_named(str(given))):
            raise InputError(f"{where}: {given!r} is not a split. Use train, val or test.")
        # An image's boxes may come in several records, as they do from a file with a box a row.
        boxes.setdefault(image, []).extend(_boxes(record["boxes"], where))
        entries[Entry(image, image, split)] = None
    if len({type(box.label) for own in boxes.values() for box in own} - {type(None)}) > 1:
        raise InputError(f"{reader}: gave some classes by name and some by number. Use one way.")
    return Listing(
        root=tree.root,
        entries=list(entries),
        parse=lambda entry: Annotation(boxes[entry.image]),
        variant=digest_of(boxes),
    )


def _records(reader: str, path: Path) -> Iterator[object]:
    read = capture([reader]).resolve(reader)
    try:
        for record in read(path):
            # Boxes may be a generator too, whose errors are the user's code's.
            lazy = isinstance(record, Mapping) and isinstance(record.get("boxes"), Iterator)
            yield {**record, "boxes": list(record["boxes"])} if lazy else record
    except Exception as error:
        raise InputError(f"{reader} could not read {path}: {located(error)}") from None


def _boxes(rows: Any, where: str) -> Iterator[Box]:
    try:
        for label, x1, y1, x2, y2, *flags in rows:
            if not set(flags) <= set(FLAGS):
                raise InputError(
                    f"{where}: a box ends in {flags[-1]!r:.40}, not 'crowd' or 'difficult'."
                )
            if isinstance(label, str):
                label = label.strip()
            elif label is not None:
                index = number(label, where)
                label = int(index) if index >= 0 and index.is_integer() else ""
            if label == "":
                raise InputError(
                    f"{where}: a box starts with its class's name, or its number from 0."
                )
            left, top, right, bottom = numbers([x1, y1, x2, y2], where)
            yield Box(
                None, label, (left, top, right, bottom), "crowd" in flags, "difficult" in flags
            )
    except (TypeError, ValueError):
        raise InputError(f"{where}: `boxes` is {rows!r:.80}. {CONTRACT}") from None
