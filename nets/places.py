"""The names by which settings point at a part of a YOLO detector."""

import re
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from nets.errors import suggest

PlaceName = Literal[
    "backbone.stem",
    "backbone.elan1",
    "backbone.down2",
    "backbone.elan2",
    "backbone.down3",
    "backbone.elan3",
    "backbone.down4",
    "backbone.elan4",
    "backbone.down5",
    "backbone.elan5",
    "neck.spp",
    "neck.up5",
    "neck.mid5",
    "neck.up4",
    "neck.mid4",
    "neck.up3",
    "neck.mid3",
    "neck.up2",
    "neck.p2",
    "neck.down3",
    "neck.p3",
    "neck.down4",
    "neck.p4",
    "neck.down5",
    "neck.p5",
    "neck.down6",
    "neck.p6",
    "head.p2",
    "head.p3",
    "head.p4",
    "head.p5",
    "head.p6",
]
PLACES: tuple[str, ...] = get_args(PlaceName)
PAPER_LAYERS = {12: "backbone.elan1", 64: "neck.mid4", 76: "neck.p3", 102: "neck.p5"}
PAPER_C3: dict[str, tuple[float, float | None]] = {
    "backbone.elan1": (0.5, 1),
    "backbone.elan4": (1, 0.25),
    "neck.mid4": (0.5, None),
    "neck.p3": (1, None),
    "neck.p4": (1, None),
    "neck.p5": (1, None),
}
"""The layout that gives SAM-YOLO's −9.2%: the width of each C3, and of the 3×3 convolution after
it if there is one, as shares of the width of the ELAN that they replace."""
LAYER_PLACE = r"^layer\.\d+$"
"""A layer of a model file."""


def _name_layer(place: object) -> object:
    if type(place) is int:
        return PAPER_LAYERS.get(place, f"layer.{place}")
    if isinstance(place, str) and place not in PLACES and not re.match(LAYER_PLACE, place):
        fix = "Remove the quotes." if place.isdecimal() else suggest(place, PLACES)
        raise ValueError(f'"{place}" is not allowed. {fix}')
    return place


Place = Annotated[
    str,
    BeforeValidator(_name_layer, PlaceName | int | Annotated[str, Field(pattern=LAYER_PLACE)]),
]
