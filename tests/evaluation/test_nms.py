import numpy as np
import pytest
import torch
from torchvision.ops import nms as reference_nms

from nets.evaluation import nms

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
METHODS = [
    (nms.suppress_each, "cpu"),
    (nms.suppress_together, "cpu"),
    pytest.param(nms.suppress_together, "cuda", marks=cuda),
]


def candidates(seed, count, classes):
    """Three images: scattered, heaped up and faint. Scores tie often."""
    generator = torch.Generator().manual_seed(seed)
    spread = torch.tensor([300, 30, 60])[:, None, None]
    corner = torch.rand(3, count, 2, generator=generator) * spread - 10
    side = torch.rand(3, count, 2, generator=generator) * 10 + 20
    scores = torch.rand(3, count, classes, generator=generator)
    scores[2] **= 40
    return torch.cat([corner, corner + side], -1), scores.bfloat16().float()


def plain(boxes, scores, confidence, limit=nms.MAX_DETECTIONS):
    """Every candidate, one class at a time."""
    values, positions = scores.flatten().sort(descending=True, stable=True)
    positions = positions[values >= confidence][: nms.MAX_CANDIDATES]
    rows, labels = positions // scores.shape[1], positions % scores.shape[1]
    kept = []
    for label in labels.unique():
        own = (labels == label).nonzero()[:, 0]
        kept += own[reference_nms(boxes[rows[own]], -own.float(), nms.IOU)].tolist()
    kept = sorted(kept)[:limit]
    return rows[kept], labels[kept]


@pytest.mark.parametrize(("method", "device"), METHODS)
@pytest.mark.parametrize(
    ("count", "classes", "confidence", "limit"),
    [
        (1, 1, 0.001, 30_000),
        (1500, 1, 0.001, 30_000),
        (700, 3, 0.001, 30_000),
        (700, 3, 0, 900),
        (700, 3, 0.9, 30_000),
        (50, 2, 1.5, 30_000),
    ],
)
def test_equals_plain_nms(method, device, count, classes, confidence, limit, monkeypatch):
    monkeypatch.setattr(nms, "MAX_CANDIDATES", limit)
    monkeypatch.setattr(nms, "_BLOCK", 256)
    boxes, scores = candidates(count, count, classes)
    found = method(boxes.to(device), scores.to(device), confidence)
    for index in range(len(boxes)):
        rows, labels = plain(boxes[index], scores[index], confidence)
        own = found[found.image == index]
        assert np.array_equal(own.labels, labels)
        assert np.array_equal(own.boxes, boxes[index, rows])
        assert np.array_equal(own.scores, scores[index, rows, labels])


@pytest.mark.parametrize(("method", "device"), METHODS)
def test_a_suppressed_box_suppresses_nothing(method, device):
    left = torch.arange(41.0) * 15
    boxes = torch.stack([left, 0 * left, left + 100, 0 * left + 10], -1)[None]
    scores = torch.linspace(0.9, 0.1, 41)[None, :, None]
    found = method(boxes.to(device), scores.to(device), 0.001)
    assert found.boxes[:, 0].tolist() == left[::2].tolist()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
@pytest.mark.parametrize(
    ("confidence", "limit"), [(0.001, None), (0.95, None), (0, 700), (0, 2000)]
)
def test_a_higher_limit_or_none_equals_plain_nms(device, confidence, limit):
    boxes, scores = candidates(0, 2500, 2)
    found = nms.suppress(boxes.to(device), scores.to(device), confidence, limit)
    for index in range(len(boxes)):
        rows, labels = plain(boxes[index], scores[index], confidence, limit)
        own = found[found.image == index]
        assert np.array_equal(own.labels, labels)
        assert np.array_equal(own.boxes, boxes[index, rows])


def test_both_methods_follow_a_higher_limit():
    case = *candidates(0, 900, 1), 0.001, 600
    each, together = nms.suppress_each(*case), nms.suppress_together(*case)
    assert np.bincount(each.image).max() == 600
    assert np.array_equal(each.boxes, together.boxes)


def test_a_diverged_model_gives_finite_boxes():
    boxes = torch.tensor([[[0, 0, torch.inf, 9], [torch.nan] * 4, [0, 0, 5, 5]]])
    found = nms.suppress(boxes, torch.tensor([[[0.9], [0.8], [torch.nan]]]), 0.001)
    assert len(found) == 2
    assert np.isfinite(found.boxes).all()
