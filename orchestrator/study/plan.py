"""A search-space file and the command line, combined into what each variant's settings are."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import JsonValue

from nets.errors import InputError
from orchestrator.study.dimensions import check_dimensions, substitute, typed, variables_in
from orchestrator.study.file import StudyFile
from orchestrator.study.layers import Layer, assignments, combine
from orchestrator.study.schema import MAX_SEEDS, MAX_TRIALS, NAME, NAME_RULE, SearchSection
from orchestrator.study.settings import Settings

Levels = Mapping[str, JsonValue]
"""A level for each factor, and a value for each sampled dimension of the search."""


@dataclass(frozen=True)
class Overrides:
    """What the command line adds to the file."""

    sets: Sequence[str] = ()
    """Each is `KEY=VALUE`, as typed after `--set`."""
    data: str | None = None
    quick: bool = False
    seeds: int | None = None
    max_seeds: int | None = None
    trials: int | None = None
    name: str | None = None


class Plan:
    """Checks all that can be checked without the dataset or PyTorch."""

    def __init__(self, file: StudyFile, overrides: Overrides) -> None:
        self.path, self.source, self.origin = file.path, file.source, file.origin
        self.kind, self.schema, self.metric = file.kind, file.schema, file.metric
        self.space = space = file.space
        self._parsed: dict[tuple[str, str], object] = {}
        self._given = assignments(self.schema, overrides.sets, overrides.data)
        self._settings = self._layer("settings", space.settings)
        quick = self._layer("quick", space.quick.model_extra or {})
        for layer in (self._settings, quick, self._given):
            layer.check()
        self.demo = {**self._settings.keys, **self._given.keys}.get("data.path") is None
        self.quick = self.demo or overrides.quick
        if "data.path" in quick.keys:
            raise InputError(
                f"{quick.origin}: 'data.path' cannot differ in a quick run. Move it to settings, "
                "or use data.subset here."
            )
        small = Layer(self.schema, "the quick settings", self.schema.quick(self._settings.keys))
        adjustments = [small, quick] if self.quick else []
        self._layers = [self._settings, *adjustments, self._given]

        name = overrides.name or space.name
        if not re.fullmatch(NAME, name):
            raise InputError(f"--name {name}: {NAME_RULE}.")
        self.name = name + ("-demo" if self.demo else "-quick" if self.quick else "")
        self.seeds, self.max_seeds = self._seed_counts(overrides)
        self.search = self._search(overrides)
        self.factors = {factor: list(levels) for factor, levels in space.factors.items()}
        self._levels = {
            factor: {
                level: self._layer(f"factors.{factor}.{level}", keys)
                for level, keys in levels.items()
            }
            for factor, levels in space.factors.items()
        }
        self._check_ownership()
        check_dimensions(file, self.search.space if self.search else {}, self._levels)
        self.baseline: Levels = {factor: levels[0] for factor, levels in self.factors.items()}
        self.base = self.settings(self.baseline)
        self._check_dataset()

    def _layer(self, section: str, keys: Mapping[str, JsonValue]) -> Layer:
        layer = Layer.read(self.schema, f"{self.origin}, {section}", keys, self.path.parent)
        return replace(layer, parsed=self._parsed)

    def _seed_counts(self, overrides: Overrides) -> tuple[int, int | None]:
        space = self.space
        seeds, most = space.seeds, space.max_seeds
        if self.quick:
            seeds, most = space.quick.seeds or min(seeds, 3), space.quick.max_seeds
        seeds = seeds if overrides.seeds is None else overrides.seeds
        most = most if overrides.max_seeds is None else overrides.max_seeds
        if not 1 <= seeds <= MAX_SEEDS:
            raise InputError(f"--seeds {seeds}: choose from 1 to {MAX_SEEDS}.")
        if most is not None and not 2 <= seeds <= most <= MAX_SEEDS:
            raise InputError(
                f"{self.origin}: max_seeds is {most} and seeds is {seeds}. Adding seeds in rounds "
                f"needs 2 ≤ seeds ≤ max_seeds ≤ {MAX_SEEDS}; see --seeds and --max-seeds."
            )
        return seeds, None if most == seeds else most

    def _search(self, overrides: Overrides) -> SearchSection | None:
        search, trials = self.space.search, overrides.trials
        if trials is not None and not (search and 1 <= trials <= MAX_TRIALS):
            raise InputError(f"--trials {trials}: needs a search section, and 1 to {MAX_TRIALS}.")
        if not search:
            return None
        if not (search.space or self.space.factors):
            raise InputError(
                f"{self.origin}: search has nothing to vary. Add search.space or factors."
            )
        trials = trials or (self.space.quick.trials if self.quick else None) or search.trials
        space = {name: typed(self.schema, name, each) for name, each in search.space.items()}
        return search.model_copy(update={"trials": trials, "space": space})

    def _check_dataset(self) -> None:
        path = self.base.data.path
        for key in self._given.keys:
            if path and key.startswith("data.simulated"):
                raise InputError(f"--set: '{key}' has no effect on a real dataset. Remove it.")
        if path and "data.path" not in self._given.keys and not Path(path).exists():
            raise InputError(
                f"{self._settings.origin}: data.path: {path} does not exist. Correct it (a "
                "relative path starts from this file's folder), or give --data PATH."
            )

    def _check_ownership(self) -> None:
        """A varied key that does not add up has one owner: a second would silently override it."""
        varied = [
            (f"factors.{factor}", key)
            for factor, levels in self._levels.items()
            for layer in levels.values()
            for key in layer.keys
        ]
        if self.search:
            varied += [("search.space", key) for key in self.search.space if "." in key]
        owners: dict[str, str] = {}
        same = self.schema.instead_of
        given = {same.get(key, key): key for key in self._given.keys}
        for owner, key in varied:
            if key.startswith(self.schema.study_wide):
                raise InputError(
                    f"{self.origin}, {owner}: '{key}' is the same for all variants of a study. "
                    "Move it to settings."
                )
            self._layer(owner, {key: None})  # Refuses an unknown key.
            key = same.get(key, key)
            if owners.setdefault(key, owner) != owner and key not in self.schema.additive:
                raise InputError(
                    f"{self.origin}: both {owners[key]} and {owner} vary '{key}'. Keep it in one."
                )
            if key in given:
                raise InputError(
                    f"--set {given[key]}: {owner} in {self.origin} varies this key. "
                    "Change it there."
                )

    def variables(self, levels: Levels) -> set[str]:
        """The `$names` that these factor levels use."""
        return variables_in(
            [self._levels[factor][str(levels[factor])].keys for factor in self.factors]
        )

    def settings(self, levels: Levels) -> Settings:
        layers = [self._levels[factor][str(levels[factor])] for factor in self.factors]
        sampled = {key: value for key, value in levels.items() if key not in self.factors}
        keys = {key: value for key, value in sampled.items() if "." in key}
        chosen = [replace(layer, keys=substitute(layer.keys, sampled)) for layer in layers]
        return combine(self.schema, self._layers, [*chosen, self._layer("search.space", keys)])

    def grid(self) -> dict[str, Levels]:
        """The variants that are fixed in advance, by name: the baseline first."""
        if self.search or not self.factors:
            self._check_effects(self._reachable())
            return {"baseline": self.baseline}
        trials = math.prod(map(len, self.factors.values())) * (self.max_seeds or self.seeds)
        if trials > MAX_TRIALS:
            raise InputError(
                f"{self.origin}: the factors make {trials:,} trials, and the limit is "
                f"{MAX_TRIALS:,}. Use fewer levels, or add a search section to sample them."
            )
        grid: dict[str, Levels] = {}
        for levels in itertools.product(*self.factors.values()):
            name = "+".join(levels)
            if name in grid or not name.strip():
                raise InputError(
                    f"{self.origin}: '{name}' is not a unique variant name. Rename a level."
                )
            grid[name] = dict(zip(self.factors, levels, strict=True))
        variants = [(levels, self.settings(levels)) for levels in grid.values()]
        self._check_effects([settings for _, settings in variants])
        for factor, layers in self._levels.items():
            for level, layer in layers.items():
                self._check_level(layer, (each for at, each in variants if at[factor] == level))
        return grid

    def options(self) -> dict[str, Sequence[JsonValue]]:
        """A search's levels, choices and bounds, by factor or dimension. Empty without one."""
        if not self.search:
            return {}
        space = self.search.space
        ends = {name: each.choices or (each.low, each.high) for name, each in space.items()}
        return {**self.factors, **ends}

    def extremes(self) -> Iterator[Levels]:
        """Points of a search that between them have every one of its `options`."""
        options = self.options()
        for index in range(max(map(len, options.values()), default=0)):
            yield {name: values[min(index, len(values) - 1)] for name, values in options.items()}

    def nearest(self, name: str, value: JsonValue) -> Iterator[Levels]:
        """The points that use this one of the `options` and stay closest to the baseline."""
        assert self.search
        space, options = self.search.space, self.options()
        start = {key: values[0] for key, values in options.items() if "." not in key}
        conditions: list[dict[str, JsonValue]] = [{}]
        if name in space and "." in name:
            when = space[name].when
            conditions = [
                dict(zip(when, met, strict=True)) for met in itertools.product(*when.values())
            ]
        elif name in space:
            conditions = [
                {factor: level}
                for factor, levels in self._levels.items()
                for level, layer in levels.items()
                if name in variables_in(layer.keys)
            ]
        for condition in conditions:
            yield {**start, **self.baseline, **condition, name: value}

    def _reachable(self) -> list[Settings]:
        """The baseline, and each of a search's options beside it where that is possible."""
        found = [self.base]
        for name, values in self.options().items():
            for value in values:
                with suppress(InputError):
                    found.append(self.settings(next(self.nearest(name, value))))
        return found

    def _check_level(self, layer: Layer, variants: Iterator[Settings]) -> None:
        keys = [key for key in layer.keys if key in self.schema.checked_by_level]
        idle = self.schema.idle_keys(list(variants)) if keys else {}
        if key := next((key for key in keys if key in idle), None):
            raise InputError(f"{layer.origin}: '{key}' has no effect at this level. {idle[key]}.")

    def _check_effects(self, variants: list[Settings]) -> None:
        idle = self.schema.idle_keys(variants)
        # The quick settings may replace the model that the file's own settings were written for.
        layers = [self._given] if self.quick else [self._settings, self._given]
        layers += [layer for levels in self._levels.values() for layer in levels.values()]
        given = [(layer.origin, key) for layer in layers for key in layer.keys]
        given += [(f"{self.origin}, search.space", key) for key in self.options() if "." in key]
        for origin, key in given:
            if fix := idle.get(key):
                raise InputError(
                    f"{origin}: '{key}' has no effect on any variant of this study. {fix}."
                )
