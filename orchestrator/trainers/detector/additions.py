"""The images that a trial adds to the training split: new samples, a user's folder, or repeats."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch.distributed as dist

from nets.config import Precision
from nets.errors import InputError
from nets.samples import Image, Samples, Truth
from orchestrator.datasets.parts import Dataset, Indices, Part
from orchestrator.datasets.store import open_part
from orchestrator.engine.jobs import Context
from orchestrator.synthesis.workers import PER_GPU, Task, work_through
from orchestrator.trainers.behaviour.versions import Versions
from orchestrator.trainers.consingan.drawing import unpacked
from orchestrator.trainers.consingan.folder import Record, read_generated
from orchestrator.trainers.detector.recipes import Addition, Cook, Draw
from orchestrator.trainers.detector.settings import DetectorSettings


class Additions:
    """Resolves the settings of one study."""

    def __init__(
        self, dataset: Dataset, precision: Precision, cache_folder: Path, versions: Versions
    ) -> None:
        self.dataset, self.cook = dataset, Cook(dataset, precision, versions)
        self.notes: list[str] = []
        self._cache, self._given = cache_folder, cache(self._read)

    def _read(self, path: str) -> Part:
        part, notes = read_generated(Path(path), self.dataset, self._cache)
        self.notes += notes
        return part

    def of(self, settings: DetectorSettings) -> Addition | None:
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
        if options.kind == "repeated":
            return Addition(images)
        if given:
            return Addition(images, given=given)
        return Addition(images, self.cook.recipe(settings.gan, options))


def with_addition(
    samples: Samples, addition: Addition, seed: int, context: Context, alive: Callable[[], None]
) -> Samples:
    """Call on each of the trial's workers. `alive` is called now and then while they wait."""
    part = addition.given or context.dataset.train
    if draw := addition.draw(seed):
        part = _drawn(draw, context, alive)
    # Whole copies of the part, then a random rest, which is all there is unless it is too small.
    order = np.random.default_rng([seed, len(part)]).permutation(len(part))
    chosen = np.sort(np.resize(order, addition.images))
    return _joined(samples, open_part(part, samples.image_size, context.cache), chosen)


def _drawn(draw: Draw, context: Context, alive: Callable[[], None]) -> Part:
    rank, workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    stored = [draw.stored(context.storage)]
    if workers > 1:
        dist.broadcast_object_list(stored)
    # The sweep has trained the GANs already, unless a search has just chosen their settings.
    gans, together = draw.recipe.gans, workers * PER_GPU
    rounds: list[Sequence[Task]] = [
        gans[at : at + together] for at in range(0, len(gans), together)
    ]
    if labeller := draw.recipe.labeller:
        if workers == 1:
            rounds.append([labeller])
        elif not (stored[0] or context.storage.exists(f"trials/{labeller.identity}")):
            raise InputError("A search over synthetic.sources needs resources.workers=1. Set it.")
    for tasks in [] if stored[0] else [*rounds, [draw]]:
        # Ray Train's workers must all report equally often.
        work_through(tasks[rank::workers], context, alive=alive if workers == 1 else lambda: None)
        if workers > 1:
            dist.barrier()
        alive()
    folder = unpacked(draw, context)
    if len((record := Record.read(folder)).images) < draw.images:
        raise InputError(
            f"Only {len(record.images)} of the {draw.images} generated images were accepted "
            f"({record.rejections()}). Raise synthetic.sources or gan.iterations, or lower "
            "synthetic.images."
        )
    return read_generated(folder, context.dataset, context.cache)[0]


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
    # These are views of the two stores, so no pixel is copied.
    images: Sequence[Image] = [*first.images, *(second.images[index] for index in chosen.tolist())]
    return Samples(truth=truth, images=images, image_size=first.image_size, added=len(chosen))
