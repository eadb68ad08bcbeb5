"""Dotted keys, from wherever they were given, resolved into one validated `Settings`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, JsonValue, ValidationError
from pydantic.fields import FieldInfo

from gan.config import GanConfig
from nets.config import YOLO_ARCHS, DetectorConfig, nested
from nets.errors import InputError
from nets.recipes import with_recipe
from orchestrator.datasets.options import DataOptions
from orchestrator.study.resources import Resources
from orchestrator.study.validation import explain, strictly
from orchestrator.trainers.consingan.options import INCEPTION, SIFID_KEYS, SyntheticOptions
from orchestrator.yamlfile import parse_yaml

STUDY_WIDE = (
    "data.",
    "resources.",
    "synthetic.labeller.",
    *SIFID_KEYS,
)
"""Keys that are the same for every variant."""


class Settings(DetectorConfig):
    data: DataOptions = DataOptions()
    synthetic: SyntheticOptions = SyntheticOptions()
    gan: GanConfig = GanConfig()
    resources: Resources = Resources()

    def detector(self) -> DetectorConfig:
        return DetectorConfig(**{name: getattr(self, name) for name in DetectorConfig.model_fields})

    def keys(self, *prefixes: str) -> dict[str, JsonValue]:
        """The dotted keys that start with one of these, with their values."""
        keys = _dotted(self.model_dump(mode="json", exclude={"data"}))
        return {key: value for key, value in keys if key.startswith(prefixes)}

    def effective(self) -> dict[str, JsonValue]:
        """The dotted keys that can change this run's arithmetic, with their values."""
        model, idle = self.model, ["train.recipe"]
        idle += ["model.resnet"] if model.arch in YOLO_ARCHS else ["loss.", "model.anchors"]
        if not model.c3:
            idle.append("model.c3_depth")
        if not self.augment.mosaic:
            idle += ["augment.mosaic9", "augment.close_mosaic", "augment.mixup"]
        keys = self.keys(*(f"{name}." for name in DetectorConfig.model_fields))
        keys |= self.keys(*self.synthetic.effective())
        keys["train.micro_batch"] = min(self.train.micro_batch, self.train.batch)
        if model.c3 != "paper":
            keys["model.c3"] = [*sorted(set(model.c3))]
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
_BRANCHES = {key.rsplit(".", cut)[0] for key in (*KEYS, *NAMED) for cut in (1, 2)}
"""What may be written as a map of further keys."""


@dataclass(frozen=True)
class Layer:
    """Keys given in one place, such as a file's `settings` or a factor's level."""

    origin: str
    keys: Mapping[str, Any]
    base: Path = Path()
    """The folder that relative paths start from."""

    @classmethod
    def read(cls, origin: str, given: Mapping[str, Any], base: Path) -> Self:
        """Keys may be dotted or nested."""
        keys: dict[str, Any] = {}
        for key, value in _dotted(given):
            if key not in KEYS and not key.startswith(NAMED):
                raise InputError(f"{origin}: unknown key '{key}'. {suggest_key(key)}")
            if key in keys:
                raise InputError(f"{origin}: '{key}' is given twice. Keep one of the two.")
            keys[key] = value
        return cls(origin, keys, base)

    def check(self) -> None:
        """Refuse values that are wrong by themselves, even where a later layer hides them."""
        values = nested(self.keys)
        try:
            strictly(Settings, values)
        except ValidationError as error:
            # Another layer may complete an extra set, or settle a rule between two keys.
            faults = [
                fault
                for fault in error.errors()
                if len(fault["loc"]) > 1 and (fault["loc"][0], fault["type"]) != ("data", "missing")
            ]
            if faults:
                path, problem = explain(Settings, values, faults)
                raise InputError(f"{self.origin}: {path}: {problem}") from None

    def anchored(self) -> dict[str, Any]:
        """The keys, with every path absolute."""
        return {key: self._anchor(key, value) for key, value in self.keys.items()}

    def _anchor(self, key: str, value: Any) -> Any:
        if key == "data.subset" and isinstance(value, list):
            return [self._anchor(key, item) for item in value]
        if not (_takes_path(key) and isinstance(value, str)):
            return value
        if key == "model.weights" and (value == "scratch" or ":/" in value):
            return value
        if (key, value) == ("synthetic.inception", INCEPTION):
            return value
        if not value.strip():
            raise InputError(f"{self.origin}: {key}: the path is empty. Give one, or remove it.")
        try:
            return str((self.base / Path(value).expanduser()).resolve())
        except (RuntimeError, ValueError):
            raise InputError(f"{self.origin}: {key}: cannot find {value!r}. Check it.") from None


def _takes_path(key: str) -> bool:
    return (
        key in ("data.path", "data.subset", "model.weights")
        or key in ("synthetic.path", "synthetic.source_list", "synthetic.inception")
        or key.startswith("data.slices.")
        or (key.startswith("data.extra.") and key.split(".")[3:] == ["path"])
    )


def suggest_key(key: str) -> str:
    if key in _BRANCHES:
        example = next(known for known in KEYS if known.startswith(f"{key}."))
        return f"It is a group of keys, such as '{example}'."
    if key.lower() in ("seed", "seeds"):
        return "Give the number of runs as 'seeds', in the file's top level or quick, or --seeds."
    ending = f".{key.lower().rpartition('.')[2]}"
    near = [known for known in KEYS if known.endswith(ending)]
    near += get_close_matches(key.lower(), KEYS, n=1)
    return f"Did you mean '{near[0]}'?" if near else "The keys are listed in docs/keys.md."


def _dotted(given: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for name, value in given.items():
        key = f"{prefix}{name}"
        is_extra_set = key.rpartition(".")[0] == "data.extra"
        if isinstance(value, Mapping) and (key in _BRANCHES or is_extra_set):
            yield from _dotted(value, f"{key}.")
        else:
            yield key, value


def assignments(texts: Sequence[str], data: str | None = None) -> Layer:
    """The layer that `--set KEY=VALUE` options and the dataset argument make. Values are YAML."""
    given: dict[str, Any] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not value:
            raise InputError(f"--set {text}: write it as KEY=VALUE, such as train.epochs=50.")
        if key in given:
            raise InputError(f"--set: '{key}' is given twice. Keep one of the two.")
        # Paths and regular expressions may hold YAML's punctuation, or look like numbers.
        verbatim = key == "data.groups" or (_takes_path(key) and not value.startswith("["))
        if verbatim and value != "null":
            given[key] = value
        else:
            given[key] = parse_yaml(value, f"--set {key}", text_keys=True)
    if data is not None:
        if "data.path" in given:
            raise InputError(f"--set data.path: the dataset is already given as {data}. Keep one.")
        if not data.strip():
            raise InputError("The dataset's path is empty. Give a folder or a file, or omit it.")
        given["data.path"] = data
    return Layer.read("--set", given, Path.cwd())


def resolve(layers: Sequence[Layer]) -> Settings:
    """Later layers win, and all win over the recipe. An error blames the layer that won."""
    keys = {key: value for layer in layers for key, value in layer.anchored().items()}
    values = nested(with_recipe(keys))
    try:
        return strictly(Settings, values)
    except ValidationError as error:
        path, problem = explain(Settings, values, error.errors())

    def involvement(layer: Layer) -> int:
        """2 if it gave the faulty key, or one that a broken rule names. 1 for a key beside it."""
        if any(f"{path}.".startswith(f"{key}.") or f"{key} (" in problem for key in layer.keys):
            return 2
        return any(key.startswith(path.rsplit(".", 1)[0]) for key in layer.keys)

    raise InputError(f"{max(reversed(layers), key=involvement).origin}: {path}: {problem}")
