"""Which training images get a GAN."""

import numpy as np

from gan.scenes import Scene
from nets.errors import InputError
from nets.samples import Truth
from orchestrator.datasets.lists import NameIndex
from orchestrator.datasets.parts import Dataset, Part, digest_of
from orchestrator.datasets.store import original_image
from orchestrator.trainers.consingan.options import SyntheticOptions

LARGE = 8
"""An object of at least one part in this many of its image still shows at the coarsest stage."""
GAP = 0.01
"""Share of an image's long side that must separate two boxes."""


def choose_sources(dataset: Dataset, options: SyntheticOptions) -> list[int]:
    """Indices into the training split. Asking for more keeps the earlier ones.

    Images whose objects are all large come first, then those whose smallest is half that, and so
    on, and last those with boxes that touch. Within a tier the order depends on content alone.
    """
    train, truth = dataset.train, dataset.train.truth
    usable = np.setdiff1d(truth.image, truth.image[truth.crowd])
    if file := options.source_list:
        held_out = [name for part in (dataset.val, dataset.test) if part for name in part.files]
        usable = np.intersect1d(usable, NameIndex([*train.files, *held_out]).listed(file, []))
        if not len(usable):
            raise InputError(
                f"{file}: names no training image that has a box. Sources come from the training "
                "split only, so that nothing held out is imitated."
            )
    if not len(usable):
        raise InputError(f"{dataset.source}: every labelled training image has a crowd region.")
    smallest = np.full(len(train), np.inf)
    np.minimum.at(smallest, truth.image, (truth.boxes[:, 2:] - truth.boxes[:, :2]).max(1))
    tiers = np.ceil(np.log2(np.maximum(truth.sizes.max(1) / smallest / LARGE, 1)))
    contents = train.contents
    distinct = {contents[index]: index for index in usable.tolist()}.values()
    ranks = {i: (_touching(truth, i), tiers[i], digest_of(contents[i])) for i in distinct}
    return sorted(ranks, key=ranks.__getitem__)[: options.sources]


def _own(truth: Truth, index: int) -> slice:
    return slice(*truth.image.searchsorted([index, index + 1]))


def _touching(truth: Truth, index: int) -> bool:
    """Whether two of the image's boxes would be one region of a mask."""
    boxes = truth.boxes[_own(truth, index)]
    near = (boxes[:, None, :2] < boxes[:, 2:] + GAP * truth.sizes[index].max()).all(2)
    return bool((near & near.T).sum() > len(boxes))


def scene_of(train: Part, index: int) -> Scene:
    own = _own(train.truth, index)
    image = original_image(train.pool, train.rows[index])
    return Scene(image, train.truth.boxes[own], train.truth.labels[own])


def source_digest(train: Part, index: int) -> str:
    """Of the pixels and the labels."""
    own = _own(train.truth, index)
    boxes, labels = train.truth.boxes[own], train.truth.labels[own]
    return digest_of(train.pool.contents[train.rows[index]], boxes, labels)
