"""A search-space file and the command line, combined into what each variant's settings are."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from pydantic import JsonValue

from nets.errors import InputError
from orchestrator.datasets.parts import Dataset
from orchestrator.study.checks import check_dataset, check_effects, check_levels, check_ownership
from orchestrator.study.dimensions import check_dimensions, substitute, typed, variables_in
from orchestrator.study.file import StudyFile
from orchestrator.study.layers import Layer, combine
from orchestrator.study.record import Direction
from orchestrator.study.schema import MAX_SEEDS, MAX_TRIALS, NAME, NAME_RULE, SearchSection
from orchestrator.study.settings import Settings
from orchestrator.study.stack import Stack

Made = TypeVar("Made")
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
    hours: float | None = None


class Plan:
    """Checks all that can be checked without the dataset or PyTorch.

    A study of several `datasets` has a plan for each in `by_dataset`. But for its name, the whole
    study's plan is the first one's.
    """

    def __init__(self, file: StudyFile, overrides: Overrides, dataset: str = "") -> None:
        self.path, self.source, self.origin = file.path, file.source, file.origin
        self.metric, self.kinds, self.file = file.metric, list(file.schemas), file
        self.kind, self.schema = file.kind, file.schema
        """The baseline's."""
        self.space = space = file.space
        self.better: Direction = "lower" if space.direction == "min" else "higher"
        """As the file says. A trainer may know otherwise of a metric that it declares."""
        stack_of = partial(Stack, file, sets=overrides.sets, data=overrides.data)
        # A dataset on the command line takes the place of them all.
        replaced = space.datasets and "data.path" in stack_of(self.kind).given.keys
        self.dataset, self.datasets = dataset, [] if replaced else list(space.datasets)
        own = dataset or next(iter(self.datasets), "")
        self._stacks = {kind: stack_of(kind, dataset=own) for kind in self.kinds}
        self.overrides, self.given = overrides, [stack.given for stack in self._stacks.values()]
        """The command line, and its keys as each trainer reads them."""
        first = self._stacks[self.kind]
        self.has_data = any(stack.wants_data() for stack in self._stacks.values())
        named = own or {**first.settings.keys, **first.given.keys}.get("data.path") is not None
        self.demo = self.has_data and not named
        self.quick = self.demo or overrides.quick
        # The demo's settings were chosen for its scenes. Several trainers keep theirs, which match.
        self._awaits_data = self.quick and not self.demo and len(self.kinds) == 1

        name = overrides.name or space.name
        if not re.fullmatch(NAME, name):
            raise InputError(f"--name {name}: {NAME_RULE}.")
        name += "-demo" if self.demo else "-quick" if self.quick else ""
        self.name, self.part_of = (f"{name}-{dataset}", name) if dataset else (name, "")
        self.hours = hours = overrides.hours
        if hours is not None and not (isinstance(hours, int | float) and 0 < hours < math.inf):
            raise InputError(f"--hours {hours}: give a number above 0, such as 8 or 0.5.")
        self.seeds, most = self._seed_counts(overrides)
        self.max_seeds = None if most == self.seeds else most
        self.search = self._search(overrides)
        self.factors = {factor: list(levels) for factor, levels in space.factors.items()}
        dimensions = self.search.space if self.search else {}
        self._variables = check_dimensions(file, dimensions)
        for stack in self._stacks.values():
            check_ownership(stack, self._sampled(stack, self.options()), self.origin)
        self.baseline: Levels = {factor: levels[0] for factor, levels in self.factors.items()}
        self.base = self.settings(self.baseline)
        self.folds = self.base.data.folds or 0
        if hours and most is None and (self.factors or self.search):  # Time alone limits the seeds.
            self.seeds = max(self.seeds, 2)
            most = min(MAX_SEEDS, MAX_TRIALS // self._trials_per_seed())
            self.max_seeds = most if most > self.seeds else None
        source = first.dataset if self.datasets else first.settings
        check_dataset(first, self.base.data.path, source)
        names = [] if dataset else self.datasets
        self.by_dataset = {name: Plan(file, overrides, name) for name in names}

    def suit(self, dataset: Dataset) -> Sequence[str]:
        """Let a quick run choose its settings from the data. Returns what it chose, and why."""
        stack = self._stacks[self.kind]
        if not self._awaits_data:
            return stack.choice.reasons
        varied = {key: list(ends) for key, ends in self.options().items() if self.is_key(key)}
        for _, layer in stack.varied():
            for key, value in layer.keys.items():
                varied.setdefault(key, []).append(value)
        replaced = stack.schema.quick(stack.settings.keys)
        own = {key: value for key, value in stack.settings.keys.items() if key not in replaced}
        own |= {**stack.quick.keys, **stack.dataset.keys, **stack.given.keys}
        stack.choice, self._awaits_data = stack.schema.quick_on(dataset, own, varied), False
        self.base = self.settings(self.baseline)
        return stack.choice.reasons

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What `make` gave when this run of the study first asked for it under that key.

        A study has a trainer for each fold, fraction and dataset, and makes some of them late.
        Through this they share whatever must stay as it was at the start, such as the user's code.
        """
        if key not in self.file.kept:
            self.file.kept[key] = make()
        return self.file.kept[key]

    @property
    def fraction_factor(self) -> str:
        """The factor that varies `data.fraction`, if one does."""
        varied = (each for stack in self._stacks.values() for each in stack.varied())
        return next((factor for factor, layer in varied if "data.fraction" in layer.keys), "")

    def _seed_counts(self, overrides: Overrides) -> tuple[int, int | None]:
        space = self.space
        seeds, most = space.seeds, space.max_seeds
        if self.quick:
            seeds, most = space.quick.seeds or min(seeds, 3), space.quick.max_seeds
        if overrides.seeds is not None:
            seeds, most = overrides.seeds, None
        most = most if overrides.max_seeds is None else overrides.max_seeds
        if not 1 <= seeds <= MAX_SEEDS:
            raise InputError(f"--seeds {seeds}: choose from 1 to {MAX_SEEDS}.")
        if most is not None and not 2 <= seeds <= most <= MAX_SEEDS:
            raise InputError(
                f"{self.origin}: max_seeds is {most} and seeds is {seeds}. Adding seeds "
                f"needs 2 ≤ seeds ≤ max_seeds ≤ {MAX_SEEDS}; see --seeds and --max-seeds."
            )
        return seeds, most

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
        space = dict(search.space)
        for stack in self._stacks.values():
            space = {name: typed(stack.settings, name, each) for name, each in space.items()}
        return search.model_copy(update={"trials": trials, "space": space})

    def is_key(self, name: str) -> bool:
        """Whether one of a search's `options` is a key, and not a factor or a `$variable`."""
        return name not in self.factors and ("." in name or name not in self._variables)

    def _sampled(self, stack: Stack, levels: Mapping[str, Any]) -> Layer:
        return stack.layer("search.space", {k: v for k, v in levels.items() if self.is_key(k)})

    def variables(self, levels: Levels) -> set[str]:
        """The `$names` that these factor levels use."""
        keys = [self.file.factors[factor][str(levels[factor])] for factor in self.factors]
        return variables_in(keys) & self._variables

    def kind_of(self, levels: Levels) -> str:
        factor = self.file.choosing
        return self.kind if factor is None else self.file.kinds[str(levels[factor])]

    def settings(self, levels: Levels) -> Settings:
        stack = self._stacks[self.kind_of(levels)]
        layers = [stack.levels[factor][str(levels[factor])] for factor in self.factors]
        sampled = {key: value for key, value in levels.items() if key not in self.factors}
        chosen = [replace(layer, keys=substitute(layer.keys, sampled)) for layer in layers]
        varied = [*chosen, self._sampled(stack, sampled)]
        return combine(stack.schema, stack.common(self.quick), varied)

    def _trials_per_seed(self) -> int:
        crossed = math.prod(map(len, self.factors.values()))
        variants = self.search.finalists + 1 if self.search else crossed
        return variants * (self.folds or 1) * (len(self.datasets) or 1)

    def grid(self) -> dict[str, Levels]:
        """The variants that are fixed in advance, by name: the baseline first."""
        if self.search or not self.factors:
            self._check_effects(self._reachable())
            return {"baseline": self.baseline}
        trials = self._trials_per_seed() * (self.max_seeds or self.seeds)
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
        for stack in self._stacks.values():
            check_levels(stack, variants)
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
        start = {key: values[0] for key, values in options.items() if not self.is_key(key)}
        conditions: list[dict[str, JsonValue]] = [{}]
        if self.is_key(name):
            when = space[name].when
            conditions = [
                dict(zip(when, met, strict=True)) for met in itertools.product(*when.values())
            ]
        elif name in space:
            conditions = [
                {factor: level}
                for factor, levels in self.file.factors.items()
                for level, keys in levels.items()
                if name in variables_in(keys)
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
        stacks = ((each, self._sampled(each, self.options())) for each in self._stacks.values())
        spared = self.schema.checked_on_data if self._awaits_data else ()
        check_effects(stacks, variants, quick=self.quick, spared=spared)
