"""RetinaNet: Focal Loss for Dense Object Detection (Lin et al., 2017)."""

import math
from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn
from torchvision.models.detection import retinanet
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from nets.models.base import ModelSpec
from nets.models.comparison.anchored import (
    AnchoredDetector,
    ImageTargets,
    Pyramid,
    apply_offsets,
    guard_strided,
    stand_in_backbone,
)
from nets.models.layers import Precise, scaled
from nets.models.seeding import seeded


class RetinaNet(AnchoredDetector):
    strides = (8, 16, 32, 64, 128)
    octave = (1, 2 ** (1 / 3), 2 ** (2 / 3))
    first_label = 0

    def __init__(self, spec: ModelSpec, seed: int, download: bool) -> None:
        super().__init__(spec, seed, download)
        channels, classes = scaled(256, spec.config.width), len(spec.classes)
        with seeded(seed, "retinanet"):
            extra = LastLevelP6P7(channels, channels)
            self.pyramid = Pyramid(self.backbone.channels, channels, extra)
            # Group norm, as in torchvision's second version, lets the towers learn from scratch.
            norm = partial(nn.GroupNorm, math.gcd(32, channels // 8))
            head = retinanet.RetinaNetHead(channels, self.anchors_per_cell, classes, norm)
        guard_strided(extra)
        head.classification_head.cls_logits = Precise(head.classification_head.cls_logits)
        head.regression_head.bbox_reg = Precise(head.regression_head.bbox_reg)
        self.retinanet = retinanet.RetinaNet(
            stand_in_backbone(channels),
            classes,
            anchor_generator=self.anchor_generator,
            head=head,
            fg_iou_thresh=self.match_iou,
            bg_iou_thresh=self.match_iou - 0.1,
        )

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Class logits (B, N, classes) and box offsets (B, N, 4)."""
        outputs = self.retinanet.head(self.pyramid(self.backbone(images)))
        return outputs["cls_logits"].float(), outputs["bbox_regression"].float()

    def loss(
        self, outputs: Sequence[Tensor], targets: ImageTargets, size: tuple[int, int]
    ) -> dict[str, Tensor]:
        logits, offsets = outputs
        anchors = [self.anchor_boxes(size, logits.device)] * len(targets)
        predictions = {"cls_logits": logits, "bbox_regression": offsets}
        terms = self.retinanet.compute_loss(targets, predictions, anchors)
        return {"box": terms["bbox_regression"], "class": terms["classification"]}

    def decode(self, outputs: Sequence[Tensor], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        logits, offsets = outputs
        anchors = self.anchor_boxes(size, logits.device)
        return apply_offsets(self.retinanet.box_coder, offsets, anchors), logits.sigmoid()
