"""A study's keys as one of its trainers reads them, layer by layer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import JsonValue

from nets.errors import InputError
from orchestrator.study.file import StudyFile
from orchestrator.study.layers import Layer, assignments
from orchestrator.study.settings import Choice


class Stack:
    """`sets` and `data` are the command line's, and `dataset` names one of the `datasets`."""

    def __init__(
        self, file: StudyFile, kind: str, sets: Sequence[str], data: str | None, dataset: str = ""
    ) -> None:
        self._file, self.schema, space = file, file.schemas[kind], file.space
        self._others = [schema for other, schema in file.schemas.items() if other != kind]
        self._parsed: dict[tuple[str, str], Any] = {}
        self.given = assignments(self.schema, sets, data, self._others)
        options = {f"trainer.{key}": value for key, value in space.trainer.options.items()}
        self.trainer = self.layer("trainer", options)
        self.settings = self.layer("settings", space.settings)
        self.quick = self.layer("quick", space.quick.model_extra or {})
        self.choice = Choice()
        self.dataset = self.layer(f"datasets.{dataset}", space.datasets.get(dataset, {}))
        for layer in (self.trainer, self.settings, self.quick, self.dataset, self.given):
            layer.check()
        if dataset and not self.dataset.keys.get("data.path"):
            raise InputError(f"{self.dataset.origin}: it has no path. Add one.")
        if space.datasets and "data.path" in self.settings.keys:
            raise InputError(
                f"{self.settings.origin}: 'data.path' and 'datasets' both say what to train on. "
                "Keep one."
            )
        if "data.path" in self.quick.keys:
            raise InputError(
                f"{self.quick.origin}: 'data.path' cannot differ in a quick run. Move it to "
                "settings, or use data.subset here."
            )
        self.levels: dict[str, dict[str, Layer]] = {factor: {} for factor in file.factors}
        """By factor and level, less the levels that choose another trainer."""
        for factor, levels in file.factors.items():
            chooses = factor == file.choosing
            for level, keys in levels.items():
                if not chooses or file.kinds[level] == kind:
                    section = f"factors.{factor}.{level}"
                    self.levels[factor][level] = self.layer(section, keys, shared=not chooses)

    def layer(self, section: str, keys: Mapping[str, JsonValue], *, shared: bool = True) -> Layer:
        """Of `shared` keys, those that belong to another of the study's trainers are left out."""
        origin, others = f"{self._file.origin}, {section}", self._others if shared else ()
        layer = Layer.read(self.schema, origin, keys, self._file.path.parent, others)
        return replace(layer, parsed=self._parsed)

    def common(self, quick: bool) -> list[Layer]:
        """The layers under every variant's own."""
        keys = {**self.schema.quick(self.settings.keys), **self.choice.keys}
        small = Layer(self.schema, "the quick settings", keys)
        adjustments = [small, self.quick] if quick else []
        return [self.trainer, self.settings, *adjustments, self.dataset, self.given]

    def varied(self) -> Iterator[tuple[str, Layer]]:
        """Each level's layer, with its factor."""
        for factor, levels in self.levels.items():
            for layer in levels.values():
                yield factor, layer

    def wants_data(self) -> bool:
        keys = {**self.trainer.keys, **self.settings.keys, **self.dataset.keys, **self.given.keys}
        variants = [keys, *({**keys, **layer.keys} for _, layer in self.varied())]
        return any(map(self.schema.wants_data, variants))
