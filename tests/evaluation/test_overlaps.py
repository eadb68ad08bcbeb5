import numpy as np
import pytest

from nets.evaluation.overlaps import areas, find_overlaps


@pytest.mark.parametrize("seed", range(12))
def test_the_grid_finds_what_comparing_every_pair_finds(seed):
    """On a lattice, an overlap of exactly a half puts a centre on a target's edge."""
    rng, scale = np.random.default_rng(seed), [1, 0.1, 1e-7, 3e4][seed % 4]
    corners = rng.integers(-6, 6, (400, 2)) + [0, 1e6, -1e6][seed % 3]
    boxes = np.hstack([corners, corners + rng.choice([0, 1, 2, 4, 8, 300], (400, 2))]) * scale
    groups, regions = rng.integers(0, 3, 400), rng.random(100) < 0.2
    found, targets = boxes[100:, None], boxes[:100]
    sides = np.minimum(found, targets)[..., 2:] - np.maximum(found, targets)[..., :2]
    shared, own = sides.clip(0).prod(-1), areas(boxes[100:])[:, None]
    with np.errstate(invalid="ignore"):
        iou = shared / np.where(regions, own, own + areas(targets) - shared)
    expected = np.nonzero((iou >= 0.5) & (groups[100:, None] == groups[:100]))
    pairs = find_overlaps(boxes[100:], groups[100:], targets, groups[:100], regions)
    assert len(pairs.iou)
    assert np.array_equal((pairs.detection, pairs.target), expected)
    assert np.array_equal(pairs.iou, iou[expected])
