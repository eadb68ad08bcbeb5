"""The images that a trial adds to the training split: generated, the user's, pasted or repeated."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nets.config import Precision
from nets.errors import InputError
from nets.samples import Image, Samples, Truth
from orchestrator.datasets.parts import Dataset, Indices, Part
from orchestrator.datasets.store import open_part
from orchestrator.trainers.behaviour.versions import Versions
from orchestrator.trainers.consingan.drawing import unpacked
from orchestrator.trainers.consingan.folder import Record, read_generated
from orchestrator.trainers.consingan.settings import GanSettings
from orchestrator.trainers.consingan.tasks import Generators
from orchestrator.trainers.consingan.trainer import Sources
from orchestrator.trainers.contract import Context
from orchestrator.trainers.detector.labeller import labeller_task
from orchestrator.trainers.detector.pasting import with_pasted_objects
from orchestrator.trainers.detector.task import Addition
from orchestrator.workspace import Workspace


class Additions:
    """Resolves the settings of one study."""

    def __init__(self, dataset: Dataset, precision: Precision, workspace: Workspace) -> None:
        self.dataset, self.precision, self.versions = dataset, precision, Versions(workspace)
        self.notes: list[str] = []
        self._sources = Sources(dataset, precision, self.versions)
        self._cache, self._given = workspace.datasets, cache(self._read)

    def _read(self, path: str) -> Part:
        part, notes = read_generated(Path(path), self.dataset, self._cache)
        self.notes += notes
        return part

    def of(self, settings: GanSettings) -> Addition | None:
        options = settings.synthetic
        if not options.wanted:
            return None
        given = self._given(options.path) if options.path else None
        images = options.images or len(given or ())
        if given and images > len(given):
            raise InputError(
                f"synthetic.images is {images}, and {options.path} has {len(given)} that can be "
                "used. Lower it, or set it to null for all of them."
            )
        if options.kind != "generated":
            return Addition(images, pasted=options.kind == "pasted")
        return Addition(images, None if given else self.generators(settings), given)

    def generators(self, settings: GanSettings) -> Generators:
        options, labeller = settings.synthetic, None
        if options.labels != "mask":
            sources = self._sources.chosen(options)
            labeller = labeller_task(
                self.dataset, options.labeller, sources, self.precision, self.versions
            )
        gans, at_once = self._sources.gans(settings, 0), settings.resources.trials_per_gpu
        return Generators(gans, options.labels, labeller, self.dataset.classes, at_once)


def with_addition(samples: Samples, addition: Addition, seed: int, context: Context) -> Samples:
    if addition.pasted:
        pasted = with_pasted_objects(samples, chosen_images(samples, addition, seed).tolist(), seed)
        return _joined(samples, pasted, np.arange(addition.images))
    part, stores = addition.given or context.dataset.train, context.workspace.datasets
    if draw := addition.draw(seed):
        if len((record := Record.read(folder := unpacked(draw, context))).images) < draw.images:
            raise InputError(
                f"Only {len(record.images)} of the {draw.images} generated images were accepted "
                f"({record.rejections()}). Raise synthetic.sources or gan.iterations, or lower "
                "synthetic.images."
            )
        part = read_generated(folder, context.dataset, stores)[0]
    added = open_part(part, samples.image_size, stores)
    return _joined(samples, added, chosen_images(added, addition, seed))


def chosen_images(among: Samples, addition: Addition, seed: int) -> Indices:
    """Whole copies of them, then a random rest, which is all there is unless they are too few."""
    count = len(among.images)
    order = np.random.default_rng([seed, count]).permutation(count)
    return np.sort(np.resize(order, addition.images))


def _joined(first: Samples, second: Samples, chosen: Indices) -> Samples:
    one, other = first.truth, second.truth
    starts = other.image.searchsorted(np.arange(len(other.names) + 1))
    boxes = [np.arange(starts[index], starts[index + 1]) for index in chosen]
    rows = np.concatenate(boxes)
    owners = len(one.names) + np.arange(len(chosen)).repeat([len(own) for own in boxes])
    truth = Truth(
        classes=one.classes,
        names=[*one.names, *(f"{other.names[index]} +{n}" for n, index in enumerate(chosen))],
        sizes=np.vstack([one.sizes, other.sizes[chosen]]),
        image=np.concatenate([one.image, owners]),
        boxes=np.vstack([one.boxes, other.boxes[rows]]),
        labels=np.concatenate([one.labels, other.labels[rows]]),
        crowd=np.concatenate([one.crowd, other.crowd[rows]]),
        difficult=np.concatenate([one.crowd & ~one.regions, (other.crowd & ~other.regions)[rows]]),
    )
    images = _Chained(first.images, second.images, chosen)
    return Samples(truth=truth, images=images, image_size=first.image_size, added=len(chosen))


class _Chained(Sequence[Image]):
    """All of the first images and the chosen ones of the second, none read until it is wanted."""

    def __init__(self, first: Sequence[Image], second: Sequence[Image], chosen: Indices) -> None:
        self._places = [(first, index) for index in range(len(first))]
        self._places += [(second, index) for index in chosen.tolist()]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [images[own] for images, own in self._places[index]]
        images, own = self._places[index]
        return images[own]
