"""A study's trainers, one for each kind, fold and fraction, behind the contract of a single one."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from nets.errors import InputError
from orchestrator.analysis.measures import named_direction
from orchestrator.datasets.options import FRACTION_KEYS, DataOptions
from orchestrator.datasets.parts import Dataset, grouped
from orchestrator.datasets.subsets import Subset
from orchestrator.storage.files import Result
from orchestrator.study.identity import digest
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Metric, Study
from orchestrator.trainers import trainer_class
from orchestrator.trainers.contract import (
    Alone,
    Configuration,
    Context,
    Hardware,
    Report,
    Task,
    Trainer,
)
from orchestrator.workspace import Workspace

Configurations = Sequence[Configuration]


@dataclass(frozen=True, kw_only=True)
class Refused(Task):
    """A trial that cannot be trained on the images that its seed chose. It is a failed row."""

    reason: str

    def run(self, context: Context, report: Report) -> None:
        raise InputError(self.reason)

    def is_done(self, result: Result) -> bool:
        return True

    def result(self, context: Context) -> Result:
        return Result(diverged=self.reason)


class Trainers(Trainer):
    """Each trial goes to the trainer of its kind whose `dataset` is the trial's fold and fraction.

    `describe` gives a variant as its first seed and fold have it. `task` gives any of its trials.
    """

    def __init__(
        self, plan: Plan, dataset: Dataset, hardware: Hardware, workspace: Workspace
    ) -> None:
        super().__init__(plan, dataset, hardware, workspace)
        self._trainers: dict[tuple[str, Subset], Trainer] = {}
        self._described: dict[tuple[str, Subset], Configuration] = {}
        self._options: dict[str, DataOptions] = {}
        self.by_kind = {kind: self._trainer(kind, Subset(plan.dataset)) for kind in plan.kinds}
        self.parts = next((each.parts for each in self.by_kind.values() if each.parts), {})
        self.metrics = self._metrics()

    def _trainer(self, kind: str, subset: Subset) -> Trainer:
        if (kind, subset) not in self._trainers:
            given = self.plan, subset.of(self.dataset), self.hardware, self.workspace
            self._trainers[kind, subset] = trainer_class(kind)(*given)
        return self._trainers[kind, subset]

    def _data(self, levels: Levels) -> DataOptions:
        if (key := _key(levels)) not in self._options:
            self._options[key] = self.plan.settings(levels).data
        return self._options[key]

    def _subset(self, levels: Levels, seed: int = 0, fold: int = 0) -> Subset:
        return Subset(self.plan.dataset, fold).with_fraction(self._data(levels), seed)

    def _on(self, subset: Subset, variant: Configuration) -> Configuration:
        """The variant as the trainer of this subset describes it."""
        record = variant.record
        if subset == self._subset(record.levels):
            return variant
        if (key := (_key(record.levels), subset)) not in self._described:
            trainer = self._trainer(record.trainer, subset)
            self._described[key] = trainer.describe(record.name, record.levels)
        return self._described[key]

    def _metrics(self) -> list[Metric]:
        """Those that any trainer declares, and the study's own."""
        plan, declared = self.plan, dict[str, Metric]()
        for trainer in self.by_kind.values():
            for metric in trainer.metrics:
                declared.setdefault(metric.name, metric)
        known, name = declared.get(plan.metric), plan.metric
        if known and plan.space.direction and known.better != plan.better:
            raise InputError(
                f"{plan.origin}: direction: {known.better} is better for '{name}'. Remove it."
            )
        if known:
            return list(declared.values())
        if not plan.space.direction and named_direction(name) == "lower":
            raise InputError(
                f"{plan.origin}: metric: lower is usually better for '{name}'. Add "
                "'direction: min', or 'direction: max' if it is not."
            )
        return [
            Metric(name=name, label=name, better=plan.better, percent=False),
            *declared.values(),
        ]

    def _shares(self, configurations: Configurations) -> Iterator[tuple[Trainer, Configurations]]:
        for kind, trainer in self.by_kind.items():
            if own := [each for each in configurations if each.record.trainer == kind]:
                yield trainer, own

    def describe(self, name: str, levels: Levels) -> Configuration:
        kind, data, subset = self.plan.kind_of(levels), self._data(levels), self._subset(levels)
        for option, reason in self.by_kind[kind].refused.items():
            if getattr(data, option):
                raise InputError(
                    f"{self.plan.origin}: data.{option}: the {kind} trainer {reason}. Remove it."
                )
        found = self._trainer(kind, subset).describe(name, levels)
        record = found.record
        record.trainer = kind
        given = {f"data.{key}": getattr(data, key) for key in data.model_fields_set}
        record.settings |= {key: given[key] for key in FRACTION_KEYS if key in given}
        if "data.fraction" in (*given, *self.plan.options()) or self.plan.fraction_factor:
            folds = self.dataset.folds or [self.dataset]
            record.images = round(fmean(subset.images(len(fold.train)) for fold in folds))
        return found

    def check_folds(self, grid: Configurations) -> None:
        """Refuse now what only a later fold cannot train."""
        names: dict[str, str] = {}
        for variant, fold in product(grid, range(self.plan.folds)):
            name = variant.record.name
            key = self._on(self._subset(variant.record.levels, fold=fold), variant).key
            if names.get(key) == name:
                raise InputError(
                    f"{self.plan.origin}: data.folds: variant '{name}' is the same trial in every "
                    "fold, since it does not use the dataset. Pass it {data}, or remove the folds."
                )
            if names.setdefault(key, name) != name:
                raise InputError(
                    f"{self.plan.origin}: variants '{names[key]}' and '{name}' resolve to the same "
                    f"trial in fold {fold}. Change or remove one of them."
                )

    def task(
        self,
        variant: Configuration,
        seed: int,
        until: int,
        costs: Sequence[str] = (),
        fold: int = 0,
    ) -> Task:
        """As `Configuration.task`, on the images that this seed and fold get."""
        subset = self._subset(variant.record.levels, seed, fold)
        try:
            own = self._on(subset, variant)
        except InputError as error:
            identity = digest([variant.key, seed, fold])
            return Refused(identity=identity, reason=str(error), subset=subset)
        return replace(own.task(seed, until, costs), subset=subset)

    def summary(self, grid: Configurations) -> str:
        return "\n".join(trainer.summary(own) for trainer, own in self._shares(grid))

    def search_key(self, checked: Configurations, stored: Callable[[list[Any]], bool]) -> list[Any]:
        keys = (trainer.search_key(own, stored) for trainer, own in self._shares(checked))
        return [part for key in keys for part in key]

    def notes(self, grid: Configurations) -> Iterable[str]:
        shares = grouped(grid, lambda each: (each.record.trainer, self._subset(each.record.levels)))
        return dict.fromkeys(
            note for whose, own in shares.items() for note in self._trainer(*whose).notes(own)
        )

    def files(self, configurations: Configurations) -> Iterator[str]:
        for trainer, own in self._shares(configurations):
            yield from trainer.files(own)

    def libraries(self, configurations: Configurations) -> dict[str, str]:
        shares = (trainer.libraries(own) for trainer, own in self._shares(configurations))
        return {name: version for share in shares for name, version in share.items()}

    def snapshots(self, configurations: Configurations) -> dict[str, bytes]:
        shares = (trainer.snapshots(own) for trainer, own in self._shares(configurations))
        return {name: content for share in shares for name, content in share.items()}

    def sources(self, levels: Levels) -> Mapping[str, Path]:
        return self.by_kind[self.plan.kind_of(levels)].sources(levels)

    def start(self, configurations: Configurations, context: Context) -> Iterator[str]:
        for trainer, own in self._shares(configurations):
            yield from trainer.start(own, context)

    def finish(
        self, study: Study, trained: Configurations, context: Context, folder: Path, alone: Alone
    ) -> None:
        for trainer, own in self._shares(trained):
            trainer.finish(study, own, context, folder, alone)


def _key(levels: Levels) -> str:
    return json.dumps(levels, sort_keys=True)
