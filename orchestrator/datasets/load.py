"""From options to a dataset."""

from pathlib import Path

from orchestrator.datasets.options import SPLITS, DataOptions
from orchestrator.datasets.parts import Dataset, digest_of
from orchestrator.datasets.simulated import simulate


def load_dataset(options: DataOptions, cache: Path) -> Dataset:
    (train, _), (val, inshore), (test, _) = (
        simulate(split, getattr(options.simulated, split)) for split in SPLITS
    )
    return Dataset(
        source="simulated",
        classes=train.truth.classes,
        train=train,
        val=val,
        test=test,
        sets={"inshore": val.view(inshore)},
        digest=digest_of(train.digest, val.digest),
        notes=[],
        audit={},
    )
