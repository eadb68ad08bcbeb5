"""Users' text, made fit for MLflow."""

import hashlib
import json
import os
import re
from urllib.parse import unquote

from pydantic import JsonValue

LONGEST_KEY = 250
LONGEST_VALUE = 5000
_USER_IN_URI = re.compile(r"(?<=://)[^/\s]+@")
_SECRET_IN_QUERY = re.compile(
    r"(?i)(?<=[?&;])([\w-]*(?:password|pwd|token|secret|key|sig|credential)[\w-]*)=[^&;\s'\"]+"
)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def redact(text: str) -> str:
    """`text` without the credentials of any URI in it, or the tracking server's."""
    # A password with an unescaped slash or space escapes the general pattern.
    if own := re.search(r"://(.+@)", os.environ.get("MLFLOW_TRACKING_URI", "")):
        text = text.replace(own[1], "***@").replace(unquote(own[1]), "***@")
    return _SECRET_IN_QUERY.sub(r"\1=***", _USER_IN_URI.sub("***@", text))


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
