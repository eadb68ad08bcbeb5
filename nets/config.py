"""Everything that decides what a training run computes. Importing this does not import PyTorch."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    WithJsonSchema,
    model_validator,
)

from nets.errors import suggest
from nets.modelfile import ModelFile
from nets.places import PAPER_C3, PLACES, Place

YOLO_ARCHS = ("yolov7", "yolov7-tiny")
RECIPE_FILE = r"\.[yY][aA]?[mM][lL]$"


def _check_recipe(recipe: object) -> object:
    names = get_args(RecipeName)
    if isinstance(recipe, str) and recipe not in names and not is_recipe_file(recipe):
        raise ValueError(f'"{recipe}" is not allowed. {suggest(recipe, names)}')
    return recipe


def is_recipe_file(recipe: object) -> bool:
    return isinstance(recipe, str) and bool(re.search(RECIPE_FILE, recipe))


def _sorted_set(values: tuple) -> tuple:
    return tuple(sorted(set(values)))


RecipeName = Literal[
    "auto", "p5", "p5-dashcam", "tiny", "short", "sprint", "ssd", "retinanet", "faster-rcnn"
]
RecipeChoice = Annotated[
    str, BeforeValidator(_check_recipe, RecipeName | Annotated[str, Field(pattern=RECIPE_FILE)])
]
GIVEN_AS_PATH = WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "null"}]})
Level = Literal["p2", "p3", "p4", "p5", "p6"]
LEVELS: tuple[Level, ...] = ("p3", "p4", "p5")
Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Precision = Literal["bf16", "fp16", "fp32"]


class Section(BaseModel):
    """Immutable settings that refuse unknown keys. Field docstrings become the key reference."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )


class Part(Section):
    """A module, with arguments for it."""

    kind: str
    """A built-in name, or `package.module:Class` for your own module."""
    args: dict[str, JsonValue] = {}
    """Keyword arguments for the module, after the channel counts."""


NEAREST = Part(kind="nearest")
"""The up-sampler of an unedited model."""


def as_part(choice: str | Part) -> Part:
    return Part(kind=choice) if isinstance(choice, str) else choice


class Block(Part):
    """A module in place of the blocks at some places."""

    at: Place | Annotated[tuple[Place, ...], Field(min_length=1)]
    """The place whose block it replaces, or a list of them."""

    @property
    def places(self) -> tuple[str, ...]:
        return (self.at,) if isinstance(self.at, str) else self.at


class Attention(Part):
    """One attention module at one place."""

    kind: str
    """A built-in name, `timm:<name>`, or `package.module:Class` for your own module."""
    at: Place
    """The block that it attaches to."""
    mode: Literal["after", "inside", "replace"] = "after"
    """After the block, inside an ELAN's closing convolution, or replacing its other ones."""


class ModelConfig(Section):
    arch: Literal["yolov7", "yolov7-tiny", "ssd", "retinanet", "faster-rcnn"] = "yolov7"
    """The detector."""
    config: Annotated[ModelFile | None, GIVEN_AS_PATH] = None
    """The path of a model file in official YOLOv7's format, in place of `model.arch`."""
    modules: dict[str, str | Part] = {}
    """For each name in that file that is not built in: your class, a kind, or `{kind, args}`."""
    width: float = Field(default=1.0, gt=0, le=4)
    """Multiplier on channel counts, rounded up to a multiple of 8."""
    attention: tuple[Attention, ...] = ()
    """Attention modules, each `{kind, at, mode, args}`. YOLO only."""
    c3: tuple[Place, ...] | Literal["paper"] = ()
    """ELAN blocks to replace with C3, or `paper` for SAM-YOLO's layout. YOLO only."""
    c3_depth: int = Field(default=1, ge=1, le=12)
    """Bottlenecks in each C3."""
    blocks: tuple[Block, ...] = ()
    """Blocks to replace, each `{at, kind, args}`. YOLO only."""
    levels: Annotated[tuple[Level, ...], Field(min_length=1), AfterValidator(_sorted_set)] = LEVELS
    """The levels that have a neck path and a head, from `p2` (stride 4) to `p6`. YOLO only."""
    upsample: str | Part | None = None
    """What doubles the size in the neck, as a kind or `{kind, args}`. Unset: nearest. YOLO only."""
    downsample: str | Part | None = None
    """What halves the size after the stem, likewise. Unset: the architecture's own. YOLO only."""
    fusion: str | Part = "concat"
    """How the neck joins features: `concat`, `weighted` or your own class. YOLO only."""
    activation: str | Part | None = None
    """A PyTorch activation's name, or your own class. Unset: the architecture's own. YOLO only."""
    backbone: str | None = None
    """A timm feature backbone under the neck, in place of YOLOv7's own. YOLO only."""
    resnet: Literal[10, 18, 34, 50] = 50
    """Depth of the ResNet under SSD, RetinaNet and Faster R-CNN."""
    pretrained_backbone: bool = False
    """Download ImageNet weights for `model.backbone` or the ResNet."""
    weights: str = "scratch"
    """Starting weights: `scratch`, a `.safetensors` or official `.pt` file, or a model URI."""
    anchors: Literal["auto", "default", "fitted"] = "auto"
    """`fitted` always fits them to the training boxes, `auto` if they suit under 98%. YOLO only."""
    head: Literal["anchors", "decoupled", "anchor-free"] = "anchors"
    """YOLOv7's head, YOLOX's two towers on the same anchors, or one like YOLOv8's. YOLO only."""

    @property
    def anchored(self) -> bool:
        """Whether it is a YOLO with anchors."""
        return self.arch in YOLO_ARCHS and self.head != "anchor-free"

    @model_validator(mode="after")
    def _one_source_of_places(self) -> Self:
        if self.config and self.arch != YOLO_ARCHS[0]:
            raise ValueError("model.config stands in place of model.arch. Keep one of the two")
        used = [*((entry.at, "model.attention") for entry in self.attention), *self.replacements()]
        for place, key in used:
            if not self.config and place not in PLACES:
                raise ValueError(
                    f"{place.replace('.', ' ')} is not a place for {key} (model.config is unset). "
                    f"Use 12, 64, 76, 102 or a name: {', '.join(PLACES)}"
                )
        return self

    @property
    def name(self) -> str:
        return self.config.name if self.config else self.arch

    def used_modules(self) -> dict[str, Part]:
        """The entries of `modules` that the model file names, as a layer or as an activation."""
        layers = self.config.layers if self.config else ()
        texts = {text for layer in layers for text in (f"{layer.module}()", *map(str, layer.args))}
        return {name: as_part(each) for name, each in self.modules.items() if f"{name}()" in texts}

    def replacements(self) -> list[tuple[str, str]]:
        """Each place whose block is replaced, with the key that replaces it."""
        c3 = dict.fromkeys(PAPER_C3 if self.c3 == "paper" else self.c3)
        attended = dict.fromkeys(entry.at for entry in self.attention if entry.mode == "replace")
        return [
            *((place, "model.c3") for place in c3),
            *((place, "model.blocks") for entry in self.blocks for place in entry.places),
            *((place, "model.attention") for place in attended),
        ]


class LossConfig(Section):
    """YOLO only: the comparison detectors bring their own losses."""

    box: str = "ciou"
    """Box loss: `iou`, `giou`, `diou`, `ciou`, `siou`, `eiou`, `wiou` or `mpdiou`, any of those
    after `inner-`, `nwd`, or `package.module:name` for your own."""
    box_args: dict[str, JsonValue] = {}
    """Keyword arguments for the box loss."""
    focal_gamma: float = Field(default=0.0, ge=0, le=10)
    """Focal loss's exponent, for the class and objectness terms. 0 is plain cross-entropy."""
    focal_alpha: float | None = Field(default=None, gt=0, lt=1)
    """Weight of positives in those terms, where negatives get 1 minus this. Unset: both get 1."""
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    """Class targets move from 0 and 1 by half of this. It needs two classes or more."""
    assignment: Literal["ota", "neighbours"] = "ota"
    """SimOTA, or every neighbour-cell candidate as a positive."""
    box_gain: NonNegative = 0.05
    """Weight of the box term."""
    class_gain: NonNegative = 0.3
    """Weight of the class term, before scaling by classes / 80."""
    object_gain: NonNegative = 0.7
    """Weight of the objectness term, before scaling by (image size / 640)²."""
    anchor_ratio: float = Field(default=4.0, gt=1)
    """A box suits an anchor when their sides differ by less than this factor."""
    free_box_gain: NonNegative = 7.5
    """Weight of the anchor-free head's box term."""
    free_class_gain: NonNegative = 0.5
    """Weight of the anchor-free head's class term."""
    dfl_gain: NonNegative = 1.5
    """Weight of the anchor-free head's distribution focal loss."""

    @property
    def own_box(self) -> bool:
        return ":" in self.box


class AugmentConfig(Section):
    mosaic: Fraction = 1.0
    """Probability of a mosaic."""
    mosaic9: Fraction = 0.2
    """Share of mosaics made of nine images instead of four."""
    close_mosaic: Fraction = 0.0
    """Share of the epochs, at the end, trained without mosaic and mixup."""
    mixup: Fraction = 0.15
    """Probability of blending a mosaic with a second one."""
    translate: float = Field(default=0.2, ge=0, le=0.5)
    """Largest shift, as a share of the image size."""
    scale: float = Field(default=0.9, ge=0, lt=1)
    """Zoom is uniform between 1 − scale and 1.1 + scale."""
    rotation: float = Field(default=0.0, ge=0, le=180)
    """Largest rotation, in degrees."""
    shear: float = Field(default=0.0, ge=0, lt=45)
    """Largest shear on each axis, in degrees."""
    flip: Fraction = 0.5
    """Probability of a left-right flip."""
    flip_vertical: Fraction = 0.0
    """Probability of an up-down flip."""
    hue: Fraction = 0.015
    """Hue is multiplied by 1 ± this."""
    saturation: Fraction = 0.7
    """Saturation is multiplied by 1 ± this."""
    value: Fraction = 0.4
    """Value is multiplied by 1 ± this."""
    brightness: Fraction = 0.0
    """All channels are multiplied by 1 ± this, then clipped."""
    blur: float = Field(default=0.0, ge=0, le=16)
    """Largest standard deviation of a Gaussian blur, in pixels."""
    pixel_noise: Fraction = 0.0
    """Largest share of pixels turned black or white."""
    poisson: Fraction = 0.0
    """Largest standard deviation of Poisson noise on a white pixel, white being 1."""
    speckle: Fraction = 0.0
    """Largest standard deviation of multiplicative gamma speckle, whose mean is 1."""


class TrainConfig(Section):
    recipe: RecipeChoice = "auto"
    """Defaults for the optimiser, loss and augmentation keys, by name or as the path of an official
    `hyp.*.yaml`. `auto` follows `model.arch`.
    For SSD, RetinaNet and Faster R-CNN, `short` and `sprint` both mean `short` at rate 0.002.
    `short` has that rate too when it starts from `model.weights`."""
    epochs: int = Field(default=300, ge=1, le=100_000)
    """Passes over the training split."""
    batch: int = Field(default=64, ge=2, le=4096)
    """Images per batch, over all devices."""
    micro_batch: int = Field(default=16, ge=2)
    """Images per forward pass. It must divide `train.batch`, and is capped at it."""
    nominal_batch: int = Field(default=64, ge=1)
    """Smaller batches are accumulated up to this many images per optimiser step."""
    image_size: int = Field(default=640, ge=32, le=4096, multiple_of=32)
    """Long side of the images, in pixels."""
    crop: int | None = Field(default=None, ge=32, le=4096, multiple_of=32)
    """Train on square crops of this side, cut from images of `train.image_size`. Whole images are
    still scored. Unset, or not below that size: train on whole images."""
    crop_objects: Fraction = 0.75
    """Share of the crops that are aimed at an object. The others are cut anywhere."""
    rare_classes: Fraction = 0.0
    """Draw a class with 1/n of the commonest one's boxes n to this power times as often, and at
    most 8 times. 0 draws all images alike."""
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    """Nesterov SGD, AdamW, or Muon for the hidden layers' weights with AdamW for the rest."""
    lr: float = Field(default=0.01, gt=0)
    """Learning rate after warm-up."""
    final_lr: Fraction = 0.1
    """The schedule ends at this share of `train.lr`."""
    cooldown: float | None = Field(default=None, gt=0, le=1)
    """Hold the rate, then lower it linearly over this last share of the run. Unset: a cosine."""
    momentum: float = Field(default=0.937, gt=0, lt=1)
    """SGD's or Muon's momentum, and AdamW's first beta."""
    weight_decay: NonNegative = 0.0005
    """Decay of convolution and linear weights, for a step of `train.nominal_batch` images."""
    clip_norm: float | None = Field(default=None, gt=0)
    """Limit on the norm of the gradient per image."""
    warmup_epochs: NonNegative = 3.0
    """Length of the warm-up."""
    warmup_min_batches: int = Field(default=1000, ge=0)
    """The warm-up lasts at least this many batches."""
    warmup_momentum: float = Field(default=0.8, gt=0, lt=1)
    """Momentum at the start of the warm-up."""
    warmup_bias_lr: NonNegative = 0.1
    """Learning rate of biases at the start of the warm-up."""
    ema_decay: float = Field(default=0.9999, ge=0, lt=1)
    """Final decay of the weights' moving average."""
    ema_ramp: float = Field(default=2000, gt=0)
    """Time constant, in optimiser steps, with which the decay approaches its final value."""
    ema_reach: float | None = Field(default=None, gt=0, le=1)
    """The average reaches back this share of the steps so far, and its batch-norm statistics are
    measured afresh at the end. Setting either key above unsets a recipe's value."""
    validate_every: int = Field(default=1, ge=1)
    """Epochs between validations. The last epoch is always validated."""
    precision: Literal["auto"] | Precision = "auto"
    """`auto` is bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU."""
    deterministic: bool = False
    """Use only deterministic GPU kernels. A CPU always repeats exactly."""

    @property
    def input_size(self) -> int:
        """The side of the squares that the network trains on."""
        return min(self.crop or self.image_size, self.image_size)

    @property
    def input_share(self) -> float:
        """Of the pixels, and so of the arithmetic, of a whole image."""
        return (self.input_size / self.image_size) ** 2

    @property
    def crops(self) -> bool:
        return self.input_size < self.image_size

    @model_validator(mode="after")
    def _whole_micro_batches(self) -> Self:
        if self.batch % min(self.micro_batch, self.batch):
            raise ValueError(
                f"train.micro_batch ({self.micro_batch}) must divide train.batch ({self.batch})"
            )
        return self


class DetectorConfig(Section):
    """One training run, less its data and seed."""

    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    loss: LossConfig = LossConfig()
    augment: AugmentConfig = AugmentConfig()


def nested(keys: Mapping[str, Any]) -> dict[str, Any]:
    """`{"train.lr": 1}` as `{"train": {"lr": 1}}`."""
    tree: dict[str, Any] = {}
    for key, value in keys.items():
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            inner = branch.get(section)
            branch[section] = dict(inner) if isinstance(inner, dict) else {}
            branch = branch[section]
        branch[name] = value
    return tree
