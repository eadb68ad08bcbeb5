"""A study's trainers, usually one, behind the contract of a single trainer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nets.errors import InputError
from orchestrator.analysis.measures import named_direction
from orchestrator.datasets.parts import Dataset
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Metric, Study
from orchestrator.trainers import trainer_class
from orchestrator.trainers.contract import Alone, Configuration, Context, Hardware, Trainer
from orchestrator.workspace import Workspace

Configurations = Sequence[Configuration]


class Trainers(Trainer):
    """Each variant goes to its own trainer, which sees no other's configurations."""

    def __init__(
        self, plan: Plan, dataset: Dataset, hardware: Hardware, workspace: Workspace
    ) -> None:
        super().__init__(plan, dataset, hardware, workspace)
        self.by_kind = {
            kind: trainer_class(kind)(plan, dataset, hardware, workspace) for kind in plan.kinds
        }
        self.parts = next((each.parts for each in self.by_kind.values() if each.parts), {})
        self.metrics = self._metrics()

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
        kind = self.plan.kind_of(levels)
        found = self.by_kind[kind].describe(name, levels)
        found.record.trainer = kind
        return found

    def summary(self, grid: Configurations) -> str:
        return "\n".join(trainer.summary(own) for trainer, own in self._shares(grid))

    def search_key(self, checked: Configurations, stored: Callable[[list[Any]], bool]) -> list[Any]:
        keys = (trainer.search_key(own, stored) for trainer, own in self._shares(checked))
        return [part for key in keys for part in key]

    def notes(self, grid: Configurations) -> Iterable[str]:
        notes = (note for trainer, own in self._shares(grid) for note in trainer.notes(own))
        return dict.fromkeys(notes)

    def files(self, configurations: Configurations) -> Iterator[str]:
        for trainer, own in self._shares(configurations):
            yield from trainer.files(own)

    def start(self, configurations: Configurations, context: Context) -> Iterator[str]:
        for trainer, own in self._shares(configurations):
            yield from trainer.start(own, context)

    def finish(
        self, study: Study, trained: Configurations, context: Context, folder: Path, alone: Alone
    ) -> None:
        for trainer, own in self._shares(trained):
            trainer.finish(study, own, context, folder, alone)
