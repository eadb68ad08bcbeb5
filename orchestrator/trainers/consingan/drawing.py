"""Drawing samples until enough are accepted, once for all the trials of a seed."""

import shutil
import tempfile
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from gan.labelling import DOUBT, Judge, Opinion
from gan.scenes import Scene
from nets.errors import InputError
from nets.evaluation.caps import detection_caps
from nets.evaluation.predictor import Predictor
from nets.images import fit
from nets.models.weights import load_model
from nets.samples import Image
from orchestrator.storage.files import Result, TrialFiles
from orchestrator.storage.locks import locked
from orchestrator.storage.trials import TrialStore
from orchestrator.trainers.consingan import folder as layout
from orchestrator.trainers.consingan.generators import Model
from orchestrator.trainers.consingan.options import RECORD
from orchestrator.trainers.consingan.tasks import ARCHIVE, Draw, SourceGan
from orchestrator.trainers.contract import Context, Report
from orchestrator.trainers.devices import torch_device

BATCH = 8
PATIENCE = 400
"""A source is given up after this many rejections in a row."""


class Labeller:
    def __init__(self, identity: str, context: Context, device: torch.device) -> None:
        with context.storage.folder(TrialStore(context.storage, identity).name()) as folder:
            weights = TrialFiles(folder).weights
            stored = load_model(weights) if weights.exists() else None
        if not (stored and stored.confidence):
            raise InputError(
                "The detector that checks the labels found nothing in the training images. Raise "
                "synthetic.labeller.updates, or set synthetic.labels=mask."
            )
        self.predictor, self.threshold = Predictor(stored.model, device), stored.confidence
        self.caps = detection_caps(context.dataset.train.truth)

    def __call__(self, images: list[Image]) -> list[Opinion | None]:
        fitted = [fit(image, self.predictor.spec.image_size) for image in images]
        sizes = np.array([image.shape[1::-1] for image in images])
        found = self.predictor.detect(fitted, sizes, DOUBT * self.threshold, self.caps)
        each = (found[found.image == index] for index in range(len(images)))
        return [Opinion(own.boxes, own.labels, own.scores / self.threshold) for own in each]


class _Source:
    """Goes through one GAN's samples in order, holding its networks only while it does."""

    def __init__(self, task: SourceGan, draw: Draw, context: Context, device: torch.device) -> None:
        self.task, self.draw, self.context, self.device = task, draw, context, device
        self.left = draw.per_source
        """Samples that it may still give. 0 once it is given up."""
        self._number = 0
        self._judge: Judge | None = None

    def _model(self) -> Model | None:
        storage = self.context.storage
        with storage.folder(name := TrialStore(storage, self.task.identity).name()) as folder:
            if Result.read(folder).diverged:
                return None
            model = Model(self.task, self.context, self.device, folder)
        if model.gan.trained < self.task.config.stages:
            raise InputError(f"The generator in {name} of {storage.uri} is damaged. Delete it.")
        return model

    def take(
        self, count: int, labeller: Labeller | None, rejected: Counter[str]
    ) -> Iterator[tuple[int, Scene]]:
        """Up to `count` more accepted samples, each with its number among all of the GAN's."""
        if not (model := self._model()):
            self.left = 0
            return
        judge = self._judge = self._judge or Judge(
            model.small_source(), self.draw.generators.method
        )
        misses = 0
        while True:
            batch, done = divmod(self._number, BATCH)
            samples = model.gan.sample(BATCH, 1, self.draw.seed, batch)
            images, masks = list(model.channels.images(samples)), model.channels.masks(samples)
            opinions = labeller(images) if labeller else [None] * BATCH
            for verdict in map(judge, images[done:], masks[done:], opinions[done:]):
                self._number += 1
                if isinstance(verdict, Scene):
                    misses, count, self.left = 0, count - 1, self.left - 1
                    yield self._number, verdict
                else:
                    rejected[verdict] += 1
                    misses += 1
                    self.left *= misses < PATIENCE
                if not (count and self.left):
                    return


def _write(draw: Draw, context: Context, device: torch.device, folder: Path) -> Iterator[None]:
    generators, train, rejected = draw.generators, context.dataset.train, Counter[str]()
    labeller = (
        Labeller(generators.labeller.identity, context, device) if generators.labeller else None
    )
    record = layout.Record(classes=context.dataset.classes)
    layout.start(folder, record.classes)
    turns = deque(_Source(task, draw, context, device) for task in generators.gans)
    while turns and len(record.images) < draw.images:
        # An even share of what is missing. Later rounds make up for sources that fall short.
        for after in range(len(turns), 0, -1):
            source, wanted = turns.popleft(), draw.images - len(record.images)
            origin = layout.Origin.of(train, source.task.source)
            share = -(-wanted // after)
            for number, scene in source.take(share, labeller, rejected) if share else ():
                name = layout.sample_name(origin.source, [source.task.identity, draw.seed], number)
                layout.write_sample(folder, name, scene)
                record.images[name] = origin
                yield
            turns += [source] * bool(source.left)
    record.rejected = dict(rejected.most_common())
    record.write(folder)


def make(draw: Draw, context: Context, report: Report) -> None:
    """Put the draw's archive in the storage, unless it is there. Its GANs must be trained.

    Raises `Busy` if another process is making it.
    """
    storage, name = context.storage, f"{draw.folder}/{ARCHIVE}"
    with locked(storage, draw.folder), tempfile.TemporaryDirectory() as scratch:
        if not storage.exists(name):
            with torch_device(context) as device:
                for _ in _write(draw, context, device, folder := Path(scratch, "samples")):
                    report({})
            storage.put(Path(shutil.make_archive(str(folder), "zip", folder)), name)


def unpacked(draw: Draw, context: Context) -> Path:
    """The stored draw as a folder on this node."""
    folder = context.workspace.datasets / draw.folder
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / RECORD).exists():
            partial = folder.with_suffix(".partial")
            with context.storage.folder(draw.folder) as stored:
                shutil.unpack_archive(stored / ARCHIVE, partial)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    return folder
