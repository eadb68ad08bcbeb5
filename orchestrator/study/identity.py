"""Digests that say when two runs are the same run."""

import hashlib
import json
from pathlib import Path

LENGTH = 20
SEARCH_SEED = 1_000_000
"""Beyond any comparison's seeds, so that a finalist's luck in the search is not counted again."""


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]


def trial_identity(configuration: str, seed: int) -> str:
    return digest([configuration, seed])
