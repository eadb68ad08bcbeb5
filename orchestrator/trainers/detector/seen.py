"""Which of a dataset's images a model has been trained or validated on."""

from collections.abc import Iterable

import numpy as np
import xxhash
from numpy.typing import NDArray

from nets.errors import InputError
from nets.models.weights import Seen
from orchestrator.datasets.parts import Dataset


def _marks(contents: Iterable[str]) -> tuple[str, ...]:
    return tuple(xxhash.xxh3_64_hexdigest(content.encode()) for content in contents)


def seen_in(dataset: Dataset, earlier: Seen | None) -> Seen:
    """What a model has seen once it has trained on `dataset`, starting from an `earlier` one."""
    parts = {"train": dataset.train, "val": dataset.val, "test": dataset.test}
    splits = {name: _marks(part.contents) for name, part in parts.items() if part}
    if earlier:
        splits["train"] = tuple(dict.fromkeys(splits["train"] + earlier.splits["train"]))
    return Seen(splits=splits, split_made=dataset.audit["split_made"])


def in_split(seen: Seen, split: str, contents: Iterable[str]) -> NDArray[np.bool_]:
    """For each image's content digest, whether the model had that image in `split`."""
    members = set(seen.splits.get(split, ()))
    return np.array([mark in members for mark in _marks(contents)], bool)


def refuse_trained_on(seen: Seen, dataset: Dataset, name: str) -> None:
    """Starting weights that know the held-out images would leak them into every trial."""
    for split, part in ({"val": dataset.val, "test": dataset.test} | dataset.sets).items():
        if part and (count := in_split(seen, "train", part.contents).sum()):
            raise InputError(
                f"model.weights: {name} was trained on {count} of the {len(part)} images in "
                f"{split}, which would inflate the scores. Split the data as for that model, or "
                "accept it with data.duplicates=keep."
            )
