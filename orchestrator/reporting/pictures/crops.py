"""A marked part of a validation image."""

from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image as Pillow

from nets.evaluation import panels
from nets.evaluation.panels import Corners, Mark
from orchestrator.reporting.pictures.sources import Sources


class Crop(NamedTuple):
    """Plain data, so that it can name a cached picture."""

    fold: int
    image: int
    digest: str
    name: str
    size: list[int]
    window: Corners
    marks: Sequence[Mark]

    @classmethod
    def of(
        cls, sources: Sources, fold: int, image: int, box: Corners, marks: Sequence[Mark]
    ) -> "Crop":
        truth = sources.parts[fold].truth
        size, digest = truth.sizes[image].tolist(), sources.digest(fold, image)
        return cls(fold, image, digest, truth.names[image], size, panels.around(box, size), marks)


def crop_row(sources: Sources, crops: Sequence[Crop], columns: int) -> Pillow.Image:
    width = panels.tile_width(columns)
    tiles = [
        panels.tile(sources.image(crop.fold, crop.image), crop.size, width, crop.marks, crop.window)
        for crop in crops
    ]
    return panels.row(tiles, columns)
