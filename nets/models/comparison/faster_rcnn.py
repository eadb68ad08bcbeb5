"""Faster R-CNN (Ren et al., 2015) on a feature pyramid (Lin et al., 2017)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.models.detection.rpn import RegionProposalNetwork, concat_box_prediction_layers
from torchvision.ops import MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from nets.evaluation.caps import COCO_CAPS, Caps, proposal_cap, proposal_share
from nets.models.base import ModelSpec
from nets.models.comparison.anchored import (
    AnchoredDetector,
    ImageTargets,
    Pyramid,
    apply_offsets,
    stand_in_backbone,
)
from nets.models.layers import Precise, scaled
from nets.models.seeding import seeded

POOLED_LEVELS = ("0", "1", "2", "3")
POOLED_SIDE = 7
CANDIDATES_PER_PROPOSAL = 4
"""Each class has its own box, so `decode` keeps only the best (proposal, class) pairs."""
MOST_PROPOSALS = 16_000
"""Where an unlabelled image stops getting more. An untrained model sees objects everywhere."""


class FasterRcnn(AnchoredDetector):
    """`forward` is the first stage. The second depends on the pixels, so it runs in the loss and
    in `decode`, and its parameters get their gradients there."""

    strides = (4, 8, 16, 32, 64)
    octave = (1,)
    first_label = 1

    def __init__(self, spec: ModelSpec, seed: int, download: bool) -> None:
        super().__init__(spec, seed, download)
        channels, hidden = scaled(256, spec.config.width), scaled(1024, spec.config.width)
        self.proposals = proposal_cap(spec.image_size)
        with seeded(seed, "faster-rcnn"):
            self.pyramid = Pyramid(self.backbone.channels, channels, LastLevelMaxPool())
            rcnn = FasterRCNN(
                stand_in_backbone(channels),
                rpn_anchor_generator=self.anchor_generator,
                box_batch_size_per_image=round(512 * proposal_share(spec.image_size)),
                box_roi_pool=MultiScaleRoIAlign(list(POOLED_LEVELS), POOLED_SIDE, 2),
                box_head=TwoMLPHead(channels * POOLED_SIDE**2, hidden),
                box_predictor=Precise(FastRCNNPredictor(hidden, len(spec.classes) + 1)),
            )
        self.rpn, self.roi_heads = rcnn.rpn, rcnn.roi_heads
        self.rpn.head.cls_logits = Precise(self.rpn.head.cls_logits)
        self.rpn.head.bbox_pred = Precise(self.rpn.head.bbox_pred)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Objectness logits (B, N), box offsets (B, N, 4), then the features to pool from."""
        features = self.pyramid(self.backbone(images))
        objectness, offsets = concat_box_prediction_layers(*self.rpn.head(features))
        return (
            objectness.view(len(images), -1).float(),
            offsets.view(len(images), -1, 4).float(),
            *features[: len(POOLED_LEVELS)],
        )

    @torch.no_grad()
    def _propose(
        self, outputs: Sequence[Tensor], size: tuple[int, int], count: int
    ) -> list[Tensor]:
        """Up to `count` boxes for each image, the likeliest objects first."""
        objectness, offsets = outputs[:2]
        levels = self.anchor_levels(size, offsets.device)
        boxes = apply_offsets(self.rpn.box_coder, offsets, torch.cat(levels))
        counts = [len(level) for level in levels]
        # torchvision fixes the count when a network is made. This one only filters.
        rpn, limits = self.rpn, {"training": count, "testing": count}
        selector = RegionProposalNetwork(
            rpn.anchor_generator,
            rpn.head,
            rpn.proposal_matcher.high_threshold,
            rpn.proposal_matcher.low_threshold,
            rpn.fg_bg_sampler.batch_size_per_image,
            rpn.fg_bg_sampler.positive_fraction,
            pre_nms_top_n=limits,
            post_nms_top_n=limits,
            nms_thresh=rpn.nms_thresh,
        )
        return selector.filter_proposals(boxes, objectness, [size] * len(boxes), counts)[0]

    def _refine(
        self, outputs: Sequence[Tensor], proposals: list[Tensor], size: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        features = {name: x.float() for name, x in zip(POOLED_LEVELS, outputs[2:], strict=True)}
        return self._classify(self.roi_heads.box_roi_pool(features, proposals, [size]))

    def classify_blank_proposals(self) -> None:
        """Do the second stage's arithmetic for one image, so that it can be counted."""
        weight = self.roi_heads.box_head.fc6.weight
        self._classify(weight.new_zeros(self.proposals, weight.shape[1]))

    def _classify(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (R, 1 + classes) and offsets (R, 4 · (1 + classes)) of R pooled regions."""
        logits, offsets = self.roi_heads.box_predictor(self.roi_heads.box_head(pooled))
        return logits.float(), offsets.float()

    def loss(
        self, outputs: Sequence[Tensor], targets: ImageTargets, size: tuple[int, int]
    ) -> dict[str, Tensor]:
        objectness, offsets = outputs[:2]
        anchors = [self.anchor_boxes(size, offsets.device)] * len(targets)
        labels, matched = self.rpn.assign_targets_to_anchors(anchors, targets)
        wanted = self.rpn.box_coder.encode(matched, anchors)
        first = self.rpn.compute_loss(objectness, offsets.flatten(0, 1), labels, wanted)
        proposals, _, labels, wanted = self.roi_heads.select_training_samples(
            self._propose(outputs, size, (1 + self.training) * self.proposals), targets
        )
        second = fastrcnn_loss(*self._refine(outputs, proposals, size), labels, wanted)
        return {"box": second[1], "class": second[0], "object": first[0], "proposal": first[1]}

    def decode(self, outputs: Sequence[Tensor], size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        return self.decode_within(outputs, size, COCO_CAPS)

    def decode_within(
        self, outputs: Sequence[Tensor], size: tuple[int, int], caps: Caps | None
    ) -> tuple[Tensor, Tensor]:
        proposals = self._propose(outputs, size, self.proposals)
        counts = [len(boxes) for boxes in proposals]
        by_image = [list(each.split(counts)) for each in self._refine(outputs, proposals, size)]
        # An image that needs more proposals is redone alone, which bounds the memory.
        for index in range(len(proposals)):
            own, count = [output[index : index + 1] for output in outputs], self.proposals
            while (needed := self._needed(by_image[0][index], count, caps)) > count:
                count = needed
                more = self._propose(own, size, count)
                proposals[index] = more[0]
                by_image[0][index], by_image[1][index] = self._refine(own, more, size)
        logits, offsets = map(torch.cat, by_image)
        counts, classes = [len(boxes) for boxes in proposals], len(self.spec.classes)
        boxes = self.roi_heads.box_coder.decode_single(offsets, torch.cat(proposals))
        boxes = pad_sequence(boxes[:, 4:].split(counts), batch_first=True)
        scores = pad_sequence(list(logits.softmax(-1)[:, 1:].split(counts)), batch_first=True)
        kept = max(counts) * min(classes, CANDIDATES_PER_PROPOSAL)
        scores, pairs = scores.flatten(1).topk(kept)
        boxes = boxes.unflatten(2, (classes, 4)).flatten(1, 2).take_along_dim(pairs[..., None], 1)
        return boxes, F.one_hot(pairs % classes, classes) * scores[..., None]

    def _needed(self, logits: Tensor, count: int, caps: Caps | None) -> int:
        """The proposals that an image needs, given the `logits` of its best `count`.

        Without labels, objects among the last quarter show that the list was cut short.
        """
        if caps:
            return proposal_cap(self.spec.image_size, caps)
        objects = logits[count * 3 // 4 :].softmax(-1)[:, 0] < 0.5
        cut_short = len(logits) == count and objects.float().mean() > 0.25
        return min(2 * count, MOST_PROPOSALS) if cut_short else count
