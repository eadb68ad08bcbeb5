"""A search-space file and the command line, combined into what each variant's settings are."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from nets.errors import InputError, suggest
from orchestrator.spaces.schema import MAX_SEEDS, MAX_TRIALS, NAME, SearchSection, read_space
from orchestrator.spaces.settings import KEYS, STUDY_WIDE, Layer, Settings, resolve, suggest_key

QUICK = {
    "model.arch": "yolov7-tiny",
    "model.width": 0.25,
    "model.resnet": 10,
    "model.weights": "scratch",
    "model.pretrained_backbone": False,
    "train.recipe": "short",
    "train.epochs": 16,
    "train.batch": 16,
    "train.micro_batch": 16,
    "train.image_size": 160,
    "train.validate_every": 2,
    "resources.workers": 1,
}
Levels = Mapping[str, JsonValue]
"""A level for each factor, and a value for each sampled dimension of the search."""


@dataclass(frozen=True)
class Overrides:
    """What the command line adds to the file."""

    keys: Layer
    quick: bool = False
    seeds: int | None = None
    max_seeds: int | None = None
    trials: int | None = None
    name: str | None = None


class Plan:
    """Checks all that can be checked without the dataset or PyTorch."""

    def __init__(self, path: Path, overrides: Overrides) -> None:
        self.path, self.space = path, read_space(path)
        self.source = path.read_bytes()
        space, self._given = self.space, overrides.keys
        self._settings = Layer.read(f"{path}, settings", space.settings, path.parent)
        quick = Layer.read(f"{path}, quick", space.quick.model_extra or {}, path.parent)
        self.demo = {**self._settings.keys, **self._given.keys}.get("data.path") is None
        self.quick = self.demo or overrides.quick
        adjustments = [Layer("the quick settings", QUICK), quick] if self.quick else []
        self._layers = [self._settings, *adjustments, self._given]

        name = overrides.name or space.name
        if not re.fullmatch(NAME, name):
            raise InputError(f"--name {name}: use up to 80 letters, digits, - and _.")
        self.name = name + ("-demo" if self.demo else "-quick" if self.quick else "")
        self.seeds, self.max_seeds = self._seed_counts(overrides)
        self.search = self._search(overrides)
        self.factors = {factor: list(levels) for factor, levels in space.factors.items()}
        self._levels = {
            factor: {
                level: Layer.read(f"{path}, factors.{factor}.{level}", keys, path.parent)
                for level, keys in levels.items()
            }
            for factor, levels in space.factors.items()
        }
        self._check_ownership()
        self._check_variables()
        self.baseline: Levels = {factor: levels[0] for factor, levels in self.factors.items()}
        self.base = self.settings(self.baseline)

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
                f"{self.path}: max_seeds is {most} and seeds is {seeds}. Adding seeds in rounds "
                f"needs 2 ≤ seeds ≤ max_seeds ≤ {MAX_SEEDS}; see --seeds and --max-seeds."
            )
        return seeds, None if most == seeds else most

    def _search(self, overrides: Overrides) -> SearchSection | None:
        search, trials = self.space.search, overrides.trials
        if trials is not None and not (search and 1 <= trials <= MAX_TRIALS):
            raise InputError(f"--trials {trials}: needs a search section, and 1 to {MAX_TRIALS}.")
        if search and not (search.space or self.space.factors):
            raise InputError(
                f"{self.path}: search has nothing to vary. Add search.space or factors."
            )
        trials = trials or (self.space.quick.trials if self.quick else None)
        return search.model_copy(update={"trials": trials}) if search and trials else search

    def _check_ownership(self) -> None:
        """Each varied key has one owner, since a second would be silently overridden."""
        varied = [
            (f"factors.{factor}", key)
            for factor, levels in self._levels.items()
            for layer in levels.values()
            for key in layer.keys
        ]
        if self.search:
            varied += [("search.space", key) for key in self.search.space if "." in key]
        owners: dict[str, str] = {}
        for owner, key in varied:
            if key.startswith(STUDY_WIDE):
                raise InputError(
                    f"{self.path}, {owner}: '{key}' is the same for all variants of a study. "
                    "Move it to settings."
                )
            if key not in KEYS:
                raise InputError(f"{self.path}, {owner}: unknown key '{key}'. {suggest_key(key)}")
            if owners.setdefault(key, owner) != owner:
                raise InputError(
                    f"{self.path}: both {owners[key]} and {owner} vary '{key}'. Keep it in one."
                )
            if key in self._given.keys:
                raise InputError(
                    f"--set {key}: {owner} in {self.path} varies this key. Change it there."
                )

    def _check_variables(self) -> None:
        space = self.search.space if self.search else {}
        used: set[str] = set()
        for levels in self._levels.values():
            for position, layer in enumerate(levels.values()):
                for name in (names := _variables(layer.keys)):
                    if name not in space:
                        raise InputError(f"{layer.origin}: define ${name} in search.space.")
                    if position == 0:
                        raise InputError(
                            f"{layer.origin}: the first level is the baseline, so it cannot use "
                            f"${name}. Put a level with fixed values first."
                        )
                used |= names
        choices: dict[str, Any] = dict(self.factors)
        for name, dimension in space.items():
            where = f"{self.path}, search.space.{name}"
            if "." not in name and (name not in used or name in self.factors):
                raise InputError(
                    f"{where}: neither a key nor a variable that a level uses as ${name} "
                    f"(a variable cannot share a factor's name). {suggest_key(name)}"
                )
            for other, values in dimension.when.items():
                if not choices.get(other):
                    raise InputError(
                        f"{where}.when: '{other}' is not a factor or an earlier list of choices. "
                        + suggest(other, choices)
                    )
                if wrong := [value for value in values if value not in choices[other]]:
                    fix = suggest(wrong[0], map(str, choices[other]))
                    raise InputError(f"{where}.when: '{other}' is never '{wrong[0]}'. {fix}")
            if dimension.when and name in used:
                raise InputError(f"{where}: a variable is sampled when it is used. Remove 'when'.")
            choices[name] = dimension.choices

    def variables(self, levels: Levels) -> set[str]:
        """The `$names` that these factor levels use."""
        return _variables(
            [self._levels[factor][str(levels[factor])].keys for factor in self.factors]
        )

    def settings(self, levels: Levels) -> Settings:
        layers = [self._levels[factor][str(levels[factor])] for factor in self.factors]
        sampled = {key: value for key, value in levels.items() if key not in self.factors}
        chosen = [
            *(Layer(layer.origin, _substitute(layer.keys, sampled)) for layer in layers),
            Layer.read(
                f"{self.path}, search.space",
                {key: value for key, value in sampled.items() if "." in key},
                self.path.parent,
            ),
        ]
        return resolve([*self._layers, *chosen])

    def grid(self) -> dict[str, Levels]:
        """The variants that are fixed in advance, by name: the baseline first."""
        if self.search or not self.factors:
            return {"baseline": self.baseline}
        trials = math.prod(map(len, self.factors.values())) * (self.max_seeds or self.seeds)
        if trials > MAX_TRIALS:
            raise InputError(
                f"{self.path}: the factors make {trials:,} trials, and the limit is {MAX_TRIALS:,}."
                " Use fewer levels, or add a search section to sample them."
            )
        grid: dict[str, Levels] = {}
        for levels in itertools.product(*self.factors.values()):
            name = "+".join(levels)
            if name in grid or not name.strip():
                raise InputError(
                    f"{self.path}: '{name}' is not a unique variant name. Rename a level."
                )
            grid[name] = dict(zip(self.factors, levels, strict=True))
        self._check_effects([self.settings(levels) for levels in grid.values()])
        return grid

    def extremes(self) -> Iterator[Levels]:
        """Points of a search that between them use every level, choice and bound."""
        if not self.search:
            return
        options: dict[str, Sequence[JsonValue]] = dict(self.factors)
        for name, dimension in self.search.space.items():
            options[name] = dimension.choices or (dimension.low, dimension.high)
        for index in range(max(map(len, options.values()))):
            yield {name: values[min(index, len(values) - 1)] for name, values in options.items()}

    def _check_effects(self, variants: list[Settings]) -> None:
        used = {"train.recipe"}.union(*(settings.effective() for settings in variants))
        # The quick settings may replace the model that the file's own settings were written for.
        for layer in [self._given] if self.quick else [self._settings, self._given]:
            for key in layer.keys:
                if key not in used and not key.startswith(STUDY_WIDE):
                    raise InputError(
                        f"{layer.origin}: '{key}' has no effect on any variant of this study. "
                        "Remove it."
                    )


def _variables(value: Any) -> set[str]:
    if isinstance(value, str):
        return {value[1:]} if value.startswith("$") else set()
    items = (
        value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else []
    )
    return set().union(*map(_variables, items))


def _substitute(value: Any, variables: Levels) -> Any:
    if isinstance(value, Mapping):
        return {key: _substitute(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, variables) for item in value]
    return variables[value[1:]] if isinstance(value, str) and value.startswith("$") else value
