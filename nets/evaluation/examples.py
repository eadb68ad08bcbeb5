"""A model's hits, misses and false boxes, marked on a few images."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow

from nets.evaluation import panels
from nets.evaluation.outcomes import Outcomes
from nets.evaluation.overlaps import find_overlaps
from nets.evaluation.panels import FALSE, HIT, MISSED, Mark
from nets.samples import Samples, Truth

_EXAMPLES = 6
_COLUMNS = 2
_MOST_FALSE = 40
_MOST_TAGS = 8


def example_images(truth: Truth, count: int) -> list[int]:
    """Spread evenly over the images that have labels, so that no model has a say in the choice."""
    pool = np.unique(truth.image[~truth.crowd])
    pool = pool if len(pool) else np.arange(len(truth.names))
    return pool[np.linspace(0, len(pool) - 1, min(len(pool), count)).astype(int)].tolist()


def marks(judged: Outcomes, image: int, about: int | None = None) -> list[Mark]:
    """Of one image, errors last. Tags give the score, and the class if there are several.

    With `about`, a row of the truth, only what became of that label is marked.
    """
    truth, found = judged.truth, judged.detections
    names = truth.classes if len(truth.classes) > 1 else ("",)
    rows = np.flatnonzero(found.image == image)
    labels = np.flatnonzero(judged.missed & (truth.image == image))
    if about is not None:
        labels = labels[labels == about]
        own = rows[judged.hit[rows] & (judged.target[rows] == about)]
        rows = np.append(own, _nearest_false(judged, about))
    rows = rows[np.lexsort((found.scores[rows], judged.false[rows]))]
    boxes = [
        Mark(
            tuple(found.boxes[row].tolist()),
            HIT if judged.hit[row] else FALSE,
            f"{names[found.labels[row]]} {found.scores[row]:.2f}".lstrip(),
        )
        for row in rows[judged.counted[rows]]
    ]
    return boxes + [
        Mark(tuple(truth.boxes[row].tolist()), MISSED, names[truth.labels[row]]) for row in labels
    ]


def _nearest_false(judged: Outcomes, label: int) -> NDArray[np.int64]:
    """The false box that comes closest to a missed label, if any touches it."""
    truth, found = judged.truth, judged.detections
    rows = np.flatnonzero(judged.false & (found.image == truth.image[label]) & judged.missed[label])
    own = [label]
    pairs = find_overlaps(
        found.boxes[rows],
        found.image[rows],
        truth.boxes[own],
        truth.image[own],
        truth.crowd[own],
        0.1,
    )
    return rows[pairs.detection[np.argsort(-pairs.iou)[:1]]]


def examples(samples: Samples, judged: Outcomes, confidence: float) -> Pillow.Image:
    truth, width = samples.truth, panels.tile_width(_COLUMNS)
    chosen = example_images(truth, _EXAMPLES)
    strips = [
        panels.captions([f"Boxes that score {confidence:.3f} or more"], bold=True),
        panels.legend([HIT, MISSED, FALSE]),
    ]
    for start in range(0, len(chosen), _COLUMNS):
        shown = {index: marks(judged, index) for index in chosen[start : start + _COLUMNS]}
        tiles = [
            panels.tile(samples.images[index], truth.sizes[index].tolist(), width, _legible(own))
            for index, own in shown.items()
        ]
        strips += [
            panels.row(tiles, _COLUMNS),
            panels.file_names([truth.names[index] for index in shown], _COLUMNS),
            panels.captions([*map(_tally, shown.values())], _COLUMNS),
            panels.space(),
        ]
    return panels.stack(strips)


def _legible(every: list[Mark]) -> list[Mark]:
    """With the best false boxes. On a crowded image, only the last few errors keep their tags."""
    hits, false, missed = ([m for m in every if m.line is line] for line in (HIT, FALSE, MISSED))
    kept = [*hits, *false[-_MOST_FALSE:], *missed]
    if len(kept) <= _MOST_TAGS:
        return kept
    tagged = {*false[-_MOST_TAGS // 2 :], *missed[-_MOST_TAGS // 2 :]}
    return [mark if mark in tagged else mark._replace(tag="") for mark in kept]


def _tally(every: list[Mark]) -> str:
    hits, missed, false = (sum(m.line is line for m in every) for line in (HIT, MISSED, FALSE))
    return f"{hits} hit, {missed} missed, {false} false"
