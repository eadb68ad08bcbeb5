"""Probes of the anchor heads' loss, the optimisers, the augmentation and the scoring."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from nets.config import AugmentConfig, DetectorConfig, LossConfig, ModelConfig, TrainConfig
from nets.evaluation.metrics import score
from nets.evaluation.nms import suppress
from nets.images import fit
from nets.losses.yolo import YoloLoss
from nets.models.build import build
from nets.models.head import decode_logits
from nets.models.starting import Start
from nets.models.weights import match
from nets.models.yolo import Yolo
from nets.samples import Samples, Targets, Truth
from nets.training import norms
from nets.training.adaptation import LOADED_RATE, NEW_RATE, STEPS, adapt
from nets.training.anchors import fit_anchors
from nets.training.layout import Composer
from nets.training.passes import EagerPass
from nets.training.photometric import distort, scale_hsv
from nets.training.render import BatchRenderer
from nets.training.trainer import Trainer
from orchestrator.trainers.behaviour.fingerprints import (
    FLOAT32,
    FLOAT64,
    Fingerprint,
    fixed,
    summary,
    tensors,
    with_fixed_weights,
)
from orchestrator.trainers.behaviour.models import SIDE, TARGETS, probe_spec

STRIDES = (8, 16, 32)
ANCHORS = torch.tensor([[8, 11], [13, 24], [25, 17.0]]) * torch.tensor([1, 1.7, 2.9]).view(3, 1, 1)
PIXELS = 1e-3
"""The tolerance for images, which OpenCV's versions interpolate with different precision."""
# Probes state every value, so that a changed default moves only the trials that use it.
AUGMENT = AugmentConfig(
    **{"mosaic": 0.7, "mosaic9": 0.4, "close_mosaic": 0.3, "mixup": 0.4, "translate": 0.2},
    **{"scale": 0.5, "rotation": 20, "shear": 5, "flip": 0.5, "flip_vertical": 0.3},
    **{"hue": 0.1, "saturation": 0.5, "value": 0.3, "brightness": 0.2},
)
TRAIN: dict[str, Any] = {
    **{"epochs": 3, "batch": 4, "micro_batch": 2, "nominal_batch": 8, "image_size": SIDE},
    **{"lr": 0.1, "final_lr": 0.2, "momentum": 0.8, "weight_decay": 0.1, "precision": "fp32"},
    **{"warmup_epochs": 1, "warmup_min_batches": 3, "warmup_momentum": 0.5},
    **{"warmup_bias_lr": 0.2, "ema_decay": 0.9, "ema_ramp": 3},
}


def fixed_boxes(name: str, count: int) -> Tensor:
    corner, size = fixed(f"{name} corner", count, 2), fixed(f"{name} size", count, 2)
    return torch.cat([30 + 6 * corner, 30 + 6 * corner + 12 * (size / 2).exp()], 1)


def _logits(classes: int) -> list[Tensor]:
    shapes = [(2, 3, SIDE // stride, SIDE // stride, 5 + classes) for stride in STRIDES]
    return [(fixed(f"logits {shape}", *shape) / 2).float().requires_grad_() for shape in shapes]


def assignment(kind: Any) -> Fingerprint:
    """YOLO's whole loss under one assigner, with one class and with two."""
    gains: dict[str, Any] = {"box_gain": 0.1, "class_gain": 4, "object_gain": 30, "anchor_ratio": 3}
    config, found = LossConfig(box="iou", assignment=kind, **gains), Fingerprint()
    for classes in (1, 2):
        loss = YoloLoss(config, anchors=ANCHORS, strides=STRIDES, classes=classes, image_size=SIDE)
        outputs = _logits(classes)
        targets = Targets(image=TARGETS.image, boxes=TARGETS.boxes, labels=TARGETS.labels % classes)
        terms = loss(outputs, targets)
        gradients = torch.autograd.grad(torch.stack(list(terms.values())).sum(), outputs)
        found |= {f"{classes} {name}": summary([term], FLOAT32) for name, term in terms.items()}
        found[f"{classes} gradient"] = summary(gradients, FLOAT32)
    return found


def _samples() -> Samples:
    """Seven smooth images of several shapes, with four boxes each."""
    shapes = np.array([[SIDE, SIDE], [SIDE, 40], [48, SIDE]] * 3)[:7]
    images = []
    for index, (width, height) in enumerate(shapes):
        y, x, channel = np.mgrid[:height, :width, :3]
        wave = np.sin(x / (9 + index) + 2 * channel) * np.cos(y / 11 + index)
        images.append(np.rint(120.25 + 100 * wave).astype(np.uint8))
    truth = Truth(
        classes=("a", "b"),
        names=[str(index) for index in range(7)],
        sizes=2 * shapes,
        image=np.arange(7).repeat(4),
        boxes=fixed_boxes("labels", 28).numpy(),
        labels=np.arange(28) % 2,
        crowd=np.arange(28) == 5,
    )
    return Samples(truth=truth, images=images, image_size=SIDE)


def _trainer(anchors: Any = "default", **train: Any) -> Trainer:
    config = DetectorConfig(
        model=ModelConfig(arch="yolov7-tiny", width=0.125, anchors=anchors),
        train=TrainConfig(**TRAIN | train),
        loss=LossConfig(box="iou", anchor_ratio=2),
        augment=AUGMENT,
    )
    return Trainer(config, 0, _samples(), torch.device("cpu"))


def optimizer(kind: str, cooldown: bool) -> Fingerprint:
    """The training loop with its schedule, decay, clipping and average, minimising a known bowl.

    A detector's own loss would amplify rounding, and tie this fingerprint to the network's.
    """
    trainer = _trainer(optimizer=kind, cooldown=0.6 if cooldown else None, clip_norm=12)
    # The first two layers have a weight, a scale and a bias each.
    weights = dict(trainer.model.get_submodule("backbone.stem").named_parameters())
    with torch.no_grad():
        for name, weight in weights.items():
            weight.copy_(fixed(name, *weight.shape))
    trainer.average_state.values.copy_(trainer.state.values)

    def bowl(outputs: Sequence[Tensor], targets: Targets) -> dict[str, Tensor]:
        errors = [
            (w - fixed(f"best {name}", *w.shape)).square().sum() for name, w in weights.items()
        ]
        return {"bowl": torch.stack(errors).sum().float() / 7}

    trainer.criterion = bowl
    trainer.passes = EagerPass(lambda images: [], trainer.passes.images)
    rows = [trainer.train_epoch() for _ in range(TRAIN["epochs"])]
    average = tensors(trainer.average.get_submodule("backbone.stem"))
    return {
        "weights": summary((weights[name] for name in sorted(weights)), FLOAT32),
        "average": summary((average[name] for name in sorted(weights)), FLOAT32),
    } | {key: summary([[row[key] for row in rows]], FLOAT32) for key in ("lr", "loss")}


def _with_measured_norms(**train: Any) -> Any:
    """A trainer whose statistics show which batches were asked for, whatever they would hold."""
    trainer: Any = _trainer(ema_reach=0.5, **train)
    trainer.model, trainer.average = (torch.nn.BatchNorm2d(3) for _ in range(2))

    def augmented(indices: np.ndarray, *draw: int, mosaics: bool) -> tuple[Tensor, Targets]:
        return fixed(str(draw), 2, 3, 1, 1) + indices.mean() + mosaics, TARGETS

    trainer.augmented = augmented
    trainer.measure_norms()
    return trainer


def average_by_reach() -> Fingerprint:
    """Its weights, and the statistics that it ends with, apart from any network or augmentation."""
    trainer = _with_measured_norms()
    return {
        "weights": summary([[trainer.schedule.ema_weight(step) for step in (1, 9)]], FLOAT64),
        "statistics": summary([trainer.average.running_mean], FLOAT32),
        "images": summary([[norms.IMAGES]], FLOAT64),
    }


def adaptation() -> Fingerprint:
    """A step of fitting a convolution to the ELAN that it replaces, beside an inserted module."""
    teacher = with_fixed_weights(build(probe_spec(width=0.125)), torch.float32).eval()
    block = {"at": 102, "kind": "torch.nn:Conv2d", "args": {"kernel_size": 1}}
    spec = probe_spec(
        width=0.125, blocks=[block], attention=[{"at": 102, "kind": "torch.nn:PReLU"}]
    )
    model = with_fixed_weights(build(spec.model_copy(update={"blended": (0,)})), torch.float32)
    start = Start(model, match(model, teacher.state_dict()), ("neck.p5",), cast(Yolo, teacher))
    batch = fixed("images", 2, 3, SIDE, SIDE), TARGETS
    adapt(start, [batch], model.criterion(LossConfig()), "fp32")
    # Adam's first step is the gradient's sign, which rounding can flip for a few weights.
    fitted = summary(tensors(model.get_submodule("neck.p5")).values(), 10 * FLOAT32)
    return {"weights": fitted, "settings": summary([[STEPS / 1e4, NEW_RATE, LOADED_RATE]], FLOAT64)}


def augmentation() -> Fingerprint:
    trainer = _trainer()
    batches = [trainer.augmented(np.arange(7), epoch, number) for epoch, number in np.ndindex(3, 2)]
    images, targets = zip(*batches, strict=True)
    # A GPU renders and recolours with other code, which a CPU can run too.
    layout = Composer(_samples(), AUGMENT).compose(np.arange(7), np.random.default_rng(0))
    rendered = BatchRenderer(_samples(), torch.device("cpu")).render(layout)
    gains = 1 + fixed("gains", 3, 7, 1, 1, 1).float() / 8
    return {
        "usable boxes": summary([_usable_boxes()], FLOAT32),
        "order": summary([trainer.micro_batches(1)], FLOAT64),
        "boxes": summary((each.boxes for each in targets), FLOAT32),
        "labels": summary((np.stack([each.image, each.labels]) for each in targets), FLOAT64),
        "pixels": summary(images, PIXELS),
        "pixels on a GPU": summary([scale_hsv(rendered, *gains)], FLOAT32),
    }


def crops() -> Fingerprint:
    trainer = _trainer(crop=SIDE // 2, crop_objects=0.7)
    batches = [trainer.augmented(np.arange(7), epoch, number) for epoch, number in np.ndindex(3, 2)]
    samples = _samples()
    two_have_boxes = replace(samples.truth, crowd=samples.truth.image > 1)
    sparse = Composer(replace(samples, truth=two_have_boxes), AUGMENT, trainer.config.train)
    return {
        "boxes": summary((targets.boxes for _, targets in batches), FLOAT32),
        "pixels": summary((images for images, _ in batches), PIXELS),
        "tiles": summary([sparse.compose(np.arange(7), np.random.default_rng(0)).tiles], FLOAT64),
        "statistics": summary([_with_measured_norms(crop=SIDE // 2).average.running_mean], FLOAT32),
    }


def rare_classes() -> Fingerprint:
    """The images and boxes that are drawn, where one class is rare and another very rare."""
    samples, labels = _samples(), np.r_[0, 0, 1, [0] * 12, 2, 2, 2, [0] * 10]
    samples = replace(samples, truth=replace(samples.truth, labels=labels))
    composer = Composer(samples, AUGMENT, TrainConfig(image_size=SIDE, rare_classes=0.8))
    rng, images = np.random.default_rng(0), np.arange(7).repeat(9)
    return {
        "order": summary([composer.sampler.epoch(rng)], FLOAT64),
        "tiles": summary([composer.compose(np.arange(7), rng).tiles], FLOAT64),
        "boxes": summary([composer.sampler.boxes(images, rng.random(len(images)))], FLOAT64),
    }


def _usable_boxes() -> np.ndarray:
    """What augmentation keeps of many boxes, some of them too small, too thin or mostly cut off."""
    samples, count = _samples(), 7 * 300
    corner, size = 50 + 25 * fixed("corners", count, 2), 12 * (1.5 * fixed("sizes", count, 2)).exp()
    truth = replace(
        samples.truth,
        image=np.arange(7).repeat(300),
        boxes=torch.cat([corner, corner + size], 1).numpy(),
        labels=np.zeros(count, int),
        crowd=np.zeros(count, bool),
    )
    upright = AUGMENT.model_copy(update={"rotation": 0, "shear": 0})
    composer = Composer(replace(samples, truth=truth), upright)
    return composer.compose(np.arange(7), np.random.default_rng(0)).targets.boxes


def resizing() -> Fingerprint:
    image = (128 + 40 * fixed("image", 45, 60, 3)).clip(0, 255).byte().numpy()
    return {f"to {size}": summary([fit(image, size) - 128.0], 20 * PIXELS) for size in (23, 97)}


def noise(key: str) -> Fingerprint:
    """What one of the augmentations that are off by default adds to an image."""
    off = {"hue": 0, "saturation": 0, "value": 0, "brightness": 0}
    images = 0.5 + fixed("image", 2, 3, 12, 12).float() / 16
    config = AugmentConfig(**off, **{key: 0.9})
    return {
        "change": summary(
            [distort(images.clone(), config, np.random.default_rng(0)) - images], FLOAT32
        )
    }


def anchors(mode: str) -> Fingerprint:
    """Anchors that are refitted, and anchors that suit nearly all the boxes."""
    sizes = ANCHORS.view(-1, 2).repeat(11, 1).numpy()
    kept = fit_anchors(ANCHORS.numpy(), np.vstack([sizes, [[2, 300]]]), 4)
    return {
        "fitted": summary([_trainer(mode).model.get_buffer("anchors")], FLOAT32),
        "kept": summary([kept], FLOAT32),
    }


def scoring() -> Fingerprint:
    """From YOLO's outputs to the metrics."""
    boxes, scores = decode_logits(
        [8 * x.detach() - 3 * (torch.arange(7) == 4) for x in _logits(2)], ANCHORS, STRIDES
    )
    found = suppress(boxes, scores, 0.001, 300)
    chosen = found[np.arange(len(found)) % 9 == 0]
    truth = Truth(
        classes=("a", "b"),
        names=["one", "two"],
        sizes=np.full((2, 2), SIDE),
        image=chosen.image,
        boxes=chosen.boxes + np.array([0, 0, 1, 1]) * fixed("error", len(chosen), 4).abs().numpy(),
        labels=chosen.labels,
        crowd=np.zeros(len(chosen), bool),
    )
    metrics = score(truth, found).metrics
    return {name: summary([value], FLOAT32) for name, value in metrics.items()}
