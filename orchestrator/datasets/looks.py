"""What is kept of each image's pixels for the search for copies."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from nets.samples import Image
from orchestrator.datasets.alignment import SIDE, Thumbnail, thumbnail
from orchestrator.datasets.duplicates import FINGERPRINT_BYTES, Fingerprints, fingerprint
from orchestrator.datasets.landmarks import COUNT, LANDMARK, find_landmarks
from orchestrator.datasets.parts import Indices

COLUMNS = {
    "fingerprint": pa.binary(FINGERPRINT_BYTES),
    "landmarks": pa.binary(COUNT * LANDMARK.itemsize),
    "thumbnail": pa.binary(SIDE * SIDE),
}


def look_at(image: Image) -> tuple[bytes, ...]:
    """A value for each of `COLUMNS`."""
    grey = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)
    return tuple(look(grey).tobytes() for look in (fingerprint, find_landmarks, thumbnail))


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
        return np.frombuffer(self.table["thumbnail"][self.rows[index]].as_py(), np.uint8).reshape(
            SIDE, SIDE
        )

    def _array(self, name: str, dtype: DTypeLike) -> NDArray:
        chunks = [
            np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * chunk.type.byte_width)
            for chunk in self.table[name].chunks
        ]
        return np.concatenate(chunks).view(dtype).reshape(len(self.table), -1)[self.rows]
