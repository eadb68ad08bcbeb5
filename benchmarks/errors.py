"""Compare the cost of each kind of error with tidecv's and hotcoco's, on a study's detections.

tidecv is no dependency: `pip install tidecv` first.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from time import process_time

import numpy as np
from numpy.typing import NDArray

from nets.evaluation.detections import Detections
from nets.evaluation.errors import Kind, find_errors
from nets.evaluation.overlaps import places_in_group
from nets.samples import Truth
from orchestrator.analysis.evidence import Evidence
from orchestrator.study.record import Study
from orchestrator.workspace import Workspace

NAMES = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")
"""What both libraries call each `Kind`."""


def ours(truth: Truth, found: Detections) -> NDArray:
    return find_errors(truth, found).costs(np.ones((1, len(truth.names)), np.int32))[0]


def _rows(boxes: Truth | Detections, last: NDArray) -> Iterator[tuple]:
    corners = boxes.boxes.astype(float)
    sides = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    return zip(*(each.tolist() for each in (boxes.image, boxes.labels, sides, last)), strict=True)


def by_hotcoco(truth: Truth, found: Detections) -> NDArray:
    from hotcoco import COCO, COCOeval

    annotations = [
        {"id": n, "image_id": image, "category_id": label, "bbox": box}
        | {"area": box[2] * box[3], "iscrowd": crowd}
        for n, (image, label, box, crowd) in enumerate(_rows(truth, truth.crowd.astype(int)), 1)
    ]
    images = [{"id": n, "width": w, "height": h} for n, (w, h) in enumerate(truth.sizes.tolist())]
    classes = [{"id": n, "name": name} for n, name in enumerate(truth.classes)]
    labels = COCO({"images": images, "categories": classes, "annotations": annotations})
    results = [
        {"image_id": image, "category_id": label, "bbox": box, "score": score}
        for image, label, box, score in _rows(found, found.scores)
    ]
    evaluation = COCOeval(labels, labels.load_res(results), "bbox")
    evaluation.evaluate()
    costs = evaluation.tide_errors()["delta_ap"]
    return np.array([costs[name] for name in NAMES])


def by_tidecv(truth: Truth, found: Detections, per_image: int | None = None) -> NDArray:
    """With `per_image`, it keeps that many boxes of an image. Otherwise COCO's 100 of a class."""
    from tidecv import TIDE, Data

    if per_image is None:
        found = found[np.argsort(-found.scores, kind="stable")]
        found = found[places_in_group(found.image * len(truth.classes) + found.labels) < 100]
    labels, results = Data("labels", max_dets=per_image or len(found)), Data("results")
    for image in range(len(truth.names)):
        labels.add_image(image, str(image))
    for image, label, box, crowd in _rows(truth, truth.crowd):
        (labels.add_ignore_region if crowd else labels.add_ground_truth)(image, label, box)
    for image, label, box, score in _rows(found, found.scores):
        results.add_detection(image, label, score, box)
    (tide := TIDE()).evaluate(labels, results, mode=TIDE.BOX)
    return np.array([tide.get_main_errors()["results"][name] for name in NAMES]) / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="a study whose trials left detections")
    parser.add_argument("--workspace", type=Path, default=Path("runs"))
    args = parser.parse_args()
    workspace = Workspace(args.workspace)
    evidence = Evidence(study := Study.load(workspace, args.name), workspace)
    cases = [
        (evidence.validation(trial.fold).part.truth, found)
        for trial in study.trials
        if (found := evidence.detections(trial))
    ]
    ways = {
        "ours": ours,
        "hotcoco": by_hotcoco,
        "tidecv": by_tidecv,
        "tidecv, 100 an image": lambda truth, found: by_tidecv(truth, found, 100),
    }
    print(f"{len(cases)} trials. The largest gap to ours, in points:", *(k.name for k in Kind))
    costs = {}
    for name, way in ways.items():
        way(*cases[0])  # It imports its library.
        began = process_time()
        costs[name] = 100 * np.array([way(*case) for case in cases])
        gaps = np.abs(costs[name] - costs["ours"]).max(0)
        print(f"{name}: {gaps.round(4)}, {(process_time() - began) / len(cases):.3f} s a trial")


if __name__ == "__main__":
    main()
