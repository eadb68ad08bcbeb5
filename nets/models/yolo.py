"""A YOLO detector (Wang et al., 2022), built from its graph."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nets.config import LossConfig
from nets.losses.anchor_free import AnchorFreeLoss
from nets.losses.base import BoxLoss, Run
from nets.losses.registry import box_loss
from nets.losses.yolo import YoloLoss
from nets.models.assembly import Builder
from nets.models.attention.site import Site
from nets.models.base import Criterion, Detector, ModelSpec
from nets.models.edits import graph_of
from nets.models.folding import folded_copy
from nets.models.graph import IMAGE, Shape
from nets.models.head import ImplicitConv, by_anchor, decode_distances, decode_logits, level_head
from nets.models.layers import Kernel
from nets.models.official.building import finest_first
from nets.models.seeding import seeded
from nets.usercode import Code

SIDE_MULTIPLE = 32
"""What every caller makes the sides of an image a multiple of."""
GREY = 114 / 255


class Yolo(Detector):
    """Use `nets.models.build.build`: the blocks' weights are unset until `draw` or a load.

    A block's tensors are named after its place, as in `neck.p3.close.conv.weight`. Attention lives
    apart, under `attention.neck_p3`, so adding it renames nothing.
    """

    anchors: Tensor
    """(levels, anchors, 2) width and height in pixels. The anchor-free head has none."""

    def __init__(self, spec: ModelSpec, seed: int = 0, download: bool = False) -> None:
        super().__init__()
        self.spec, self.graph = spec, graph_of(spec.config)
        graph, code = self.graph, spec.code or Code()
        self._per_cell = len(graph.anchors[0]) if spec.config.anchored else 1
        if spec.config.anchored:
            self.register_buffer("anchors", torch.tensor(graph.anchors, dtype=torch.float32))
        self.shapes = {IMAGE: Shape(3, 1)}
        """Of each place's output."""
        if graph.features:
            self._add_timm_backbone(seed, download)
        for node in graph.nodes.values():
            if not hasattr(self, group := node.name.partition(".")[0]):
                self.add_module(group, nn.ModuleDict())
            with seeded(seed, node.name):
                sources = [self.shapes[source] for source in node.sources]
                builder = Builder(node, sources, spec.config, code, seed)
                module, self.shapes[node.name] = builder.build()
            self.set_submodule(node.name, module)
        if file := spec.config.config:
            self.graph = graph = finest_first(graph, self.shapes, self, file.name)
        self.strides = tuple(self.shapes[place].stride for place in graph.outputs)
        self._add_head(seed, code)
        self._add_attention(seed, code)
        self._last_reader = {
            each: node.name for node in graph.nodes.values() for each in node.sources
        }
        self._last_reader |= dict.fromkeys(graph.outputs, "detect")
        self._coarsest = max(shape.stride for shape in self.shapes.values())

    def _add_timm_backbone(self, seed: int, download: bool) -> None:
        from nets.models.backbones import feature_backbone

        strides = list(self.graph.features.values())
        with seeded(seed, "backbone"):
            self.backbone = feature_backbone(self.spec, strides, download)
        shapes = map(Shape, self.backbone.channels, strides)
        self.shapes |= zip(self.graph.features, shapes, strict=True)

    def _add_head(self, seed: int, code: Code) -> None:
        config, classes = self.spec.config, len(self.spec.classes)
        levels = [self.shapes[place] for place in self.graph.outputs]
        self.detect = nn.ModuleDict()
        for place, shape in zip(self.graph.outputs, levels, strict=True):
            activation = Builder(self.graph.nodes[place], [shape], config, code, seed).activation
            with seeded(seed, f"detect.{level_key(shape.stride)}"):
                head = level_head(
                    config.head,
                    shape,
                    levels,
                    classes,
                    self._per_cell,
                    activation,
                    self.graph.implicit,
                )
            self.detect[level_key(shape.stride)] = head

    def _add_attention(self, seed: int, code: Code) -> None:
        self.attention = nn.ModuleDict()
        listed = [(e, n in self.spec.blended) for n, e in enumerate(self.spec.config.attention)]
        for place in self.graph.places:
            if entries := [(entry, blended) for entry, blended in listed if entry.at == place]:
                node = self.graph.nodes.get(place)
                inputs = self.shapes[node.sources[0]].channels if node else 0
                self.attention[_key(place)] = Site(entries, inputs, *self.shapes[place], seed, code)

    def draw(self, seed: int) -> None:
        """Draw each layer's starting weights from `seed` and the layer's name."""
        # Reversed, an output layer comes after its own convolution, whose bias it moves.
        for name, layer in reversed(list(self.named_modules())):
            if isinstance(layer, Kernel | ImplicitConv):
                with seeded(seed, name):
                    layer.draw()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Logits (B, anchors, H / s, W / s, 5 + classes) in fp32, for each stride s.

        The anchor-free head's are (B, 1, H / s, W / s, 4 · bins + classes).
        """
        return self.logits(self.features(images))

    def logits(self, features: dict[str, Tensor]) -> tuple[Tensor, ...]:
        return tuple(
            by_anchor(layer(features[place]).float(), self._per_cell)
            for place, layer in zip(self.graph.outputs, self.detect.values(), strict=True)
        )

    def features(self, images: Tensor, keep: Collection[str] = ()) -> dict[str, Tensor]:
        """The outputs of the places that the head reads, and of those in `keep`."""
        if self._coarsest > SIDE_MULTIPLE:
            below, right = (self.padded(side) - side for side in images.shape[2:])
            images = F.pad(images, (0, right, 0, below), value=GREY)
        features = {IMAGE: images}
        if self.graph.features:
            for place, x in zip(self.graph.features, self.backbone(images), strict=True):
                site = self._site(place)
                features[place] = x if site is None else site.run("after", x)
        for node in self.graph.nodes.values():
            module, site = self.get_submodule(node.name), self._site(node.name)
            inputs = [features[source] for source in node.sources]
            features[node.name] = module(*inputs) if site is None else site(module, *inputs)
            for source in node.sources:
                if self._last_reader[source] == node.name and source not in keep:
                    features.pop(source, None)
        return features

    def padded(self, side: int) -> int:
        """An image's side, extended so that the coarsest stride divides it."""
        return (side + self._coarsest - 1) // self._coarsest * self._coarsest

    def _site(self, place: str) -> Site | None:
        return getattr(self.attention, _key(place), None)

    def criterion(
        self, config: LossConfig, box: BoxLoss | None = None, *, side: int = 0
    ) -> Criterion:
        """`box` is the loss that `config.box` names, from a trainer that keeps its state."""
        side = side or self.spec.image_size
        box = box or box_loss(config, Run(side))
        sizes: dict[str, Any] = {
            "strides": self.strides,
            "classes": len(self.spec.classes),
            "image_size": self.padded(side),
        }
        if self.spec.config.anchored:
            return YoloLoss(config, anchors=self.anchors, box=box, **sizes)
        return AnchorFreeLoss(config, box, device=next(self.parameters()).device, **sizes)

    def decode(self, outputs: Sequence[Tensor], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        if self.spec.config.anchored:
            return decode_logits(outputs, self.anchors, self.strides)
        return decode_distances(outputs, self.strides, len(self.spec.classes))

    def folded(self) -> "Yolo":
        return folded_copy(self)


def level_key(stride: int) -> str:
    """Counted from stride 8, so that an output layer keeps its name whatever the other levels."""
    return str(stride.bit_length() - 4)


def _key(place: str) -> str:
    return place.replace(".", "_")
