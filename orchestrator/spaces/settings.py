"""Dotted keys, from wherever they were given, resolved into one validated `Settings`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, JsonValue, ValidationError
from pydantic.fields import FieldInfo

from nets.config import PLACES, YOLO_ARCHS, DetectorConfig, Section, nested
from nets.errors import InputError, suggest
from nets.recipes import with_recipe
from orchestrator.datasets.options import DataOptions
from orchestrator.yamlfile import parse_yaml

Model = TypeVar("Model", bound=BaseModel)
STUDY_WIDE = ("data.", "resources.")
"""Keys that are the same for every variant."""


class Resources(Section):
    """Where trials run. None of this is part of a trial's identity."""

    workers: int = Field(default=1, ge=1)
    """Devices for one trial. It must divide the number of micro-batches in a batch."""
    threads: int | None = Field(default=None, ge=1)
    """CPU cores for one worker. By default, the cores are shared among the running trials."""
    trials_per_gpu: int | None = Field(default=None, ge=1, le=32)
    """Trials that share one GPU. By default, up to 4 when they are small."""
    compile: Literal["auto"] | bool = "auto"
    """Use `torch.compile`. `auto` does on a GPU, when the trial is long enough to repay it."""


class Settings(DetectorConfig):
    data: DataOptions = DataOptions()
    resources: Resources = Resources()

    def detector(self) -> DetectorConfig:
        return DetectorConfig(**{name: getattr(self, name) for name in DetectorConfig.model_fields})

    def effective(self) -> dict[str, JsonValue]:
        """The dotted keys that can change this run's arithmetic, with their values."""
        model, idle = self.model, ["train.recipe"]
        idle += ["model.resnet"] if model.arch in YOLO_ARCHS else ["loss.", "model.anchors"]
        if not model.c3:
            idle.append("model.c3_depth")
        if not self.augment.mosaic:
            idle += ["augment.mosaic9", "augment.close_mosaic", "augment.mixup"]
        keys = {
            f"{section}.{name}": value
            for section, values in self.detector().model_dump(mode="json").items()
            for name, value in values.items()
        }
        keys["train.micro_batch"] = min(self.train.micro_batch, self.train.batch)
        if model.c3 != "paper":
            keys["model.c3"] = sorted(set(model.c3))
        return {key: value for key, value in keys.items() if not key.startswith(tuple(idle))}


def _fields(model: type[BaseModel], prefix: str = "") -> Iterable[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


KEYS = dict(_fields(Settings))
NAMED = ("data.slices.", "data.extra.")
"""Keys below these are the user's own names."""


@dataclass(frozen=True)
class Layer:
    """Keys given in one place, such as a file's `settings` or a factor's level."""

    origin: str
    keys: Mapping[str, Any]

    @classmethod
    def read(cls, origin: str, given: Mapping[str, Any], base: Path) -> "Layer":
        """Keys may be dotted or nested. Relative paths start from the folder `base`."""
        keys: dict[str, Any] = {}
        for key, value in _dotted(given):
            if key not in KEYS and not key.startswith(NAMED):
                raise InputError(f"{origin}: unknown key '{key}'. {suggest_key(key)}")
            if key in keys:
                raise InputError(f"{origin}: '{key}' is given twice. Keep one of the two.")
            keys[key] = _anchored(key, value, base)
        return cls(origin, keys)


def suggest_key(key: str) -> str:
    same_name = [known for known in KEYS if known.endswith(f".{key.rpartition('.')[2]}")]
    return f"Did you mean '{same_name[0]}'?" if same_name else suggest(key, KEYS)


def _dotted(given: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for name, value in given.items():
        key = f"{prefix}{name}"
        opens = any(known.startswith(f"{key}.") for known in (*KEYS, *NAMED))
        if isinstance(value, Mapping) and (
            opens or (key.startswith(NAMED) and key.count(".") == 2)
        ):
            yield from _dotted(value, f"{key}.")
        else:
            yield key, value


def _anchored(key: str, value: Any, base: Path) -> Any:
    if key == "data.subset" and isinstance(value, list):
        return [_anchored(key, item, base) for item in value]
    if not isinstance(value, str):
        return value
    is_path = (
        key in ("data.path", "data.subset")
        or key.startswith("data.slices.")
        or (key.startswith("data.extra.") and key.endswith(".path"))
        or (key == "model.weights" and value != "scratch" and ":/" not in value)
    )
    return str((base / Path(value).expanduser()).resolve()) if is_path else value


def assignments(texts: Sequence[str], data: str | None = None) -> Layer:
    """The layer that `--set KEY=VALUE` options and `--data` make. Values are YAML."""
    given: dict[str, Any] = {} if data is None else {"data.path": data}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not value:
            raise InputError(f"--set {text}: write it as KEY=VALUE, such as train.epochs=50.")
        if key in given:
            raise InputError(f"--set: '{key}' is given twice. Keep one of the two.")
        given[key] = value if key == "data.groups" else parse_yaml(value, f"--set {key}")
    return Layer.read("--set", given, Path.cwd())


def resolve(layers: Sequence[Layer]) -> Settings:
    """Later layers win, and all win over the recipe."""
    keys = {key: value for layer in layers for key, value in layer.keys.items()}
    return validated(Settings, nested(with_recipe(keys)), layers)


def validated(model: type[Model], values: Any, layers: Sequence[Layer]) -> Model:
    """An error blames the last of the `layers` that gave the faulty key."""
    try:
        # As JSON, strict mode takes lists for tuples, but neither `true` nor "3" for a number.
        return model.model_validate_json(json.dumps(values, default=str), strict=True)
    except ValidationError as error:
        faults = error.errors()
    # A union fails once per member. The deepest fault is in the member that the user meant.
    alike = [fault for fault in faults if fault["loc"][:2] == faults[0]["loc"][:2]]
    fault = max(alike, key=lambda fault: (fault["type"] == "extra_forbidden", len(fault["loc"])))
    path = _path_within(values, fault["loc"], missing=fault["type"] == "missing")
    blamed = (
        layer
        for layer in reversed(layers)
        for key in layer.keys
        if f"{path}.".startswith(f"{key}.")
        or (key.startswith(f"{path}.") and len(fault["loc"]) < 3)
    )
    origin = next(blamed, layers[0]).origin
    raise InputError(": ".join(filter(None, [origin, path, _explain(fault, model)])))


def _path_within(values: Any, location: Sequence[str | int], missing: bool) -> str:
    """Pydantic's location, less the labels that it adds for union members."""
    steps = []
    for step in location:
        present = range(len(values)) if isinstance(values, list) else values
        if isinstance(present, range | dict) and step in present:
            values = values[step]
        elif not (missing and step == location[-1]):
            continue
        steps.append(str(step))
    return ".".join(steps)


def _explain(fault: Mapping[str, Any], model: type[BaseModel]) -> str:
    value, kind = fault["input"], fault["type"]
    if kind == "extra_forbidden":
        schema = model.model_json_schema()
        owners = schema.get("$defs", {}).values() if len(fault["loc"]) > 1 else [schema]
        names = {name for owner in owners for name in owner.get("properties", ())}
        return f"unknown key. {suggest(fault['loc'][-1], names)}"
    if kind == "missing":
        return "this key is required."
    if kind == "literal_error":
        choices = fault["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        what = "a place" if tuple(choices) == PLACES else "allowed"
        return f"{json.dumps(value)} is not {what}. {suggest(value, choices)}"
    if kind == "value_error":
        return f"{fault['ctx']['error']}."
    rule = fault["msg"].replace("Input should", "it must").replace("a valid array", "a list")
    return f"{json.dumps(value)} is not allowed: {rule[0].lower()}{rule[1:]}."
