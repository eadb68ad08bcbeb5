"""Drawing samples until enough are accepted, once for all the trials of a seed."""

import itertools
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
from nets.evaluation.predictor import Predictor
from nets.images import fit
from nets.models.weights import load_model
from nets.samples import Image
from orchestrator.engine.jobs import Context, Result
from orchestrator.engine.trial_store import TrialStore
from orchestrator.records import TrialFiles
from orchestrator.synthesis import folder as layout
from orchestrator.synthesis.generators import GanTask, Model
from orchestrator.synthesis.options import RECORD
from orchestrator.synthesis.recipes import ARCHIVE, Draw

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

    def __call__(self, images: list[Image]) -> list[Opinion | None]:
        fitted = [fit(image, self.predictor.spec.image_size) for image in images]
        sizes = np.array([image.shape[1::-1] for image in images])
        found = self.predictor.detect(fitted, sizes, DOUBT * self.threshold)
        each = (found[found.image == index] for index in range(len(images)))
        return [Opinion(own.boxes, own.labels, own.scores / self.threshold) for own in each]


def accepted(
    model: Model, judge: Judge, labeller: Labeller | None, seed: int, rejected: Counter[str]
) -> Iterator[Scene]:
    """One source's accepted samples, until it is given up. Counts the others in `rejected`."""
    misses = 0
    for batch in itertools.count():
        samples = model.gan.sample(BATCH, 1, seed, batch)
        images, masks = list(model.channels.images(samples)), model.channels.masks(samples)
        opinions = labeller(images) if labeller else [None] * BATCH
        for verdict in map(judge, images, masks, opinions):
            if isinstance(verdict, Scene):
                misses = 0
                yield verdict
                continue
            rejected[verdict] += 1
            if (misses := misses + 1) == PATIENCE:
                return


def _write(draw: Draw, context: Context, device: torch.device, folder: Path) -> None:
    recipe, train, rejected = draw.recipe, context.dataset.train, Counter[str]()
    labeller = Labeller(recipe.labeller.identity, context, device) if recipe.labeller else None
    record = layout.Record(classes=context.dataset.classes)
    layout.start(folder, record.classes)

    def named(task: GanTask) -> Iterator[str]:
        with context.storage.folder(TrialStore(context.storage, task.identity).name()) as stored:
            if Result.read(stored).diverged:
                return
            model = Model(task, context, device, stored)
        if model.gan.trained < task.config.stages:
            raise InputError(f"The generator in {stored} is damaged. Delete that folder.")
        source, stream = train.truth.names[task.source], recipe.stream(task, draw.seed)
        content = train.pool.contents[train.rows[task.source]]
        judge = Judge(model.small_source(), recipe.method)
        scenes = accepted(model, judge, labeller, draw.seed, rejected)
        for number, scene in enumerate(itertools.islice(scenes, draw.per_source)):
            name = layout.sample_name(source, stream, number)
            layout.write_sample(folder, name, scene)
            record.images[name] = layout.Origin(source=source, source_content=content)
            yield name

    turns = deque(map(named, recipe.gans))
    while turns and len(record.images) < draw.images:
        if next(turn := turns.popleft(), None):
            turns.append(turn)
    record.rejected = dict(rejected.most_common())
    record.write(folder / RECORD)


def make(draw: Draw, context: Context, device: torch.device) -> None:
    """Put the draw's archive in the storage, unless it is there. Its GANs must be trained."""
    storage, name = context.storage, f"{draw.name}/{ARCHIVE}"
    with FileLock(f"{storage.local(draw.name) or context.cache / draw.name}.making"):
        if draw.stored(storage):
            return
        with tempfile.TemporaryDirectory() as scratch:
            _write(draw, context, device, folder := Path(scratch, "samples"))
            storage.put(Path(shutil.make_archive(str(folder), "zip", folder)), name)


def unpacked(draw: Draw, context: Context) -> Path:
    """The stored draw as a folder on this node."""
    folder = context.cache / draw.name
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / RECORD).exists():
            partial = folder.with_suffix(".partial")
            with context.storage.folder(draw.name) as stored:
                shutil.unpack_archive(stored / ARCHIVE, partial)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    return folder
