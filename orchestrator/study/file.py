"""Reading a study from a search-space file, or from a dict like one."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from nets.errors import InputError, suggest
from orchestrator.study.schema import SearchSpace
from orchestrator.study.settings import Settings
from orchestrator.study.validation import explain, strictly
from orchestrator.yamlfile import as_yaml, parse_yaml, read_limited

Source = Path | str | Mapping[str, Any]
Schemas = Mapping[str, type[Settings]]
"""The settings of each kind of trainer. The first is the default."""


class StudyFile:
    def __init__(self, source: Source, schemas: Schemas) -> None:
        if isinstance(source, Mapping):
            self.path, self.origin = Path.cwd() / "study.yaml", "the study"
            self.source = as_yaml(source, self.origin)
        else:
            self.path, self.origin = Path(source), str(source)
            self.source = read_limited(self.path)
        self.space = self._validate(parse_yaml(self.source, self.origin, text_keys=True), schemas)
        self.kept: dict[Hashable, Any] = {}
        """What `Plan.once` has made."""
        self.choosing: str | None = None
        """The factor whose levels choose a trainer."""
        self.kinds: dict[str, str] = {}
        """The trainer of each of that factor's levels."""
        self.factors: dict[str, dict[str, dict[str, Any]]] = {}
        """The file's, less `trainer.kind`."""
        self._read_factors(schemas)
        kinds = self.kinds.values() or [self._kind(schemas)]
        self.schemas = {kind: schemas[kind] for kind in kinds}
        """Those of the study's trainers, the baseline's first."""
        self.kind, self.schema = next(iter(self.schemas.items()))
        self.metric = self.space.metric or self.schema.default_metric
        for kind, schema in self.schemas.items():
            self._check_measures(kind, schema)

    def _read_factors(self, schemas: Schemas) -> None:
        for factor, levels in self.space.factors.items():
            split = {level: _without_kind(keys) for level, keys in levels.items()}
            self.factors[factor] = {level: keys for level, (_, keys) in split.items()}
            if all(kind is None for kind, _ in split.values()):
                continue
            if self.choosing is not None:
                raise InputError(
                    f"{self.origin}: both factors.{self.choosing} and factors.{factor} vary "
                    "'trainer.kind'. Keep it in one."
                )
            self.choosing = factor
            for level, (kind, _) in split.items():
                where = f"{self.origin}, factors.{factor}.{level}"
                self.kinds[level] = _known(kind, schemas, where) or self._kind(schemas)

    def _check_measures(self, kind: str, schema: type[Settings]) -> None:
        metric, search, margin = self.metric, self.space.search, self.space.margin
        if not metric.strip():
            raise InputError(
                f"{self.origin}: metric: name the one of your metrics that ranks the variants."
            )
        if metric.startswith("test/"):
            raise InputError(
                f"{self.origin}: metric: '{metric}' would let the test split choose the winner. "
                "Name a validation metric."
            )
        if schema.metrics is not None and metric not in schema.metrics:
            fix = suggest(metric, schema.metrics)
            raise InputError(
                f"{self.origin}: metric: '{metric}' is not a metric of the {kind} trainer. {fix}"
            )
        if schema.metrics is not None and margin and margin >= 1:
            raise InputError(
                f"{self.origin}: margin: {margin:g} is not allowed. It must be less than 1: "
                "0.005 is half a point."
            )
        for cost in (*search.minimize, *search.limits) if search else ():
            if cost not in schema.costs:
                raise InputError(
                    f"{self.origin}: search: the {kind} trainer does not measure '{cost}'. "
                    "Remove it from search.minimize and search.limits."
                )

    def _validate(self, content: Any, schemas: Schemas) -> SearchSpace:
        if not isinstance(content, dict):
            raise InputError(f"{self.origin}: expected keys such as name, settings and factors.")
        fields = SearchSpace.model_fields
        for key in (key for key in content if key not in fields):
            if any(key in each.known_keys() or each.group(key) for each in schemas.values()):
                raise InputError(
                    f"{self.origin}: '{key}' is a setting. Indent it under 'settings:'."
                )
        # A heading whose entries are all commented out reads as null.
        given = {k: value for k, value in content.items() if value is not None or k not in fields}
        if isinstance(given.get("trainer"), str):
            given["trainer"] = {"kind": given["trainer"]}
        values = {"name": self.path.stem, **given}
        try:
            return strictly(SearchSpace, values)
        except ValidationError as error:
            key, problem = explain(SearchSpace, values, error.errors())
        raise InputError(f"{self.origin}: {key}: {problem}")

    def _kind(self, schemas: Schemas) -> str:
        """The file's own trainer: the one that it names, or the first that has its metric."""
        if named := _known(self.space.trainer.kind, schemas, self.origin):
            return named
        metric = self.space.metric
        for kind, schema in schemas.items():
            if metric is None or metric in (schema.metrics or ()):
                return kind
        known = dict.fromkeys(each for schema in schemas.values() for each in schema.metrics or ())
        raise InputError(
            f"{self.origin}: metric: '{metric}' is not a metric. {suggest(metric, known)}"
        )


def _known(kind: Any, schemas: Schemas, where: str) -> str | None:
    if kind is None or (isinstance(kind, str) and kind in schemas):
        return kind
    raise InputError(f"{where}: trainer.kind: '{kind}' is not a trainer. {suggest(kind, schemas)}")


def _without_kind(level: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The trainer that a level names, if any, and its other keys."""
    keys = dict(level)
    if isinstance(keys.get("trainer"), dict):
        keys |= {f"trainer.{key}": value for key, value in keys.pop("trainer").items()}
    elif "trainer" in keys:
        keys["trainer.kind"] = keys.pop("trainer")
    return keys.pop("trainer.kind", None), keys
