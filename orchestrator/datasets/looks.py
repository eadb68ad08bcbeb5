"""What is kept of each image's pixels for the search for copies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from orchestrator.datasets.alignment import SIDE, Thumbnail, thumbnail
from orchestrator.datasets.duplicates import FINGERPRINT_BYTES, Fingerprints, fingerprint
from orchestrator.datasets.landmarks import COUNT, LANDMARK, find_landmarks
from orchestrator.datasets.parts import Indices

COLUMNS = {
    "fingerprint": pa.binary(FINGERPRINT_BYTES),
    "landmarks": pa.binary(COUNT * LANDMARK.itemsize),
    "thumbnail": pa.binary(SIDE * SIDE),
}


def look_at(greys: Sequence[NDArray]) -> Iterator[tuple[bytes, ...]]:
    """For each grey image, a value for each of `COLUMNS`."""
    looks = (fingerprint, find_landmarks, thumbnail)
    return zip(*([look(grey).tobytes() for grey in greys] for look in looks), strict=True)


@dataclass(frozen=True)
class Looks:
    """A memory-mapped table of `COLUMNS`, of which only what is asked for is read."""

    table: pa.Table
    rows: Indices
    """Each image's row."""

    @classmethod
    def joined(cls, parts: Sequence["Looks"]) -> "Looks":
        starts = np.cumsum([0, *(len(part.table) for part in parts)])
        rows = [part.rows + start for part, start in zip(parts, starts, strict=False)]
        return cls(pa.concat_tables(part.table for part in parts), np.concatenate(rows))

    def __getitem__(self, rows: Indices) -> "Looks":
        return Looks(self.table, self.rows[rows])

    def fingerprints(self) -> Fingerprints:
        return self._array("fingerprint", np.int8)

    def landmarks(self) -> NDArray[np.void]:
        return self._array("landmarks", LANDMARK)

    def thumbnail(self, index: int) -> Thumbnail:
        pixels = self._thumbnails[int(self.rows[index])].as_py()
        return np.frombuffer(pixels, np.uint8).reshape(SIDE, SIDE)

    @cached_property
    def _thumbnails(self) -> pa.ChunkedArray:
        return self.table["thumbnail"]

    def _array(self, name: str, dtype: DTypeLike) -> NDArray:
        chunks = [
            np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * chunk.type.byte_width)
            for chunk in self.table[name].chunks
        ]
        return np.concatenate(chunks).view(dtype).reshape(len(self.table), -1)[self.rows]
