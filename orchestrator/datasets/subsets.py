"""The part of a study's data that one trial gets: its dataset, its fold and its fraction."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.parts import Dataset, digest_of
from orchestrator.datasets.strata import stratified_order

_MADE: "WeakKeyDictionary[Dataset, dict[Subset, Dataset]]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Subset:
    """It is sent with a task in place of the images, and gives the same ones on every node."""

    dataset: str = ""
    """Its name, in a study of several."""
    fold: int = 0
    fraction: float = 1.0
    seed: int = 0
    """It chooses the fraction's images."""
    repeated: bool = False
    """The fraction's images are repeated until they are as many as the whole training split."""

    def with_fraction(self, options: DataOptions, seed: int) -> "Subset":
        """What a trial of these options and this seed gets. The whole is the same for all seeds."""
        if options.fraction == 1:
            return self
        seed = seed if options.fraction_seed is None else options.fraction_seed
        return replace(self, fraction=options.fraction, seed=seed, repeated=options.equal_updates)

    def images(self, whole: int) -> int:
        """How many it takes of so many training images."""
        return max(round(self.fraction * whole), 1)

    def of(self, whole: Dataset) -> Dataset:
        dataset = whole.folds[self.fold] if whole.folds else whole
        if (count := self.images(len(dataset.train))) >= len(dataset.train):
            return dataset
        made = _MADE.setdefault(whole, {})
        if self not in made:
            chosen = stratified_order(dataset.train.truth, self.seed)[:count]
            chosen = np.resize(chosen, len(dataset.train) if self.repeated else count)
            train = dataset.train.view(np.sort(chosen))
            digest = digest_of(train.digest, dataset.val.digest)
            made[self] = replace(dataset, train=train, digest=digest)
        return made[self]
