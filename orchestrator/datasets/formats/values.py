"""The numbers, flags, sizes and names in label files."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from nets.errors import InputError
from orchestrator.datasets.formats.geometry import Corners, Size

SAME_BOX_PIXELS = 3
"""The distance up to which two boxes' corners differ only by rounding, or by counting from 1."""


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


def class_name(name: object, where: str) -> str:
    if name is None or isinstance(name, dict | list):
        raise InputError(f"{where} is not a plain name. Write its name in quotes.")
    return str(name).strip()


def class_names(names: Iterable[object], where: str) -> tuple[str, ...]:
    classes = tuple(class_name(name, f"{where}: class {n}") for n, name in enumerate(names))
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise InputError(f"{where}: two classes are called {repeated[0]!r}. Rename one.")
    return classes


def has_angle(fields: Mapping[str, object]) -> bool:
    """Whether a box's other fields turn it, in a unit that only the tool that wrote them knows."""
    angles = [str(fields[name]).strip() for name in ("angle", "theta") if name in fields]
    return any(is_number(angle) and re.search("[1-9]", angle) for angle in angles)


def by_outline(box: Corners, outline: Corners | None, where: str) -> Corners:
    """For a box that `has_angle`. It may be the one around the rotated box, or the unturned one."""
    if outline is None:
        raise InputError(
            f"{where}: the angle of this rotated box may be degrees or radians. If it is degrees, "
            "call it `rotation`. Otherwise convert it, or give the box's corners as a polygon."
        )
    return box if math.dist(box, outline) < SAME_BOX_PIXELS else outline
