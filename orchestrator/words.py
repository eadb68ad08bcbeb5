"""Counts, lists and durations in plain English, and text without its secrets."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

_USER_IN_URI = re.compile(r"(?<=://)[^/\s]+@")
_SECRET_IN_QUERY = re.compile(
    r"(?i)(?<=[?&;])([\w-]*(?:password|pwd|token|secret|key|sig|credential)[\w-]*)=[^&;\s'\"]+"
)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], most: int = 4, joint: str = ", ") -> str:
    items = list(names)
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return joint.join(items[:most]) + rest


def series(names: Iterable[str], most: int = 4) -> str:
    """A `listing` inside a sentence, as in "a, b and c"."""
    *first, last = items = list(names) or [""]
    return f"{', '.join(first)} and {last}" if 0 < len(first) < most else listing(items, most)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def texts_in(value: object) -> Iterator[str]:
    """Those in nested lists and dicts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)


def redact(text: str) -> str:
    """`text` without the credentials of any URI in it, or the tracking server's."""
    # A password with an unescaped slash or space escapes the general pattern.
    if own := re.search(r"://(.+@)", os.environ.get("MLFLOW_TRACKING_URI", "")):
        text = text.replace(own[1], "***@").replace(unquote(own[1]), "***@")
    return _SECRET_IN_QUERY.sub(r"\1=***", _USER_IN_URI.sub("***@", text))
