"""From a variant's settings to a model that is known to build, with its cost and identity."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import JsonValue

from nets.config import Precision
from nets.errors import InputError
from nets.losses.boxes import box_quality
from nets.models.base import ModelSpec
from nets.models.build import assemble, source_digest
from nets.models.cost import count
from nets.models.weights import load_starting_weights
from orchestrator.datasets.parts import Dataset
from orchestrator.records import Variant
from orchestrator.spaces.identity import configuration_digest, file_digest
from orchestrator.spaces.plan import Levels, Plan
from orchestrator.spaces.settings import KEYS, Settings
from orchestrator.synthesis.additions import Additions
from orchestrator.synthesis.recipes import Addition
from orchestrator.tracking.registry import resolve_model
from orchestrator.workspace import Workspace


@dataclass(frozen=True)
class Configuration:
    record: Variant
    settings: Settings
    spec: ModelSpec
    digest: str
    weights: Path | None
    weights_digest: str
    source: str
    addition: Addition | None

    def training_pflop(self, images: int) -> float:
        """One trial's arithmetic. A backward pass costs two forward ones."""
        images += self.addition.images if self.addition else 0
        return 3 * self.record.cost["gflops"] * images * self.settings.train.epochs / 1e6


class Describer:
    def __init__(
        self, plan: Plan, dataset: Dataset, precision: Precision, workspace: Workspace
    ) -> None:
        self.plan, self.dataset, self.precision = plan, dataset, precision
        self.workspace = workspace
        self.additions = Additions(dataset, precision, workspace.datasets)
        self.starting_weights = cache(self._starting_weights)

    def _starting_weights(self, name: str) -> tuple[Path | None, str]:
        if name == "scratch":
            return None, ""
        path = resolve_model(self.workspace, name)
        return path, file_digest(path)

    def describe(self, name: str, levels: Levels) -> Configuration:
        settings = self.plan.settings(levels)
        if settings.train.precision == "auto":
            train = settings.train.model_copy(update={"precision": self.precision})
            settings = settings.model_copy(update={"train": train})
        spec = ModelSpec(
            config=settings.model,
            classes=self.dataset.classes,
            image_size=settings.train.image_size,
        )
        try:
            settings.resources.check(settings.train)
            box_quality(settings.loss.box)
            cost = count(spec)
            weights, weights_digest = self.starting_weights(settings.model.weights)
            addition = self.additions.of(settings)
            initialisation = _initialisation(spec, weights)
        except InputError as error:
            raise InputError(f"{self.plan.path}, variant '{name}': {error}") from None
        record = Variant(
            name=name,
            levels=dict(levels),
            settings=settings.effective() | {"train.recipe": settings.train.recipe},
            initialisation=initialisation,
            cost=cost,
        )
        source = source_digest(settings.model)
        data = self.dataset.digest + (addition.digest if addition else "")
        if addition:
            data += addition.anchors_marker(settings, self.dataset.train, weights)
        digest = configuration_digest(settings, data, weights_digest, source)
        return Configuration(
            record, settings, spec, digest, weights, weights_digest, source, addition
        )

    def grid(self) -> list[Configuration]:
        found: dict[str, Configuration] = {}
        for name, levels in self.plan.grid().items():
            configuration = self.describe(name, levels)
            if (twin := found.setdefault(configuration.digest, configuration)) is not configuration:
                raise InputError(
                    f"{self.plan.path}: variants '{twin.record.name}' and '{name}' resolve to the "
                    "same trial. Change or remove one of them."
                )
        return list(found.values())

    def extremes(self) -> list[Configuration]:
        """A search's extreme points. A mistyped choice or bound is refused here, before training.

        Values that are impossible only together are not a mistake: the search skips them.
        """
        plan, found = self.plan, []
        untried = [(name, value) for name, values in plan.options().items() for value in values]
        for levels in plan.extremes():
            with suppress(InputError):
                found.append(self.describe(json.dumps(levels), levels))
                used = {*plan.factors, *KEYS, *plan.variables(levels)}
                untried = [
                    (n, value) for n, value in untried if n not in used or levels[n] != value
                ]
        return found + [self._using(name, value) for name, value in untried]

    def _using(self, name: str, value: JsonValue) -> Configuration:
        errors = []
        for levels in self.plan.nearest(name, value):
            try:
                return self.describe(f"{name}={value}", levels)
            except InputError as error:
                errors.append(error)
        raise errors[0]


def _initialisation(spec: ModelSpec, weights: Path | None) -> str:
    if weights:
        report = load_starting_weights(assemble(spec), weights)
        name = spec.config.weights
        return f"from {name if ':/' in name else weights.name}: {report.summary()}"
    return "from an ImageNet backbone" if spec.config.pretrained_backbone else "from scratch"
