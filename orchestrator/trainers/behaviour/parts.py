"""Which parts of the code a training run goes through, each with its probe."""

import json
from collections.abc import Iterator
from functools import partial
from typing import get_args

from nets.config import (
    LEVELS,
    YOLO_ARCHS,
    Attention,
    DetectorConfig,
    LossConfig,
    ModelConfig,
    Part,
    TrainConfig,
)
from nets.losses.registry import built_in_losses
from nets.models.base import ModelSpec
from nets.models.edits import modules_of
from nets.models.registry import ATTENTION, ROLES, Role, is_own, own_kinds
from nets.usercode import Code
from orchestrator.trainers.behaviour import layers, losses, models, training
from orchestrator.trainers.behaviour.fingerprints import Fingerprint, Probe

OWN_MODULES = "own modules"
NOISES = ("blur", "pixel_noise", "poisson", "speckle")
ADAPTATION: dict[str, Probe] = {"adaptation": training.adaptation}
SCORING: dict[str, Probe] = {"scoring": training.scoring}


def _consingan() -> Fingerprint:
    from orchestrator.trainers.behaviour.generators import consingan

    return consingan()


GAN: dict[str, Probe] = {"consingan": _consingan}


def detector_parts(config: DetectorConfig, adapts: bool = False) -> dict[str, Probe]:
    """`adapts` says whether the model differs from the one in its starting weights."""
    return dict(_detector_parts(config)) | (ADAPTATION if adapts else {})


def outside_parts(spec: ModelSpec) -> dict[str, Probe]:
    """What a model takes from elsewhere: the user's modules, and ImageNet weights."""
    model, parts = spec.config, dict[str, Probe]()
    if spec.code:
        keys = model.model_dump(exclude={"weights", "anchors"}, exclude_defaults=True)
        keys.get("config", {}).pop("name", None)  # Renaming a model file changes no trial.
        name = json.dumps([spec.code.digest, keys], sort_keys=True)
        parts[f"{OWN_MODULES} {name}"] = partial(models.own_modules, spec)
    if model.pretrained_backbone:
        parts[imagenet_part(model)] = partial(models.imagenet, model)
    return parts


def own_loss_parts(config: DetectorConfig, code: Code | None) -> dict[str, Probe]:
    loss = config.loss
    if not (code and loss.own_box and config.model.arch in YOLO_ARCHS):
        return {}
    name = json.dumps([code.digest, loss.box, loss.box_args], sort_keys=True)
    return {f"{OWN_MODULES} {name}": partial(losses.own, loss, code)}


def imagenet_part(model: ModelConfig) -> str:
    return f"imagenet {model.backbone if model.arch in YOLO_ARCHS else model.resnet}"


def _detector_parts(config: DetectorConfig) -> Iterator[tuple[str, Probe]]:
    model, train, loss = config.model, config.train, config.loss
    yield f"network {model.arch}", partial(models.network, model.arch)
    cooldown = train.cooldown is not None
    schedule = "cooldown" if cooldown else "cosine"
    optimizer = partial(training.optimizer, train.optimizer, cooldown)
    yield f"optimizer {train.optimizer} {schedule}", optimizer
    if train.clip_norm and train.optimizer == "muon":
        # Muon's own probe is clipped at every step, and so is blind to the size of the limit.
        yield "optimizer sgd cosine", partial(training.optimizer, "sgd", False)
    if train.ema_reach:
        yield "average by reach", training.average_by_reach
    yield "resizing", training.resizing
    yield "augmentation", training.augmentation
    if train.crops:
        yield "crops", training.crops
    if train.rare_classes:
        yield "rare classes", training.rare_classes
    for key in NOISES:
        if getattr(config.augment, key):
            yield f"noise {key}", partial(training.noise, key)
    if model.arch not in YOLO_ARCHS:
        yield f"backbone resnet{model.resnet} {model.width}", partial(models.backbone, model)
        return
    yield "cpu convolution", models.cpu_convolution
    if not loss.own_box:
        yield f"box {loss.box}", partial(losses.box, loss.box)
    if loss.focal_gamma or loss.focal_alpha or loss.label_smoothing:
        yield "class loss", losses.classes
    if model.head != "anchors":
        yield f"head {model.head}", partial(models.head, model.head)
    if model.anchored:
        yield f"assignment {loss.assignment}", partial(training.assignment, loss.assignment)
    if model.anchored and model.anchors != "default":
        yield f"anchors {model.anchors}", partial(training.anchors, model.anchors)
    if model.config:
        names = {f"layer {each.module}" for each in model.config.layers}
        yield from ((name, probe) for name, probe in layers.BUILT_IN.items() if name in names)
    if model.c3:
        yield "c3", models.c3
    if model.backbone:
        yield f"backbone {model.backbone}", partial(models.backbone, model)
    if model.levels != LEVELS:
        yield f"levels {model.arch} {' '.join(model.levels)}", partial(models.levels, model)
    attention = [*model.attention]
    for role, part in modules_of(model):
        yield "plugs", models.plugs
        if role is ATTENTION:
            attention.append(Attention(kind=part.kind, args=part.args, at="neck.p4"))
        elif not is_own(part.kind):
            yield _built_in(role, part)
    for entry in attention:
        if entry.kind in own_kinds(model):
            # The user's module is attached by the same code as any other.
            entry = Attention(kind="torch.nn:Identity", at=entry.at, mode=entry.mode)
        for args in ({}, entry.args) if entry.kind in ATTENTION.kinds else (entry.args,):
            name = f"attention {entry.kind} {entry.mode} {json.dumps(args, sort_keys=True)}"
            probed = entry.model_copy(update={"args": args})
            yield name.removesuffix(" {}"), partial(models.attention, probed)


def _built_in(role: Role, part: Part) -> tuple[str, Probe]:
    name = f"{role.noun} {part.kind.lower()} {json.dumps(part.args, sort_keys=True)}"
    return name.removesuffix(" {}"), partial(models.built_in, role, part)


def built_in_parts() -> dict[str, Probe]:
    """Every part whose fingerprint is recorded with the product."""

    def choices(section: type, key: str) -> tuple:
        return get_args(section.__annotations__[key])

    variations = [
        *({"model": {"arch": arch}} for arch in choices(ModelConfig, "arch")),
        *({"model": {"anchors": mode}} for mode in choices(ModelConfig, "anchors")),
        *({"model": {"head": kind}} for kind in choices(ModelConfig, "head")),
        *({"loss": {"assignment": kind}} for kind in choices(LossConfig, "assignment")),
        *({"loss": {"box": kind}} for kind in built_in_losses()),
        {"loss": {"focal_gamma": 2}},
        {"train": {"ema_reach": 1, "crop": 32, "rare_classes": 1}},
        *(
            {"train": {"optimizer": kind, "cooldown": cooldown}}
            for kind in choices(TrainConfig, "optimizer")
            for cooldown in (None, 1)
        ),
        *(
            {"model": {"attention": [{"kind": kind, "at": 76, "mode": mode}]}}
            for kind in (*ATTENTION.kinds, "torch.nn:Identity")
            for mode in choices(Attention, "mode")
        ),
        *(
            {"model": {"arch": arch, "levels": levels}}
            for arch in YOLO_ARCHS
            for levels in (["p2", *LEVELS], LEVELS[:2], [*LEVELS, "p6"])
        ),
        {"model": {"fusion": "weighted"}},
        {"model": {"c3": "paper"}, "augment": dict.fromkeys(NOISES, 1)},
    ]
    parts = SCORING | GAN | ADAPTATION | layers.BUILT_IN
    for role in (role for role in ROLES if role is not ATTENTION):
        # PyTorch's Threshold cannot be built without args.
        parts |= (_built_in(role, Part(kind=kind)) for kind in role.kinds if kind != "threshold")
    for keys in variations:
        parts |= detector_parts(DetectorConfig.model_validate(keys))
    return {name: probe for name, probe in parts.items() if not name.startswith("backbone ")}
