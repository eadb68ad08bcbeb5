"""The images of a dataset and its extra sets under one numbering, as the leak search sees them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from orchestrator.datasets.alignment import SIDE, Thumbnail
from orchestrator.datasets.corpus import Corpus
from orchestrator.datasets.duplicates import Fingerprints
from orchestrator.datasets.landmarks import LANDMARK
from orchestrator.datasets.objects import Objects
from orchestrator.datasets.parts import Indices, digest_of


class Gallery:
    def __init__(self, corpora: Sequence[Corpus]) -> None:
        self._parts = [corpus.everything for corpus in corpora]
        self.starts = np.cumsum([0, *map(len, self._parts)])
        """The number of each corpus's first image, and then the count of all."""
        self.names = [name for part in self._parts for name in part.truth.names]
        self.files = [file for part in self._parts for file in part.pool.files]
        self.contents = [content for part in self._parts for content in part.pool.contents]
        self.sizes = np.vstack([part.truth.sizes for part in self._parts])
        self._looks = pa.concat_tables(corpus.looks for corpus in corpora)
        self._thumbnails = self._looks["thumbnail"]

    @cached_property
    def digest(self) -> str:
        """Of all that the search reads."""
        return digest_of(self.names, [part.digest for part in self._parts])

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return self._column("fingerprint").view(np.int8)

    def landmarks(self) -> NDArray[np.void]:
        return self._column("landmarks").view(LANDMARK)

    def thumbnail(self, index: int) -> Thumbnail:
        return np.frombuffer(self._thumbnails[index].as_py(), np.uint8).reshape(SIDE, SIDE)

    def _column(self, name: str) -> NDArray[np.uint8]:
        """A row of bytes for each image."""
        chunks = [
            np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * chunk.type.byte_width)
            for chunk in self._looks[name].chunks
        ]
        return np.concatenate(chunks).reshape(len(self.names), -1)

    @cached_property
    def boxes(self) -> tuple[Indices, NDArray[np.float64], Indices]:
        """Each box's image, its corners in fractions of the image's sides, and its class."""
        truths = [part.truth for part in self._parts]
        image = np.concatenate([t.image + n for t, n in zip(truths, self.starts, strict=False)])
        corners = np.vstack([truth.boxes for truth in truths]) / np.tile(self.sizes[image], 2)
        names = [np.strings.lower(np.array(truth.classes))[truth.labels] for truth in truths]
        return image, corners, np.unique(np.concatenate(names), return_inverse=True)[1]

    def objects(self, index: int) -> Objects:
        image, corners, labels = self.boxes
        own = slice(*image.searchsorted([index, index + 1]))
        return Objects(corners[own], labels[own])
