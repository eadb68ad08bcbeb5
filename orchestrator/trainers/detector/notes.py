"""What a reader of a detector study must be told."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from gan.scenes import Scene
from nets.config import DetectorConfig, is_recipe_file
from nets.evaluation.drawing import sheet
from nets.hyperparameters import parse_hyperparameters
from nets.recipes import configure
from nets.samples import Samples
from nets.training.schedule import Schedule
from orchestrator.study.record import Study
from orchestrator.trainers.consingan import sheets
from orchestrator.trainers.consingan.drawing import unpacked
from orchestrator.trainers.consingan.folder import Record
from orchestrator.trainers.contract import Context
from orchestrator.trainers.detector.additions import chosen_images
from orchestrator.trainers.detector.pasting import with_pasted_objects
from orchestrator.trainers.detector.task import Addition
from orchestrator.words import listing, plural
from orchestrator.yamlfile import read_yaml

PASTING_SAMPLE = 200
"""The most images that are pasted to tell the reader about them."""


def recipe_notes(recipes: Iterable[str]) -> Iterator[str]:
    """What the hyperparameter files among these ask for and do not get."""
    for path in map(Path, filter(is_recipe_file, dict.fromkeys(recipes))):
        yield from parse_hyperparameters(read_yaml(path), path.name).notes


def warm_up_notes(settings: DetectorConfig, images: int) -> Iterator[str]:
    """Says if training never leaves its warm-up, with only those remedies that would help."""
    train = settings.train
    schedule = Schedule(train, images)
    batches = train.epochs * schedule.batches_per_epoch
    if schedule.warmup_batches < batches:
        return
    lengths = {
        "train.warmup_min_batches": train.warmup_min_batches,
        "train.warmup_epochs": round(train.warmup_epochs * schedule.batches_per_epoch),
    }
    too_long = " and ".join(key for key, length in lengths.items() if length >= batches)
    remedies = f"Raise train.epochs or lower {too_long}"

    def warm_up_of(recipe: str) -> int:
        own = configure({"model.arch": settings.model.arch, "train.recipe": recipe}).train
        return Schedule(own.model_copy(update={"batch": train.batch}), images).warmup_batches

    # A warm-up that the user set would outlast a change of recipe.
    if schedule.warmup_batches == warm_up_of(train.recipe) and warm_up_of("sprint") < batches:
        remedies += ", or use train.recipe=sprint"
    yield f"Training ends within its {schedule.warmup_batches}-batch warm-up. {remedies}."


def describe_samples(addition: Addition, study: Study, context: Context, folder: Path) -> None:
    """Count the rejections in the study's notes, and put a sheet of the images in `folder`."""
    draws = (addition.draw(seed) for seed in range(study.max_seeds or study.seeds))
    places = [unpacked(d, context) for d in draws if d and d.is_done(d.result(context))]
    if not (addition.generators and places):
        return
    total = Record(classes=context.dataset.classes)
    total.rejected = dict(sum((Counter(Record.read(p).rejected) for p in places), Counter()))
    subsets = study.folds or any(variant.images for variant in study.variants)
    scope = "With the first trial's GANs" if subsets else "Over all seeds"
    study.notes.append(
        f"Each seed drew its own {addition.images} model-labelled images from the GANs of "
        f"{len(addition.generators.gans)} training images. {scope}, {total.rejections()}."
    )
    sheets.save_accepted(places[0], context, folder / f"generated-{addition.digest[:6]}.jpg")


def describe_pasting(samples: Samples, addition: Addition, study: Study, folder: Path) -> None:
    """Say how much is pasted, since on crowded images it is little, and put a sheet in `folder`."""
    hosts = chosen_images(samples, addition, 0)
    hosts = hosts[:: -(-len(hosts) // PASTING_SAMPLE)]
    pasted, real = with_pasted_objects(samples, hosts.tolist(), 0), samples.truth
    truth, own = pasted.truth, np.bincount(real.image, minlength=len(real.names))[hosts]
    starts = truth.image.searchsorted(np.arange(len(hosts) + 1))
    is_new = np.arange(len(truth.image)) >= (starts[:-1] + own)[truth.image]
    changed, counts = np.unique(truth.image[is_new]), Counter(truth.labels[is_new].tolist())
    kinds = listing([f"{n} {truth.classes[label]}" for label, n in counts.most_common()])
    study.notes.append(
        f"In a sample of {plural(len(hosts), 'image')} for pasting, {len(changed)} gained objects"
        + (f" ({kinds})" if counts else "")
        + ". An image with no suitable place stays a plain repeat."
    )
    tiles = []
    for index in changed[: 2 * sheets.COLUMNS].tolist():
        image, new = pasted.images[index], is_new & (truth.image == index)
        boxes = truth.boxes[new] * image.shape[1] / truth.sizes[index, 0]
        tiles.append(sheets.tile(Scene(image, boxes, truth.labels[new]), truth.classes, "pasted"))
    if tiles:
        sheets.save(sheet(tiles, sheets.COLUMNS), folder / f"pasted-{addition.digest[:6]}.jpg")
