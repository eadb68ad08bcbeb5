"""What the comparison detectors share: a ResNet, a grid of anchors and torchvision's targets."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork

from nets.config import LossConfig
from nets.hardware import upload
from nets.models.backbones import fold_resnet, resnet
from nets.models.base import Criterion, Detector, ModelSpec
from nets.models.folding import folded_copy
from nets.models.seeding import seeded
from nets.samples import Targets

ASPECT_RATIOS = (0.5, 1.0, 2.0)
ImageTargets = list[dict[str, Tensor]]


class AnchoredDetector(Detector):
    strides: tuple[int, ...]
    """Of the levels that hold anchors. Those up to 32 come from the ResNet."""
    octave: tuple[float, ...]
    """A level's anchor sizes, as multiples of its smallest."""
    first_label: int
    """1 where label 0 is the background."""

    def __init__(self, spec: ModelSpec, seed: int, download: bool) -> None:
        super().__init__()
        self.spec = spec
        with seeded(seed, "backbone"):
            self.backbone = resnet(spec, [s for s in self.strides if s <= 32], download)
        # The usual 32 px from 640 px up. Under 16 px, anchors would no longer overlap enough.
        smallest = min(max(spec.image_size / 20, 16), 32)
        sizes = tuple(
            tuple(smallest * 2**level * step for step in self.octave)
            for level in range(len(self.strides))
        )
        self.anchor_generator = AnchorGenerator(sizes, ASPECT_RATIOS)
        self.anchors_per_cell = len(self.octave) * len(ASPECT_RATIOS)
        # In a small image many boxes span under two cells, and no anchor overlaps them by 0.5.
        self.match_iou = 0.5 if spec.image_size >= 320 else 0.4
        self._grids: dict[tuple[int, int, torch.device], list[Tensor]] = {}

    def anchor_levels(self, size: tuple[int, int], device: torch.device) -> list[Tensor]:
        """Each level's anchors (N, 4), at its true stride whatever the input's shape."""
        key = (*size, device)
        if key not in self._grids:
            cells = [[-(-side // stride) for side in size] for stride in self.strides]
            with torch.inference_mode(False):
                levels = self.anchor_generator.grid_anchors(cells, [[s, s] for s in self.strides])
                self._grids[key] = [level.to(device) for level in levels]
        return self._grids[key]

    def anchor_boxes(self, size: tuple[int, int], device: torch.device) -> Tensor:
        return torch.cat(self.anchor_levels(size, device))

    def criterion(self, config: LossConfig, *, side: int = 0) -> Criterion:
        side = side or self.spec.image_size

        def terms(outputs: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
            device = outputs[0].device
            counts = np.bincount(targets.image, minlength=len(outputs[0])).tolist()
            boxes = upload(targets.boxes, device).split(counts)
            labels = upload(targets.labels + self.first_label, device).split(counts)
            by_image = [{"boxes": b, "labels": c} for b, c in zip(boxes, labels, strict=True)]
            return self.loss(outputs, by_image, (side, side))

        return terms

    @abstractmethod
    def loss(
        self, outputs: Sequence[Tensor], targets: ImageTargets, size: tuple[int, int]
    ) -> dict[str, Tensor]: ...

    def folded(self) -> Self:
        return folded_copy(self, fold_resnet(self.backbone))


class Pyramid(FeaturePyramidNetwork):
    """torchvision's feature pyramid, from a list to a list."""

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return list(super().forward({str(i): x for i, x in enumerate(features)}).values())


def guard_strided(module: nn.Module) -> None:
    """Make the strided 3×3 convolutions in `module` safe on maps that are one cell wide.

    There, oneDNN's bf16 kernel gives wrong weight gradients. A column of zeros avoids that
    kernel's fault and equals the padding, so the output is the same.
    """
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and layer.stride == (2, 2):
            layer.register_forward_pre_hook(_widen)


def _widen(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
    return F.pad(inputs[0], (0, 1)) if inputs[0].shape[-1] == 1 else None


def stand_in_backbone(channels: int | list[int]) -> nn.Module:
    """What torchvision's detectors need of a backbone when only their heads and losses are used."""
    backbone: Any = nn.Identity()
    backbone.out_channels = channels
    return backbone


def apply_offsets(coder: Any, offsets: Tensor, anchors: Tensor) -> Tensor:
    """Boxes (B, N, 4) from `offsets` (B, N, 4) to `anchors` (N, 4)."""
    flat = coder.decode_single(offsets.flatten(0, 1), anchors.repeat(len(offsets), 1))
    return flat.view(offsets.shape)
