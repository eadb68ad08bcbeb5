"""Decoded, resized images in a memory-mapped Arrow file that all trials on a node share."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
import pyarrow as pa
from filelock import FileLock

from nets.errors import InputError
from nets.images import Decoded, decode, fit
from nets.samples import Image, Samples
from orchestrator.datasets import simulated
from orchestrator.datasets.cache import load_table, save_batches, writing
from orchestrator.datasets.parallel import in_parallel
from orchestrator.datasets.parts import Dataset, Indices, Part, Pool
from orchestrator.datasets.probes import content_digest

SCHEMA = pa.schema({"height": pa.int32(), "width": pa.int32(), "pixels": pa.large_binary()})
BATCH_BYTES = 32 << 20


class StoredImages(Sequence[Image]):
    """Read-only views of a store's pixels. Pickling sends the path, not the pixels."""

    def __init__(self, path: Path, rows: Indices) -> None:
        table = load_table(path)
        if table is None:
            raise FileNotFoundError(path)
        self._path, self._rows = path, rows
        # Arrow's own scalars copy their bytes, so images are cut out of the mapped buffers.
        chunks = table["pixels"].chunks
        self._buffers = [chunk.buffers()[2] for chunk in chunks]
        starts = [np.frombuffer(chunk.buffers()[1], np.int64, len(chunk)) for chunk in chunks]
        self._places = np.column_stack(
            [
                np.repeat(np.arange(len(chunks)), [len(chunk) for chunk in chunks]),
                np.concatenate(starts),
                table["height"].to_numpy(),
                table["width"].to_numpy(),
            ]
        )[rows]

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Image: ...
    @overload
    def __getitem__(self, index: slice) -> list[Image]: ...
    def __getitem__(self, index: int | slice) -> Image | list[Image]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        chunk, start, height, width = self._places[index].tolist()
        pixels = np.frombuffer(self._buffers[chunk], np.uint8, height * width * 3, start)
        return pixels.reshape(height, width, 3)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredImages, (self._path, self._rows)


def open_samples(
    dataset: Dataset, part: Part, image_size: int, cache: Path, progress: bool = False
) -> Samples:
    """`open_part` for one of a dataset's parts, naming the dataset if its files are gone."""
    try:
        return open_part(part, image_size, cache, progress)
    except InputError as error:
        raise InputError(f"dataset {dataset.source}: {error}") from None


def open_part(part: Part, image_size: int, cache: Path, progress: bool = False) -> Samples:
    """The part's images and labels. The first caller builds the store while the others wait."""
    path = cache / "stores" / f"{part.pool.digest}-{image_size}.arrow"
    if load_table(path) is None:
        with writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if load_table(path) is None:
                    _build(path, part, image_size, progress)
    return Samples(truth=part.truth, images=StoredImages(path, part.rows), image_size=image_size)


def original_image(pool: Pool, row: int) -> Image:
    return original_file(pool, row)[1].pixels


def original_file(pool: Pool, row: int) -> tuple[bytes, Decoded]:
    """An image's bytes, which a simulated scene lacks, and its pixels."""
    file = pool.files[row]
    if file.startswith(simulated.PREFIX):
        return b"", Decoded(simulated.render(file))
    try:
        data = Path(file).read_bytes()
    except OSError as error:
        raise InputError(
            f"{file}: {error.strerror}. Every node needs the dataset at this same path."
        ) from None
    image = decode(data, file)
    if content_digest(data, image) != pool.contents[row]:
        raise InputError(f"{file}: changed since the dataset was read. Run the command again.")
    return data, image


def _build(path: Path, part: Part, image_size: int, progress: bool) -> None:
    for abandoned in path.parent.glob(f".partial-*-{path.name}"):
        abandoned.unlink()
    rows = range(len(part.pool.files))
    aspect = (part.truth.sizes.min(1) / part.truth.sizes.max(1)).mean()
    needed, free = len(rows) * 3 * image_size**2 * aspect, shutil.disk_usage(path.parent).free
    if needed > free:
        raise InputError(
            f"{path.parent}: {len(rows)} images at {image_size} px need {needed / 1e9:.1f} GB, and "
            f"{free / 1e9:.1f} GB is free. Choose another --workspace or a smaller image size."
        )
    images = in_parallel(
        lambda row: fit(original_image(part.pool, row), image_size),
        rows,
        f"Storing images at {image_size} px",
        progress,
    )
    save_batches(path, SCHEMA, _batches(images))


def _batches(images: Iterator[Image]) -> Iterator[pa.RecordBatch]:
    for first in images:
        batch, size = [first], first.nbytes
        while size < BATCH_BYTES and (image := next(images, None)) is not None:
            batch.append(image)
            size += image.nbytes
        heights, widths, _ = zip(*(image.shape for image in batch), strict=True)
        yield pa.record_batch([heights, widths, [image.tobytes() for image in batch]], SCHEMA)
