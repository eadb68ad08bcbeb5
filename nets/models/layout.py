"""YOLOv7 and YOLOv7-tiny as graphs, for any choice of levels. Level n has stride 2ⁿ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nets.config import Part
from nets.models.graph import IMAGE, SILU, Graph, Node
from nets.models.layers import LEAKY, scaled


@dataclass(frozen=True)
class Architecture:
    """Channel counts are those at width 1."""

    activation: Part
    stem: Sequence[tuple[int, int]]
    """Channels and stride of each 3×3 convolution."""
    stages: Mapping[int, tuple[int, int]]
    """Hidden and output channels of the backbone's ELAN at each level."""
    neck: Mapping[int, int]
    """Channels of the neck at each level."""
    anchors: Mapping[int, tuple[tuple[float, float], ...]]


# Levels 3 to 5 are the paper's. Level 2 continues their halving, and level 6 repeats level 5's
# channels, so that adding a level leaves the others as they are.
ARCHITECTURES = {
    "yolov7": Architecture(
        activation=SILU,
        stem=((32, 1), (64, 2), (64, 1), (128, 2)),
        stages={2: (64, 256), 3: (128, 512), 4: (256, 1024), 5: (256, 1024), 6: (256, 1024)},
        neck={2: 64, 3: 128, 4: 256, 5: 512, 6: 512},
        anchors={
            2: ((6, 8), (10, 18), (20, 14)),
            3: ((12, 16), (19, 36), (40, 28)),
            4: ((36, 75), (76, 55), (72, 146)),
            5: ((142, 110), (192, 243), (459, 401)),
            6: ((284, 220), (384, 486), (918, 802)),
        },
    ),
    "yolov7-tiny": Architecture(
        activation=LEAKY,
        stem=((32, 2), (64, 2)),
        stages={2: (32, 64), 3: (64, 128), 4: (128, 256), 5: (256, 512), 6: (256, 512)},
        neck={2: 32, 3: 64, 4: 128, 5: 256, 6: 256},
        anchors={
            2: ((5, 6), (8, 15), (16, 12)),
            3: ((10, 13), (16, 30), (33, 23)),
            4: ((30, 61), (62, 45), (59, 119)),
            5: ((116, 90), (156, 198), (373, 326)),
            6: ((232, 180), (312, 396), (746, 652)),
        },
    ),
}


def stage(level: int) -> str:
    """The place of the backbone's features at a level."""
    return f"backbone.elan{level - 1}"


def yolov7(arch: str, width: float, levels: Sequence[int]) -> Graph:
    """The backbone always reaches level 5, so leaving out a coarse head keeps its context."""
    layout, top = _Layout(arch, width), max(5, *levels)
    heads = [layout.head(level, levels, top) for level in sorted(levels)]
    nodes = [*layout.backbone(top), *layout.neck(min(levels), max(levels), top), *heads]
    return Graph(
        nodes={node.name: replace(node, activation=layout.sizes.activation) for node in nodes},
        outputs=tuple(head.name for head in heads),
        anchors=tuple(layout.sizes.anchors[level] for level in sorted(levels)),
    )


class _Layout:
    def __init__(self, arch: str, width: float) -> None:
        self.sizes, self.width, self.tiny = ARCHITECTURES[arch], width, arch == "yolov7-tiny"

    def scaled(self, channels: int) -> int:
        return scaled(channels, self.width)

    def backbone(self, top: int) -> Iterator[Node]:
        layers = [(self.scaled(channels), stride) for channels, stride in self.sizes.stem]
        node = Node("backbone.stem", (IMAGE,), "stem", layers[-1][0], 4, {"layers": layers})
        for level in range(2, top + 1):
            if level > 2:
                name, sources = f"backbone.down{level - 1}", (stage(level - 1),)
                node = Node(name, sources, "pool", step=2)
                if not self.tiny:
                    node = self.down(name, sources, self.sizes.stages[level - 1][1])
            hidden, outputs = self.sizes.stages[level]
            chain, every = ([hidden] * 2, 1) if self.tiny else ([hidden] * 4, 2)
            yield node
            yield self.elan(stage(level), node.name, outputs, hidden, chain, every)

    def neck(self, low: int, high: int, top: int) -> Iterator[Node]:
        """A path from `top` down to level `low`, then one back up to level `high`."""
        channels, deep = self.sizes.neck, {"deep": not self.tiny}
        yield Node("neck.spp", (stage(top),), "spp", self.scaled(channels[top]), args=deep)
        downward = {level: f"neck.mid{level}" for level in range(low, top)}
        downward |= {low: f"neck.p{low}", top: "neck.spp"}
        for level in reversed(range(low, top)):
            sources = downward[level + 1], stage(level)
            yield Node(f"neck.up{level}", sources, "up", self.scaled(channels[level]), 0.5)
            yield self.neck_elan(downward[level], f"neck.up{level}", level)
        for level in range(low + 1, high + 1):
            sources = f"neck.p{level - 1}", downward[level]
            yield self.down(f"neck.down{level}", sources, 2 * channels[level - 1])
            yield self.neck_elan(f"neck.p{level}", f"neck.down{level}", level)

    def head(self, level: int, levels: Sequence[int], top: int) -> Node:
        source = "neck.spp" if min(levels) == top else f"neck.p{level}"
        outputs = self.scaled(2 * self.sizes.neck[level])
        if self.tiny:
            return Node(f"head.p{level}", (source,), "conv", outputs, args={"kernel": 3})
        return Node(f"head.p{level}", (source,), "repconv", outputs)

    def down(self, name: str, sources: tuple[str, ...], outputs: int) -> Node:
        if self.tiny:
            return Node(name, sources, "conv", self.scaled(outputs), 2, {"kernel": 3})
        return Node(name, sources, "down", 2 * self.scaled(outputs // 2), 2)

    def neck_elan(self, name: str, source: str, level: int) -> Node:
        outputs = self.sizes.neck[level]
        hidden, links = (outputs // 2, 2) if self.tiny else (outputs, 4)
        return self.elan(name, source, outputs, hidden, [outputs // 2] * links, 1)

    def elan(
        self, name: str, source: str, outputs: int, hidden: int, chain: list[int], every: int
    ) -> Node:
        args = {"hidden": self.scaled(hidden), "chain": [*map(self.scaled, chain)], "every": every}
        return Node(name, (source,), "elan", self.scaled(outputs), args=args)
