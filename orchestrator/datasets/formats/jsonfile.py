"""Reading JSON label files."""

import json
from typing import Any

from nets.errors import InputError
from orchestrator.datasets.folders import read_bytes

MAX_BYTES = 512 << 20


def read_json(file: str) -> Any:
    try:
        return json.loads(read_bytes(file, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid UTF-8 JSON ({error}).") from None
