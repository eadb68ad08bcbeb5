"""From settings to the work that makes a set of generated images, and the identity of each step."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from gan.config import NUMERICS, GanConfig
from gan.labelling import Method
from nets.config import DetectorConfig, Precision, nested
from nets.evaluation.caps import raised_caps, scoring_rules
from nets.numerics import NUMERICS as DETECTOR_NUMERICS
from nets.recipes import configure
from orchestrator.datasets.parts import Dataset, Part, digest_of
from orchestrator.engine.jobs import Job
from orchestrator.storage.backend import Storage
from orchestrator.study.identity import digest
from orchestrator.synthesis.anchors import anchors_marker
from orchestrator.trainers.behaviour.parts import GAN, detector_parts
from orchestrator.trainers.behaviour.versions import Versions
from orchestrator.trainers.consingan.generators import GanTask
from orchestrator.trainers.consingan.options import SyntheticOptions
from orchestrator.trainers.consingan.sources import choose_sources, source_digest
from orchestrator.trainers.detector.settings import NEUTRAL

LABELLING = 1
"""Part of every drawn set's identity. Raise it with any change to what is accepted."""
ARCHIVE = "samples.zip"
BATCH = 16
SOURCE_SHARE = 0.25
"""Of the images that a labeller trains on. It must know the objects that it is to confirm."""
THRESHOLD_IMAGES = 500


@dataclass(frozen=True)
class Recipe:
    gans: tuple[GanTask, ...]
    method: Method
    labeller: Job | None
    classes: tuple[str, ...]

    @property
    def digest(self) -> str:
        gans, labeller = (
            [gan.identity for gan in self.gans],
            self.labeller and self.labeller.identity,
        )
        return digest([gans, self.method, labeller, self.classes, LABELLING])


@dataclass(frozen=True)
class Draw:
    """Up to `images` accepted samples, spread evenly, and up to `per_source` from one source."""

    recipe: Recipe
    seed: int
    images: int
    per_source: int

    @property
    def identity(self) -> str:
        return digest([self.recipe.digest, self.seed, self.images, self.per_source])

    @property
    def name(self) -> str:
        """Its folder in the storage."""
        return f"generated/{self.identity}"

    def stored(self, storage: Storage) -> bool:
        return storage.exists(f"{self.name}/{ARCHIVE}")


@dataclass(frozen=True)
class Addition:
    """With neither `recipe` nor `given`, the images are repeats from the training split."""

    images: int
    recipe: Recipe | None = None
    given: Part | None = None

    @property
    def digest(self) -> str:
        origin = self.recipe or self.given
        return digest([self.images, origin.digest if origin else "repeats"])

    def anchors_marker(
        self, config: DetectorConfig, train: Part, weights: Path | None = None
    ) -> str:
        """Goes into a trial's identity beside `digest`."""
        pool = self.given or train
        if self.recipe:  # Generated boxes do not exist yet, and will be like their sources'.
            pool = train.view(np.unique([gan.source for gan in self.recipe.gans]))
        return anchors_marker(config, train, pool, self.images, weights)

    def draw(self, seed: int) -> Draw | None:
        return Draw(self.recipe, seed, self.images, self.images) if self.recipe else None


def labeller_data(dataset: Dataset) -> Dataset:
    """Training images stand in for validation, so that not even its threshold has seen any."""
    labelled = np.unique(dataset.train.truth.image[~dataset.train.truth.crowd])
    val = dataset.train.view(labelled[:: -(-len(labelled) // THRESHOLD_IMAGES)])
    digests = digest_of(dataset.train.digest, val.digest)
    return replace(dataset, val=val, test=None, sets={}, digest=digests)


class Cook:
    """Makes the recipes of one dataset."""

    def __init__(self, dataset: Dataset, precision: Precision, versions: Versions) -> None:
        self.dataset, self.precision, self.versions = dataset, precision, versions
        self._sources = cache(lambda options: choose_sources(dataset, options))

    def gans(self, config: GanConfig, options: SyntheticOptions, seed: int) -> tuple[GanTask, ...]:
        # A penalty on gradients overflows fp16.
        precision: Precision = "bf16" if self.precision == "bf16" else "fp32"
        shared = [config.model_dump(), seed, precision, NUMERICS, *self.versions.of(GAN).values()]
        tasks = []
        for index in self._sources(options):
            identity = digest([source_digest(self.dataset.train, index), *shared])
            tasks.append(GanTask(identity, index, config, seed, precision))
        return tuple(tasks)

    def recipe(self, config: GanConfig, options: SyntheticOptions) -> Recipe:
        labeller = None if options.labels == "mask" else self._labeller(options)
        return Recipe(self.gans(config, options, 0), options.labels, labeller, self.dataset.classes)

    def _labeller(self, options: SyntheticOptions) -> Job:
        train = self.dataset.train
        repeats = round(len(train) * SOURCE_SHARE / (1 - SOURCE_SHARE))
        sources = Addition(repeats, given=train.view(np.sort(self._sources(options))))
        epochs = -(-options.labeller.updates // -(-(len(train) + repeats) // BATCH))
        config = configure(
            {
                "model.arch": "yolov7-tiny",
                "model.width": options.labeller.width,
                "train.recipe": "short",
                "train.image_size": options.labeller.size,
                "train.batch": BATCH,
                "train.epochs": min(epochs, 100_000),
                "train.validate_every": 100_000,
                "train.precision": self.precision,
            }
        )
        keys = config.model_dump(mode="json", exclude=nested(dict.fromkeys(NEUTRAL, True)))
        # These move its threshold and the boxes that it sees.
        rules = [scoring_rules(labeller_data(self.dataset).val.truth), *raised_caps(train.truth)]
        data = sources.digest + "".join(rules) + sources.anchors_marker(config, train)
        code = [DETECTOR_NUMERICS, *self.versions.of(detector_parts(config)).values()]
        return Job(
            identity=digest(["labeller", keys, train.digest, data, *code]),
            config=config,
            seed=0,
            until=config.train.epochs,
            weights=None,
            code=None,
            compiled=False,
            must_compile=False,
            addition=sources,
        )
