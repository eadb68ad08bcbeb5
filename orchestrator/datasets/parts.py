"""A dataset as trials receive it: labels and references to images, but no pixels."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import xxhash
from numpy.typing import NDArray

from nets.errors import InputError, suggest
from nets.samples import Truth

Indices = NDArray[np.int64]
Item = TypeVar("Item")
Key = TypeVar("Key")


def digest_of(*values: object) -> str:
    """32 hex digits for a sequence of arrays and JSON values."""
    state = xxhash.xxh3_128()
    for value in values:
        data = value.tobytes() if isinstance(value, np.ndarray) else json.dumps(value).encode()
        state.update(xxhash.xxh3_128_digest(data))
    return state.hexdigest()


@dataclass(frozen=True)
class Pool:
    """The images of one store."""

    files: Sequence[str]
    """Absolute paths, or the addresses of simulated scenes."""
    contents: Sequence[str]
    """A digest of each file's bytes."""

    @cached_property
    def digest(self) -> str:
        return digest_of(self.contents)


@dataclass(frozen=True)
class Part:
    """A split, slice or extra set."""

    truth: Truth
    pool: Pool
    rows: Indices
    """Where each image is in the pool. Slices, folds and fractions share a pool, and so a store."""

    @classmethod
    def whole(cls, truth: Truth, pool: Pool) -> "Part":
        return cls(truth, pool, np.arange(len(pool.files)))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def files(self) -> list[str]:
        return pick(self.pool.files, self.rows)

    @property
    def contents(self) -> list[str]:
        return pick(self.pool.contents, self.rows)

    @cached_property
    def digest(self) -> str:
        """Of image content, boxes, classes and order; never of paths or times."""
        truth = self.truth
        return digest_of(
            self.contents, truth.classes, truth.image, truth.boxes, truth.labels, truth.crowd
        )

    def view(self, images: Indices) -> "Part":
        """The images at these ascending indices, in the same store. An index may be repeated."""
        starts = self.truth.image.searchsorted(np.arange(len(self) + 1))
        counts = np.diff(starts)[images]
        owners = np.arange(len(images)).repeat(counts)
        shifts = starts[images] - (np.cumsum(counts) - counts)
        truth = keep_boxes(self.truth, np.arange(len(owners)) + shifts[owners])
        names, sizes = pick(truth.names, images), truth.sizes[images]
        truth = replace(truth, names=names, sizes=sizes, image=owners)
        return Part(truth, self.pool, self.rows[images])

    def take(self, images: Indices) -> "Part":
        """The images at these ascending indices, with a store of their own."""
        view = self.view(images)
        return Part.whole(view.truth, Pool(view.files, view.contents))


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    source: str
    """The path, or `simulated`."""
    classes: tuple[str, ...]
    train: Part
    val: Part
    test: Part | None
    sets: dict[str, Part]
    """Named slices and extra sets, in this dataset's class indices."""
    digest: str
    """Of the training and validation splits."""
    notes: list[str]
    """Sentences for the user about what was dropped or decided."""
    audit: dict[str, Any]
    folds: tuple["Dataset", ...] = ()
    """With `data.folds`, the dataset as each fold has it. The fields above are the first's."""


def _no_data() -> Dataset:
    none, sizes = np.zeros(0, np.int64), np.zeros((0, 2), np.int64)
    boxes, crowd = np.zeros((0, 4)), np.zeros(0, bool)
    truth = Truth(
        classes=(), names=(), sizes=sizes, image=none, boxes=boxes, labels=none, crowd=crowd
    )
    empty = Part.whole(truth, Pool((), ()))
    return Dataset(
        source="",
        classes=(),
        train=empty,
        val=empty,
        test=None,
        sets={},
        digest="",
        notes=[],
        audit={},
    )


NO_DATA = _no_data()
"""Stands in where a study's trainer brings its own data."""


def pick(items: Sequence[str], indices: Indices) -> list[str]:
    return [items[index] for index in indices.tolist()]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items under their keys, in the order in which they come."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def keep_boxes(truth: Truth, keep: NDArray[np.bool_] | Indices) -> Truth:
    return replace(
        truth,
        image=truth.image[keep],
        boxes=truth.boxes[keep],
        labels=truth.labels[keep],
        crowd=truth.crowd[keep],
        difficult=None if truth.difficult is None else truth.difficult[keep],
    )


def map_classes(
    part: Part, classes: Sequence[str], mapping: Mapping[str, str | None], key: str
) -> Part:
    """`part` in the indices of `classes`, less the boxes of classes that have no counterpart.

    Names match by `mapping`, else by being equal but for case. Messages call the mapping `key`.
    """
    theirs = part.truth.classes
    targets = [_index(name, classes) for name in theirs]
    for source, target in mapping.items():
        if (position := _index(source, theirs)) < 0:
            raise InputError(f"{key}: that set has no class '{source}'. {suggest(source, theirs)}")
        targets[position] = -1 if target is None else _index(target, classes)
        if target is not None and targets[position] < 0:
            raise InputError(
                f"{key}: the model has no class '{target}'. {suggest(target, classes)}"
            )
    if max(targets) < 0:
        raise InputError(
            f"{key}: none of that set's classes ({', '.join(theirs)}) is one of the model's "
            f"({', '.join(classes)}). Map them, as in {{{theirs[0]}: {classes[0]}}}."
        )
    labels = np.array(targets)[part.truth.labels]
    truth = replace(part.truth, classes=tuple(classes), labels=labels)
    return replace(part, truth=keep_boxes(truth, labels >= 0))


def _index(name: str, names: Iterable[str]) -> int:
    alike = [(n != name, i) for i, n in enumerate(names) if n.casefold() == name.casefold()]
    return min(alike)[1] if alike else -1
