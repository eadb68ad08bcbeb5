"""Probes of the box losses and the class loss."""

from typing import Any

import torch

from nets.config import LossConfig
from nets.losses.base import Run
from nets.losses.classes import class_targets, score_loss
from nets.losses.examine import examine
from nets.losses.registry import box_loss
from nets.usercode import Code
from orchestrator.trainers.behaviour.fingerprints import (
    FLOAT32,
    FLOAT64,
    Fingerprint,
    fixed,
    summary,
)
from orchestrator.trainers.behaviour.training import fixed_boxes

OTHER_ARGS: dict[str, dict[str, Any]] = {"nwd": {"constant": 5, "iou_share": 0.3}}
"""Those that reach code which the defaults do not."""


def box(kind: str) -> Fingerprint:
    """On boxes that overlap, contain each other or lie apart, from under a pixel wide to huge."""
    scales = torch.tensor([0.05, 1, 1, 30]).repeat(24)[:, None]
    predicted = (fixed_boxes("predicted", 96) * scales).requires_grad_()
    pairs = predicted, fixed_boxes("true", 96) * scales, torch.arange(96) % 3 > 0
    values, gradients = [], []
    for args in [{}, *([OTHER_ARGS[kind]] if kind in OTHER_ARGS else [])]:
        loss = box_loss(LossConfig(box=kind, box_args=args), Run(64, 9, 20)).double()
        loss(*pairs)
        loss.advance(2)
        losses, quality = loss(*pairs)
        values.append(1 - losses)
        if not torch.allclose(quality, (1 - losses).clamp(min=0)):
            values.append(quality)
        gradients.append(torch.autograd.grad(-losses.sum(), predicted)[0] * scales)
    return {"quality": summary(values, FLOAT64), "gradient": summary(gradients, FLOAT64)}


def own(config: LossConfig, code: Code) -> Fingerprint:
    """The user's box loss. This covers the libraries that it relies on."""
    return {"losses": summary(examine(config, code), FLOAT32)}


def classes() -> Fingerprint:
    config = LossConfig(focal_gamma=1.5, focal_alpha=0.3, label_smoothing=0.2)
    logits = (2 * fixed("logits", 20, 3)).float().requires_grad_()
    loss = score_loss(logits, class_targets(torch.arange(20) % 3, 3, config), config)
    gradient = torch.autograd.grad(loss, logits)
    return {"loss": summary([loss], FLOAT32), "gradient": summary(gradient, FLOAT32)}
