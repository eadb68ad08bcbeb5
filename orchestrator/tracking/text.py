"""Users' text, made fit for MLflow."""

import hashlib
import json
import re

from pydantic import JsonValue

from orchestrator.words import redact

LONGEST_KEY = 250
LONGEST_VALUE = 5000


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def value_text(value: JsonValue) -> str:
    """A parameter's or a tag's value."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return redact(text)[:LONGEST_VALUE]


def key_name(key: str) -> str:
    """A valid metric or parameter name. Different keys give different names.

    In `class/<name>/<metric>` only the name is altered, so its metrics stay side by side.
    """
    if len(key) <= LONGEST_KEY and all(map(_is_plain, key.split("/"))):
        return key
    parts = re.fullmatch(r"(\w{1,20}/)(.*)(/\w{1,40})", key, re.DOTALL)
    before, name, after = parts.groups() if parts else ("", key, "")
    readable = re.sub(r"[^\w\- ]+", "_", name)[:160]
    return f"{before}{readable}-{digest(name)[:8]}{after}"


def _is_plain(part: str) -> bool:
    return bool(re.fullmatch(r"[\w.\- ]+", part)) and part != "." and not part.startswith("..")
