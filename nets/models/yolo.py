"""YOLOv7 (Wang et al., 2022) and its variants, wired by the names in the layout table."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nets.config import LossConfig
from nets.models.assembly import check_places, make_block, own_blocks
from nets.models.attention.site import Site
from nets.models.base import Criterion, Detector, ModelSpec
from nets.models.folding import folded_copy
from nets.models.head import ImplicitConv, by_anchor, decode_logits
from nets.models.layers import Kernel, Precise
from nets.models.layout import ANCHORS, BACKBONE_OUTPUTS, BLOCKS, IMAGE, OUTPUTS, STRIDES
from nets.models.seeding import seeded
from nets.usercode import Code


class Yolo(Detector):
    """Use `nets.models.build.build`: the blocks' weights are unset until `draw` or a load.

    A block's tensors are named after its place, as in `neck.p3.close.conv.weight`. Attention lives
    apart, under `attention.neck_p3`, so adding it renames nothing.
    """

    strides = STRIDES
    anchors: Tensor
    """(3, 3, 2) width and height in pixels, by stride and anchor."""

    def __init__(self, spec: ModelSpec, seed: int = 0, download: bool = False) -> None:
        super().__init__()
        self.spec, config = spec, spec.config
        check_places(config)
        self.register_buffer("anchors", torch.tensor(ANCHORS[config.arch], dtype=torch.float32))
        self.blocks = own_blocks(config)
        channels = {IMAGE: 3}
        self.backbone: nn.Module = nn.ModuleDict()
        if config.backbone is not None:
            from nets.models.backbones import feature_backbone

            with seeded(seed, "backbone"):
                self.backbone = backbone = feature_backbone(spec, download)
            channels |= zip(BACKBONE_OUTPUTS, backbone.channels, strict=True)
        self.neck, self.head = nn.ModuleDict(), nn.ModuleDict()
        for block in self.blocks:
            module, channels[block.name] = make_block(
                block, config, [channels[source] for source in block.sources]
            )
            self.set_submodule(block.name, module)
        self.detect = nn.ModuleList(
            Precise(ImplicitConv(channels[place], len(spec.classes), stride))
            for place, stride in zip(OUTPUTS, STRIDES, strict=True)
        )
        self.attention = nn.ModuleDict()
        code = spec.code or Code()
        for block in BLOCKS:
            if entries := [entry for entry in config.attention if entry.at == block.name]:
                inputs = channels.get(block.sources[0], 0)
                site = Site(entries, inputs, channels[block.name], block.stride, seed, code)
                self.attention[_key(block.name)] = site

    def draw(self, seed: int) -> None:
        """Draw each layer's starting weights from `seed` and the layer's name."""
        # Reversed, an output layer comes after its own convolution, whose bias it moves.
        for name, layer in reversed(list(self.named_modules())):
            if isinstance(layer, Kernel | ImplicitConv):
                with seeded(seed, name):
                    layer.draw()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Logits (B, 3, H / s, W / s, 5 + classes) in fp32, for each stride s."""
        features = {IMAGE: images}
        if self.spec.config.backbone is not None:
            for place, x in zip(BACKBONE_OUTPUTS, self.backbone(images), strict=True):
                site = self._site(place)
                features[place] = x if site is None else site.run("after", x)
        for block in self.blocks:
            module, site = self.get_submodule(block.name), self._site(block.name)
            inputs = [features[source] for source in block.sources]
            features[block.name] = module(*inputs) if site is None else site(module, *inputs)
            for source in block.sources:
                if _LAST_READER[source] == block.name:
                    del features[source]
        return tuple(
            by_anchor(layer(features[place]).float())
            for place, layer in zip(OUTPUTS, self.detect, strict=True)
        )

    def _site(self, place: str) -> Site | None:
        return getattr(self.attention, _key(place), None)

    def criterion(self, config: LossConfig) -> Criterion:
        from nets.losses.yolo import YoloLoss

        return YoloLoss(
            config,
            anchors=self.anchors,
            strides=self.strides,
            classes=len(self.spec.classes),
            image_size=self.spec.image_size,
        )

    def decode(self, outputs: Sequence[Tensor], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        return decode_logits(outputs, self.anchors, self.strides)

    def folded(self) -> "Yolo":
        return folded_copy(self)


_LAST_READER = {source: block.name for block in BLOCKS for source in block.sources}


def _key(place: str) -> str:
    return place.replace(".", "_")
