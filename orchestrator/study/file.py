"""Reading a study from a search-space file, or from a dict like one."""

from collections.abc import Mapping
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
        self.kind = self._kind(schemas)
        self.schema = schemas[self.kind]
        self.metric = self.space.metric or self.schema.default_metric
        search = self.space.search
        for cost in (*search.minimize, *search.limits) if search else ():
            if cost not in self.schema.costs:
                raise InputError(
                    f"{self.origin}: search: the {self.kind} trainer does not measure '{cost}'. "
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
        values = {"name": self.path.stem, **given}
        try:
            return strictly(SearchSpace, values)
        except ValidationError as error:
            key, problem = explain(SearchSpace, values, error.errors())
        raise InputError(f"{self.origin}: {key}: {problem}")

    def _kind(self, schemas: Schemas) -> str:
        named, metric = self.space.trainer.kind, self.space.metric
        if named is not None and named not in schemas:
            fix = suggest(named, schemas)
            raise InputError(f"{self.origin}: trainer.kind: '{named}' is not a trainer. {fix}")
        kinds = [named] if named else list(schemas)
        for kind in kinds:
            if metric is None or metric in schemas[kind].metrics:
                return kind
        whose = f" of the {named} trainer" if named else ""
        fix = suggest(metric, [each for kind in kinds for each in schemas[kind].metrics])
        raise InputError(f"{self.origin}: metric: '{metric}' is not a metric{whose}. {fix}")
