"""Digests that say when two runs are the same run."""

import hashlib
import json
from pathlib import Path

from nets.numerics import NUMERICS
from orchestrator.spaces.settings import Settings

LENGTH = 20


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]


def configuration_digest(settings: Settings, data: str, weights: str, source: str) -> str:
    """All that decides a trial but its seed. `data`, `weights` and `source` are content digests.

    `settings` has its precision resolved.
    """
    keys = settings.effective() | {"model.weights": weights}
    return digest({"keys": keys, "data": data, "source": source, "numerics": NUMERICS})


def trial_identity(configuration: str, seed: int) -> str:
    return digest([configuration, seed])
