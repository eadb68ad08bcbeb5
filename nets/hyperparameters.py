"""Official YOLOv7's hyperparameter files, `hyp.*.yaml`, as recipes."""

import json
import math
from typing import Any, NamedTuple

from pydantic import ValidationError

from nets.config import DetectorConfig, nested
from nets.errors import InputError, suggest

KEYS = {
    "lr0": "train.lr",
    "lrf": "train.final_lr",
    "momentum": "train.momentum",
    "weight_decay": "train.weight_decay",
    "warmup_epochs": "train.warmup_epochs",
    "warmup_momentum": "train.warmup_momentum",
    "warmup_bias_lr": "train.warmup_bias_lr",
    "box": "loss.box_gain",
    "cls": "loss.class_gain",
    "obj": "loss.object_gain",
    "anchor_t": "loss.anchor_ratio",
    "fl_gamma": "loss.focal_gamma",
    "label_smoothing": "loss.label_smoothing",
    "hsv_h": "augment.hue",
    "hsv_s": "augment.saturation",
    "hsv_v": "augment.value",
    "degrees": "augment.rotation",
    "translate": "augment.translate",
    "scale": "augment.scale",
    "shear": "augment.shear",
    "flipud": "augment.flip_vertical",
    "fliplr": "augment.flip",
    "mosaic": "augment.mosaic",
    "mixup": "augment.mixup",
}
FIXED = {"cls_pw": 1, "obj_pw": 1, "perspective": 0, "copy_paste": 0, "paste_in": 0}
"""What training here cannot vary, with the value that it amounts to."""
FOCAL_ALPHA = 0.25
"""What the official code always uses with focal loss."""
OTHERS = ("loss_ota", "anchors", "iou_t")
"""The official code reads `iou_t` and never uses it."""


class Recipe(NamedTuple):
    source: str
    keys: dict[str, Any]
    notes: list[str]
    """What the file asks for and does not get."""


def parse_hyperparameters(content: Any, source: str) -> Recipe:
    """`content` is the parsed YAML of the file at `source`."""
    if not isinstance(content, dict) or not content:
        raise InputError(f"{source} is not a hyperparameter file, which has keys such as lr0.")
    known = [*KEYS, *FIXED, *OTHERS]
    for name, value in content.items():
        if name not in known:
            raise InputError(f"{source}: unknown key '{name}'. {suggest(name, known)}")
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise InputError(f"{source}: {name} is {value!r}. Give a number from 0 up, unquoted.")
        if name in KEYS:
            _check(name, value, source)
    keys = {KEYS[name]: value for name, value in content.items() if name in KEYS}
    keys["loss.assignment"] = "ota" if content.get("loss_ota", 1) == 1 else "neighbours"
    if content.get("fl_gamma"):
        keys["loss.focal_alpha"] = FOCAL_ALPHA
    notes = [
        f"{source}: {name}: {content[name]:g} is not supported, so training is as with {value}."
        for name, value in FIXED.items()
        if content.get(name, value) != value
    ]
    if count := content.get("anchors"):
        keys["model.anchors"] = "fitted"
        notes.append(f"{source}: anchors: {count:g} fits the anchors, but the model sets how many.")
    return Recipe(source, keys, notes)


def _check(name: str, value: float, source: str) -> None:
    try:
        DetectorConfig.model_validate_json(json.dumps(nested({KEYS[name]: value})))
    except ValidationError as error:
        rule = error.errors()[0]["msg"].replace("Input should", "It must")
        raise InputError(f"{source}: {name} is {value:g}, and sets {KEYS[name]}. {rule}.") from None
