"""Pictures of what a GAN learned."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from gan.labelling import mask_regions
from gan.scenes import Channels, Scene
from gan.training import SingleImageGan
from nets.evaluation.drawing import draw_boxes, sheet, titled
from nets.files import atomic
from nets.images import fit
from nets.samples import Image
from orchestrator.trainers.consingan.folder import Record, read_generated
from orchestrator.trainers.consingan.sources import scene_of
from orchestrator.trainers.contract import Context

TILE = 224
COLUMNS = 6


def tile(scene: Scene, classes: Sequence[str], title: str) -> Image:
    boxes = scene.boxes * TILE / max(scene.image.shape[:2])
    return titled(draw_boxes(fit(scene.image, TILE), boxes, scene.labels, classes), title)


def stages(gan: SingleImageGan, channels: Channels) -> Image:
    """The source at each stage's size, over one sample as the finished generator builds it up."""
    counts = range(1, len(gan.reals) + 1)
    built = [gan.sample(1, 0, 0, stages=count) for count in counts]
    tiles = [
        titled(fit(channels.images(image)[0], TILE), f"{what}, stage {count}")
        for what, images in (("source", gan.reals), ("sample", built))
        for count, image in zip(counts, images, strict=True)
    ]
    return sheet(tiles, len(counts))


def raw_samples(
    gan: SingleImageGan, channels: Channels, source: Scene, classes: Sequence[str]
) -> Image:
    """Samples before any is rejected, with a box around each region of the generated mask."""
    tiles = [tile(source, classes, "source")]
    for index in range(2 * COLUMNS - 1):
        sample = gan.sample(1, 0, index)
        boxes, labels, _ = mask_regions(channels.masks(sample)[0], channels.classes)
        scene = Scene(channels.images(sample)[0], boxes, labels)
        tiles.append(tile(scene, classes, "unfiltered, model-labelled"))
    return sheet(tiles, COLUMNS)


def save(picture: Image, path: Path) -> None:
    with atomic(path) as partial:
        PIL.Image.fromarray(picture).save(partial, "JPEG", quality=90)


def save_accepted(folder: Path, context: Context, path: Path) -> None:
    """Evenly spaced images of a generated folder, if it has any, with the boxes that train."""
    path.unlink(missing_ok=True)
    if Record.read(folder).images:
        part = read_generated(folder, context.dataset, context.workspace.datasets)[0]
        shown = np.linspace(0, len(part) - 1, min(4 * COLUMNS, len(part))).astype(int)
        tiles = [tile(scene_of(part, i), part.truth.classes, "model-labelled") for i in shown]
        save(sheet(tiles, COLUMNS), path)
