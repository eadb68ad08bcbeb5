"""Recall and false flags of the search for copies, on copies planted in real datasets.

Of each set of images that the search links, one is used. Half of these are held out. Every image
is then altered in each way, boxes and all, and put in training under an unrelated name. A copy of a
held-out image should be dropped, and a copy of any other image should stay.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.copies import Copies
from orchestrator.datasets.corpus import read_corpus
from orchestrator.datasets.gallery import Gallery
from orchestrator.datasets.load import survey
from orchestrator.datasets.objects import Objects
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import Part
from orchestrator.datasets.simulated import simulate
from orchestrator.datasets.store import original_image

MAX_SIDE = 640


def alterations(image: NDArray, rng: np.random.Generator) -> Iterator[tuple[str, NDArray, NDArray]]:
    """Each kind, its pixels, and the 2 × 3 map from the image's pixels to them."""
    height, width = image.shape[:2]
    size, same = np.array([width, height]), np.eye(2, 3)

    def window(corner: NDArray, sides: NDArray, zoom: float = 1) -> tuple[NDArray, NDArray]:
        (x, y), (w, h) = corner.astype(int), sides.astype(int)
        part = cv2.resize(image[y : y + h, x : x + w], None, None, zoom, zoom, cv2.INTER_AREA)
        return part, np.array([[1, 0, -x], [0, 1, -y]]) * zoom

    yield "flip", image[:, ::-1], np.array([[-1, 0, width], [0, 1, 0]])
    yield "quarter turn", np.rot90(image), np.array([[0, 1, 0], [-1, 0, width]])
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(5, 45), 1)
    yield "turn by 5 to 45°", cv2.warpAffine(image, turn, (width, height)), turn
    shift = np.column_stack([np.eye(2), (rng.uniform(0.05, 0.3, 2) * size).round()])
    yield "shift by 5 to 30%", cv2.warpAffine(image, shift, (width, height)), shift
    kept = rng.uniform(0.6, 0.9)
    corner = rng.uniform(0, 1 - kept, 2) * size
    yield "crop to 60 to 90%", *window(corner, size * kept)
    yield "the crop, enlarged", *window(corner, size * kept, 1 / kept)
    yield "resize to 50%", *window(np.zeros(2), size, 0.5)
    coarse = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 30])[1]
    yield "JPEG quality 30", cv2.imdecode(coarse, cv2.IMREAD_COLOR), same
    yield "brightness ±30%", cv2.convertScaleAbs(image, alpha=rng.choice([0.7, 1.3])), same
    noisy = (image + rng.normal(0, 8, image.shape)).clip(0, 255).astype(np.uint8)
    yield "noise of 8 grey levels", noisy, same


def write(file: Path, pixels: NDArray, objects: Objects) -> None:
    size = np.tile(pixels.shape[1::-1], 2)
    boxes = (objects.boxes / size).clip(0, 1)
    rows = (
        f"{label} {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}\n"
        for label, (a, b, c, d) in zip(objects.labels, boxes, strict=True)
        if c > a and d > b
    )
    cv2.imwrite(str(file), pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])
    file.with_suffix(".txt").write_text("".join(rows))


def unrelated(path: str, cache: Path) -> tuple[Part, list[int]]:
    if path == "simulated":
        return simulate({"train": 1000})[0], list(range(1000))
    corpus = read_corpus(DataOptions(path=path), cache)
    joined = {index: {index} for index in corpus.usable.tolist()}
    for a, b in Copies(Gallery([corpus]), corpus.usable, False).among(corpus.usable).tolist():
        joined |= dict.fromkeys(both := joined[a] | joined[b], both)
    return corpus.everything, sorted({min(group) for group in joined.values()})


def measure(path: str, count: int, root: Path) -> dict[str, str]:
    rng = np.random.default_rng(0)
    part, indices = unrelated(path, root / "cache")
    chosen = rng.permutation(indices)[: 2 * count]
    planted = {}
    for split in ("train", "val"):
        (root / "data" / split).mkdir(parents=True)
    for position, index in enumerate(chosen):
        image = original_image(part.pool, index)
        scale = min(1, MAX_SIDE / max(image.shape))
        image = cv2.resize(image, None, None, scale, scale, cv2.INTER_AREA)
        own = part.truth.image == index
        objects = Objects(part.truth.boxes[own] * scale, part.truth.labels[own])
        if held_out := position % 2 == 0:
            write(root / f"data/val/{rng.bytes(8).hex()}.jpg", image, objects)
        for kind, pixels, onto in alterations(image, rng):
            name = f"{rng.bytes(8).hex()}.jpg"
            write(root / "data/train" / name, pixels, objects.mapped(onto))
            planted[name] = kind if held_out else "False flags"
    pairs = survey(DataOptions(path=str(root / "data")), root / "cache").audit["pairs"]
    found = Counter(planted[Path(pair["file"]).name] for pair in pairs)
    return {kind: f"{found[kind]} of {total}" for kind, total in Counter(planted.values()).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", help="paths, or `simulated`")
    parser.add_argument("--held-out", type=int, default=100, help="the most images to hold out")
    args = parser.parse_args()
    columns = {}
    for path in args.datasets:
        with tempfile.TemporaryDirectory() as folder:
            columns[Path(path).name] = measure(path, args.held_out, Path(folder))
    print(f"| Copy | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for kind in next(iter(columns.values())):
        print(f"| {kind} | {' | '.join(column[kind] for column in columns.values())} |")


if __name__ == "__main__":
    main()
