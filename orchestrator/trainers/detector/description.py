"""A detector's variant in words."""

from collections.abc import Iterator
from typing import Any

from nets.config import LEVELS
from nets.places import PAPER_C3
from orchestrator.trainers.description import Description, value_text
from orchestrator.words import plural, series

NAMES = {
    name.lower(): name
    for name in (
        *("YOLOv7", "YOLOv7-tiny", "SSD", "RetinaNet", "SGD", "AdamW", "Muon"),
        *("SimAM", "SE", "CBAM", "ECA", "SEAM", "C2f", "Ghost", "PConv", "GSConv", "SPPF"),
        *("CARAFE", "DySample", "IoU", "GIoU", "DIoU", "CIoU", "SIoU", "EIoU", "WIoU", "MPDIoU"),
        *("NWD", "SiLU", "ReLU", "LeakyReLU", "GELU", "Mish", "Hardswish"),
    )
} | {"faster-rcnn": "Faster R-CNN", "ca": "coordinate", "conv": "convolution"}
"""As papers spell them."""
PHRASES = {
    "model.arch": "{}",
    "model.width": "width {}",
    "model.backbone": "the backbone {}",
    "model.resnet": "a ResNet-{} backbone",
    "model.upsample": "{} up-sampling",
    "model.downsample": "{} down-sampling",
    "model.fusion": "{} fusion",
    "model.activation": "{} activations",
    "model.anchors": "{} anchors",
    "loss.box": "the {} box loss",
    "loss.focal_gamma": "focal loss with γ = {}",
    "loss.label_smoothing": "label smoothing of {}",
    "train.recipe": "the recipe {}",
    "train.epochs": "{} epochs",
    "train.batch": "batch {}",
    "train.image_size": "{}-pixel images",
    "train.crop": "crops of {} pixels",
    "train.optimizer": "{}",
    "train.lr": "a learning rate of {}",
    "train.momentum": "momentum {}",
    "train.weight_decay": "weight decay {}",
}
UNEDITED = {
    **dict.fromkeys(["model.backbone", "model.resnet", "model.activation"]),
    **dict.fromkeys(["model.upsample", "model.downsample"]),
    "model.levels": [*LEVELS],
    "model.fusion": "concat",
    "model.head": "anchors",
}
AUGMENTATIONS = {
    "mosaic": ("mosaic",),
    "mixup": ("mixup",),
    "scaling": ("scale",),
    "translation": ("translate",),
    "rotation": ("rotation",),
    "shear": ("shear",),
    "flips": ("flip", "flip_vertical"),
    "colour jitter": ("hue", "saturation", "value", "brightness"),
    "blur": ("blur",),
    "noise": ("pixel_noise", "poisson", "speckle"),
}
MODES = {"after": "after", "inside": "inside", "replace": "replacing the convolutions of"}
_OF_MOSAIC = ("mosaic9", "close_mosaic")
_UNSPOKEN = {
    *("model.attention", "model.blocks", "model.c3", "synthetic.images", "synthetic.kind"),
    "train.validate_every",
}
"""`parts` tell of these, or they change no weight."""
_ALWAYS_SPOKEN = ("data.", "model.arch", "model.resnet")


class DetectorDescription(Description):
    @property
    def _model(self) -> str:
        if file := self.settings.get("model.config"):
            return f"the model of {file.rpartition(' ')[0]}"  # Less its digest.
        return _name(self.settings["model.arch"])

    def subject(self) -> str:
        width = self.settings["model.width"]
        narrowed = f" at width {width:g}" if width != 1 else ""
        return f"{self._model}{narrowed} on {self.settings['train.image_size']}-pixel images"

    def training(self) -> Iterator[str]:
        given = self.settings
        edited = (key for key, usual in UNEDITED.items() if given.get(key, usual) != usual)
        own = [*(self.choice(key, given[key]) for key in edited), *self.parts()]
        yield f"The baseline is {self.subject()}{f', with {series(own, 12)}' if own else ''}."
        if cooldown := given.get("train.cooldown"):
            decay = f"fell linearly over the last {cooldown:.0%} of training"
        else:
            decay = "followed a cosine"
        warmup, batches = given["train.warmup_epochs"], given["train.warmup_min_batches"]
        yield (
            f"It was trained {self.start} for "
            f"{plural(given['train.epochs'], 'epoch')} at batch {given['train.batch']} in "
            f"{given['train.precision']}, using {_name(given['train.optimizer'])} with momentum "
            f"{given['train.momentum']:g} and weight decay {given['train.weight_decay']:g}."
        )
        yield (
            f"The learning rate warmed up to {given['train.lr']:g} over "
            f"{warmup:g} {'epoch' if warmup == 1 else 'epochs'}"
            + f" (at least {batches:,} batches)" * bool(batches)
            + f", and {decay} to {100 * given['train.final_lr']:g}% of that."
        )
        if crop := given.get("train.crop"):
            yield (
                f"It was trained on crops of {crop} pixels, {given['train.crop_objects']:.0%} of "
                "them aimed at an object, and scored on whole images."
            )
        if power := given.get("train.rare_classes"):
            yield f"Rare classes were drawn more often, by their rarity to the power {power:g}."
        if "loss.box" in given:
            yield f"Boxes were fitted with {self.choice('loss.box', given['loss.box'])}."
        used = [
            name
            for name, keys in AUGMENTATIONS.items()
            if any(given.get(f"augment.{key}") for key in keys)
        ]
        if used:
            closed = given.get("augment.close_mosaic")
            late = f", without mosaic in the last {closed:.0%} of the epochs" if closed else ""
            yield f"Images were augmented by {series(used, len(used))}{late}."
        yield "The weights' moving average at the last epoch was scored."

    def parts(self) -> list[str]:
        given = self.settings
        parts = [
            f"{_name(each)} attention {MODES[each['mode']]} {each['at']}"
            for each in given.get("model.attention", ())
        ]
        parts += [f"a {_name(e)} block at {e['at']}" for e in given.get("model.blocks", ())]
        if places := PAPER_C3 if given.get("model.c3") == "paper" else given.get("model.c3"):
            parts.append(f"C3 blocks at {series(places, len(places))}")
        if "synthetic.images" in given:
            count = f"{given['synthetic.images']:,} " if given["synthetic.images"] else ""
            repeated = given.get("synthetic.kind") == "repeated"
            kind = "repeated training images" if repeated else "images generated by ConSinGAN"
            parts.append(count + kind)
        return parts

    def choice(self, key: str, value: Any) -> str:
        if key == "model.config":
            return self._model
        if key == "model.weights":
            return f"training {self.start}"
        if key == "model.pretrained_backbone":
            return "an ImageNet backbone" if value else "a backbone trained from scratch"
        if key == "model.levels":
            return f"detection at {series([level.upper() for level in value], len(value))}"
        if key == "model.head":
            return "the anchor-based head" if value == "anchors" else f"the {value} head"
        if (name := key.removeprefix("augment.")) != key and name not in _OF_MOSAIC:
            name = name.replace("_", " ")
            return f"{name} augmentation of {value:g}" if value else f"no {name} augmentation"
        if key in PHRASES:
            return PHRASES[key].format("the usual" if value is None else _name(value))
        return super().choice(key, value)

    def differing(self, before: Description) -> list[str]:
        """A key that takes effect on one side only follows from another, which is named."""
        return [
            key
            for key in super().differing(before)
            if key not in _UNSPOKEN and (key in before.settings or key.startswith(_ALWAYS_SPOKEN))
        ]


def _name(choice: Any) -> str:
    """Of a value, or of a module with its arguments."""
    if isinstance(choice, dict):
        given = ", ".join(f"{key} = {value_text(each)}" for key, each in choice["args"].items())
        return _name(choice["kind"]) + (f" ({given})" if given else "")
    if not isinstance(choice, str):
        return value_text(choice)
    if choice.startswith("inner-"):
        return f"Inner-{_name(choice.removeprefix('inner-'))}"
    return NAMES.get(choice.lower(), choice.rpartition(":")[2])
