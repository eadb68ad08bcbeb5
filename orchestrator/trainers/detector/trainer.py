"""From a variant's settings to a model that is known to build, with its cost and identity."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

from nets.config import YOLO_ARCHS, LossConfig, TrainConfig
from nets.errors import InputError
from nets.evaluation.caps import caps_notes, scoring_rules
from nets.evaluation.views import affordable_views
from nets.hardware import DTYPES
from nets.losses.base import Run
from nets.losses.classes import check_smoothing
from nets.losses.examine import loss_code
from nets.losses.registry import box_loss
from nets.models.base import ModelSpec
from nets.models.build import with_code
from nets.models.cost import blocks, count
from nets.models.examination import examine
from nets.models.registry import own_kinds
from nets.models.starting import start_from
from nets.models.weights import read_header
from nets.training.memory import training_bytes
from nets.training.schedule import Schedule
from nets.usercode import Code
from orchestrator.datasets.parts import Dataset
from orchestrator.datasets.store import open_part
from orchestrator.release import installed
from orchestrator.study.identity import file_digest
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Study, Variant, optional
from orchestrator.tracking.registry import resolve_model
from orchestrator.trainers.behaviour.parts import (
    SCORING,
    detector_parts,
    imagenet_part,
    outside_parts,
    own_loss_parts,
)
from orchestrator.trainers.behaviour.versions import recorded
from orchestrator.trainers.consingan import inception
from orchestrator.trainers.consingan.folder import refuse_generated
from orchestrator.trainers.consingan.trainer import GanTrainer
from orchestrator.trainers.contract import Alone, Context, Hardware, Trainer
from orchestrator.trainers.detector.additions import Additions
from orchestrator.trainers.detector.anchors import anchors_marker
from orchestrator.trainers.detector.configuration import DetectorConfiguration, Identity, StudyWide
from orchestrator.trainers.detector.inherited import Inherited, former_source
from orchestrator.trainers.detector.latency import timed
from orchestrator.trainers.detector.metrics import METRICS, check_metric
from orchestrator.trainers.detector.notes import (
    describe_pasting,
    describe_samples,
    recipe_notes,
    warm_up_notes,
)
from orchestrator.trainers.detector.seen import refuse_trained_on, refuse_unlisted
from orchestrator.trainers.detector.settings import DetectorSettings, configuration_digest
from orchestrator.trainers.detector.task import score_keys, scored_sets
from orchestrator.trainers.latency import add_latencies
from orchestrator.trainers.memo import remembered
from orchestrator.trainers.stored import trainer_of
from orchestrator.workspace import Workspace

Configurations = Sequence[DetectorConfiguration]


class DetectorTrainer(Trainer):
    metrics = METRICS
    parts = GanTrainer.parts

    def __init__(
        self, plan: Plan, dataset: Dataset, hardware: Hardware, workspace: Workspace
    ) -> None:
        super().__init__(plan, dataset, hardware, workspace)
        refuse_generated(dataset)
        check_metric(plan, dataset)
        self._study = plan.once(StudyWide, lambda: StudyWide(plan.metric, hardware.gpu))
        self._additions = Additions(dataset, hardware.precision, workspace)
        self._inherited, self._weights = Inherited(workspace), cache(self._starting_weights)
        self._files = plan.once("the detector's own files", dict[str, bytes])
        self._captured = plan.once("the detector's own code", dict[str, Code])

    @staticmethod
    def package(*arguments: Any) -> None:
        from orchestrator.trainers.detector.package import save_package  # MLflow is slow to import.

        save_package(*arguments)

    def _starting_weights(self, name: str) -> tuple[Path | None, str]:
        if name == "scratch":
            return None, ""
        path = self.plan.once(("weights", name), partial(resolve_model, self.workspace, name))
        if (kind := trainer_of(path)) != "detector":
            raise InputError(
                f"model.weights: {name} can start only a model of the trainer '{kind}'."
            )
        if self.plan.base.data.duplicates != "keep":
            if (header := read_header(path)).seen:
                refuse_trained_on(header.seen, self.dataset, name)
            else:
                refuse_unlisted(header.spec.classes, self.dataset, name, format=header.format)
        return path, self.plan.once(("digest", path), partial(file_digest, path))

    def _code(self, spec: ModelSpec, loss: LossConfig) -> Code | None:
        """Each file stays as the study first saw it, though a search describes new models late."""
        takers: dict[str, Callable[[], Code | None]] = {}
        if own_kinds(spec.config):
            takers[spec.config.model_dump_json()] = lambda: with_code(spec).code
        if loss.own_box:
            takers[loss.model_dump_json(include={"box", "box_args"})] = partial(loss_code, loss)
        files, libraries = dict[str, bytes](), dict[str, str]()
        for key, take in takers.items():
            code = self._captured[key] = self._captured.get(key) or take() or Code()
            files |= {name: self._files.setdefault(name, data) for name, data in code.files.items()}
            libraries |= code.libraries
        return Code(files, libraries) if takers else None

    def describe(self, name: str, levels: Levels) -> DetectorConfiguration:
        settings = cast(DetectorSettings, self.plan.settings(levels))
        asked = settings.train.precision
        precision = self.hardware.precision if asked == "auto" else asked
        train = settings.train.model_copy(update={"precision": precision})
        settings = settings.model_copy(update={"train": train})
        spec = ModelSpec(
            config=settings.model,
            classes=self.dataset.classes,
            image_size=settings.train.image_size,
        )
        try:
            settings.check_workers()
            loss = settings.loss if settings.model.arch in YOLO_ARCHS else LossConfig()
            code = self._code(spec, loss)
            box_loss(loss, Run(), code)
            check_smoothing(loss, len(spec.classes))
            spec = with_code(spec.model_copy(update={"code": code}))
            examine(spec, precision, self.hardware.gpu)
            weights, weights_digest = self._weights(settings.model.weights)
            addition = self._additions.of(settings)
            spec, initialisation, adapts = _start(spec, weights)
            images = len(self.dataset.train) + (addition.images if addition else 0)
            cost, drawn, memory = self._measured(spec, settings.train, images)
        except InputError as error:
            raise InputError(f"{self.plan.origin}, variant '{name}': {error}") from None
        record = Variant(
            name=name,
            levels=dict(levels),
            settings=settings.readable(),
            initialisation=initialisation,
            cost=cost,
            blocks=drawn,
        )
        data = self.dataset.digest + (addition.digest if addition else "")
        if addition:
            data += anchors_marker(settings, self.dataset.train, addition, weights)
        start = f"{weights_digest} adapted" if adapts else weights_digest
        digest = partial(configuration_digest, settings, data, start)
        schedule = Schedule(settings.train, len(self.dataset.train))
        return DetectorConfiguration(
            record=record,
            key=digest(code.digest if code else ""),
            epochs=settings.train.epochs,
            warmup_epochs=schedule.warmup_batches / schedule.batches_per_epoch,
            views=affordable_views(settings, images, len(self.dataset.val)),
            settings=settings,
            spec=spec,
            code=code,
            identity=cache(partial(self._identity, settings, spec, code, digest, adapts)),
            weights=weights,
            weights_digest=weights_digest,
            addition=addition,
            images=images,
            memory=memory,
            study=self._study,
        )

    def _measured(self, spec: ModelSpec, train: TrainConfig, images: int) -> list[Any]:
        """A model's cost, its blocks, and the bytes that training it takes."""
        step = (
            min(train.micro_batch, train.batch),
            DTYPES[train.precision].itemsize,
            images if self.hardware.gpu else 0,
            train.input_size,
        )

        def measure() -> list[Any]:
            return [count(spec), blocks(spec), training_bytes(spec, *step)]

        if spec.code:  # The user's modules may depend on anything.
            return measure()
        return remembered(self.workspace, [spec.model_dump_json(), step], measure)

    def _identity(
        self,
        settings: DetectorSettings,
        spec: ModelSpec,
        code: Code | None,
        digest: Callable[..., str],
        adapts: bool,
    ) -> Identity:
        model, versions = settings.model, self._additions.versions
        parts = (
            detector_parts(settings, adapts) | outside_parts(spec) | own_loss_parts(settings, code)
        )
        names = versions.of(parts)
        edited = {part: name for part, name in names.items() if part in recorded()}
        scoring, sets = "".join(versions.of(SCORING).values()), scored_sets(self.dataset)
        rules = {prefix: scoring_rules(part.truth, spec) + scoring for prefix, part in sets.items()}
        former = partial(digest, former_source(spec), edited)
        return Identity(
            self._inherited.digest(
                digest(code.digest if code else "", names),
                former,
                settings.train.validate_every,
            ),
            former(settings.train.validate_every),
            versions.fingerprints[imagenet_part(model)] if model.pretrained_backbone else None,
            score_keys(self.dataset, rules),
        )

    def summary(self, grid: Configurations) -> str:
        model, train = grid[0].settings.model, grid[0].settings.train
        tflop = 1000 * sum(each.pflop for each in grid) / len(grid)
        return (
            f"Baseline: {model.name} at width {model.width:g}, "
            f"{train.epochs} epochs, batch {train.batch}, {train.image_size} px. "
            f"About {float(f'{tflop:.2g}'):,.10g} TFLOP per trial."
        )

    def search_key(self, checked: Configurations, stored: Callable[[list[Any]], bool]) -> list[Any]:
        def key(contents: list[str]) -> list[Any]:
            plan = self.plan
            return [
                plan.factors,
                plan.space.factors,
                contents,
                [plan.metric, self.dataset.val.digest],
            ]

        # The extremes use every level, and so depend on each one's weights and source code.
        current = [each.digest for each in checked]
        # They are never trained, so only its search can show that 0.3.0 knew them.
        former = [each.identity().former for each in checked]
        inherited = former != current and stored(key(former))
        if inherited and self._inherited.adopt(" ".join(former), " ".join(current)):
            return key(former)
        return key(current)

    def notes(self, grid: Configurations) -> Iterator[str]:
        yield from self._additions.notes
        splits = {"the validation split": self.dataset.val, "the test split": self.dataset.test}
        for name, part in (splits | self.dataset.sets).items():
            if part:
                yield from dict.fromkeys(
                    chain(*(caps_notes(part.truth, name, c.spec) for c in grid))
                )
        if (weights := self.plan.space.paper_weights) and not grid[0].weights:
            yield (
                f"Training from scratch departs from the paper, which starts from {weights}. "
                "To follow it, set model.weights to that file and run at full size."
            )
        yield from recipe_notes(each.settings.train.recipe for each in grid)
        yield from warm_up_notes(grid[0].settings, grid[0].images)

    def files(self, configurations: Configurations) -> list[str]:
        given = filter(None, (each.addition.given for each in configurations if each.addition))
        return [part.pool.files[end] for part in given for end in (0, -1)]

    def libraries(self, configurations: Configurations) -> dict[str, str]:
        found = installed("torch", "torchvision", "timm")
        for code in filter(None, (each.code for each in configurations)):
            found |= code.libraries
        return found

    def snapshots(self, configurations: Configurations) -> dict[str, bytes]:
        codes = filter(None, (each.code for each in configurations))
        return {name: content for code in codes for name, content in code.files.items()}

    def start(self, configurations: Configurations, context: Context) -> Iterator[str]:
        if any(each.addition and each.addition.generators for each in configurations):
            options = configurations[0].settings.synthetic
            # A detector sweep asked for no download, and does not depend on SIFID.
            missing = inception.supply(
                options.inception, context.storage, self.workspace, download=False
            )
            self._study.sifid_layer = "" if missing else options.sifid_layer
            yield from filter(None, [missing])

    def finish(
        self, study: Study, trained: Configurations, context: Context, folder: Path, alone: Alone
    ) -> None:
        additions = {c.addition.digest: (c.addition, c.spec) for c in trained if c.addition}
        with optional("The description of the added images", study.notes):
            for addition, spec in additions.values():
                if addition.pasted:
                    real = open_part(self.dataset.train, spec.image_size, self.workspace.datasets)
                    describe_pasting(real, addition, study, folder)
                else:
                    describe_samples(addition, study, context, folder)
        variants = [timed(each.record, each.spec, self.hardware.precision) for each in trained]
        add_latencies(variants, study, self.hardware, self.workspace, alone)


def _start(spec: ModelSpec, weights: Path | None) -> tuple[ModelSpec, str, bool]:
    """The model as it will be built, where it starts from, and whether its edits are eased in."""
    if not weights:
        imagenet = spec.config.pretrained_backbone
        return spec, "from an ImageNet backbone" if imagenet else "from scratch", False
    start, name = start_from(spec, weights), spec.config.weights
    origin = f"from {name if ':/' in name else weights.name}: {start.summary()}"
    return start.model.spec, origin, start.adapts
