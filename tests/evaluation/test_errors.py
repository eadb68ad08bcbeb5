from dataclasses import replace

import numpy as np
import pytest
from hotcoco import COCO, COCOeval

from nets.evaluation.detections import Detections
from nets.evaluation.errors import Kind, find_errors
from nets.samples import Truth
from orchestrator.datasets.parts import Part, Pool, keep_boxes

A, B, C = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]


def ours(truth, found):
    return find_errors(truth, found).costs(np.ones((1, len(truth.names)), np.int32))[0]


def rows(boxes, last):
    corners = boxes.boxes.astype(float)
    sides = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    return zip(*(each.tolist() for each in (boxes.image, boxes.labels, sides, last)), strict=True)


def by_hotcoco(truth, found):
    annotations = [
        {"id": n, "image_id": image, "category_id": label, "bbox": box}
        | {"area": box[2] * box[3], "iscrowd": crowd}
        for n, (image, label, box, crowd) in enumerate(rows(truth, truth.crowd.astype(int)), 1)
    ]
    images = [{"id": n, "width": w, "height": h} for n, (w, h) in enumerate(truth.sizes.tolist())]
    classes = [{"id": n, "name": name} for n, name in enumerate(truth.classes)]
    labels = COCO({"images": images, "categories": classes, "annotations": annotations})
    results = [
        {"image_id": image, "category_id": label, "bbox": box, "score": score}
        for image, label, box, score in rows(found, found.scores)
    ]
    evaluation = COCOeval(labels, labels.load_res(results), "bbox")
    evaluation.evaluate()
    costs = evaluation.tide_errors()["delta_ap"]
    return np.array([costs[name] for name in ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")])


def case(targets, boxes):
    """One image, from rows of label and box. The boxes come in order of falling score."""
    labels, corners = zip(*targets, strict=True)
    truth = Truth(
        classes=("a", "b"),
        names=["only"],
        sizes=np.array([[99, 99]]),
        image=np.zeros(len(labels), int),
        boxes=np.array(corners, float),
        labels=np.array(labels),
        crowd=np.zeros(len(labels), bool),
    )
    return truth, Detections(
        image=np.zeros(len(boxes), int),
        boxes=np.array([box for _, box in boxes], float).reshape(-1, 4),
        scores=np.linspace(0.9, 0.1, len(boxes)),
        labels=np.array([label for label, _ in boxes], int),
    )


@pytest.mark.parametrize(
    ("kind", "boxes", "cost"),
    [
        (Kind.CLASSIFICATION, [(0, A), (1, C), (1, B)], 50 / 101),
        (Kind.LOCALISATION, [(0, A), (1, C), (0, [20, 0, 99, 10])], 50 / 101),
        (Kind.BOTH, [(0, A), (0, [40, 0, 43, 10]), (0, B), (1, C)], 50 / 303),
        (Kind.DUPLICATE, [(0, A), (0, A), (0, B), (1, C)], 50 / 303),
        (Kind.BACKGROUND, [(0, A), (0, [60, 60, 70, 70]), (0, B), (1, C)], 50 / 303),
        (Kind.MISSED, [(0, A), (1, C)], 50 / 101),
        (Kind.MISSED, [(1, C)], 1),
        (Kind.MISSED, [], 2),
    ],
)
def test_one_error_costs_only_its_own_kind(kind, boxes, cost):
    costs = ours(*case([(0, A), (0, B), (1, C)], boxes))
    assert costs == pytest.approx(np.eye(len(Kind))[kind] * cost / 2)


@pytest.mark.parametrize("seed", range(30))
def test_costs_equal_hotcocos(random_case, seed):
    truth, found = random_case(seed, images=12, crowd=0.1 * (seed % 2), ties=False)
    errors, kinds = find_errors(truth, found), slice(None)
    # Unlike tidecv and us, hotcoco takes a crowd for an object when it names a false box's kind.
    expected = by_hotcoco(keep_boxes(truth, ~truth.crowd), errors.found if seed % 2 else found)
    if set(truth.labels[~truth.crowd]) != set(truth.labels[~truth.crowd & ~errors.missed]):
        kinds = slice(Kind.MISSED)  # hotcoco charges nothing for a class that is wholly missed.
    assert ours(truth, found)[kinds] == pytest.approx(expected[kinds], abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_a_weight_counts_as_so_many_copies_of_the_image(random_case, seed):
    truth, found = random_case(seed, ties=False)
    counts = np.random.default_rng(seed).integers(1, 4, len(truth.names))
    images = np.arange(len(counts)).repeat(counts)
    copies = Detections.joined(
        [
            replace(own, image=np.full(len(own), place))
            for place, own in enumerate(found[found.image == image] for image in images)
        ]
    )
    repeated = Part.whole(truth, Pool(truth.names, truth.names)).view(images).truth
    assert find_errors(truth, found).costs(counts[None])[0] == pytest.approx(ours(repeated, copies))
