"""What a trial trains. Each trainer implements `contract.Trainer`."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.study.file import Schemas, Source
    from orchestrator.study.plan import Overrides, Plan
    from orchestrator.trainers.contract import Trainer


@dataclass(frozen=True)
class Kind:
    """A trainer's classes, each as `module:Class`, so that it is imported only when needed."""

    settings: str
    trainer: str
    description: str
    """Its `description.Description`."""
    model: str = ""
    """Its `stored.StoredModel`, if `predict` and `evaluate` can run what it trains."""
    heat_map: str = ""
    """A function from a trial's weights to one that gives heat maps, if reports can have them."""


KINDS = {
    "detector": Kind(
        settings="orchestrator.trainers.detector.settings:DetectorSettings",
        trainer="orchestrator.trainers.detector.trainer:DetectorTrainer",
        description="orchestrator.trainers.detector.description:DetectorDescription",
        model="orchestrator.trainers.detector.stored:StoredDetector",
        heat_map="orchestrator.trainers.detector.stored:open_heat_map",
    ),
    "consingan": Kind(
        settings="orchestrator.trainers.consingan.settings:GanSettings",
        trainer="orchestrator.trainers.consingan.trainer:GanTrainer",
        description="orchestrator.trainers.consingan.description:GanDescription",
    ),
    "command": Kind(
        settings="orchestrator.trainers.programs.settings:CommandSettings",
        trainer="orchestrator.trainers.programs.command:CommandTrainer",
        description="orchestrator.trainers.programs.description:ProgramDescription",
    ),
    "function": Kind(
        settings="orchestrator.trainers.programs.settings:FunctionSettings",
        trainer="orchestrator.trainers.programs.function:FunctionTrainer",
        description="orchestrator.trainers.programs.description:ProgramDescription",
    ),
    "ultralytics": Kind(
        settings="orchestrator.trainers.ultralytics.settings:UltralyticsSettings",
        trainer="orchestrator.trainers.ultralytics.trainer:UltralyticsTrainer",
        description="orchestrator.trainers.ultralytics.description:UltralyticsDescription",
        model="orchestrator.trainers.ultralytics.stored:StoredUltralytics",
    ),
}
"""By `trainer.kind`. The first is the default."""


def schemas() -> "Schemas":
    return {name: resolve_name(kind.settings) for name, kind in KINDS.items()}


def trainer_class(kind: str) -> type["Trainer"]:
    return resolve_name(KINDS[kind].trainer)


def read_plan(source: "Source", overrides: "Overrides | None" = None) -> "Plan":
    """The checked plan of a search-space file, or of a dict like one."""
    from orchestrator.study.file import StudyFile
    from orchestrator.study.plan import Overrides, Plan

    plan = Plan(StudyFile(source, schemas()), overrides or Overrides())
    for each in plan.by_dataset.values() or [plan]:
        each.grid()
    return plan
