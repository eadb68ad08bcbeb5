"""A study of GAN settings, judged by SIFID and diversity."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from gan.config import NUMERICS
from nets.config import Precision
from nets.errors import InputError
from nets.files import atomic
from orchestrator.analysis.findings import champion
from orchestrator.datasets.parts import Dataset
from orchestrator.release import installed
from orchestrator.storage.files import TrialFiles
from orchestrator.study.identity import digest
from orchestrator.study.plan import Levels, Plan
from orchestrator.study.record import Study, Variant, optional
from orchestrator.trainers.behaviour.parts import GAN
from orchestrator.trainers.behaviour.versions import Versions
from orchestrator.trainers.consingan import inception
from orchestrator.trainers.consingan.folder import refuse_generated
from orchestrator.trainers.consingan.metrics import METRICS
from orchestrator.trainers.consingan.options import GAN_KEYS, GAN_METRIC
from orchestrator.trainers.consingan.settings import GanSettings
from orchestrator.trainers.consingan.sources import choose_sources, source_digest
from orchestrator.trainers.consingan.tasks import SHEET, GanTrial, SourceGan
from orchestrator.trainers.contract import Alone, Configuration, Context, Hardware, Needs, Trainer
from orchestrator.words import plural
from orchestrator.workspace import Workspace

WORKER_BYTES = 1 << 29
"""Besides what Python and PyTorch take."""


class Sources:
    """Makes the GANs of one dataset's source images."""

    def __init__(self, dataset: Dataset, precision: Precision, versions: Versions) -> None:
        self._train, self._versions = dataset.train, versions
        # A penalty on gradients overflows fp16.
        self._precision: Precision = "bf16" if precision == "bf16" else "fp32"
        self.chosen = cache(partial(choose_sources, dataset))

    def gans(self, settings: GanSettings, seed: int) -> tuple[SourceGan, ...]:
        config, version = settings.gan, self._versions.of(GAN).values()
        shared = [config.model_dump(), seed, self._precision, NUMERICS, *version]
        return tuple(
            SourceGan(
                identity=digest([source_digest(self._train, index), *shared]),
                label=self._train.truth.names[index],
                source=index,
                config=config,
                seed=seed,
                precision=self._precision,
            )
            for index in self.chosen(settings.synthetic)
        )


@dataclass(frozen=True, kw_only=True)
class GanConfiguration(Configuration):
    settings: GanSettings
    sources: Sources

    @property
    def digest(self) -> str:
        return self.task(0, 1).identity

    def needs(self) -> Needs:
        return Needs(WORKER_BYTES, shares=len(self.sources.chosen(self.settings.synthetic)))

    def task(self, seed: int, until: int, costs: Sequence[str] = ()) -> GanTrial:
        settings, gans = self.settings, self.sources.gans(self.settings, seed)
        trial = GanTrial.of(gans, settings.synthetic.sifid_layer, settings.resources.trials_per_gpu)
        if (data := settings.data).fraction < 1:  # Two fractions may have the same sources.
            trial = replace(trial, identity=digest([trial.identity, data.fraction]))
        return replace(trial, epoch_cost=settings.gan.iterations * settings.gan.filters**2)


class GanTrainer(Trainer):
    metrics = METRICS
    parts = {
        "name": "-gans",
        "question": "One ConSinGAN for each source image. A metric's step is the iteration.",
        "trainer": "consingan",
        "metrics": METRICS,
        "metric": GAN_METRIC,
    }
    refused = {
        "folds": "scores nothing on validation images",
        "equal_updates": "trains for gan.iterations, however many images there are",
    }

    def __init__(
        self, plan: Plan, dataset: Dataset, hardware: Hardware, workspace: Workspace
    ) -> None:
        super().__init__(plan, dataset, hardware, workspace)
        refuse_generated(dataset)
        self._sources = Sources(dataset, hardware.precision, Versions(workspace))

    def describe(self, name: str, levels: Levels) -> GanConfiguration:
        settings = cast(GanSettings, self.plan.settings(levels))
        keys = settings.keys(*GAN_KEYS)
        record = Variant(
            name=name, levels=dict(levels), settings=keys, initialisation="from scratch", cost={}
        )
        sources = self._sources.chosen(settings.synthetic)
        key = digest([settings.gan.model_dump(), sources, settings.data.fraction])
        return GanConfiguration(record=record, key=key, settings=settings, sources=self._sources)

    def summary(self, grid: Sequence[GanConfiguration]) -> str:
        sources = plural(grid[0].needs().shares, "training image")
        return f"Each trial is a ConSinGAN on each of {sources}."

    def search_key(self, checked: Sequence[GanConfiguration], stored: object) -> list[Any]:
        return [self.plan.space.factors, checked[0].digest]

    def notes(self, grid: Sequence[GanConfiguration]) -> Iterator[str]:
        layer = grid[0].settings.synthetic.sifid_layer
        yield f"SIFID is on {layer}; each score is a mean over sources."

    def libraries(self, configurations: Sequence[GanConfiguration]) -> dict[str, str]:
        return installed("torch", "timm")

    def start(self, configurations: Sequence[GanConfiguration], context: Context) -> list[str]:
        weights = configurations[0].settings.synthetic.inception
        if missing := inception.supply(weights, context.storage, self.workspace, download=True):
            raise InputError(f"{self.plan.origin}: this study ranks by SIFID. {missing}")
        return []

    def finish(
        self,
        study: Study,
        trained: Sequence[GanConfiguration],
        context: Context,
        folder: Path,
        alone: Alone,
    ) -> None:
        """Give the report the samples of the first source, on the champion's seed."""
        best, by_name = champion(study), {each.record.name: each for each in trained}
        report = context.workspace.report(study.name)
        for role, name in (("champion", best and best.variant), ("baseline", study.baseline)):
            (path := report / f"samples-of-the-{role}.jpg").unlink(missing_ok=True)
            if best and name in by_name and (role == "baseline" or name != study.baseline):
                gan = by_name[name].task(best.seed, 1).gans[0]
                with optional("The sheet of samples", study.notes), atomic(path) as copy:
                    gan.result(context)  # This fetches its files.
                    shutil.copy(
                        TrialFiles.of(context.workspace, gan.identity).figures / SHEET, copy
                    )
