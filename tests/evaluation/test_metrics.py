from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from nets import spatial
from nets.evaluation import overlaps
from nets.evaluation.detections import Detections
from nets.evaluation.metrics import score
from nets.evaluation.names import METRICS
from nets.samples import Truth

COCO_STATS = ("map50_95", "map50", "map75", "map_small", "map_medium", "map_large")
A, B, FAR = [0, 0, 10, 10], [20, 0, 30, 10], [60, 60, 70, 70]


def pycocotools_result(truth, detections):
    def record(source, row):
        x1, y1, x2, y2 = source.boxes[row].tolist()
        return {
            "id": row + 1,
            "image_id": int(source.image[row]),
            "category_id": int(source.labels[row]),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
        }

    labels = COCO()
    labels.dataset = {
        "images": [{"id": index} for index in range(len(truth.names))],
        "categories": [{"id": label} for label in range(len(truth.classes))],
        "annotations": [
            record(truth, row) | {"iscrowd": int(crowd)} for row, crowd in enumerate(truth.crowd)
        ],
    }
    labels.createIndex()
    results = [
        record(detections, row) | {"score": value} for row, value in enumerate(detections.scores)
    ]
    result = COCOeval(labels, labels.loadRes(results), "bbox")
    result.evaluate()
    result.accumulate()
    result.summarize()
    return result


def one_image(targets, found, scores, *, crowd=None, labels=None, found_labels=None, at=None):
    truth = Truth(
        classes=("ship", "buoy"),
        names=["only"],
        sizes=np.array([[100, 100]]),
        image=np.zeros(len(targets), int),
        boxes=np.array(targets, float).reshape(-1, 4),
        labels=np.array(labels or [0] * len(targets), int),
        crowd=np.array(crowd or [False] * len(targets), bool),
    )
    detections = Detections(
        image=np.zeros(len(found), int),
        boxes=np.array(found, np.float32).reshape(-1, 4),
        scores=np.array(scores, np.float32),
        labels=np.array(found_labels or [0] * len(found), int),
    )
    return score(truth, detections, at)


@pytest.mark.parametrize("seed", range(40))
def test_coco_metrics_equal_pycocotools(random_case, seed):
    truth, detections = random_case(seed, images=1 + seed % 4, ties=seed % 3 > 0)
    scores, expected = score(truth, detections), pycocotools_result(truth, detections)
    assert [scores.metrics.get(name, -1) for name in COCO_STATS] == pytest.approx(
        expected.stats[:6], abs=1e-12
    )
    per_class = [scores.per_class.get(name, {}).get("map50_95", -1) for name in truth.classes]
    assert per_class == pytest.approx(
        expected.eval["precision"][..., 0, -1].mean((0, 1)), abs=1e-12
    )


@pytest.mark.parametrize("seed", range(15))
def test_yolov7_map_equals_its_definition(random_case, seed):
    truth, found = random_case(seed, classes=1, crowd=0, ties=False)
    found = found[np.argsort(-found.scores)]
    claimed, ious = set(), np.zeros(len(found))
    for row, (image, box) in enumerate(zip(found.image, found.boxes, strict=True)):
        sides = np.minimum(box[2:], truth.boxes[:, 2:]) - np.maximum(box[:2], truth.boxes[:, :2])
        shared = sides.clip(0).prod(1) * (truth.image == image)
        iou = shared / (overlaps.areas(box) + overlaps.areas(truth.boxes) - shared)
        if iou.max() > 0.5 and iou.argmax() not in claimed:
            claimed.add(iou.argmax())
            ious[row] = iou.max()
    grid, areas = np.linspace(0, 1, 101), []
    for threshold in np.linspace(0.5, 0.95, 10):
        hits = np.cumsum(ious > threshold)
        recall, precision = hits / len(truth.boxes), hits / np.arange(1, len(hits) + 1)
        envelope = np.maximum.accumulate(np.r_[0, precision[::-1], 1])[::-1]
        curve = np.interp(grid, np.r_[0, recall, recall[-1] + 0.01], envelope)
        areas.append(np.trapezoid(curve, grid))
    metrics = score(truth, found).metrics
    assert metrics["yolov7_map50"] == pytest.approx(areas[0], abs=1e-9)
    assert metrics["yolov7_map50_95"] == pytest.approx(np.mean(areas), abs=1e-9)


def test_only_coco_lets_a_detection_take_its_second_best_target():
    metrics = one_image([A, [2, 0, 12, 10]], [A, A], [0.9, 0.8]).metrics
    assert metrics["map50"] == 1
    assert metrics["yolov7_map50"] == pytest.approx(0.5)


def test_precision_and_recall_are_class_means_at_the_best_f1():
    scores = one_image(
        [A, B, FAR],
        [A, FAR, B, FAR, A],
        [0.9, 0.8, 0.6, 0.7, 0.2],
        labels=[0, 0, 1],
        found_labels=[0, 0, 0, 1, 1],
    )
    assert scores.metrics["precision"] == pytest.approx(5 / 6)
    assert scores.metrics["recall"] == 1
    assert scores.metrics["f1"] == pytest.approx(10 / 11)
    assert scores.metrics["confidence"] == pytest.approx(0.4, abs=0.002)
    assert scores.per_class["ship"]["f1"] == pytest.approx(0.8)


@pytest.mark.parametrize("seed", range(5))
def test_the_confidence_delivers_the_reported_recall(random_case, seed):
    truth, found = random_case(seed, ties=False)
    metrics = score(truth, found).metrics
    kept = found[found.scores >= metrics["confidence"]]
    flat = score(truth, replace(kept, scores=0.9991 + kept.scores * 0.0008)).metrics
    assert flat["recall"] == pytest.approx(metrics["recall"])


@pytest.mark.parametrize(
    ("confidence", "precision", "recall"),
    [(0, 2 / 3, 1), (0.6, 2 / 3, 1), (0.60001, 1 / 2, 1 / 2), (0.85, 1, 1 / 2), (0.95, 1, 0)],
)
def test_a_given_confidence_replaces_the_best_one(confidence, precision, recall):
    case = [A, B], [A, FAR, B], [0.9, 0.8, 0.6]
    scores = one_image(*case, at=confidence)
    assert scores.metrics["confidence"] == confidence
    for metrics in scores.metrics, scores.per_class["ship"]:
        assert (metrics["precision"], metrics["recall"]) == pytest.approx((precision, recall))
        assert metrics["f1"] == pytest.approx(2 * precision * recall / (precision + recall))
        assert metrics["map50_95"] == one_image(*case).metrics["map50_95"]


@pytest.mark.parametrize("seed", range(6))
def test_giving_the_best_confidence_changes_nothing(random_case, seed):
    case = random_case(seed, ties=seed % 2)
    tuned = score(*case)
    given = score(*case, tuned.metrics["confidence"])
    assert (given.metrics, given.per_class) == (tuned.metrics, tuned.per_class)


def test_a_detection_on_a_crowd_is_false_only_to_yolov7():
    metrics = one_image([A, [50, 50, 99, 99]], [FAR, A], [0.9, 0.8], crowd=[False, True]).metrics
    assert metrics["map50"] == metrics["precision"] == metrics["recall"] == 1
    assert metrics["yolov7_map50"] == pytest.approx(0.5)


def test_nothing_found_scores_zero_and_nothing_to_find_scores_nothing():
    missed = one_image([A], [], [])
    assert missed.metrics == dict.fromkeys(set(METRICS) - {"map_medium", "map_large"}, 0)
    assert list(missed.per_class) == ["ship"]
    assert one_image([], [A], [0.5]).metrics == one_image([], [], []).metrics == {}


def test_pairs_in_pieces_give_the_same_scores(random_case, monkeypatch):
    case = random_case(1)
    whole = score(*case).metrics
    monkeypatch.setattr(spatial, "_PAIRS_AT_ONCE", 7)
    assert score(*case).metrics == whole
