"""The whole `predict` command on one image and on many, beside a peer's.

In --peer, {images} is a folder of images and {folder} an empty one. Give it the same weights and
image size, a confidence of 0.25, and have it write its boxes but draw nothing.
"""

import argparse
import shutil
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.measure import CORES, filled, measure, module, show, show_ratio
from orchestrator.inference.files import find_images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a weights file")
    parser.add_argument("images", type=Path, help="a folder, whose images are repeated as needed")
    parser.add_argument("--counts", nargs="+", type=int, default=[1, 2000])
    parser.add_argument("--threads", type=int, default=CORES, help="for each side")
    parser.add_argument("--peer", metavar="COMMAND")
    args = parser.parse_args()
    sources = find_images([args.images])
    for count in args.counts:
        with tempfile.TemporaryDirectory() as images, tempfile.TemporaryDirectory() as folder:
            for number, source in enumerate(islice(cycle(sources), count)):
                shutil.copyfile(source, Path(images, f"{number}{source.suffix}"))
            options = "--confidence", 0.25, "--out", Path(images, "boxes.json")
            command = module("orchestrator.predict", args.model, images, *options)
            ours = show(f"here on {count}", measure(command, args.threads).figures())
            if args.peer:
                run = measure(filled(args.peer, images=images, folder=folder), args.threads)
                show_ratio(f"here on {count}", ours, show(f"peer on {count}", run.figures()))


if __name__ == "__main__":
    main()
