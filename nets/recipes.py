"""Named sets of training defaults. A key that the user sets always wins over its recipe."""

from collections.abc import Mapping
from typing import Any

from nets.config import YOLO_ARCHS, DetectorConfig, nested
from nets.errors import InputError
from nets.hyperparameters import Recipe
from nets.modelfile import ModelFile, shown

# The comparison detectors' rates are their usual ones divided by the batch of 16 or 32, since
# losses here are summed over images. They train on single images, as they were designed to.
_COMPARISON = {
    "train.nominal_batch": 16,
    "train.momentum": 0.9,
    "train.weight_decay": 0.0016,
    "train.final_lr": 0.01,
    "train.warmup_epochs": 1.0,
    "train.warmup_min_batches": 500,
    "train.warmup_bias_lr": 0.0,
    "train.clip_norm": 35.0,
    "augment.mosaic": 0.0,
    "augment.mixup": 0.0,
    "augment.scale": 0.3,
    "augment.translate": 0.1,
}
_SHORT = {
    "train.optimizer": "adamw",
    "train.lr": 0.01,
    "train.final_lr": 0.02,
    "train.momentum": 0.9,
    "train.weight_decay": 0.05,
    "train.nominal_batch": 16,
    "train.warmup_epochs": 1.0,
    "train.warmup_min_batches": 30,
    "train.warmup_bias_lr": 0.0,
    "train.ema_decay": 0.999,
    "train.ema_ramp": 4000,
    "loss.class_gain": 1.0,
    "loss.object_gain": 2.0,
    "loss.assignment": "neighbours",
    "augment.mosaic9": 0.0,
    "augment.close_mosaic": 0.2,
    "augment.translate": 0.1,
    "augment.scale": 0.3,
    "augment.mixup": 0.0,
}

RECIPES: dict[str, dict[str, Any]] = {
    "p5": {},
    "p5-dashcam": {
        "augment.rotation": 10,
        "augment.shear": 10,
        "augment.brightness": 0.3,
        "augment.blur": 2,
        "augment.pixel_noise": 0.01,
        "augment.poisson": 0.05,
    },
    "tiny": {
        "train.final_lr": 0.01,
        "loss.class_gain": 0.5,
        "loss.object_gain": 1.0,
        "augment.translate": 0.1,
        "augment.scale": 0.5,
        "augment.mixup": 0.05,
    },
    "short": _SHORT,
    "sprint": _SHORT
    | {
        "model.anchors": "fitted",
        "train.optimizer": "muon",
        "train.lr": 0.022,
        "train.cooldown": 0.7,
        "train.weight_decay": 0.12,
        "train.warmup_epochs": 0.5,
        "train.ema_reach": 0.16,
        "loss.object_gain": 2.4,
    },
    "ssd": _COMPARISON
    | {"train.lr": 0.0026 / 16, "train.weight_decay": 0.008, "augment.scale": 0.6},
    "retinanet": _COMPARISON | {"train.lr": 0.01 / 16},
    "faster-rcnn": _COMPARISON | {"train.lr": 0.02 / 16},
}
"""`p5` is empty because the schema's defaults are that recipe."""
EMA_BY_STEPS = ("train.ema_decay", "train.ema_ramp")
"""The keys of the official moving average, which `train.ema_reach` stands in place of."""
GENTLE = {"train.lr": 0.002}
"""`short`'s own rate undoes trained weights, and upsets the comparison detectors' layers that have
no batch norm."""


def with_recipe(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted `keys` on top of their recipe's defaults. Unknown names are left for validation."""
    name, arch = keys.get("train.recipe", "auto"), keys.get("model.arch", "yolov7")
    if isinstance(name, Recipe):
        return with_recipe({**name.keys, **_anchors(keys), **keys, "train.recipe": name.source})
    if name == "auto":
        name = ("p5", "tiny")[YOLO_ARCHS.index(arch)] if arch in YOLO_ARCHS else arch
    if name in ("short", "sprint") and arch not in YOLO_ARCHS:
        return {**_SHORT, **GENTLE, **keys}
    tuning = name == "short" and keys.get("model.weights", "scratch") != "scratch"
    recipe = RECIPES.get(str(name), {}) | (GENTLE if tuning else {})
    if any(key in keys for key in EMA_BY_STEPS):
        recipe.pop("train.ema_reach", None)
    return {**recipe, **_anchors(keys), **keys}


def _anchors(keys: Mapping[str, Any]) -> dict[str, str]:
    if keys.get("model.weights", "scratch") != "scratch":
        return {"model.anchors": "auto"}  # They bring the anchors that their head was trained for.
    file = keys.get("model.config")
    counted = isinstance(file, ModelFile) and isinstance(file.anchors, int)
    return {"model.anchors": "fitted"} if counted else {}


def with_model_file(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys as JSON. Beside a model file, a place that is a number is that layer."""
    if (file := keys.get("model.config")) is None:
        return dict(keys)
    if not isinstance(file, ModelFile):
        raise InputError(f"model.config: {shown(file)} is not allowed. Give a model file's path.")
    edits = {key: _layers(keys[key]) for key in ("model.attention", "model.blocks") if key in keys}
    return {**keys, **edits, "model.config": file.model_dump(mode="json")}


def _layers(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_layers, value)]
    if isinstance(value, dict) and "at" in value:
        return value | {"at": _layers(value["at"])}
    return f"layer.{value}" if type(value) is int else value


def configure(keys: Mapping[str, Any]) -> DetectorConfig:
    """The run that these dotted keys describe."""
    return DetectorConfig.model_validate(nested(with_model_file(with_recipe(keys))))
