"""Digests that say when two runs are the same run."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from nets.numerics import NUMERICS
from orchestrator.study.settings import Settings

LENGTH = 20
SEARCH_SEED = 1_000_000
"""Beyond any comparison's seeds, so that a finalist's luck in the search is not counted again."""
NEUTRAL: dict[str, JsonValue] = {"train.cooldown": None}
"""For a key that joins the schema after the first release: the value at which it changes nothing.

At that value it is left out of the digest, so stored trials keep their identities.
"""


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]


def configuration_digest(
    settings: Settings,
    data: str,
    weights: str,
    source: str,
    versions: Mapping[str, str] | None = None,
    validate_every: int = 1,
) -> str:
    """All that decides a trial but its seed. `data`, `weights` and `source` are content digests.

    `settings` has its precision resolved. `versions` say what its code computes.
    Validating changes no weight: `validate_every` is for finding the trials of release 0.3.0.
    """
    keys = settings.effective() | {"model.weights": weights, "train.validate_every": validate_every}
    # `data` covers the added images by content, which some of their keys only point to.
    keys = {key: value for key, value in keys.items() if not key.startswith(("synthetic.", "gan."))}
    keys = {key: value for key, value in keys.items() if (key, value) not in NEUTRAL.items()}
    whole = {"keys": keys, "data": data, "source": source, "numerics": NUMERICS}
    return digest(whole | ({"versions": versions} if versions else {}))


def trial_identity(configuration: str, seed: int) -> str:
    return digest([configuration, seed])
