"""Decoding each image once, to learn its content digest, its size and what it looks like."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from nets.errors import InputError
from nets.images import MAX_IMAGE_BYTES, Decoded, decode
from orchestrator.datasets.alignment import SIDE, thumbnail
from orchestrator.datasets.cache import load_table, save_batches
from orchestrator.datasets.duplicates import FINGERPRINT_BYTES, fingerprint
from orchestrator.datasets.folders import read_bytes
from orchestrator.datasets.landmarks import COUNT, LANDMARK, find_landmarks
from orchestrator.datasets.parallel import in_chunks, small_images
from orchestrator.datasets.problems import raise_all

BATCH = 1024
HELD_PIXELS = 1 << 22
LOOKS = {
    "fingerprint": pa.binary(FINGERPRINT_BYTES),
    "landmarks": pa.binary(COUNT * LANDMARK.itemsize),
    "thumbnail": pa.binary(SIDE * SIDE),
}
"""What is kept of each image's pixels for the search for copies."""
SCHEMA = pa.schema(
    {
        "stamp": pa.string(),
        "content": pa.string(),
        "width": pa.int64(),
        "height": pa.int64(),
        "orientation": pa.int64(),
        "flaw": pa.string(),
        **LOOKS,
    }
)


@dataclass(frozen=True)
class Probes:
    contents: list[str]
    sizes: NDArray[np.int64]
    orientations: NDArray[np.int64]
    flaws: list[str]
    looks: pa.Table
    """The columns of `LOOKS`. They are memory-mapped, so only what is asked for is read."""


def content_digest(data: bytes, image: Decoded) -> str:
    """Of a file's bytes and, where releases have decoded those differently, of the way."""
    return xxhash.xxh3_128_hexdigest(data, seed=int(image.stretched_colour))


def _probe(files: Sequence[str]) -> Iterator[tuple[object, ...] | InputError]:
    """Each step runs on several small images in turn, which keeps its code in the CPU's cache."""
    rows: list[tuple[object, ...] | InputError] = []
    greys: list[NDArray] = []
    for count, file in enumerate(files, 1):
        try:
            data = read_bytes(file, MAX_IMAGE_BYTES)
            image = decode(data, file)
        except InputError as error:
            rows.append(InputError(str(error)))  # The traceback would hold the file's bytes.
        else:
            height, width, _ = image.pixels.shape
            rows.append((content_digest(data, image), width, height, image.orientation, image.flaw))
            greys.append(cv2.cvtColor(image.pixels, cv2.COLOR_RGB2GRAY))
        if count == len(files) or sum(grey.size for grey in greys) > HELD_PIXELS:
            steps = (fingerprint, find_landmarks, thumbnail)
            looks = zip(*([step(grey).tobytes() for grey in greys] for step in steps), strict=True)
            yield from (row if isinstance(row, InputError) else row + next(looks) for row in rows)
            rows, greys = [], []


def probe_images(files: Sequence[str], stamps: list[str], path: Path, progress: bool) -> Probes:
    """Only files whose `stamps` are not in the table at `path` are decoded."""
    table = load_table(path)
    if table is None or table["stamp"].to_pylist() != stamps:
        errors: list[InputError] = []
        rows = _rows(files, stamps, table or SCHEMA.empty_table(), errors, progress)
        batches = iter(lambda: list(islice(rows, BATCH)), [])
        # Saved before any error is raised, so that fixing one image does not repeat the rest.
        with small_images():
            save_batches(path, SCHEMA, (pa.RecordBatch.from_pylist(b, SCHEMA) for b in batches))
        raise_all(errors)
        table = load_table(path)
    assert table is not None
    return Probes(
        table["content"].to_pylist(),
        np.column_stack([table["width"].to_numpy(), table["height"].to_numpy()]),
        table["orientation"].to_numpy(),
        table["flaw"].to_pylist(),
        table.select(list(LOOKS)),
    )


def _rows(
    files: Sequence[str],
    stamps: list[str],
    known: pa.Table,
    errors: list[InputError],
    progress: bool,
) -> Iterator[dict[str, object]]:
    """A row for each file that is known or can be decoded. The others add to `errors`."""
    rows = {key: row for row, key in enumerate(known["stamp"].to_pylist())}
    new = [file for key, file in zip(stamps, files, strict=True) if key not in rows]
    results = in_chunks(_probe, new, "Reading images", progress)
    for key in stamps:
        if key in rows:
            yield known.slice(rows[key], 1).to_pylist()[0]
        elif isinstance(result := next(results), InputError):
            errors.append(result)
        else:
            yield dict(zip(SCHEMA.names, (key, *result), strict=True))
    next(results, None)  # Closes the progress bar.
