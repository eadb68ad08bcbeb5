"""The base class through which a trainer says what settings it takes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, JsonValue
from pydantic.fields import FieldInfo

from nets.config import Section, nested
from nets.errors import nearest
from orchestrator.datasets.options import QUICK_DATA, DataOptions
from orchestrator.datasets.parts import Dataset
from orchestrator.study.schema import Resources

SHARED = ("data.", "resources.")
"""The keys that every trainer has."""
RESERVED = (*SHARED, "trainer.")
"""No setting of the user's own can start with these."""
NAMED = ("data.slices.", "data.extra.")
"""Keys below these are the user's own names."""


class Choice(NamedTuple):
    """What a quick run takes from its dataset."""

    keys: Mapping[str, Any] = {}
    reasons: Sequence[str] = ()
    """Sentences that say what was chosen, and why."""


class Settings(Section):
    """One variant's settings. A trainer's subclass adds a field for each group of its keys."""

    data: DataOptions = DataOptions()
    resources: Resources = Resources()

    metrics: ClassVar[tuple[str, ...] | None] = ()
    """Those that can rank variants. None allows any name."""
    default_metric: ClassVar[str] = ""
    costs: ClassVar[tuple[str, ...]] = ()
    """Those that a search can minimize or limit."""
    study_wide: ClassVar[tuple[str, ...]] = SHARED
    """Prefixes of the keys that are the same for every variant."""
    paths: ClassVar[tuple[str, ...]] = ("data.path", "data.subset")
    """The keys that take a path."""
    parsers: ClassVar[Mapping[str, Callable[[Any, str], Any]]] = {}
    """For a key that names a YAML file: what turns its content and path into the key's value."""
    instead_of: ClassVar[Mapping[str, str]] = {}
    """Keys that stand in place of another. Whichever of the two is given later wins."""
    additive: ClassVar[tuple[str, ...]] = ()
    """The keys that take a list and that several factors may vary. Their lists add up."""
    checked_on_data: ClassVar[tuple[str, ...]] = ()
    """Keys whose effect on a quick run depends on what `quick_on` chooses."""
    checked_by_level: ClassVar[tuple[str, ...]] = ()
    """Keys that are easily taken for one another. Given in a level, they must affect that level."""

    @classmethod
    def known_keys(cls) -> Mapping[str, FieldInfo]:
        return dotted_fields(cls)

    @classmethod
    def accepts(cls, key: str) -> bool:
        return key in cls.known_keys() or key.startswith(NAMED)

    @classmethod
    def declares(cls, key: str, value: Any) -> bool:
        """Whether it is one of the trainer's named keys, or a map of them."""
        keys = [inner for inner, _ in cls.dotted({key: value})]
        return all(each in cls.known_keys() or each.startswith(NAMED) for each in keys)

    @classmethod
    def wants_data(cls, keys: Mapping[str, Any]) -> bool:
        """Whether a study with these keys trains on a dataset: if it names none, the demo's."""
        return True

    @classmethod
    def takes_path(cls, key: str) -> bool:
        of_extra_set = key.startswith("data.extra.") and key.split(".")[3:] == ["path"]
        return key in cls.paths or key.startswith("data.slices.") or of_extra_set

    @classmethod
    def is_path(cls, key: str, value: str) -> bool:
        """Override it for a key that takes names as well as paths."""
        return cls.takes_path(key)

    @classmethod
    def quick(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The keys that make a quick run of a file whose `settings` are `given`."""
        limits = {key: most for key, most in QUICK_DATA.items() if not _below(given.get(key), most)}
        return {"resources.workers": 1, **limits}

    @classmethod
    def quick_on(
        cls, dataset: Dataset, own: Mapping[str, Any], varied: Mapping[str, Sequence[Any]]
    ) -> Choice:
        """What replaces some of `quick` on this dataset.

        The user's `own` keys will win over it, and so will those `varied` between the variants.
        """
        return Choice()

    @classmethod
    def complete(cls, keys: Mapping[str, Any]) -> Mapping[str, Any]:
        """The keys to validate: the given ones, and any defaults that depend on them."""
        return keys

    def replaced(self) -> Iterable[str]:
        """What the `additive` lists replace. No two factors may replace the same thing."""
        return ()

    def effective(self) -> dict[str, JsonValue]:
        """The trainer's keys that can change this variant's result, with their values."""
        return {key: value for key, value in self.keys("").items() if not key.startswith(SHARED)}

    @classmethod
    def idle_keys(cls, variants: Sequence[Self]) -> dict[str, str]:
        """The keys that affect none of these variants, with advice for whoever gave one."""
        idle = set(cls.known_keys()).difference(*(each.effective() for each in variants))
        return {key: "Remove it" for key in idle if not key.startswith(SHARED)}

    def keys(self, *prefixes: str) -> dict[str, JsonValue]:
        """The dotted keys that start with one of these, with their values."""
        keys = self.dotted(self.model_dump(mode="json", exclude={"data"}))
        return {key: value for key, value in keys if key.startswith(prefixes)}

    @classmethod
    def group(cls, name: str) -> list[str]:
        """The keys below `name`."""
        return [key for key in (*cls.known_keys(), *NAMED) if key.startswith(f"{name}.")]

    @classmethod
    def dotted(cls, given: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
        for name, value in given.items():
            key = f"{prefix}{name}"
            is_extra_set = key.rpartition(".")[0] == "data.extra"
            if isinstance(value, Mapping) and (cls.group(key) or is_extra_set):
                yield from cls.dotted(value, f"{key}.")
            else:
                yield key, value

    @classmethod
    def suggest(cls, key: str) -> str:
        """What the user may have meant by an unknown key."""
        if group := cls.group(key):
            return f"It is a group of keys, such as '{group[0]}'."
        if key.lower() in ("seed", "seeds"):
            return (
                "Give the number of runs as 'seeds', in the file's top level or quick, or --seeds."
            )
        if key == "trainer.kind":
            return "Choose the trainer at the file's top level, or in a factor's level."
        if key.startswith("trainer.") and nearest(key.removeprefix("trainer."), ["kind"]):
            return "Did you mean 'kind'?"
        if key.startswith("trainer.") and not cls.group("trainer"):
            return "This trainer has no such option. Is trainer.kind missing?"
        if near := nearest(key, cls.known_keys()):
            return f"Did you mean '{near}'?"
        name = key.rpartition(".")[0] or key
        groups = dict.fromkeys(known.rpartition(".")[0] for known in cls.known_keys())
        if near := nearest(name, filter(None, groups)):
            keys = (each.removeprefix(f"{near}.").rstrip(".") for each in cls.group(near))
            return f"The keys under '{near}' are: {', '.join(sorted(set(keys)))}."
        return f"The groups of keys are {', '.join(sorted(groups))}: see docs/keys.md."


class OpenSettings(Settings):
    """For a trainer whose keys are the user's own, and not known in advance."""

    given: dict[str, JsonValue] = {}
    """Every key outside `RESERVED`, as it was written."""

    metrics = None

    @classmethod
    def known_keys(cls) -> Mapping[str, FieldInfo]:
        return {key: field for key, field in dotted_fields(cls).items() if key != "given"}

    @classmethod
    def accepts(cls, key: str) -> bool:
        is_seed = key in ("seed", "seeds")
        return super().accepts(key) or not (is_seed or f"{key}.".startswith(RESERVED))

    @classmethod
    def wants_data(cls, keys: Mapping[str, Any]) -> bool:
        return any(key.startswith("data.") for key in keys)

    @classmethod
    def complete(cls, keys: Mapping[str, Any]) -> Mapping[str, Any]:
        """Beside a map `optim`, the key `optim.lr` sets that entry of it."""
        given = {key: value for key, value in keys.items() if not key.startswith(RESERVED)}
        for key in sorted(given, key=len):
            top = next((k for k in given if key.startswith(f"{k}.")), None)
            if top and isinstance(given[top], dict):
                entry = {f"top{key.removeprefix(top)}": given.pop(key)}
                given[top] = nested({"top": given[top]} | entry)["top"]
        return {key: keys[key] for key in keys if key.startswith(RESERVED)} | {"given": given}

    def keys(self, *prefixes: str) -> dict[str, JsonValue]:
        keys = {key: value for key, value in super().keys("").items() if key != "given"}
        return {k: value for k, value in (keys | self.given).items() if k.startswith(prefixes)}

    @classmethod
    def suggest(cls, key: str) -> str:
        if f"{key}." in RESERVED:
            return f"{super().suggest(key)} Give a setting of your own another name."
        return super().suggest(key)


@cache
def dotted_fields(model: type[BaseModel], prefix: str = "") -> Mapping[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            fields |= dotted_fields(type(field.default), f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
    return fields


def _below(value: object, most: int) -> bool:
    return isinstance(value, int) and value < most
