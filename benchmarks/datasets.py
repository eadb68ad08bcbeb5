"""Time `python -m orchestrator.data` and the store on simulated 256 px chips. Linux only.

Each size is read as YOLO with given splits, and as VOC with none (the SAR-Ship dataset's form).
One training image in 100 is a rescaled, recompressed copy of a validation image.
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

from nets.images import fit
from orchestrator.datasets.simulated import SIZE, render, simulate

CHIP = 256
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


def write_datasets(root: Path, count: int) -> set[str]:
    """Write `root/yolo` and `root/voc`, and return the file names of the planted copies."""
    scenes, _ = simulate("train", count)
    for folder in ("images/train", "images/val", "labels/train", "labels/val"):
        (root / "yolo" / folder).mkdir(parents=True)
    (root / "voc").mkdir()
    planted = set()
    for index in range(count):
        split, name = "val" if index % 5 == 0 else "train", f"{index:06d}"
        is_copy = index % 125 == 1
        scene = index - is_copy
        pixels = fit(render(scenes.pool.files[scene]), CHIP)
        if is_copy:
            pixels = fit(fit(pixels, 200), CHIP)
            planted.add(f"{name}.jpg")
        image = root / f"yolo/images/{split}/{name}.jpg"
        cv2.imwrite(str(image), pixels, [cv2.IMWRITE_JPEG_QUALITY, 70 if is_copy else 90])
        (root / "voc" / image.name).hardlink_to(image)
        first, last = scenes.truth.image.searchsorted([scene, scene + 1])
        boxes = scenes.truth.boxes[first:last] / SIZE
        rows = (f"0 {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}\n" for a, b, c, d in boxes)
        (root / f"yolo/labels/{split}/{name}.txt").write_text("".join(rows))
        objects = (
            f"<object><name>ship</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
            f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
            for a, b, c, d in (boxes * CHIP).round()
        )
        (root / f"voc/{name}.xml").write_text(f"<annotation>{''.join(objects)}</annotation>")
    return planted


def measure(title: str, *arguments: str | Path) -> str:
    """Print a table row for one Python process, start-up included, and return its output."""
    cpu_before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    private_kb = 0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *arguments], stdout=output)
        while process.poll() is None:
            if found := re.search(
                r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()
            ):
                private_kb = max(private_kb, int(found[1]))
            time.sleep(0.02)
        if process.returncode:
            sys.exit(f"{title} failed")
        wall = time.perf_counter() - start
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before
        print(f"| {title} | {wall:.1f} | {cpu:.1f} | {private_kb / 1024:.0f} |", flush=True)
        output.seek(0)
        return output.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[4_400, 44_000])
    summaries = []
    counts = parser.parse_args().images
    print("| Images | Step | Wall, s | CPU, s | Private memory, MiB |\n|--:|---|--:|--:|--:|")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            planted = write_datasets(root, count)
            audits = {}
            for layout in ("yolo", "voc"):
                command = ("-m", "orchestrator.data", root / layout, "--workspace", root / "runs")
                for step in ("first", "second"):
                    title = f"{count:,} | {layout.upper()}, {step} read"
                    audits[layout] = json.loads(measure(title, *command, "--json"))
            measure(
                f"{count:,} | Read and build the store", "-c", STORE, root / "yolo", root / "runs"
            )
        flagged = {Path(p["file"]).name for p in audits["yolo"]["problems"] if "copy" in p["kind"]}
        summaries.append(
            f"{count:,} images: {len(flagged & planted)} of {len(planted)} planted copies found, "
            f"{len(flagged - planted)} other images flagged."
        )
    print("", *summaries, sep="\n")


if __name__ == "__main__":
    main()
