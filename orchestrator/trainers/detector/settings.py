"""The settings that the detector's trainer takes. Importing this does not import PyTorch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from pydantic import JsonValue

from nets.config import LEVELS, NEAREST, YOLO_ARCHS, DetectorConfig, as_part, is_recipe_file
from nets.errors import InputError
from nets.evaluation.names import METRICS
from nets.hyperparameters import parse_hyperparameters
from nets.modelfile import parse_model_file
from nets.numerics import NUMERICS
from nets.recipes import EMA_BY_STEPS, with_model_file, with_recipe
from orchestrator.datasets.parts import Dataset
from orchestrator.study.identity import digest
from orchestrator.study.settings import Choice
from orchestrator.trainers.consingan.options import SIFID_KEYS
from orchestrator.trainers.consingan.settings import GanSettings
from orchestrator.trainers.detector.quick import choose

QUICK = {
    "model.arch": "yolov7-tiny",
    "model.width": 0.25,
    "model.resnet": 10,
    "model.weights": "scratch",
    "model.pretrained_backbone": False,
    "train.recipe": "sprint",
    "train.epochs": 16,
    "train.batch": 16,
    "train.micro_batch": 16,
    "train.image_size": 160,
    "train.crop": None,
    "train.validate_every": 4,
}
NEUTRAL: dict[str, JsonValue] = {
    "train.cooldown": None,
    "train.ema_reach": None,
    "train.crop": None,
    "train.crop_objects": 0.75,
    "train.rare_classes": 0.0,
    "model.config": None,
    "model.modules": {},
    "model.blocks": [],
    "model.levels": [*LEVELS],
    "model.upsample": None,
    "model.downsample": None,
    "model.fusion": "concat",
    "model.activation": None,
    "model.head": "anchors",
    "loss.free_box_gain": 7.5,
    "loss.free_class_gain": 0.5,
    "loss.dfl_gain": 1.5,
    "loss.box_args": {},
    "loss.focal_gamma": 0.0,
    "loss.focal_alpha": None,
    "loss.label_smoothing": 0.0,
}
"""For a key that joins the schema after the first release: the value at which it changes nothing.

At that value it is left out of the digest, so stored trials keep their identities.
"""
_FREE_GAINS = ("loss.free_box_gain", "loss.free_class_gain", "loss.dfl_gain")
_ANCHOR_GAINS = ("loss.box_gain", "loss.class_gain", "loss.object_gain")
_ANCHOR_KEYS = ("model.anchors", "loss.assignment", "loss.anchor_ratio", *_ANCHOR_GAINS)
_GENERATED = ("synthetic.", "gan.")
"""Prefixes of the keys that describe added images."""


class DetectorSettings(GanSettings, DetectorConfig):
    """A detector's keys, and those of the GANs whose images it may train on."""

    metrics = METRICS
    default_metric = "map50_95"
    costs = ("parameters", "gflops", "latency_ms")
    paths = (*GanSettings.paths, "model.weights", "model.config", "train.recipe")
    parsers = MappingProxyType(
        {"model.config": parse_model_file, "train.recipe": parse_hyperparameters}
    )
    instead_of = MappingProxyType({"model.config": "model.arch"})
    additive = ("model.attention", "model.blocks", "model.c3")
    checked_on_data = ("train.crop", "train.crop_objects")
    checked_by_level = (*_ANCHOR_GAINS, *_FREE_GAINS, *EMA_BY_STEPS)

    @classmethod
    def complete(cls, keys: Mapping[str, Any]) -> Mapping[str, Any]:
        return with_model_file(with_recipe(keys))

    @classmethod
    def is_path(cls, key: str, value: str) -> bool:
        is_name = key == "model.weights" and (value == "scratch" or ":/" in value)
        is_name |= key == "train.recipe" and not is_recipe_file(value)
        return super().is_path(key, value) and not is_name

    @classmethod
    def quick(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        keys = QUICK | super().quick(given)
        # A study of another detector stays a study of that detector.
        if given.get("model.arch", YOLO_ARCHS[0]) not in YOLO_ARCHS or given.get("model.config"):
            del keys["model.arch"]
        return keys

    @classmethod
    def quick_on(
        cls, dataset: Dataset, own: Mapping[str, Any], varied: Mapping[str, Sequence[Any]]
    ) -> Choice:
        return choose(dataset, own, varied)

    def replaced(self) -> list[str]:
        return [place for place, _ in self.model.replacements()]

    def effective(self) -> dict[str, JsonValue]:
        """The dotted keys that can change this run's arithmetic, with their values."""
        model, idle = self.model, ["train.recipe"]
        idle += ["model.resnet"] if model.arch in YOLO_ARCHS else ["loss."]
        idle += _FREE_GAINS if model.anchored else _ANCHOR_KEYS
        if self.train.ema_reach:
            idle += EMA_BY_STEPS
        if not self.train.crops:
            idle.append("train.crop")
        if model.config:
            idle.append("model.arch")
        if not (modules := model.used_modules()):
            idle.append("model.modules")
        if not model.c3:
            idle.append("model.c3_depth")
        if not self.augment.mosaic:
            idle += ["augment.mosaic9", "augment.close_mosaic", "augment.mixup"]
        keys = self.keys(*(f"{name}." for name in DetectorConfig.model_fields))
        keys |= self.keys(*self.synthetic.effective())
        keys["train.micro_batch"] = min(self.train.micro_batch, self.train.batch)
        keys["model.config"] = model.config.digest if model.config else None
        keys["model.modules"] = {name: part.model_dump() for name, part in modules.items()}
        if model.c3 != "paper":
            keys["model.c3"] = [*sorted(set(model.c3))]
        # One entry for each place, in one order, however they were written.
        blocks = {at: entry for entry in model.blocks for at in entry.places}
        for key in ("upsample", "downsample", "fusion", "activation"):
            if (choice := getattr(model, key)) and not as_part(choice).args:
                keys[f"model.{key}"] = as_part(choice).kind
        # Naming the usual up-sampler changes nothing. A model file may have another.
        if as_part(model.upsample or NEAREST) == NEAREST and not model.config:
            keys["model.upsample"] = None
            blocks = {
                at: entry
                for at, entry in blocks.items()
                if not (at.startswith("neck.up") and entry.kind == NEAREST.kind and not entry.args)
            }
        keys["model.blocks"] = [blocks[at].model_dump() | {"at": at} for at in sorted(blocks)]
        return {key: value for key, value in keys.items() if not key.startswith(tuple(idle))}

    def readable(self) -> dict[str, JsonValue]:
        """`effective`, with the names of the recipe and the model file."""
        keys = self.effective() | {"train.recipe": Path(self.train.recipe).name}
        if file := self.model.config:
            keys["model.config"] = f"{file.name} {file.digest[:8]}"
        return keys

    @classmethod
    def idle_keys(cls, variants: Sequence[Self]) -> dict[str, str]:
        idle = super().idle_keys(variants)
        if any(each.model.head == "anchor-free" for each in variants):
            fix = f"The anchor-free head's gains are {', '.join(_FREE_GAINS)}"
            idle |= {key: fix for key in _ANCHOR_GAINS if key in idle}
        idle |= {key: "Set train.ema_reach to null" for key in EMA_BY_STEPS if key in idle}
        largest = max((each.train.image_size for each in variants), default=0)
        fix = f"Set train.crop below train.image_size, which is {largest}"
        idle |= {key: fix for key in idle if key.startswith("train.crop")}
        if all(each.train.crop is None for each in variants):
            del idle["train.crop"]  # It keeps a quick run from choosing one.
        # These choose the values of other keys, or act on a study's GANs and not on a detector.
        indirect = {"train.recipe", "synthetic.images"}
        if any(each.synthetic.wanted for each in variants):
            indirect |= {"synthetic.kind", *SIFID_KEYS}
        else:
            fix = "Set synthetic.images too, or remove it"
            idle |= {key: fix for key in idle if key.startswith(_GENERATED)}
        return {key: fix for key, fix in idle.items() if key not in indirect}

    def detector(self) -> DetectorConfig:
        return DetectorConfig(**{name: getattr(self, name) for name in DetectorConfig.model_fields})

    def check_workers(self) -> None:
        workers, parts = self.resources.workers, max(self.train.batch // self.train.micro_batch, 1)
        if workers != "auto" and parts % workers:
            raise InputError(
                f"resources.workers ({workers}) must divide train.batch / train.micro_batch "
                f"({parts}). Change the workers, or lower train.micro_batch."
            )


def configuration_digest(
    settings: DetectorSettings,
    data: str,
    weights: str,
    source: str,
    versions: Mapping[str, str] | None = None,
    validate_every: int = 1,
) -> str:
    """All that decides a trial but its seed. `data`, `weights` and `source` are content digests.

    `settings` has its precision resolved. `versions` say what its code computes.
    Validating changes no weight: `validate_every` is for finding the trials of release 0.3.0.
    """
    keys = settings.effective() | {"model.weights": weights, "train.validate_every": validate_every}
    # `data` covers the added images by content, which some of their keys only point to.
    keys = {key: value for key, value in keys.items() if not key.startswith(_GENERATED)}
    keys = {key: value for key, value in keys.items() if (key, value) not in NEUTRAL.items()}
    whole = {"keys": keys, "data": data, "source": source, "numerics": NUMERICS}
    return digest(whole | ({"versions": versions} if versions else {}))
