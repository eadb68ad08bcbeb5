"""A detector's structure as data: named blocks, and which ones each of them reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from nets.config import Part

IMAGE = "image"
SILU, CONCAT = Part(kind="SiLU"), Part(kind="concat")
Anchors = tuple[tuple[tuple[float, float], ...], ...]
"""Width and height in pixels, for each output and each of its anchors."""


class Shape(NamedTuple):
    """Of a block's output. The builder works it out, so a graph never states it."""

    channels: int
    stride: int


@dataclass(frozen=True)
class Node:
    name: str
    """Its place, which also starts the names of its tensors."""
    sources: tuple[str, ...]
    kind: str
    """One of the layers that `nets.models.assembly` builds."""
    outputs: int | None = None
    """Channels, before any join with a second source. None keeps those of its input."""
    step: float = 1
    """Its stride over that of its first source: 2 halves the size, and 0.5 doubles it."""
    args: Mapping[str, Any] = field(default_factory=dict)
    activation: Part = SILU
    part: Part | None = None
    """A module that does the work in place of `kind`. Where two sources join, it resamples one."""
    fusion: Part = CONCAT
    """What joins its sources, if it has several."""
    origin: str = field(default="", compare=False)
    """For a model file's layer: the file, its number and its module, which is also its `kind`."""


@dataclass(frozen=True)
class Graph:
    nodes: Mapping[str, Node]
    """By name, each after its sources."""
    outputs: tuple[str, ...]
    """The nodes that the head reads, finest first."""
    anchors: Anchors
    features: Mapping[str, int] = field(default_factory=dict)
    """The places that a timm backbone fills, with their strides."""
    implicit: bool = True
    """Whether the output layers learn YOLOv7's implicit shift and scale."""

    @property
    def places(self) -> list[str]:
        return [*self.features, *self.nodes]

    def edited(self, *places: str, **changes: Any) -> Self:
        """A copy in which the nodes at `places` have these new fields."""
        changed = {place: replace(self.nodes[place], **changes) for place in places}
        return replace(self, nodes={**self.nodes, **changed})
