"""Digests that say when two runs are the same run."""

import hashlib
import json
from pathlib import Path

from pydantic import JsonValue

from nets.numerics import NUMERICS
from orchestrator.spaces.settings import Settings

LENGTH = 20
NEUTRAL: dict[str, JsonValue] = {"train.cooldown": None}
"""For a key that joins the schema after the first release: the value at which it changes nothing.

At that value it is left out of the digest, so stored trials keep their identities.
"""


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
    # `data` covers the added images by content, which some of their keys only point to.
    keys = {key: value for key, value in keys.items() if not key.startswith(("synthetic.", "gan."))}
    keys = {key: value for key, value in keys.items() if (key, value) not in NEUTRAL.items()}
    return digest({"keys": keys, "data": data, "source": source, "numerics": NUMERICS})


def trial_identity(configuration: str, seed: int) -> str:
    return digest([configuration, seed])
