"""The images of a dataset and its extra sets under one numbering, as the leak search sees them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.corpus import Corpus
from orchestrator.datasets.duplicates import Fingerprints
from orchestrator.datasets.looks import Looks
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
        self.looks = Looks.joined([corpus.looks for corpus in corpora])

    @cached_property
    def digest(self) -> str:
        """Of all that the search reads."""
        return digest_of(self.names, [part.digest for part in self._parts])

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return self.looks.fingerprints()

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
