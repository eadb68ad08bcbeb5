"""The numbers, flags, sizes and names in label files."""

import math
import re
from collections.abc import Iterable

from nets.errors import InputError
from orchestrator.datasets.formats.geometry import Size


def number(value: object, where: str) -> float:
    try:
        parsed = float(str(value).replace(",", "."))
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise InputError(f"{where}: {str(value)[:40]!r} is not a number. Correct or remove it.")
    return parsed


def numbers(values: Iterable[object], where: str) -> list[float]:
    return [number(value, where) for value in values]


def is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?|[-+]?(nan|inf)", text, re.IGNORECASE) is not None


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def stated_size(width: object, height: object, where: str) -> Size | None:
    """Files that do not know an image's size leave it out, or write 0."""
    size = number(width or 0, where), number(height or 0, where)
    return size if min(size) > 0 else None


def class_names(names: Iterable[object], where: str) -> tuple[str, ...]:
    seen: dict[str, None] = {}
    for name in names:
        if name is None or isinstance(name, dict | list):
            raise InputError(f"{where}: class {len(seen)} is not a plain name. Put it in quotes.")
        if (text := str(name).strip()) in seen:
            raise InputError(f"{where}: two classes are called {text!r}. Rename one.")
        seen[text] = None
    return tuple(seen)
