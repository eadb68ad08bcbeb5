"""The loss, NMS and scoring on one image of more and more boxes: CPU time and added peak memory.

The boxes cover a third of the image, so they shrink as they multiply, unless --side fixes them.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable

import numpy as np
import torch

from nets.config import LossConfig
from nets.evaluation.detections import Detections
from nets.evaluation.metrics import score
from nets.evaluation.nms import suppress
from nets.losses.yolo import YoloLoss
from nets.models.layout import yolov7
from nets.samples import Targets, Truth

SIZE, CLASSES, COPIES = 640, 3, 10
STRIDES = (8, 16, 32)
Work = Callable[[], object]


def loss(boxes: np.ndarray, labels: np.ndarray) -> Work:
    """The forward pass of the whole loss, with SimOTA and the default anchors."""
    anchors = torch.tensor(yolov7("yolov7", 1, [3, 4, 5]).anchors, dtype=torch.float32)
    criterion = YoloLoss(
        LossConfig(), anchors=anchors, strides=STRIDES, classes=CLASSES, image_size=SIZE
    )
    outputs = [torch.randn(1, 3, SIZE // s, SIZE // s, 5 + CLASSES) / 2 for s in STRIDES]
    targets = Targets(image=np.zeros_like(labels), boxes=boxes, labels=labels)
    return lambda: criterion(outputs, targets)


def nms(boxes: np.ndarray, labels: np.ndarray) -> Work:
    """Ten shaken copies of each box, with no cap."""
    copies = torch.from_numpy(boxes).repeat(COPIES, 1)
    copies += torch.randn_like(copies) * (copies[:, 2:3] - copies[:, :1]) / 20
    scores = torch.eye(CLASSES)[labels].repeat(COPIES, 1) * torch.rand(len(copies), 1)
    return lambda: suppress(copies[None], scores[None], 0.001)


def scoring(boxes: np.ndarray, labels: np.ndarray) -> Work:
    """Every metric, for one exact detection of each box."""
    image = np.zeros_like(labels)
    truth = Truth(
        classes=tuple(map(str, range(CLASSES))),
        names=["dense"],
        sizes=np.full((1, 2), SIZE),
        image=image,
        boxes=boxes.astype(np.float64),
        labels=labels,
        crowd=image > 0,
    )
    found = Detections(
        image=image, boxes=boxes, scores=np.linspace(1, 0.5, len(boxes)), labels=labels
    )
    return lambda: score(truth, found)


def measured(task: Callable[..., Work], count: int, side: float | None) -> str:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    sides = (side or SIZE / (3 * count) ** 0.5) * rng.uniform(0.7, 1.3, (count, 2))
    corners = rng.random((count, 2)) * (SIZE - sides)
    work = task(np.float32(np.hstack([corners, corners + sides])), rng.integers(0, CLASSES, count))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds: list[float] = []
    while len(seconds) < 2 or sum(seconds) < 1:
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return f"{task.__name__}, {count} boxes: {min(seconds) * 1000:.1f} ms, {added:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", nargs="+", type=int, default=[50, 500, 5000])
    parser.add_argument("--side", type=float, help="the boxes' mean side in pixels")
    args = parser.parse_args()
    for task in loss, nms, scoring:
        for count in args.counts:
            with multiprocessing.get_context("fork").Pool(1) as pool:  # Its own peak memory.
                print(pool.apply(measured, (task, count, args.side)))


if __name__ == "__main__":
    main()
