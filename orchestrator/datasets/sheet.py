"""A contact sheet: the quickest check that the boxes sit on the objects."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from nets.evaluation.drawing import draw_boxes, sheet, titled
from nets.files import atomic
from nets.images import fit, read_image
from nets.samples import Image
from orchestrator.datasets.cache import writing
from orchestrator.datasets.copies import KINDS
from orchestrator.datasets.parts import Part
from orchestrator.datasets.store import original_image

COLUMNS = 6
ROWS = 4
TILE = 320
PAIRS = 48


def contact_sheet(splits: Mapping[str, Part], path: Path) -> None:
    """A JPEG of evenly spaced images, with an equal number of rows for each split in turn."""
    count = COLUMNS * max(1, ROWS // len(splits))
    tiles = [
        _tile(part, index)
        for part in splits.values()
        for index in np.linspace(0, len(part) - 1, min(count, len(part))).astype(int)
    ]
    _save(tiles, path)


def draw_pairs(pairs: Sequence[Mapping[str, str]], path: Path) -> None:
    """A JPEG of the audit's pairs side by side: all of them, or an even sample of each kind."""
    kinds = [[pair for pair in pairs if pair["kind"] == kind] for kind in KINDS]
    tiles = []
    room, kinds = PAIRS, sorted(filter(None, kinds), key=len)
    for done, own in enumerate(kinds):
        count = min(len(own), room // (len(kinds) - done))
        room -= count
        for pair in (own[index] for index in np.linspace(0, len(own) - 1, count).astype(int)):
            for title, file in ((f"{pair['kind']}:", pair["file"]), ("of", pair["of"])):
                name = "/".join(Path(file).parts[-2:])
                tiles.append(titled(fit(read_image(Path(file)), TILE), f"{title} {name}"))
    _save(tiles, path)


def _save(tiles: Sequence[Image], path: Path) -> None:
    with writing(path.parent), atomic(path) as partial:
        PIL.Image.fromarray(sheet(tiles, COLUMNS)).save(partial, "JPEG", quality=88)


def _tile(part: Part, index: int) -> Image:
    truth = part.truth
    image = fit(original_image(part.pool, part.rows[index]), TILE)
    own = truth.image == index
    boxes = truth.boxes[own] * TILE / truth.sizes[index].max()
    return draw_boxes(image, boxes, truth.labels[own], truth.classes)
