"""SSD: Single Shot MultiBox Detector (Liu et al., 2016)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.models.detection.ssd import SSD
from torchvision.ops import box_iou

from nets.models.base import ModelSpec
from nets.models.comparison.anchored import (
    AnchoredDetector,
    ImageTargets,
    apply_offsets,
    guard_strided,
    stand_in_backbone,
)
from nets.models.layers import Precise, scaled
from nets.models.seeding import seeded


class Ssd(AnchoredDetector):
    strides = (8, 16, 32, 64, 128)
    octave = (1, 2**0.5)
    first_label = 1

    def __init__(self, spec: ModelSpec, seed: int, download: bool) -> None:
        super().__init__(spec, seed, download)
        channels, self.extras = list(self.backbone.channels), nn.ModuleList()
        with seeded(seed, "ssd"):
            for outputs in (512, 256):
                hidden, outputs = (scaled(c, spec.config.width) for c in (outputs // 2, outputs))
                self.extras.append(
                    nn.Sequential(
                        nn.Conv2d(channels[-1], hidden, 1),
                        nn.ReLU(inplace=True),
                        nn.Conv2d(hidden, outputs, 3, 2, 1),
                        nn.ReLU(inplace=True),
                    )
                )
                channels.append(outputs)
            self.ssd = SSD(
                stand_in_backbone(channels),
                self.anchor_generator,
                (spec.image_size, spec.image_size),
                len(spec.classes) + 1,
                iou_thresh=self.match_iou,
            )
            # Start at 99% background, so that hard-negative mining does not begin with noise.
            for layer in self.ssd.head.classification_head.module_list:
                nn.init.normal_(layer.weight, std=0.01)
                background = layer.bias.data.view(self.anchors_per_cell, -1)[:, 0]
                background.fill_(math.log(99 * len(spec.classes)))
        guard_strided(self.extras)
        for head in self.ssd.head.children():
            head.module_list = nn.ModuleList(Precise(layer) for layer in head.module_list)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Class logits (B, N, 1 + classes) and box offsets (B, N, 4)."""
        features = self.backbone(images)
        for extra in self.extras:
            features.append(extra(features[-1]))
        head = self.ssd.head
        return head.classification_head(features).float(), head.regression_head(features).float()

    def loss(
        self, outputs: Sequence[Tensor], targets: ImageTargets, size: tuple[int, int]
    ) -> dict[str, Tensor]:
        logits, offsets = outputs
        anchors = self.anchor_boxes(size, logits.device)
        unmatched = torch.full((len(anchors),), -1, device=anchors.device)
        matches = [
            self.ssd.proposal_matcher(box_iou(boxes, anchors)) if len(boxes) else unmatched
            for boxes in (target["boxes"] for target in targets)
        ]
        predictions = {"cls_logits": logits, "bbox_regression": offsets}
        terms = self.ssd.compute_loss(targets, predictions, [anchors] * len(targets), matches)
        return {"box": terms["bbox_regression"], "class": terms["classification"]}

    def decode(self, outputs: Sequence[Tensor], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        logits, offsets = outputs
        boxes = apply_offsets(self.ssd.box_coder, offsets, self.anchor_boxes(size, logits.device))
        return boxes, logits.softmax(-1)[..., 1:]
