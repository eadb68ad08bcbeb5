import numpy as np
import pytest

from nets.evaluation.detections import Detections
from nets.samples import Truth


@pytest.fixture
def random_case():
    return _random_case


def _random_case(seed, *, images=6, classes=3, crowd=0.15, ties=True):
    """Crowded labels and detections. A coarse grid gives equal IoUs and areas on band edges."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        corner = rng.integers(0, 4, (count, 2)) * 8.0
        side = rng.choice([16, 32, 40, 96, 112], (count, 1)) + rng.choice([0, 0, 8], (count, 2))
        return np.hstack([corner, corner + side])

    targets = int(rng.integers(1, 8 * images))
    truth = Truth(
        classes=tuple(f"class {label}" for label in range(classes)),
        names=[str(index) for index in range(images)],
        sizes=np.full((images, 2), 160),
        image=np.sort(rng.integers(0, images, targets)),
        boxes=boxes(targets),
        labels=rng.integers(0, classes, targets),
        crowd=rng.random(targets) < crowd,
    )
    near = rng.integers(0, targets, 2 * targets)
    stray = int(rng.choice([5, 40, 130 * images]))
    count = len(near) + stray
    jitter = rng.integers(-1, 2, (len(near), 4)) * 4 if ties else rng.normal(0, 2, (len(near), 4))
    scores = rng.random(count) * np.repeat([1, 0.7], [len(near), stray])
    detections = Detections(
        image=np.concatenate([truth.image[near], rng.integers(0, images, stray)]),
        boxes=np.vstack([truth.boxes[near] + jitter, boxes(stray)]),
        scores=scores.round(1) if ties else scores,
        labels=np.concatenate([truth.labels[near], rng.geometric(0.8, stray) % classes]),
    )
    return truth, detections[rng.permutation(count)]
