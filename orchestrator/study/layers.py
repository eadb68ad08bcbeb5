"""Dotted keys, from wherever they were given, resolved into one validated `Settings`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from nets.config import nested
from nets.errors import InputError
from orchestrator.study.settings import Settings
from orchestrator.study.validation import explain, strictly
from orchestrator.yamlfile import parse_yaml, read_yaml

Resolved = TypeVar("Resolved", bound=Settings)


@dataclass(frozen=True)
class Layer:
    """Keys given in one place, such as a file's `settings` or a factor's level."""

    schema: type[Settings]
    origin: str
    keys: Mapping[str, Any]
    base: Path = Path()
    """The folder that relative paths start from."""
    parsed: dict[tuple[str, str], Any] = field(default_factory=dict)
    """By key and path. A file stays as it was first read, though a search resolves keys late."""

    @classmethod
    def read(
        cls,
        schema: type[Settings],
        origin: str,
        given: Mapping[str, Any],
        base: Path,
        others: Sequence[type[Settings]] = (),
    ) -> Self:
        """Keys may be dotted or nested. Those that belong to one of the `others` are left out."""
        keys: dict[str, Any] = {}
        for key, value in schema.dotted(given):
            if others and _is_anothers(key, value, schema, others):
                continue
            if not schema.accepts(key):
                raise InputError(f"{origin}: unknown key '{key}'. {schema.suggest(key)}")
            if key in keys:
                raise InputError(f"{origin}: '{key}' is given twice. Keep one of the two.")
            keys[key] = value
        for key, other in schema.instead_of.items():
            if keys.get(key) is not None and other in keys:
                raise InputError(f"{origin}: '{key}' stands in place of '{other}'. Keep one.")
        return cls(schema, origin, keys, base)

    def check(self) -> None:
        """Refuse values that are wrong by themselves, even where a later layer hides them."""
        values = nested(self.schema.complete({**self.keys, **self.contents()}))
        try:
            strictly(self.schema, values)
        except ValidationError as error:
            # Another layer may complete an extra set, or settle a rule between two keys.
            faults = [
                fault
                for fault in error.errors()
                if len(fault["loc"]) > 1 and (fault["loc"][0], fault["type"]) != ("data", "missing")
            ]
            if faults:
                path, problem = explain(self.schema, values, faults)
                raise InputError(f"{self.origin}: {path}: {problem}") from None

    def anchored(self) -> dict[str, Any]:
        """The keys, with every path absolute."""
        return {key: self._anchor(key, value) for key, value in self.keys.items()}

    def contents(self) -> dict[str, Any]:
        """The keys that name a YAML file, with what it holds."""
        found = {}
        for key, parse in self.schema.parsers.items():
            if isinstance(value := self.keys.get(key), str) and self.schema.is_path(key, value):
                path = self._anchor(key, value)
                try:
                    if (key, path) not in self.parsed:
                        self.parsed[key, path] = parse(read_yaml(Path(path)), path)
                except InputError as error:
                    raise InputError(f"{self.origin}: {key}: {error}") from None
                found[key] = self.parsed[key, path]
        return found

    def _anchor(self, key: str, value: Any) -> Any:
        if key == "data.subset" and isinstance(value, list):
            return [self._anchor(key, item) for item in value]
        if not (isinstance(value, str) and self.schema.is_path(key, value)):
            return value
        if not value.strip():
            raise InputError(f"{self.origin}: {key}: the path is empty. Give one, or remove it.")
        try:
            return str((self.base / Path(value).expanduser()).resolve())
        except (RuntimeError, ValueError):
            raise InputError(f"{self.origin}: {key}: cannot find {value!r}. Check it.") from None


def _is_anothers(
    key: str, value: Any, schema: type[Settings], others: Sequence[type[Settings]]
) -> bool:
    """A key goes to the trainers that declare it, or else to those that take keys of any name."""
    if schema.declares(key, value):
        return False
    if any(other.declares(key, value) for other in others):
        return True
    return not schema.accepts(key) and any(other.accepts(key) for other in others)


def assignments(
    schema: type[Settings],
    texts: Sequence[str],
    data: str | None = None,
    others: Sequence[type[Settings]] = (),
) -> Layer:
    """The layer that `--set KEY=VALUE` options and the dataset argument make. Values are YAML."""
    given: dict[str, Any] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not value:
            raise InputError(f"--set {text}: write it as KEY=VALUE, such as train.epochs=50.")
        if key in given:
            raise InputError(f"--set: '{key}' is given twice. Keep one of the two.")
        # Paths and regular expressions may hold YAML's punctuation, or look like numbers.
        verbatim = key == "data.groups" or (schema.takes_path(key) and not value.startswith("["))
        is_name = key in schema.parsers and not schema.is_path(key, value)
        if verbatim and value != "null" and not is_name:
            given[key] = value
        else:
            given[key] = parse_yaml(value, f"--set {key}", text_keys=True)
    if data is not None:
        if "data.path" in given:
            raise InputError(f"--set data.path: the dataset is already given as {data}. Keep one.")
        if not data.strip():
            raise InputError("The dataset's path is empty. Give a folder or a file, or omit it.")
        given["data.path"] = data
    return Layer.read(schema, "--set", given, Path.cwd(), others)


def resolve(schema: type[Resolved], layers: Sequence[Layer]) -> Resolved:
    """Later layers win, and all win over the defaults. An error blames the layer that won."""
    keys: dict[str, Any] = {}
    for layer in layers:
        for pair in schema.instead_of.items():
            if any(layer.keys.get(key) is not None for key in pair):
                keys = {key: value for key, value in keys.items() if key not in pair}
        keys |= layer.anchored() | layer.contents()
    values = nested(schema.complete(keys))
    try:
        return strictly(schema, values)
    except ValidationError as error:
        path, problem = explain(schema, values, error.errors())

    def involvement(layer: Layer) -> int:
        """2 if it gave the faulty key, or one that a broken rule names. 1 for a key beside it."""
        if any(f"{path}.".startswith(f"{key}.") or f"{key} (" in problem for key in layer.keys):
            return 2
        return any(key.startswith(path.rsplit(".", 1)[0]) for key in layer.keys)

    raise InputError(f"{max(reversed(layers), key=involvement).origin}: {path}: {problem}")


def combine(schema: type[Resolved], shared: Sequence[Layer], varied: Sequence[Layer]) -> Resolved:
    """As `resolve`, but the lists that the `varied` layers give for an additive key add up.

    Their sum replaces the shared list. An entry that several repeat from that list counts once.
    """
    layers = [*shared, *varied]
    adding = [layer for layer in varied if layer.keys.keys() & schema.additive]
    if len(adding) < 2:
        return resolve(schema, layers)
    common = {key: value for layer in shared for key, value in layer.keys.items()}
    sums: dict[str, Any] = {}
    givers: dict[str, Layer] = {}
    replacers: dict[str, Layer] = {}
    for layer in adding:
        given = {key: value for key, value in layer.keys.items() if key in schema.additive}
        for key, value in given.items():
            if all(isinstance(each, list) for each in (value, sums.get(key), common.get(key))):
                given[key] = [e for e in value if e not in common[key] or e not in sums[key]]
        # Resolved without the others' entries, a fault is blamed on this layer and its own index.
        alone = replace(layer, keys=dict.fromkeys(schema.additive, ()) | given)
        for target in resolve(schema, [*layers, alone]).replaced():
            if (other := replacers.setdefault(target, layer)) is not layer:
                raise _clash(other, layer, f"both replace {target}")
        for key, value in given.items():
            if not sums.get(key):
                sums[key], givers[key] = value, layer
            elif isinstance(value, list) and isinstance(sums[key], list):
                sums[key] = sums[key] + value
            elif value:
                name = sums[key] if isinstance(value, list) else value
                raise _clash(givers[key], layer, f"both set {key}, and '{name}' is not a list")
    return resolve(schema, [*layers, replace(adding[-1], keys=sums)])


def _clash(first: Layer, second: Layer, problem: str) -> InputError:
    file = first.origin.rpartition(", ")[0]
    both = f"{first.origin} and {second.origin.removeprefix(f'{file}, ')}"
    return InputError(f"{both} {problem}. Change one, or make them levels of one factor.")
