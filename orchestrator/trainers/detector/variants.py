"""From a variant's settings to a model that is known to build, with its cost and identity."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import cast

from pydantic import JsonValue

from nets.config import Precision
from nets.errors import InputError
from nets.evaluation.caps import scoring_rules
from nets.losses.boxes import box_quality
from nets.models.attention.registry import own_kinds
from nets.models.base import ModelSpec
from nets.models.build import assemble, with_code
from nets.models.cost import count
from nets.models.weights import load_starting_weights, read_header
from nets.usercode import Code
from orchestrator.datasets.parts import Dataset
from orchestrator.engine.jobs import scored_parts
from orchestrator.study.identity import file_digest
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Variant
from orchestrator.tracking.registry import resolve_model
from orchestrator.trainers.behaviour.fingerprints import Fingerprint
from orchestrator.trainers.behaviour.parts import (
    SCORING,
    detector_parts,
    imagenet_part,
    outside_parts,
)
from orchestrator.trainers.behaviour.versions import Versions, recorded
from orchestrator.trainers.detector.additions import Additions
from orchestrator.trainers.detector.inherited import Inherited, former_source
from orchestrator.trainers.detector.recipes import Addition
from orchestrator.trainers.detector.seen import refuse_trained_on
from orchestrator.trainers.detector.settings import DetectorSettings, configuration_digest
from orchestrator.workspace import Workspace


@dataclass(frozen=True)
class Identity:
    digest: str
    """Of all that decides a trial but its seed."""
    imagenet: Fingerprint | None
    """Of the pretrained weights that the digest stands for."""
    scoring_rules: dict[str, str]
    """By each scored set's digest: what its scores depend on besides the labels and weights."""


@dataclass(frozen=True)
class Configuration:
    record: Variant
    settings: DetectorSettings
    spec: ModelSpec
    """With a snapshot of the user's modules."""
    key: str
    """Tells a study's configurations apart, which needs no look at what their code computes."""
    identity: Callable[[], Identity]
    """The first call runs the code's probes and may download weights, which a dry run avoids."""
    weights: Path | None
    weights_digest: str
    addition: Addition | None

    @property
    def digest(self) -> str:
        return self.identity().digest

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
        self._versions, self._inherited = Versions(workspace), Inherited(workspace)
        self.additions = Additions(dataset, precision, workspace.datasets, self._versions)
        self._files: dict[str, bytes] = {}
        self._captured: dict[str, Code] = {}
        self.starting_weights = cache(self._starting_weights)

    def _starting_weights(self, name: str) -> tuple[Path | None, str]:
        if name == "scratch":
            return None, ""
        path = resolve_model(self.workspace, name)
        seen = read_header(path).seen
        if seen and self.plan.base.data.duplicates != "keep":
            refuse_trained_on(seen, self.dataset, name)
        return path, file_digest(path)

    def _with_code(self, spec: ModelSpec) -> ModelSpec:
        """Each file stays as the study first saw it, though a search describes new models late."""
        if not own_kinds(spec.config):
            return spec
        if (key := spec.config.model_dump_json()) not in self._captured:
            code = with_code(spec).code or Code()
            files = {name: self._files.setdefault(name, data) for name, data in code.files.items()}
            self._captured[key] = Code(files, code.libraries)
        return spec.model_copy(update={"code": self._captured[key]})

    def describe(self, name: str, levels: Levels) -> Configuration:
        settings = cast(DetectorSettings, self.plan.settings(levels))
        if settings.train.precision == "auto":
            train = settings.train.model_copy(update={"precision": self.precision})
            settings = settings.model_copy(update={"train": train})
        spec = ModelSpec(
            config=settings.model,
            classes=self.dataset.classes,
            image_size=settings.train.image_size,
        )
        try:
            settings.check_workers()
            box_quality(settings.loss.box)
            spec = self._with_code(spec)
            cost = count(spec)
            weights, weights_digest = self.starting_weights(settings.model.weights)
            addition = self.additions.of(settings)
            initialisation = _initialisation(spec, weights)
        except InputError as error:
            raise InputError(f"{self.plan.origin}, variant '{name}': {error}") from None
        record = Variant(
            name=name,
            levels=dict(levels),
            settings=settings.effective() | {"train.recipe": settings.train.recipe},
            initialisation=initialisation,
            cost=cost,
        )
        data = self.dataset.digest + (addition.digest if addition else "")
        if addition:
            data += addition.anchors_marker(settings, self.dataset.train, weights)
        digest = partial(configuration_digest, settings, data, weights_digest)
        key = digest(spec.code.digest if spec.code else "")
        identity = cache(partial(self._identity, settings, spec, digest))
        return Configuration(
            record, settings, spec, key, identity, weights, weights_digest, addition
        )

    def _identity(
        self, settings: DetectorSettings, spec: ModelSpec, digest: Callable[..., str]
    ) -> Identity:
        model, versions = settings.model, self._versions
        names = versions.of(detector_parts(settings) | outside_parts(spec))
        edited = {part: name for part, name in names.items() if part in recorded()}
        scoring = "".join(versions.of(SCORING).values())
        return Identity(
            self._inherited.digest(
                digest(spec.code.digest if spec.code else "", names),
                partial(digest, former_source(spec), edited),
                settings.train.validate_every,
            ),
            versions.fingerprints[imagenet_part(model)] if model.pretrained_backbone else None,
            {p.digest: scoring_rules(p.truth, spec) + scoring for p in scored_parts(self.dataset)},
        )

    def grid(self) -> list[Configuration]:
        found: dict[str, Configuration] = {}
        for name, levels in self.plan.grid().items():
            configuration = self.describe(name, levels)
            if (twin := found.setdefault(configuration.key, configuration)) is not configuration:
                raise InputError(
                    f"{self.plan.origin}: variants '{twin.record.name}' and '{name}' resolve to "
                    "the same trial. Change or remove one of them."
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
                used = {*plan.factors, *plan.schema.known_keys(), *plan.variables(levels)}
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
