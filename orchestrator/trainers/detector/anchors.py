"""The part of a trial's identity that says its added images do not move its anchors."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nets.config import DetectorConfig
from nets.models.base import ModelSpec
from nets.models.edits import graph_of
from nets.models.weights import load_starting_weights
from nets.models.yolo import Yolo
from nets.training.anchors import may_refit
from orchestrator.datasets.parts import Part
from orchestrator.trainers.detector.task import Addition


def anchors_marker(
    config: DetectorConfig, own: Part, addition: Addition, weights: Path | None = None
) -> str:
    """Text for the identity of a trial on `own` and the added images.

    Release 0.3.0 let added images take part in `anchors: auto`. The text is empty where the
    starting anchors are kept with or without them, so those stored trials are still reused.
    """
    model, size = config.model, config.train.image_size
    if model.anchors != "auto" or not model.anchored:
        return ""
    pool, added = addition.given or own, addition.images
    if addition.generators:  # Generated boxes do not exist yet, and will be like their sources'.
        pool = own.view(np.unique([gan.source for gan in addition.generators.gans]))
    anchors = np.array(graph_of(model).anchors)
    if weights:
        started = Yolo(ModelSpec(config=model, classes=own.truth.classes, image_size=size))
        load_starting_weights(started, weights)
        anchors = started.anchors.numpy()
    sizes, others = _box_sizes(own, size), _box_sizes(pool, size)
    others = np.random.default_rng(0).permutation(others)
    together = np.vstack([sizes, np.resize(others, (len(others) * added // len(pool), 2))])
    moved = any(may_refit(anchors, each, config.loss.anchor_ratio) for each in (sizes, together))
    return "anchors from own boxes" if moved else ""


def _box_sizes(part: Part, image_size: int) -> NDArray:
    """(M, 2) width and height of the trained boxes, in input pixels."""
    truth = part.truth
    scale = image_size / truth.sizes.max(1)[truth.image, None]
    return ((truth.boxes[:, 2:] - truth.boxes[:, :2]) * scale)[~truth.crowd]
