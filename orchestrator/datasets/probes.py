"""Decoding each image once, to learn its content digest, its size and what it looks like."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from nets.errors import InputError
from nets.images import MAX_IMAGE_BYTES, Decoded, decode
from orchestrator.datasets.cache import load_table, save_batches
from orchestrator.datasets.duplicates import FINGERPRINT_BYTES, fingerprint
from orchestrator.datasets.folders import read_bytes, stamp
from orchestrator.datasets.parallel import in_parallel
from orchestrator.datasets.problems import raise_all

SCHEMA = pa.schema(
    {
        "stamp": pa.string(),
        "content": pa.string(),
        "width": pa.int64(),
        "height": pa.int64(),
        "orientation": pa.int64(),
        "flaw": pa.string(),
        "fingerprint": pa.binary(FINGERPRINT_BYTES),
    }
)


@dataclass(frozen=True)
class Probes:
    contents: list[str]
    sizes: NDArray[np.int64]
    orientations: NDArray[np.int64]
    flaws: list[str]
    fingerprints: NDArray[np.int8]


def content_digest(data: bytes, image: Decoded) -> str:
    """Of a file's bytes and, where releases have decoded those differently, of the way."""
    return xxhash.xxh3_128_hexdigest(data, seed=int(image.stretched_colour))


def _probe(file: str) -> tuple[str, int, int, int, str, bytes] | InputError:
    try:
        data = read_bytes(file, MAX_IMAGE_BYTES)
        image = decode(data, file)
    except InputError as error:
        return InputError(str(error))  # Without the traceback, which holds the file's bytes.
    height, width, _ = image.pixels.shape
    looks = fingerprint(image.pixels).tobytes()
    return content_digest(data, image), width, height, image.orientation, image.flaw, looks


def probe_images(files: Sequence[str], path: Path, progress: bool) -> Probes:
    """Only files that changed since the table at `path` was written are decoded."""
    stamps = [stamp(file) for file in files]
    table = load_table(path) or SCHEMA.empty_table()
    known = table["stamp"].to_pylist()
    if known != stamps:
        rows = {key: row for row, key in enumerate(known)}
        new = {key: file for key, file in zip(stamps, files, strict=True) if key not in rows}
        results = in_parallel(_probe, list(new.values()), "Reading images", progress)
        records: list[dict[str, object]] = []
        errors = []
        for key, result in zip(new, results, strict=True):
            if isinstance(result, InputError):
                errors.append(result)
            else:
                rows[key] = len(known) + len(records)
                records.append(dict(zip(SCHEMA.names, (key, *result), strict=True)))
        table = pa.concat_tables([table, pa.Table.from_pylist(records, SCHEMA)])
        table = table.take(pa.array([rows[key] for key in stamps if key in rows], pa.int64()))
        # Saved before any error is raised, so that fixing one image does not repeat the rest.
        save_batches(path, SCHEMA, table.combine_chunks().to_batches())
        raise_all(errors)
    column = table["fingerprint"]
    column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    fingerprints = np.frombuffer(column.buffers()[1], np.int8, len(files) * FINGERPRINT_BYTES)
    return Probes(
        table["content"].to_pylist(),
        np.column_stack([table["width"].to_numpy(), table["height"].to_numpy()]),
        table["orientation"].to_numpy(),
        table["flaw"].to_pylist(),
        fingerprints.reshape(len(files), FINGERPRINT_BYTES),
    )
