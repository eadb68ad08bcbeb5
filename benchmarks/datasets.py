"""Time `python -m orchestrator.data` and the store on simulated 256 px images. Linux only.

SAR chips are read as YOLO with given splits, and as VOC with none (the SAR-Ship dataset's form).
A fixed camera's pictures come with given splits, and the frames of a panning video with none: in
these, every image resembles many others. One chip or picture in 125 is an altered copy of a
validation image.
"""

import argparse
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from nets.images import fit
from orchestrator.datasets.simulated import SIZE, render, simulate

CHIP = 256
EVERY = 125
SETS = {
    "yolo": "Chips, given splits",
    "voc": "Chips, no splits",
    "fixed": "Fixed camera, given splits",
    "video": "Video, no splits",
}
STORE = """
import sys
from pathlib import Path
from orchestrator.datasets.load import load_dataset
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.store import open_samples
cache = Path(sys.argv[2]) / "datasets"
dataset = load_dataset(DataOptions(path=sys.argv[1]), cache)
for part in (dataset.train, dataset.val):
    open_samples(dataset, part, 256, cache)
"""
Pictures = Iterator[tuple[NDArray, NDArray]]
"""Pixels, and boxes in fractions of their sides."""


def chips(count: int) -> Pictures:
    scenes, _ = simulate({"train": count})
    for index, file in enumerate(scenes.pool.files):
        first, last = scenes.truth.image.searchsorted([index, index + 1])
        yield fit(render(file), CHIP), scenes.truth.boxes[first:last] / SIZE


def texture(rng: np.random.Generator, width: int) -> NDArray:
    return cv2.resize(rng.integers(60, 200, (CHIP // 8, width // 8), np.uint8), (width, CHIP))


def fixed_camera(count: int) -> Pictures:
    rng = np.random.default_rng(0)
    backdrop = texture(rng, CHIP)
    for _ in range(count):
        pixels = backdrop + rng.integers(0, 6, backdrop.shape, np.uint8)
        centres = rng.integers(10, CHIP - 10, (4, 2))
        for centre in centres.tolist():
            cv2.circle(pixels, centre, 9, 250, -1)
        yield np.dstack([pixels] * 3), np.hstack([centres - 9, centres + 9]) / CHIP


def video(count: int, step: int = 8) -> Pictures:
    """A pan along an endless scene, with an object every 128 px."""
    rng = np.random.default_rng(0)
    view = texture(rng, 2 * CHIP)
    for index in range(count):
        if not (x := index * step % CHIP):
            view = np.hstack([view[:, CHIP:], texture(rng, CHIP)])
        lefts = (np.array([0, 128]) - x) % CHIP
        boxes = np.array([(left, 100, left + step, 120) for left in lefts]) / CHIP
        yield np.dstack([view[:, x : x + CHIP]] * 3), boxes


def with_copies(pictures: Pictures) -> Pictures:
    """Planted copies are in turn rescaled, mirrored and cropped."""
    previous = np.zeros(0), np.zeros(0)
    for index, picture in enumerate(pictures):
        if index % EVERY == 1:
            pixels, boxes = previous
            picture = [
                (fit(fit(pixels, 200), CHIP), boxes),
                (pixels[:, ::-1], np.abs([1, 0, 1, 0] - boxes[:, [2, 1, 0, 3]])),
                (pixels[:208, :208], (boxes * CHIP / 208).clip(0, 1)),
            ][index // EVERY % 3]
        yield (previous := picture)


def write_datasets(root: Path, count: int) -> None:
    (root / "voc").mkdir(parents=True)
    for name, pictures in (
        ("yolo", with_copies(chips(count))),
        ("fixed", with_copies(fixed_camera(count))),
        ("video", video(count)),
    ):
        for index, (pixels, boxes) in enumerate(pictures):
            split = "" if name == "video" else "val" if index % 5 == 0 else "train"
            image = root / name / "images" / split / f"{index:06d}.jpg"
            label = root / name / "labels" / split / f"{index:06d}.txt"
            for file in (image, label):
                file.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(image), pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])
            rows = (f"0 {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}\n" for a, b, c, d in boxes)
            label.write_text("".join(rows))
            if name == "yolo":
                (root / "voc" / image.name).hardlink_to(image)
                objects = "".join(
                    f"<object><name>ship</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
                    f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
                    for a, b, c, d in (boxes * len(pixels)).round()
                )
                (root / f"voc/{image.stem}.xml").write_text(f"<annotation>{objects}</annotation>")


def measure(title: str, checkout: Path, *arguments: str | Path) -> str:
    """Print a table row for one Python process, start-up included, and return its output."""
    cpu_before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    private_kb = 0
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, stdout=output, cwd=checkout, env=environment)
        while process.poll() is None:
            if found := re.search(
                r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()
            ):
                private_kb = max(private_kb, int(found[1]))
            time.sleep(0.02)
        wall = time.perf_counter() - start
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before
        title += " (failed)" * bool(process.returncode)
        print(f"| {title} | {wall:.1f} | {cpu:.1f} | {private_kb / 1024:.0f} |", flush=True)
        output.seek(0)
        return output.read()


def summary(audit: dict, count: int) -> str:
    if audit["split_made"]:
        return " ".join(audit["notes"][-2:])
    flagged = {
        int(Path(p["file"]).stem)
        for p in audit["problems"]
        if "dropped" in p["message"] and p["file"].endswith(".jpg")
    }
    planted = set(range(1, count, EVERY))
    return (
        f"{len(flagged & planted)} of {len(planted)} planted copies found, "
        f"{len(flagged - planted)} other images flagged."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--sets", nargs="+", choices=[*SETS, "store"], default=[*SETS, "store"])
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the images")
    parser.add_argument(
        "--checkout", type=Path, default=Path(__file__).parents[1], help="the release to time"
    )
    args = parser.parse_args()
    summaries = []
    print("| Images | Step | Wall, s | CPU, s | Private memory, MiB |\n|--:|---|--:|--:|--:|")
    for count in args.images:
        with tempfile.TemporaryDirectory() as folder:
            root = (args.keep or Path(folder)).resolve() / str(count)
            if not root.exists():
                write_datasets(root, count)
            runs = Path(folder, "runs")
            for name in (name for name in SETS if name in args.sets):
                command = ("-m", "orchestrator.data", root / name, "--workspace", runs, "--json")
                for step in ("first", "second"):
                    text = measure(
                        f"{count:,} | {SETS[name]}, {step} read", args.checkout, *command
                    )
                if text:
                    summaries.append(f"{SETS[name]}: {summary(json.loads(text), count)}")
                if name == "yolo" and "store" in args.sets:
                    title = f"{count:,} | Read again and build the store"
                    measure(title, args.checkout, "-c", STORE, root / name, runs)
                shutil.rmtree(runs)
    print("", *summaries, sep="\n")


if __name__ == "__main__":
    main()
