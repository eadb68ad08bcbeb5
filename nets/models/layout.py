"""YOLOv7 and YOLOv7-tiny as one table of named blocks."""

# ruff: noqa: E501

from dataclasses import dataclass
from typing import Literal

from nets.models.layers import Activation

Kind = Literal[
    "stem",
    "stem-tiny",
    "elan",
    "elan-wide",
    "elan-tiny",
    "down",
    "pool",
    "strided",
    "spp",
    "spp-tiny",
    "up",
    "repconv",
    "conv",
]
IMAGE = "image"


@dataclass(frozen=True)
class Form:
    """What a block is in one architecture, with channel counts at width 1."""

    kind: Kind
    hidden: int = 0
    outputs: int = 0


@dataclass(frozen=True)
class Block:
    name: str
    stride: int
    sources: tuple[str, ...]
    full: Form
    tiny: Form

    def form(self, arch: str) -> Form:
        return self.tiny if arch == "yolov7-tiny" else self.full


# fmt: off
BLOCKS = (
    Block("backbone.stem",   4, (IMAGE,),                       Form("stem"),                Form("stem-tiny")),
    Block("backbone.elan1",  4, ("backbone.stem",),             Form("elan", 64, 256),       Form("elan-tiny", 32, 64)),
    Block("backbone.down2",  8, ("backbone.elan1",),            Form("down", 128),           Form("pool")),
    Block("backbone.elan2",  8, ("backbone.down2",),            Form("elan", 128, 512),      Form("elan-tiny", 64, 128)),
    Block("backbone.down3", 16, ("backbone.elan2",),            Form("down", 256),           Form("pool")),
    Block("backbone.elan3", 16, ("backbone.down3",),            Form("elan", 256, 1024),     Form("elan-tiny", 128, 256)),
    Block("backbone.down4", 32, ("backbone.elan3",),            Form("down", 512),           Form("pool")),
    Block("backbone.elan4", 32, ("backbone.down4",),            Form("elan", 256, 1024),     Form("elan-tiny", 256, 512)),
    Block("neck.spp",       32, ("backbone.elan4",),            Form("spp", 512),            Form("spp-tiny", 256)),
    Block("neck.up4",       16, ("neck.spp", "backbone.elan3"), Form("up", 256),             Form("up", 128)),
    Block("neck.mid4",      16, ("neck.up4",),                  Form("elan-wide", 256, 256), Form("elan-tiny", 64, 128)),
    Block("neck.up3",        8, ("neck.mid4", "backbone.elan2"), Form("up", 128),            Form("up", 64)),
    Block("neck.p3",         8, ("neck.up3",),                  Form("elan-wide", 128, 128), Form("elan-tiny", 32, 64)),
    Block("neck.down4",     16, ("neck.p3", "neck.mid4"),       Form("down", 128),           Form("strided", 128)),
    Block("neck.p4",        16, ("neck.down4",),                Form("elan-wide", 256, 256), Form("elan-tiny", 64, 128)),
    Block("neck.down5",     32, ("neck.p4", "neck.spp"),        Form("down", 256),           Form("strided", 256)),
    Block("neck.p5",        32, ("neck.down5",),                Form("elan-wide", 512, 512), Form("elan-tiny", 128, 256)),
    Block("head.p3",         8, ("neck.p3",),                   Form("repconv", 0, 256),     Form("conv", 0, 128)),
    Block("head.p4",        16, ("neck.p4",),                   Form("repconv", 0, 512),     Form("conv", 0, 256)),
    Block("head.p5",        32, ("neck.p5",),                   Form("repconv", 0, 1024),    Form("conv", 0, 512)),
)
# fmt: on

STRIDES = (8, 16, 32)
OUTPUTS = ("head.p3", "head.p4", "head.p5")
BACKBONE_OUTPUTS = ("backbone.elan2", "backbone.elan3", "backbone.elan4")
ELANS = tuple(block.name for block in BLOCKS if block.full.kind.startswith("elan"))

STEMS = {"stem": ((32, 1), (64, 2), (64, 1), (128, 2)), "stem-tiny": ((32, 2), (64, 2))}
"""Channels and stride of each 3×3 convolution."""

ACTIVATIONS: dict[str, Activation] = {"yolov7": "silu", "yolov7-tiny": "leaky"}

ANCHORS = {
    "yolov7": (
        ((12, 16), (19, 36), (40, 28)),
        ((36, 75), (76, 55), (72, 146)),
        ((142, 110), (192, 243), (459, 401)),
    ),
    "yolov7-tiny": (
        ((10, 13), (16, 30), (33, 23)),
        ((30, 61), (62, 45), (59, 119)),
        ((116, 90), (156, 198), (373, 326)),
    ),
}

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
