"""Time per batch when the image store is not in memory, with a pause in place of the GPU's step.

The tiles are copied as they are for a GPU. The store is dropped from the page cache before each
cold run, so it must be on a real disk. Linux only.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from nets.config import AugmentConfig
from nets.samples import Samples, Truth
from nets.training.layout import Composer
from nets.training.readahead import reading_ahead
from orchestrator.datasets.cache import save_batches
from orchestrator.datasets.store import BATCH_BYTES, SCHEMA, StoredImages

SIDE, BATCH = 640, 16


def samples_of(path: Path, count: int) -> Samples:
    truth = Truth(
        classes=("object",),
        names=list(map(str, range(count))),
        sizes=np.full((count, 2), SIDE),
        image=np.arange(count),
        boxes=np.tile([100.0, 100, 200, 200], (count, 1)),
        labels=np.zeros(count, np.int64),
        crowd=np.zeros(count, bool),
    )
    return Samples(truth=truth, images=StoredImages(path, np.arange(count)), image_size=SIDE)


def run(samples: Samples, batches: int, step_seconds: float, ahead: bool) -> dict[str, float]:
    composer, buffer = Composer(samples, AugmentConfig()), np.empty((SIDE, SIDE, 3), np.uint8)

    def images_of(number: int) -> list[np.ndarray]:
        rng = np.random.default_rng(number)
        layout = composer.compose(rng.integers(len(samples.images), size=BATCH), rng)
        return [samples.images[tile[1]] for tile in layout.tiles]

    start, cpu = time.perf_counter(), time.process_time()
    for number in reading_ahead(range(batches), images_of) if ahead else range(batches):
        for image in images_of(number):
            buffer[:] = image
        time.sleep(step_seconds)
    seconds = {"ms": time.perf_counter() - start, "cpu_ms": time.process_time() - cpu}
    return {key: round(1000 * value / batches, 1) for key, value in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=4000)
    parser.add_argument("--batches", type=int, default=20)
    parser.add_argument("--step-ms", type=float, default=47)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="where the store goes")
    args = parser.parse_args()
    pixels = np.random.default_rng(0).bytes(3 * SIDE**2)
    rows = BATCH_BYTES // len(pixels)
    chunk = pa.record_batch([[SIDE] * rows, [SIDE] * rows, [pixels] * rows], SCHEMA)
    with tempfile.TemporaryDirectory(dir=args.cache) as cache:
        save_batches(
            path := Path(cache, "store.arrow"), SCHEMA, [chunk] * (args.images // rows + 1)
        )
        for ahead in (False, True) * args.repeats:
            samples = samples_of(path, args.images)
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for cold in (True, False):
                times = run(samples, args.batches, args.step_ms / 1000, ahead)
                print(json.dumps({"read_ahead": ahead, "cold": cold, **times}), flush=True)
            del samples  # Mapped pages cannot be dropped.


if __name__ == "__main__":
    main()
