"""A search-space file and the command line, combined into what each variant's settings are."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import JsonValue

from nets.config import YOLO_ARCHS
from nets.errors import InputError
from orchestrator.study.dimensions import check_dimensions, substitute, typed, variables_in
from orchestrator.study.schema import (
    MAX_SEEDS,
    MAX_TRIALS,
    NAME,
    NAME_RULE,
    SearchSection,
    read_space,
)
from orchestrator.study.settings import KEYS, STUDY_WIDE, Layer, Settings, resolve, suggest_key
from orchestrator.trainers.consingan.options import GAN_KEYS, GAN_METRIC, SIFID_KEYS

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
    "train.validate_every": 2,
    "resources.workers": 1,
    "synthetic.sources": 6,
    "synthetic.labeller.size": 160,
    "synthetic.labeller.width": 0.25,
    "synthetic.labeller.updates": 900,
    "gan.stages": 4,
    "gan.iterations": 250,
    "gan.taper": 1.0,
    "gan.size": 128,
    "gan.coarsest": 20,
    "gan.filters": 32,
    "gan.weight_std": 0.04,
    "gan.noise": 0.5,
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
        self.tunes_gan = space.metric == GAN_METRIC
        self._settings = Layer.read(f"{path}, settings", space.settings, path.parent)
        quick = Layer.read(f"{path}, quick", space.quick.model_extra or {}, path.parent)
        for layer in (self._settings, quick, self._given):
            layer.check()
        self.demo = {**self._settings.keys, **self._given.keys}.get("data.path") is None
        self.quick = self.demo or overrides.quick
        if "data.path" in quick.keys:
            raise InputError(
                f"{quick.origin}: 'data.path' cannot differ in a quick run. Move it to settings, "
                "or use data.subset here."
            )
        adjustments = [self._quick_settings(), quick] if self.quick else []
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
                level: Layer.read(f"{path}, factors.{factor}.{level}", keys, path.parent)
                for level, keys in levels.items()
            }
            for factor, levels in space.factors.items()
        }
        self._check_ownership()
        check_dimensions(path, self.search.space if self.search else {}, self._levels)
        self.baseline: Levels = {factor: levels[0] for factor, levels in self.factors.items()}
        self.base = self.settings(self.baseline)
        self._check_dataset()

    def _quick_settings(self) -> Layer:
        keys = dict(QUICK)
        # A study of another detector stays a study of that detector.
        if self._settings.keys.get("model.arch", YOLO_ARCHS[0]) not in YOLO_ARCHS:
            del keys["model.arch"]
        return Layer("the quick settings", keys)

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
        if not search:
            return None
        if not (search.space or self.space.factors):
            raise InputError(
                f"{self.path}: search has nothing to vary. Add search.space or factors."
            )
        trials = trials or (self.space.quick.trials if self.quick else None) or search.trials
        space = {name: typed(name, dimension) for name, dimension in search.space.items()}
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
        searched = Layer(f"{self.path}, search.space", keys, self.path.parent)
        return resolve([*self._layers, *chosen, searched])

    def grid(self) -> dict[str, Levels]:
        """The variants that are fixed in advance, by name: the baseline first."""
        if self.search or not self.factors:
            self._check_effects(self._reachable())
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

    def _check_effects(self, variants: list[Settings]) -> None:
        used = {"train.recipe", "synthetic.images"}.union(*(each.effective() for each in variants))
        if self.tunes_gan:
            used = set(self.base.keys(*GAN_KEYS, *SIFID_KEYS))
        elif any(each.synthetic.wanted for each in variants):
            used |= {"synthetic.kind", *SIFID_KEYS}
        # The quick settings may replace the model that the file's own settings were written for.
        layers = [self._given] if self.quick else [self._settings, self._given]
        layers += [layer for levels in self._levels.values() for layer in levels.values()]
        given = [(layer.origin, key) for layer in layers for key in layer.keys]
        given += [(f"{self.path}, search.space", key) for key in self.options() if key in KEYS]
        for origin, key in given:
            if key not in used and not key.startswith(("data.", "resources.")):
                lacks = key.startswith(("gan.", "synthetic.")) and not {*SIFID_KEYS} <= used
                fix = "Set synthetic.images too, or remove it" if lacks else "Remove it"
                raise InputError(
                    f"{origin}: '{key}' has no effect on any variant of this study. {fix}."
                )
