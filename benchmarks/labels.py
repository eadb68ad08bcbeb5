"""How well each way of labelling generated images agrees with a judge that had no part in it.

It reads folders that `synthesize` wrote. The judge is --model, a detector trained separately, or
for simulated scenes a fixed rule: a ship is a bright, wide enough blob with dark water around it.
The judge is first scored on the real training images, and on the sources among them.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_iou

from benchmarks.measure import show
from nets.evaluation.predictor import Predictor
from nets.hardware import default_device
from nets.images import fit
from nets.models.weights import load_model
from nets.samples import Image
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import Part
from orchestrator.datasets.simulated import SIZE
from orchestrator.trainers.consingan.folder import Record, read_generated
from orchestrator.trainers.consingan.sources import scene_of

Judge = Callable[[Image], NDArray]
"""Gives boxes (M, 4) in the image's pixels."""


def bright_on_water(image: Image) -> NDArray:
    """Its constants follow how the scenes are drawn: sea to 55, land from 70, ships from 140."""
    grey = cv2.GaussianBlur(fit(image, SIZE)[..., 0].astype(np.float32), (0, 0), 0.8)
    count, regions, stats, _ = cv2.connectedComponentsWithStats((grey > 100).astype(np.uint8))
    boxes = []
    for index in range(1, count):
        blob = (regions == index).astype(np.uint8)
        near, far = (cv2.dilate(blob, np.ones((side, side), np.uint8)) for side in (5, 11))
        width, length = sorted(cv2.minAreaRect(cv2.findNonZero(blob))[1])
        if length >= 10 and width >= 3 and np.percentile(grey[far > near], 75) < 62:
            x, y, across, down = stats[index, :4]
            boxes.append([x, y, x + across, y + down])
    return np.array(boxes, np.float64).reshape(-1, 4) * max(image.shape[:2]) / SIZE


def detector(path: Path) -> Judge:
    stored = load_model(path)
    predictor = Predictor(stored.model, default_device())

    def judge(image: Image) -> NDArray:
        fitted, size = fit(image, predictor.spec.image_size), np.array([image.shape[1::-1]])
        return predictor.detect([fitted], size, stored.confidence).boxes.astype(np.float64)

    return judge


def agreement(part: Part, judge: Judge) -> dict[str, float]:
    """Of the part's labels with the judge's boxes as the truth, at IoU 0.5, classes aside."""
    hits = labelled = judged = 0
    for index in range(len(part)):
        scene = scene_of(part, index)
        theirs = judge(scene.image)
        same = box_iou(torch.from_numpy(scene.boxes), torch.from_numpy(theirs)).numpy() >= 0.5
        hits += int(same[linear_sum_assignment(same, maximize=True)].sum())
        labelled, judged = labelled + len(scene.boxes), judged + len(theirs)
    return {
        "images": len(part),
        "boxes": labelled,
        "precision": hits / max(labelled, 1),
        "recall": hits / max(judged, 1),
        "f1": 2 * hits / max(labelled + judged, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--data", help="the dataset of the sources (default: simulated scenes)")
    parser.add_argument("--model", type=Path, help="a weights file")
    parser.add_argument("--cache", type=Path, default=Path("runs/datasets"))
    args = parser.parse_args()
    if args.data and not args.model:
        parser.error("--data needs --model")
    dataset = load_dataset(DataOptions(path=args.data), args.cache)
    judge = detector(args.model) if args.model else bright_on_water
    records = [Record.read(folder) for folder in args.folders]
    sources = {origin.source for record in records for origin in record.images.values()}
    chosen = np.flatnonzero([name in sources for name in dataset.train.truth.names])
    show("real training images", agreement(dataset.train, judge))
    show("their sources", agreement(dataset.train.view(chosen), judge))
    for folder, record in zip(args.folders, records, strict=True):
        part = read_generated(folder, dataset, args.cache)[0]
        show(folder.name, agreement(part, judge) | {"rejected": record.rejected})


if __name__ == "__main__":
    main()
